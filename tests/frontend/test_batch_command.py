"""`mspy batch`: the result at batch 3 is the three single results."""

import numpy as np
import onnx
import onnxruntime
import pytest

import mspy
from mspy import ops
from mspy.cli import execute

RNG = np.random.default_rng(4)
WEIGHTS = RNG.normal(size=(8, 8)).astype(np.float32)
FILTERS = RNG.normal(size=(8, 2, 3, 3)).astype(np.float32)


def network(image, scale):
    """With all that bakes a batch of 1 in: Reshape constants, a class token, and sums over it."""
    tokens = ops.conv2d(image, FILTERS).reshape(1, 8, -1).transpose(0, 2, 1)
    tokens = np.concatenate([WEIGHTS[None, :1], tokens], 1)
    heads = (tokens.reshape(-1, 8) @ WEIGHTS).reshape(5, 2, 4).swapaxes(0, 1)
    mixed = (ops.softmax(heads @ heads.mT * scale) @ heads).swapaxes(0, 1).reshape(1, 5, 8)
    return {"tokens": mixed - mixed.mean(), "peak": mixed.max(2), "first": WEIGHTS[:1]}


def batch(*arguments):
    return execute(["batch", *map(str, arguments)])


def run(path, inputs):
    if path.suffix == ".onnx":
        return onnxruntime.InferenceSession(path).run(None, inputs)
    return list(mspy.run(mspy.load(path), inputs).values())


def assert_equals_singles(fixed, freed, inputs):
    rows = [{name: x[n : n + 1] for name, x in inputs.items()} for n in range(3)]
    singles = zip(*(run(fixed, row) for row in rows), strict=True)
    for actual, expected in zip(run(freed, inputs), singles, strict=True):
        np.testing.assert_allclose(actual, np.concatenate(expected), 1e-4, 1e-4, strict=True)


@pytest.mark.parametrize("suffix", [".onnx", ".mindir"])
@pytest.mark.parametrize(("size", "dim"), [(None, "batch"), ("n", "n"), (3, "3")])
def test_ranks_and_names_stay(suffix, size, dim, tmp_path, capsys):
    inputs = {
        "image": RNG.random((3, 2, 4, 4), np.float32),
        "scale": RNG.random(3, np.float32) / 99,
    }
    fixed, freed = tmp_path / f"fixed{suffix}", tmp_path / f"freed{suffix}"
    mspy.save(mspy.trace(network, *(x[:1] for x in inputs.values())), fixed)
    assert not batch(fixed, freed, *(["--size", size] if size else []))
    assert not capsys.readouterr().err
    before, after = mspy.load(fixed), mspy.load(freed)
    assert after.output_names == before.output_names
    assert [f"{x.name} {x.type}" for x in after.inputs] == [
        f"image float32[{dim}, 2, 4, 4]",
        f"scale float32[{dim}]",
    ]
    if suffix == ".onnx":
        onnx.checker.check_model(freed, full_check=True)
    assert_equals_singles(fixed, freed, inputs)


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [(2, [], "no input has a dim 0 of 1"), (1, ["--size=0"], "is 0"), (1, ["--size=-2"], "'-2'")],
)
def test_bad_requests_write_nothing(rows, options, message, tmp_path, capsys):
    mspy.save(mspy.trace(lambda x: x @ WEIGHTS, WEIGHTS[:rows]), tmp_path / "m.onnx")
    assert batch(tmp_path / "m.onnx", tmp_path / "out.onnx", *options) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out.onnx").exists()


def test_an_input_without_a_batch_is_shared(tmp_path, capsys):
    mspy.save(mspy.trace(lambda x, w: x @ w, WEIGHTS[:1], WEIGHTS), tmp_path / "m.onnx")
    assert not batch(tmp_path / "m.onnx", tmp_path / "out.onnx")
    assert "all samples share it" in capsys.readouterr().err
    assert [str(x.type) for x in mspy.load(tmp_path / "out.onnx").inputs][1] == "float32[8, 8]"


def test_a_real_model(corpus, tmp_path, capsys):
    """benchmarks/batch.py covers the whole corpus."""
    first = {name: x[:, :16] for name, x in np.load(corpus("onnx/minilm.inputs.npz")).items()}
    fixed, freed = tmp_path / "fixed.onnx", tmp_path / "freed.onnx"
    graph = mspy.simplify(mspy.load(corpus("onnx/minilm.onnx")), dict.fromkeys(first, (1, 16)))
    mspy.save(graph, fixed)
    assert not batch(fixed, freed)
    assert not capsys.readouterr().err
    assert len(mspy.load(freed)) <= 1.15 * len(graph)
    inputs = {name: RNG.permuted(x.repeat(3, 0), axis=1) for name, x in first.items()}
    inputs["attention_mask"][1, 9:] = 0
    assert_equals_singles(fixed, freed, inputs)
