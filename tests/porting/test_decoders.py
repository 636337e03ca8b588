"""Prepared decoders and their texts, held to onnxruntime's runs of the models as given."""

import json
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers.decoders import (
    POSITIONS,
    VOCABULARY,
    decoder,
    logits_as_given,
    logits_as_prepared,
    words,
    write_tokenizer,
)
from helpers.onnx_text import oracle, parse, read

import mspy
from mspy.cli import execute
from mspy.porting.decoders.scoring import Agreement

BOARD, SLOTS, CHUNK = "Ascend310B4", 16, 8
TOKENS = np.random.default_rng(1).integers(1, VOCABULARY, SLOTS)
TEXT = [{"input_ids": TOKENS[None]}]
STYLES = {
    "plain": {},
    "counted": {"positions": "counted"},
    "window": {"window": 5},
    "counted_window": {"positions": "counted", "window": 5},
    "merged": {"merged": True},
    "grouped": {"positions": "grouped"},
    "grouped_window": {"positions": "grouped", "window": 5},
    "cache_position": {"positions": "stored", "layers": 1},
    "no_mask": {"positions": "counted", "mask": "none", "layers": 1},
    "mask_of_pairs": {"mask": "pairs", "scored": "asked", "layers": 1},
    "window_in_a_table": {"mask": "table", "window": 5, "scored": "last", "layers": 1},
}


def prepared(model, folder, texts=TEXT, slots=SLOTS, **options):
    return mspy.prepare(read(model), folder, texts, BOARD, cache_length=slots, **options)


def assert_equals_in_onnxruntime(folder, model, tokens):
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    pieces = [(tokens[:1], 1), (tokens[1:9], CHUNK), (tokens[9:13], CHUNK)]
    pieces += [(each, 1) for each in tokens[13:, None]]
    actual = logits_as_prepared(onnx.load(folder / "model.onnx"), pieces)
    np.testing.assert_allclose(actual, logits_as_given(model, tokens), atol=1e-4)


@pytest.fixture
def tokenizer(tmp_path):
    return write_tokenizer(tmp_path / "tokenizer.json")


@pytest.fixture(scope="module")
def ready(tmp_path_factory):
    prepared(decoder(), folder := tmp_path_factory.mktemp("decoder") / "ready")
    return folder


@pytest.mark.parametrize("style", STYLES)
def test_it_equals_the_model_when_driven_step_by_step(style, tmp_path):
    model = decoder(**STYLES[style])
    report = prepared(model, tmp_path / "ready")
    assert report.passed and report.difference.equal
    assert_equals_in_onnxruntime(tmp_path / "ready", model, TOKENS)
    moved = "positions" in [change.rule for change in report.changes]
    assert moved == (style not in ("plain", "merged", "grouped", "grouped_window", "mask_of_pairs"))
    inputs = [x.name for x in onnx.load(tmp_path / "ready/model.onnx").graph.input]
    assert [x for x in inputs if "past" not in x] == ["input_ids", "attention_mask", "position_ids"]


def test_a_layer_that_keeps_only_its_window_gets_a_whole_cache(tmp_path):
    whole, model = (decoder("grouped", window=5, layers=1) for _ in range(2))
    attention = next(node for node in model.graph.node if node.op_type == "GroupQueryAttention")
    attention.attribute.append(onnx.helper.make_attribute("sliding_window_cache", 1))
    assert prepared(model, tmp_path / "ready").passed
    assert_equals_in_onnxruntime(tmp_path / "ready", whole, TOKENS)


@pytest.mark.parametrize("style", [{"positions": "counted"}, {"mask": "table"}], ids=str)
def test_the_cache_may_have_a_slot_for_each_position(style, tmp_path):
    assert prepared(decoder(**style, layers=1), tmp_path / "ready", slots=POSITIONS).passed


def test_one_file_has_a_step_and_a_chunk(ready):
    report = json.loads((ready / "report.json").read_text())
    for new, profile in zip((1, CHUNK), report["profiles"], strict=True):
        assert profile["input_ids"] == profile["position_ids"] == [1, new]
        assert profile["attention_mask"] == [1, SLOTS + new]
        assert profile["past_key_values.1.value"] == [1, 2, SLOTS, 16]
    assert "1,17,1;8,24,8" in (ready / "atc.sh").read_text()
    assert [y["name"] for y in report["outputs"]] == ["logits", "present.*"]


def test_the_perplexity_is_the_models_own(ready):
    figures = json.loads((ready / "report.json").read_text())["next_token"]
    scores = np.exp(logits_as_given(decoder(), TOKENS))
    chances = (scores / scores.sum(-1, keepdims=True))[np.arange(SLOTS - 1), TOKENS[1:]]
    assert figures["exact_perplexity"] == pytest.approx(np.exp(-np.log(chances).mean()), 1e-4)
    assert figures["positions"] == SLOTS and 0 < figures["kl"] < 1e-4


