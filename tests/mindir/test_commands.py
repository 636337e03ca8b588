"""The commands take MindIR as they take ONNX."""

import json
import shutil

import numpy as np
import pytest
from helpers.mindir import DATA, assert_agrees, expected_of, inputs_of, run

import mspy
from mspy.cli import execute

MODEL = DATA / "2.10" / "mint_net.mindir"


def command(*words):
    return execute(list(map(str, words)))


def outputs(source, model, folder):
    inputs = model.with_suffix(".inputs.npz")
    assert command("run", source, "--inputs", inputs, "--outputs", folder / "out.npz") == 0
    return list(np.load(folder / "out.npz").values())


def assert_emulated_closely(model, folder):
    assert command("compile", model, "-o", folder / "program") == 0
    results = outputs(folder / "program", model, folder)
    for ours, theirs in zip(results, expected_of(model).values(), strict=True):
        assert np.linalg.norm(ours - theirs) <= 0.01 * np.linalg.norm(theirs)


def test_inspect_names_the_files_own_primitives(capsys):
    assert command("inspect", MODEL, "--json") == 0
    report = json.loads(capsys.readouterr().out)
    assert report["operators"]["BatchMatMulExt"] == 1
    assert len(report["inputs"]) == 1 and len(report["outputs"]) == 2


@pytest.mark.parametrize("name", ["mint_net", "control", "stateful"])
def test_simplify_in_place_and_run(name, tmp_path):
    model = DATA / "2.10" / f"{name}.mindir"
    copy = shutil.copy(model, tmp_path / "no suffix")
    assert command("simplify", copy, copy, "--verify") == 0
    assert_agrees(outputs(copy, model, tmp_path), expected_of(model))


def test_simplify_keeps_the_format(tmp_path, capsys):
    assert command("simplify", MODEL, tmp_path / "out.onnx") == 2
    assert ".mindir" in capsys.readouterr().err


def test_simplify_fixes_open_dims(tmp_path):
    model = DATA / "layers" / "dynamic_shapes.mindir"
    shape = f"{mspy.load(model).inputs[0].name}:2,3,8"
    assert command("simplify", model, tmp_path / "out.mindir", "--input_shape", shape) == 0
    graph = mspy.load(tmp_path / "out.mindir")
    assert all(x.type.is_static for x in graph.outputs)
    assert_agrees(run(graph, inputs_of(model)), expected_of(model))


def test_compile(tmp_path):
    assert_emulated_closely(MODEL, tmp_path)


@pytest.mark.parametrize("name", ["resnet50", "encoder"])
def test_compile_the_corpus(name, corpus, tmp_path):
    assert_emulated_closely(corpus(f"mindir/{name}.mindir"), tmp_path)


def test_check(capsys):
    assert command("check", MODEL, "--inputs", MODEL.with_suffix(".inputs.npz"), "--json") == 0
    assert json.loads(capsys.readouterr().out)["passed"]


def test_a_model_with_state_is_not_compiled(tmp_path, capsys):
    assert command("compile", DATA / "2.10" / "stateful.mindir", "-o", tmp_path / "program") == 2
    assert "`total`" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["mint_net", "control"])
def test_as_onnx_it_runs_in_onnxruntime(name, tmp_path):
    import onnxruntime

    model = DATA / "2.10" / f"{name}.mindir"
    mspy.save(mspy.load(model), tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert_agrees(
        session.run(None, dict(np.load(model.with_suffix(".inputs.npz")))), expected_of(model)
    )
