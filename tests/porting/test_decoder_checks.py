"""`check` on a decoder's whole texts, with onnxruntime's runs as the truth."""

import json
import shlex
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from helpers.decoders import (
    HEADS,
    SIZE,
    VOCABULARY,
    decoder,
    logits_as_given,
    words,
    write_tokenizer,
)
from helpers.onnx_text import read

import mspy
from mspy.cli import execute
from mspy.support.errors import ModelWarning

BOARD = "Ascend310B4"
TOKENS = np.random.default_rng(1).integers(1, VOCABULARY, 16)
LOUD = np.where(np.arange(16) == 10, 0, TOKENS)  # Neither the first chunk nor the last step has it.


def perplexity(model, tokens):
    scores = np.exp(logits_as_given(model, tokens))
    chances = (scores / scores.sum(-1, keepdims=True))[np.arange(len(tokens) - 1), tokens[1:]]
    return pytest.approx(np.exp(-np.log(chances).mean()), 1e-4)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Gives a command's status and JSON, in a folder with a loud model and a text that shows it."""
    monkeypatch.chdir(tmp_path)
    onnx.save(decoder(loud=3000, layers=1), "model.onnx")
    np.savez("loud.npz", input_ids=LOUD[None])

    def run(command):
        status = execute([*shlex.split(command), "--json"])
        return status, json.loads(capsys.readouterr().out)

    return run


@pytest.mark.parametrize(
    ("style", "grows"),
    [({}, False), ({"merged": True}, False), ({"positions": "counted"}, True)],
    ids=["plain", "merged", "counted"],
)
def test_an_export_is_judged_on_its_texts(style, grows):
    model = decoder(**style, layers=1)
    report = mspy.check(read(model), [{"input_ids": TOKENS[None]}], BOARD)
    assert report.passed and [y.name for y in report.outputs] == ["logits", "present.*"]
    assert report.next_token["exact_perplexity"] == perplexity(model, TOKENS)
    assert 0 < report.next_token["kl"] < 1e-4 and report.cache_length == 16
    assert ("growing_cache" in [each.rule for each in report.hazards]) == grows
    assert f"past_key_values.0.key:1,2,{0 if grows else 16},16" in report.input_shape


def test_a_failure_is_found_explained_and_fixed(run):
    command = f"check model.onnx --inputs loud.npz --soc_version {BOARD}"
    status, report = run(f"{command} --fix keep.cfg --html a.html --junit a.xml")
    assert (status, report["accurate"], report["passed_with_fix"]) == (1, False, True)
    assert report["next_token"]["agreement"] < 1 and report["finding"]["node"] == "sq0"
    assert [(x["file"], x["accurate"]) for x in report["samples"]] == [("loud.npz", False)]
    assert "tokens agree" in Path("a.html").read_text()
    assert ElementTree.parse("a.xml").find("*/*[@name='loud.npz']/failure") is not None
    kept = Path("keep.cfg").read_text().split()
    assert "sq0" in kept and set(kept) <= {node.name for node in onnx.load("model.onnx").graph.node}
    status, fixed = run(f"{command} --keep_dtype keep.cfg")
    assert status == 0 and fixed["outputs"] == report["outputs_with_fix"]
    mode = report["alternatives"][0]
    assert run(f"check model.onnx --inputs loud.npz {mode}")[0] == 0


def test_a_prepared_model_is_checked_as_prepare_did(run):
    options = f"--inputs loud.npz --soc_version {BOARD}"
    status, prepared = run(run(f"check model.onnx {options}")[1]["prepare_command"][len("mspy") :])
    assert status == 0 and prepared["cache_length"] == 16
    words_of_atc = [x for x in shlex.split(prepared["atc"]) if x.startswith(("--input_", "--dyn"))]
    for shapes in "", shlex.join(words_of_atc):
        status, report = run(f"check ready/model.onnx {options} {shapes}")
        assert status == 0 and report["input_shape"] == prepared["input_shape"]
        assert report["next_token"] == pytest.approx(prepared["next_token"], 1e-3)

    write_tokenizer(Path("tokenizer.json"))
    Path("a.txt").write_text(words([*TOKENS, *LOUD, 1]))
    status, report = run("check ready/model.onnx --text a.txt --tokenizer tokenizer.json")
    assert status == 0 and len(report["samples"]) == 3 and report["next_token"]["positions"] == 33
    assert run("check ready/model.onnx")[1]["seeded_inputs"]
    assert run(f"prepare ready/model.onnx -o again --cache_length 16 {options}")[0] == 0
    with pytest.raises(mspy.Error, match="has 16 slots already, and not 20"):
        mspy.check(mspy.load("ready/model.onnx"), cache_length=20)
    with pytest.raises(mspy.Error, match="the cache is too short"):
        mspy.check(mspy.load("ready/model.onnx"), np.tile(TOKENS, 2))


def test_a_sample_with_a_cache_or_a_metric_is_one_run():
    graph, rng = read(decoder(layers=1)), np.random.default_rng(0)
    cache = rng.standard_normal((2, 1, HEADS, 3, SIZE), np.float32)
    whole = {"past_key_values.0.key": cache[0], "past_key_values.0.value": cache[1]}
    for sample, options in (whole, {}), ({}, {"metric": "distance"}):
        report = mspy.check(graph, [{"input_ids": TOKENS[None]} | sample], **options)
        assert report.passed and len(report.outputs) == 3
    in_order = [TOKENS[None], np.ones((1, 19), int), np.arange(3, 19)[None], *cache]
    assert len(mspy.check(graph, in_order).outputs) == 3
    with pytest.raises(mspy.Error, match="--metric and --cache_length exclude each other"):
        mspy.check(graph, cache_length=16, metric="distance")


def test_a_model_that_takes_no_fixed_cache_is_run_on_one_prompt():
    model = decoder(layers=1)
    next(node for node in model.graph.node if node.name == "visible").input[1] = "band"
    with pytest.warns(ModelWarning, match="each text is run as one prompt"):
        assert mspy.check(read(model), [{"input_ids": TOKENS[None]}]).passed
    with pytest.raises(mspy.Error, match="does not work with a cache of 16 slots"):
        mspy.check(read(model), TOKENS, cache_length=16)
