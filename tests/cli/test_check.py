import json
import shlex

import numpy as np
import onnx
import pytest
from helpers.onnx_text import parse

from mspy.cli import execute

MODEL = """g (float[n,24] x) => (float[n,24] y) { [square] a = Mul(x, x)  [root] y = Sqrt(a) }"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(parse(MODEL), "it's $(mine).onnx")
    np.savez("calm.npz", x=np.ones((1, 24)))
    np.save("wild.npy", np.full((2, 24), 1000.0))
    return tmp_path


def check(*arguments):
    return execute(["check", "it's $(mine).onnx", *arguments])


def test_the_exit_status_describes_the_model_as_given(folder, capsys):
    assert check("--inputs", "calm.npz") == 0
    assert check("--inputs", "calm.npz", "wild.npy", "--fix", "keep me.cfg") == 1
    *_, last = lines = capsys.readouterr().out.splitlines()
    assert "error[fp16-overflow]: `square` (Mul) overflows float16 on Ascend310P3" in lines
    assert (folder / "keep me.cfg").read_text() == "square\nroot\n"
    assert {"--model=it's $(mine).onnx", "--keep_dtype=keep me.cfg"} < set(shlex.split(last))
    assert check("--inputs", "wild.npy", "--keep_dtype", "keep me.cfg") == 0


def test_json_is_strict_also_where_outputs_are_infinite(folder, capsys):
    assert (
        check("--inputs", "wild.npy", "--soc_version", "Ascend910B2", "--json", "--fix", "k") == 1
    )
    report = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)
    assert (report["passed"], report["passed_with_fix"]) == (False, True)
    assert report["outputs"][0] | {"name": "y", "cosine": None} == report["outputs"][0]
    assert [(each["node"], each["peak"], each["harmful"]) for each in report["overflows"]] == [
        ("square", 1e6, True)
    ]


def test_seeded_inputs_are_announced(folder, capsys):
    assert check() == 0
    assert "Real inputs are better" in capsys.readouterr().err


def test_demo(capsys):
    assert execute(["demo"]) == 0
    printed = capsys.readouterr().out
    story = ["`/head/norm/Pow` (Pow) overflows", "FAIL", "FIXED", "PASS"]
    assert sorted(story, key=printed.index) == story
