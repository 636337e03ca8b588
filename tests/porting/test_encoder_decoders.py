"""Prepared decoders of encoder-decoder models, held to onnxruntime's runs of the exports."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers.decoders import words, write_tokenizer
from helpers.onnx_text import oracle, read
from onnx import numpy_helper

import mspy
from mspy.cli import execute

BOARD, SLOTS, CHUNK, VOCABULARY = "Ascend310B4", 16, 8, 40
STATES, PADDING = "encoder_hidden_states", "encoder_attention_mask"
OWN, CROSS = ([f"0.{side}.{kind}" for kind in ("key", "value")] for side in ("decoder", "encoder"))

_START = """
    w = Gather(table, input_ids)  sizes = Shape(input_ids)  new = Gather(sizes, one)
    total = Add(past, new)  places = Range(past, total, one)  at = Gather(table, places)
    x0 = Add(w, at)"""
_LATER = "held = Shape(past_key_values.0.decoder.key)  past = Gather(held, two)"
_CAUSAL = """
    column = Unsqueeze(places, ax1)  seen = LessOrEqual(places, column)
    own = Where(seen, nought, never)"""
_HIDDEN = f"""
    wide = Unsqueeze({PADDING}, ax12)  real = Greater(wide, zero)
    other = Where(real, nought, never)"""


def heads(result, source, weight):
    return f"""
    {weight}_1 = MatMul({source}, {weight})  {weight}_2 = Reshape({weight}_1, split)
    {result} = Transpose<perm=[0,2,1,3]>({weight}_2)"""


def attention(k, keys, values, bias):
    return (
        heads(f"q{k}", f"x{k}", f"wq{k}")
        + f"""
    t{k} = Transpose<perm=[0,1,3,2]>({keys})  s{k} = MatMul(q{k}, t{k})  b{k} = Add(s{k}, {bias})
    p{k} = Softmax(b{k})  o{k} = MatMul(p{k}, {values})  u{k} = Transpose<perm=[0,2,1,3]>(o{k})
    a{k} = Reshape(u{k}, merge)  x{k + 1} = Add(x{k}, a{k})"""
    )


def branch(cached, padding):
    """As optimum writes it: no mask for the cache, and with a past no causal one either."""
    text = (_LATER if cached else "past = Identity(zero)") + _START
    text += " own = Identity(nought)" if cached else _CAUSAL
    text += _HIDDEN if padding else " other = Identity(nought)"
    for k, (own, cross) in enumerate(zip(OWN, CROSS, strict=True)):
        if cached:
            text += heads(f"rows{k}", "x0", f"wo{k}")
            text += f" present.{own} = Concat<axis=2>(past_key_values.{own}, rows{k})"
            text += f" present.{cross} = Identity(past_key_values.{cross})"
        else:
            text += heads(f"present.{own}", "x0", f"wo{k}")
            text += heads(f"present.{cross}", STATES, f"wc{k}")
    for k, (names, bias) in enumerate([(OWN, "own"), (CROSS, "other")]):
        text += attention(k, *(f"present.{name}" for name in names), bias)
    return text + " logits = MatMul(x2, head)"


def exported(kind, padding=False):
    """The decoder for the "first" run, the one "with_past", or both "merged"."""
    rng = np.random.default_rng(0)
    shapes = {f"w{x}{k}": (32, 32) for x in "qoc" for k in (0, 1)}
    shapes |= {"table": (VOCABULARY, 32), "head": (32, VOCABULARY)}
    weights = {name: 0.3 * rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    weights |= {"nought": np.float32(0), "never": np.finfo(np.float32).min}
    weights |= {"zero": 0, "one": 1, "two": 2, "ax1": [1], "ax12": [1, 2]}
    weights |= {"split": [0, 0, 2, 16], "merge": [0, 0, 32]}
    inputs = ["int64[batch,new] input_ids", *[f"int64[batch,source] {PADDING}"] * padding]
    inputs += [f"float[batch,source,32] {STATES}"] * (kind != "with_past")
    if kind != "first":
        inputs += [f"float[batch,2,before,16] past_key_values.{x}" for x in OWN]
        inputs += [f"float[batch,2,source,16] past_key_values.{x}" for x in CROSS]
    outputs = [f"float[batch,new,{VOCABULARY}] logits"]
    outputs += [f"float[batch,2,?,16] present.{x}" for x in OWN + CROSS * (kind != "with_past")]
    body = branch(kind == "with_past", padding)
    if kind == "merged":
        inputs.append("bool[1] use_cache_branch")
        sides = (
            re.sub(
                "present|logits",
                rf"{side}_\g<0>",
                f"{side}_branch = g () => ({', '.join(outputs)}) {{ {branch(cached, padding)} }}",
            )
            for side, cached in (("then", True), ("else", False))
        )
        results = ", ".join(y.split()[1] for y in outputs)
        body = f"{results} = If(use_cache_branch) <{', '.join(sides)}>"
    text = f"g ({', '.join(inputs)}) => ({', '.join(outputs)}) {{ {body} }}"
    text = re.sub(r"[\w.]+\.(key|value)\b", r'"\g<0>"', text)
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 17]> {text}')
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items() if name in text
    )
    return model


def run(model, values):
    outputs = oracle(model, {x.name: values[x.name] for x in model.graph.input})
    return dict(zip((y.name for y in model.graph.output), outputs, strict=True))


def sample(length):
    rng = np.random.default_rng(length)
    return {
        "input_ids": rng.integers(VOCABULARY, size=(1, 12)),
        STATES: rng.standard_normal((1, length, 32), np.float32),
        PADDING: np.ones((1, length), np.int64),
    }


def cross_keys(model, values):
    outputs = run(model, values)
    return {f"past_key_values.{x}": outputs[f"present.{x}"] for x in CROSS}


def prepared(model, folder, samples):
    names = [x.name for x in model.graph.input]
    samples = samples and [{x: each[x] for x in names if x in each} for each in samples]
    return mspy.prepare(read(model), folder, samples, BOARD, cache_length=SLOTS)


@pytest.mark.parametrize("kind", ["merged", "with_past"])
@pytest.mark.parametrize("lengths", [[SLOTS + 2], [5, 7]], ids=["like_whisper", "like_t5"])
def test_it_equals_the_export_when_driven_step_by_step(kind, lengths, tmp_path):
    padding, folder = len(lengths) > 1, tmp_path / "ready"
    first, samples = exported("first", padding), list(map(sample, lengths))
    if kind == "with_past":
        samples = [each | cross_keys(first, each) for each in samples]
    report = prepared(exported(kind, padding), folder, samples)
    assert report.passed and report.next_token["positions"] == 12 * len(lengths)
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    model, fed = onnx.load(folder / "model.onnx"), dict(samples[0])
    assert STATES not in [x.name for x in model.graph.input]

    short = max(lengths) - lengths[0]
    fed[STATES] = np.pad(fed[STATES], [(0, 0), (0, short), (0, 0)], constant_values=3)
    fed[PADDING] = np.pad(fed[PADDING], [(0, 0), (0, short)])
    fed |= cross_keys(onnx.load(folder / "cross.onnx") if kind == "merged" else first, fed)
    fed |= {f"past_key_values.{x}": np.full((1, 2, SLOTS, 16), 3, np.float32) for x in OWN}
    expected = run(first, samples[0])["logits"]
    for start, end in (0, 1), (1, 1 + CHUNK), (9, 10), (10, 11):
        fed["input_ids"] = samples[0]["input_ids"][:, start:end]
        fed["attention_mask"] = np.repeat([1, 0, 1], [start, SLOTS - start, end - start])[None]
        outputs = run(model, fed | {"position_ids": np.arange(start, end)[None]})
        np.testing.assert_allclose(outputs["logits"], expected[:, start:end], atol=1e-4)
        for x in OWN:
            fed[f"past_key_values.{x}"][:, :, start:end] = outputs[f"present.{x}"]


def test_the_manuals_loop_writes_the_exports_own_text(tmp_path):
    given, folder = sample(6), tmp_path / "ready"
    for _ in range(2):  # The second replaces the first.
        prepared(exported("merged"), folder, [given])
    page = (Path(__file__).parents[2] / "docs/decoders.md").read_text()
    model, cross = (onnx.load(folder / name) for name in ("model.onnx", "cross.onnx"))
    names, expected = {}, [1, 2]
    for code in re.findall(r"```py\n((?:import|def) .*?)```", page, re.DOTALL):
        exec(code, names)
    for _ in range(6):
        logits = run(exported("first"), given | {"input_ids": np.array([expected])})["logits"]
        expected.append(int(logits[0, -1].argmax()))
    step = names["attending"](lambda fed: run(model, fed), run(cross, given))
    cache = {f"past_key_values.{x}": np.zeros((1, 2, SLOTS, 16), np.float32) for x in OWN}
    assert names["continue_text"](step, cache, [1, 2], 6, CHUNK) == expected[2:]
    with pytest.raises(mspy.Error, match="needs its encoder"):
        mspy.generate(folder, "tokenizer.json", "a")


@pytest.mark.parametrize("kind", ["merged", "with_past"])
def test_generate_and_check_take_the_encoders_output(kind, tmp_path, capsys):
    first, folder = exported("first", True), tmp_path / "ready"
    long, short = (each | cross_keys(first, each) for each in (sample(7), sample(5)))
    prepared(exported(kind, True), folder, [long])
    tokens, keys = [1, 2], [f"past_key_values.{x}" for x in CROSS]
    for _ in range(5):
        tokens.append(
            run(first, short | {"input_ids": np.array([tokens])})["logits"][0, -1].argmax()
        )
    names = [PADDING, *([STATES] if kind == "merged" else keys)]
    np.savez(tmp_path / "heard.npz", **{x: short[x] for x in names})
    tokenizer = write_tokenizer(tmp_path / "tokenizer.json")
    command = f"generate {folder} --tokenizer {tokenizer} --inputs {tmp_path}/heard.npz"
    assert execute([*command.split(), "--max_new_tokens", "5", "--prompt", "w1 w2"]) == 0
    assert capsys.readouterr().out == f" {words(tokens[2:])}\n"
    with pytest.raises(mspy.Error, match="not all of the one length 7"):
        longer = sample(8) | cross_keys(first, sample(8))
        mspy.generate(folder, tokenizer, "w1", inputs={x: longer[x] for x in names})
    text = {x: short[x] for x in ("input_ids", PADDING, *keys)}
    report = mspy.check(mspy.load(folder / "model.onnx"), [text], BOARD)
    assert report.passed and report.next_token["positions"] == 12


@pytest.mark.parametrize(
    ("kind", "samples", "message"),
    [
        ("merged", None, "is checked on the encoder's output"),
        ("merged", [{"input_ids": [[1]]}], rf"no `{STATES}` of the shape \[1, length, 32\]"),
        ("merged", [sample(5) | {STATES: np.ones((1, 5, 8))}], f"no `{STATES}` of the shape"),
        ("merged", [sample(5), sample(6)], "is not all of the one length 6"),
        ("with_past", [sample(5)], "has no `past_key_values.0.encoder.key`"),
        ("first", [sample(5)], "no input is a cache"),
    ],
)
def test_what_does_not_fit_is_named(kind, samples, message, tmp_path):
    with pytest.raises(mspy.Error, match=message):
        prepared(exported(kind), tmp_path / "ready", samples)