def test_agreement_counts_flips_and_forgives_near_ties():
    exact = np.log([[0.5, 0.49, 0.01], [0.8, 0.1, 0.1], [0.1, 0.8, 0.1]])
    device = np.log([[0.49, 0.5, 0.01], [0.1, 0.8, 0.1], [0.1, 0.8, 0.1]])
    found = Agreement.of(device, exact, np.array([0, 0]), 0.05)
    assert (found.same, found.wrong) == (1, 1) and found.share(0.05) > 1
    assert found.kl == pytest.approx((0.01 * np.log(50 / 49) + 0.7 * np.log(8)) / 3)
    broken = Agreement.of(np.full((3, 3), np.nan), exact, np.array([0, 0]), 0.05)
    assert broken.same == 0 and broken.share(0.05) == np.inf


@pytest.mark.parametrize("place", [0, 10])
def test_one_loud_token_is_rescaled_for(place, tmp_path):
    model, tokens = decoder(loud=3000), TOKENS.copy()
    tokens[place] = 0
    texts = [TOKENS, tokens[:-1]]
    report = prepared(model, tmp_path / "ready", texts)
    assert [(x.name, x.passed) for x in report.repairs] == [("as it is", False), ("rescaled", True)]
    assert report.passed and not report.keep_dtype
    assert_equals_in_onnxruntime(tmp_path / "ready", model, tokens)


def test_a_repair_passes_only_if_the_texts_do(tmp_path):
    report = prepared(decoder(layers=1), tmp_path / "ready", max_distance=2e-4)
    assert not report.passed and report.finding
    assert report.repairs[-1].name == "allow_fp32_to_fp16"
    assert not any(repair.passed for repair in report.repairs)


def test_packed_weights_are_widened_and_priced(tmp_path):
    model, rng = decoder(positions="grouped"), np.random.default_rng(0)
    packed = rng.integers(256, size=(VOCABULARY, 1, 16), dtype=np.uint8)
    weights = {"packed": packed, "scales": np.full(VOCABULARY, 0.05, np.float32)}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, k) for k, x in weights.items())
    sizes = {"K": 32, "N": VOCABULARY, "block_size": 32, "domain": "com.microsoft"}
    head = onnx.helper.make_node("MatMulNBits", ["kept", *weights], ["logits"], **sizes)
    model.graph.node[-1].CopyFrom(head)
    report = prepared(model, tmp_path / "ready")
    assert report.passed and "their 640 B" in report.changes[1].message
    assert_equals_in_onnxruntime(tmp_path / "ready", model, TOKENS)


def test_a_model_that_ignores_its_mask_is_refused(tmp_path):
    model = decoder()
    next(node for node in model.graph.node if node.output == ["visible"]).input[1] = "band"
    with pytest.raises(mspy.Error, match="does not work with a cache of 16 slots: its logits"):
        prepared(model, tmp_path / "ready")
    assert not (tmp_path / "ready").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"slots": 8}, "too short: it has 8 slots, and `sample 0` has 16 tokens"),
        ({"slots": 10**10}, "the cache .* and Ascend310B4 has"),
        ({"slots": 0}, "cannot have 0 slots"),
        ({"slots": 64}, "does not work with a cache of 64 slots"),
        ({"texts": [{"input_ids": np.array([[1, 40]])}]}, "has the token 40"),
        ({"texts": [{"input_ids": np.zeros((1, 0), int)}]}, "has no tokens"),
        ({"metric": "top1"}, "--metric and --cache_length exclude each other"),
        ({"input_shape": "input_ids:1,4"}, "--input_shape and --cache_length exclude"),
        ({"text": "a.txt"}, "need each other"),
        ({"text": "a.txt", "slots": None}, "are for a decoder"),
    ],
)
def test_what_does_not_fit_is_named(options, message, tmp_path):
    with pytest.raises(mspy.Error, match=message):
        prepared(decoder(), tmp_path / "ready", **options)


def test_a_model_too_large_for_the_chip_is_refused_before_it_is_read(tmp_path):
    model, rows = decoder(layers=1), 2**29
    table = next(x for x in model.graph.initializer if x.name == "table")
    onnx.external_data_helper.set_external_data(table, "holes")
    table.ClearField("raw_data")
    table.dims[0] = rows
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    with (tmp_path / "holes").open("wb") as file:
        file.truncate(rows * table.dims[1] * 4)
    with pytest.raises(mspy.Error, match=r"the weights take 3[\d.]+ Gi?B .* Ascend310B4 has"):
        mspy.prepare(tmp_path / "model.onnx", tmp_path / "ready", TEXT, BOARD, cache_length=SLOTS)


