"""Folders that earlier releases wrote must go on running. Add fixtures, and never change one."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers.ascend import distance, graph_of, op

import mspy
from mspy.formats.stored import fetch_graph, store_graph, stored_name
from mspy.primitives.contract.registry import operators

VERSION_1 = Path(__file__).parent / "compiled_v1"


@pytest.mark.parametrize("case", ["ranked.0", "profiles.0", "profiles.1", "branch.0"])
def test_a_folder_of_format_version_1_still_runs(case, tmp_path):
    """Each case holds inputs, and the outputs of the exact run."""
    folder, arrays = VERSION_1 / case.split(".")[0], np.load(VERSION_1 / f"{case}.npz")
    program = mspy.load_program(folder)
    outputs = program.run([arrays[name] for name in program.input_names])
    assert [*program.input_names, *outputs] == list(arrays)
    for name, y in outputs.items():
        assert (y.dtype, y.shape) == (arrays[name].dtype, arrays[name].shape)
        assert distance(y, arrays[name]) < 0.002

    program.save(tmp_path)
    assert json.loads((tmp_path / "program.json").read_text())["format_version"] > 1
    again = mspy.load_program(tmp_path)
    for ours, theirs in zip(again.variants, program.variants, strict=True):
        assert (ours.manifest, ours.summary) == (theirs.manifest, theirs.summary)
    for name, y in again.run([arrays[name] for name in program.input_names]).items():
        assert np.array_equal(y, outputs[name])


def test_the_operators_that_a_folder_may_name_keep_their_names():
    """Add a line for a new operator, and take no word away: a renamed class sets `stored_as`."""
    ours = [kind for kind in operators().values() if kind.__module__.startswith("mspy.primitives")]
    lines = (Path(__file__).parent / "stored_operators.txt").read_text().splitlines()
    held = {name: set(attributes) for name, *attributes in map(str.split, lines)}
    assert {stored_name(kind): set(kind.annotations) for kind in ours} == held
    assert len(ours) == len(held)


def test_renaming_a_class_breaks_no_folder(monkeypatch):
    stored = store_graph(graph_of(lambda x: op("Erf", x), x=(2,)))
    renamed = type("ErrorFunction", (operators()["Erf"],), {"stored_as": "Erf"}, family=True)
    monkeypatch.delitem(operators(), "Erf")
    monkeypatch.setitem(operators(), "ErrorFunction", renamed)
    graph = fetch_graph(stored)
    assert type(graph.nodes[0].op) is renamed
    assert store_graph(graph) == stored
