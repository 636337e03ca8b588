"""Models from Hugging Face, through the command line. `.ci/export_models` exports two of them."""

import json
import os
import re
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import onnxruntime
import pytest
from helpers.atc_script import handed_to_atc

from mspy.cli import execute
from mspy.porting.decoders.texts import Vocabulary

pytestmark = pytest.mark.skipif(
    not os.environ.get("MSPY_DOWNLOAD"), reason="set MSPY_DOWNLOAD=1 to fetch real models"
)
MINILM = "Xenova/all-MiniLM-L6-v2"
BOARD = "--soc_version", "Ascend310B4"


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def downloaded(repo, file):
    from huggingface_hub import hf_hub_download

    return hf_hub_download(repo, file)


def sentences(count):
    """From Python's reference manual."""
    found = re.findall(r"[A-Z][^.]{60,300}\.", " ".join(" ".join(topics.values()).split()))
    return found[:: len(found) // count][:count]


def tokenized(repo, count, length=64):
    size = json.loads(Path(downloaded(repo, "config.json")).read_text())["vocab_size"]
    vocabulary = Vocabulary(downloaded(repo, "tokenizer.json"), size)
    rows = (vocabulary.tokens(text)[:length] for text in sentences(count))
    padded = (np.pad(row, (0, length - len(row)))[None] for row in rows)
    return [{"input_ids": ids, "attention_mask": (ids != 0).astype(np.int64)} for ids in padded]


def save_samples(samples):
    Path("samples").mkdir()
    for number, sample in enumerate(samples):
        np.savez(f"samples/{number}.npz", **sample)


def prepared(model, *options, statuses=(0,)):
    assert execute(["prepare", str(model), "-o", "ready", *BOARD, *options]) in statuses
    assert handed_to_atc(Path("ready").absolute())["soc_version"] == BOARD[1]
    return json.loads(Path("ready/report.json").read_text())


def emulated_beside_onnxruntime(model, report, samples):
    """Each sample's real tokens: from the prepared model on the chip, and from the given one."""
    options = ["--precision_mode", report["precision_mode"]]
    options += ["--keep_dtype", "ready/keep_dtype.cfg"] if report["keep_dtype"] else []
    assert execute(["compile", "ready/model.onnx", "-o", "program", *BOARD, *options]) == 0
    session = onnxruntime.InferenceSession(model)
    for sample in samples:
        np.savez("in.npz", **sample)
        assert execute(["run", "program", "--inputs", "in.npz", "--outputs", "out.npz"]) == 0
        with np.load("out.npz") as outputs:
            real = sample["attention_mask"] == 1
            yield outputs["last_hidden_state"][real], session.run(None, sample)[0][real]


def test_flan_t5_fails_as_it_is_and_passes_prepared(corpus, capsys):
    model = corpus("onnx/t5_encoder.onnx")
    samples = tokenized("google/flan-t5-small", 12)
    save_samples(samples[:8])
    assert execute(["check", str(model), "--inputs", "samples", *BOARD, "--json"]) == 1
    assert json.loads(capsys.readouterr().out)["accurate"] is False
    report = prepared(model, "--inputs", "samples")
    assert (report["precision_mode"], report["keep_dtype"]) == ("force_fp16", [])
    for ours, theirs in emulated_beside_onnxruntime(model, report, samples[8:]):
        assert np.linalg.norm(ours - theirs) < 0.01 * np.linalg.norm(theirs)


def test_a_chat_model_answers_from_the_emulator(corpus, capsys):
    tokenizer = "--tokenizer", str(corpus("smollm2/tokenizer.json"))
    Path("notes.txt").write_text(" ".join(sentences(4)), "utf-8")
    prepared(corpus("smollm2/model.onnx"), "--cache_length=128", "--text=notes.txt", *tokenizer)
    capsys.readouterr()
    prompt = "<|im_start|>user\nWhat is the capital of France?<|im_end|>\n<|im_start|>assistant\n"
    assert execute(["generate", "ready", *tokenizer, "--prompt", prompt, "--max_new_tokens=7"]) == 0
    assert "The capital of France is Paris." in capsys.readouterr().out


@pytest.mark.parametrize("choice", ["auto", "all"])
def test_minilm_in_int8_keeps_its_embeddings(choice):
    """With every product in int8 single tokens may miss the marks, but their mean stays close."""
    model, samples = downloaded(MINILM, "onnx/model.onnx"), tokenized(MINILM, 40)
    samples = [x | {"token_type_ids": 0 * x["input_ids"]} for x in samples]
    save_samples(samples[:32])
    statuses = (0,) if choice == "auto" else (0, 1)
    report = prepared(model, "--inputs", "samples", "--int8", choice, statuses=statuses)
    assert not report["refusals"] and (choice == "auto" or report["int8_share"] == 1)
    for pair in emulated_beside_onnxruntime(model, report, samples[32:]):
        ours, theirs = (tokens.mean(0) for tokens in pair)
        assert ours @ theirs > 0.98 * np.linalg.norm(ours) * np.linalg.norm(theirs)


def test_minilm():
    model = downloaded(MINILM, "onnx/model.onnx")
    ids = np.random.default_rng(0).integers(1000, 30000, (2, 45))
    inputs = {"input_ids": ids, "attention_mask": (ids > 4000) * 1, "token_type_ids": ids * 0}
    np.savez("in.npz", **inputs)
    (expected,) = onnxruntime.InferenceSession(model).run(None, inputs)

    assert execute(["simplify", model, "simple.onnx"]) == 0
    assert execute(["check", "simple.onnx", "--inputs", "in.npz"]) == 0
    assert execute(["compile", model, "-o", "program", "--input_shape", "input_ids:2,45"]) == 0
    assert execute(["prepare", model, "-o", "ready", "--inputs", "in.npz"]) == 0
    exact = model, "simple.onnx", "ready/model.onnx"
    for source, most in (dict.fromkeys(exact, 1e-4) | {"program": 0.01}).items():
        assert execute(["run", source, "--inputs", "in.npz", "--outputs", "out.npz"]) == 0
        with np.load("out.npz") as outputs:
            error = np.linalg.norm(outputs["last_hidden_state"] - expected)
        assert error < most * np.linalg.norm(expected)