@pytest.mark.parametrize(
    ("name", "message"),
    [("x", "no integer input `input_ids`"), ("input_ids", "no input is a cache")],
)
def test_a_graph_that_is_no_decoder(name, message, tmp_path):
    model = parse(f"g (int64[1,n] {name}) => (int64[1,n] y) {{ y = Neg({name}) }}")
    with pytest.raises(mspy.Error, match=f"no decoder with a cache: .*{message}"):
        prepared(model, tmp_path / "ready", None)


def test_a_text_file_is_read_in_parts_that_fit(tokenizer, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    onnx.save(decoder(layers=1), "model.onnx")
    (tmp_path / "a.txt").write_text(words([*TOKENS, *TOKENS[:3]]))
    command = f"prepare model.onnx -o ready --soc_version {BOARD} --cache_length {SLOTS}"
    assert execute([*command.split(), "--text", "a.txt", "--tokenizer", str(tokenizer)]) == 0
    assert "of 19 tokens agree" in capsys.readouterr().out
    assert execute(command.split()) == 0
    assert "seeded tokens" in capsys.readouterr().err


def continued(prompt, count):
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(int(logits_as_given(decoder(), tokens)[-1].argmax()))
    return tokens[len(prompt) :]


def test_the_manuals_loop_writes_the_models_own_text(ready):
    page, names = Path(__file__).parents[2] / "docs/decoders.md", {}
    exec(re.search(r"```py\n(.*?)```", page.read_text(), re.DOTALL)[1], names)
    model = onnx.load(ready / "model.onnx")

    def run(inputs):
        return dict(zip((y.name for y in model.graph.output), oracle(model, inputs), strict=True))

    cache = {x.name: np.zeros((1, 2, SLOTS, 16), np.float32) for x in model.graph.input[3:]}
    assert names["continue_text"](run, cache, TOKENS[:10], 20, CHUNK) == continued(TOKENS[:10], 7)


@pytest.mark.parametrize("exact", [False, True])
def test_generate_writes_the_models_own_text(exact, ready, tokenizer):
    heard, expected = [], continued(TOKENS[:10], 5)
    made = mspy.generate(ready, tokenizer, words(TOKENS[:10]), 5, exact=exact, on_text=heard.append)
    assert (made.tokens, made.stop) == (expected, "max_new_tokens")
    assert heard == [f" w{token}" for token in expected] and made.text == "".join(heard)


def test_generate_stops_at_a_special_token(ready, tmp_path):
    expected = continued(TOKENS[:3], 2)
    tokenizer = write_tokenizer(tmp_path / "special.json", special=expected[-1:])
    made = mspy.generate(ready, tokenizer, words(TOKENS[:3]))
    assert made.stop == "special_token"
    assert made.tokens == expected[: expected.index(expected[-1]) + 1]


def test_generate_says_when_the_cache_is_full(ready, tokenizer, capsys):
    command = ["generate", str(ready), "--tokenizer", str(tokenizer), "--compare", "--prompt"]
    assert execute([*command, words(TOKENS[:14])]) == 0
    out, err = capsys.readouterr()
    assert out == f" {words(continued(TOKENS[:14], 3))}\n"
    assert "cache is full after 3 tokens" in err and "writes the same 3 tokens" in err
    assert execute([*command, words([*TOKENS, 1])]) == 2
    assert "the cache is too short" in capsys.readouterr().err


def test_generate_shows_where_the_exact_run_parts(tokenizer, tmp_path):
    model = decoder(loud=3000)
    assert prepared(model, tmp_path / "ready").passed  # On a text without the loud token.
    prompt = [*TOKENS[:3], 0]
    made = mspy.generate(tmp_path / "ready", tokenizer, words(prompt), 1, compare=True)
    assert made.exact_text == f" w{logits_as_given(model, prompt)[-1].argmax()}"
    assert made.parts_at == 0


def test_generate_names_what_does_not_fit(ready, tokenizer, tmp_path):
    for size in 20, 60:
        with pytest.raises(mspy.Error, match=f"has {size} tokens, and the model has 40"):
            mspy.generate(ready, write_tokenizer(tmp_path / "other.json", size), "w1")
    with pytest.raises(mspy.Error, match="has no encoder"):
        mspy.generate(ready, tokenizer, "w1", inputs=TEXT)
    with pytest.raises(mspy.Error, match="is not a tokenizer"):
        mspy.generate(ready, ready / "report.json", "w1")
    with pytest.raises(mspy.Error, match="is not a prepared model"):
        mspy.generate(tmp_path, tokenizer, "w1")
    x = np.ones((1, 16), np.float32)
    mspy.prepare(mspy.trace(np.tanh, x), tmp_path / "plain", [x])
    with pytest.raises(mspy.Error, match="holds no decoder"):
        mspy.generate(tmp_path / "plain", tokenizer, "w1")
