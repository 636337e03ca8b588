"""MindSpore itself loads what mspy writes. MSPY_MINDSPORE names a Python with MindSpore 2.10."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from helpers.calls import all_calls
from helpers.mindir import CORPUS, DATA, EXPORTS, assert_agrees, expected_of, inputs_of, run
from helpers.stateful import random_case

import mspy
from mspy.cli import execute
from mspy.formats.mindir import writer
from mspy.support.errors import UnsupportedError

pytestmark = pytest.mark.skipif(
    "MSPY_MINDSPORE" not in os.environ,
    reason="MSPY_MINDSPORE does not name a Python with MindSpore",
)


class Batch:
    """Models for one process of MindSpore, which takes long to start."""

    def __init__(self, folder):
        self.folder, self.expected = folder, {}

    def path(self, name, inputs, expected):
        """Where to write a model whose first run, or first two, must give `expected`."""
        np.savez(self.folder / f"{name}.inputs.npz", *inputs)
        self.expected[name] = list(expected)
        return self.folder / f"{name}.mindir"

    def simplified(self, name, model):
        path = self.path(name, inputs_of(model), expected_of(model).values())
        assert execute(["simplify", str(model), str(path)]) == 0

    def check(self):
        script = Path(__file__).with_name("run_in_mindspore.py")
        subprocess.run([os.environ["MSPY_MINDSPORE"], script, "."], cwd=self.folder, check=False)
        errors = {file.stem: file.read_text()[:300] for file in self.folder.glob("*.error")}
        assert not errors
        for name, expected in self.expected.items():
            results = list(np.load(self.folder / f"{name}.results.npz").values())
            named = {f"{name}, output {i}": array for i, array in enumerate(expected)}
            assert_agrees(results[: len(expected)], named)


@pytest.fixture
def batch(tmp_path):
    return Batch(tmp_path)


def test_simplified_corpus(batch, corpus):
    for name in CORPUS:
        batch.simplified(name, corpus(f"mindir/{name}.mindir"))
    batch.check()


def test_simplified_exports(batch, monkeypatch):
    for model in EXPORTS:
        batch.simplified(f"{model.parent.name.replace('.', '_')}_{model.stem}", model)
    monkeypatch.setattr(writer, "MAX_MESSAGE_BYTES", 20_000)
    batch.simplified("external", DATA / "2.10" / "mint_net.mindir")
    batch.check()


def test_random_stateful_programs(batch):
    for seed in range(40):
        graph, inputs, expected = random_case(seed)
        mspy.save(mspy.simplify(graph) if seed % 2 else graph, batch.path(seed, inputs, expected))
    batch.check()


@pytest.mark.parametrize("two", [2, mspy.symbol("n")], ids=["static", "open"])
def test_operators(batch, two):
    for number, call in enumerate(all_calls()):
        # MindSpore's Softmax gives arbitrary numbers on a CPU where a mask has put -inf.
        if str(call) == "Attention" and any(data.dtype == bool for data in call.data):
            continue
        # Nor does it take widths of padding that only a run can tell.
        if str(call) == "PagedAttention" and two != 2:
            continue
        graph, inputs = (
            call.graph(lambda size: two if size == 2 else size),
            call.draw(np.random.default_rng(0)),
        )
        try:
            mspy.save(graph, batch.folder / f"{call}_{number}.mindir")
        except UnsupportedError:
            continue
        batch.path(f"{call}_{number}", inputs, run(graph, inputs))
    batch.check()
