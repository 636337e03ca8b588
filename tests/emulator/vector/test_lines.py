"""Softmax, layer normalisation, reductions and scans, along any axes of any layout."""

import itertools

import numpy as np
import pytest
from helpers.vector import Laid, assert_close, assert_same, fused, random, run, saturated, single

from mspy.support.errors import Error

FORMATS = ["ND", "NZ", "5HD"]
SHAPE = (2, 19, 21, 35)
AXES = [axes for count in (1, 2, 4) for axes in itertools.combinations(range(4), count)]


def log_softmax(x, axis):
    shifted = (x - x.max(axis, keepdims=True)).astype("float64")  # Subtracted in the input's dtype.
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("axes", [(0,), (1,), (2,), (3,), (2, 3)])
def test_softmax(format, axes):
    x = Laid(random(SHAPE, scale=3), format)
    exact = log_softmax(x.array, axes)
    assert_close(run("Softmax", [x], x, axis=axes), np.exp(exact))
    assert_close(run("LogSoftmax", [x], x, axis=axes), exact, floor=0.01)


@pytest.mark.parametrize("shape", [(1, 1), (5, 1), (1, 700), (3, 197, 197), (9, 1500), (32, 64)])
@pytest.mark.parametrize("formats", [("NZ", "NZ"), ("NZ", "ND"), ("ND", "NZ")])
def test_softmax_in_float32_between_formats(shape, formats):
    x = random(shape, "float32", scale=3)
    y = run("Softmax", [Laid(x, formats[0])], Laid(x, formats[1]))
    assert_close(y, np.exp(log_softmax(x, -1)), ulps=8)


def test_softmax_too_large_for_the_cache():
    x = Laid(random((2, 131, 1003), scale=3), "NZ")
    assert_close(run("Softmax", [x], x), np.exp(log_softmax(x.array, -1)))


def test_softmax_of_masked_scores():
    x = np.float16([[1, -np.inf, 1], [-65504] * 3, [60000, -65504, 0]])
    assert_same(run("Softmax", [x], x), np.float16([[0.5, 0, 0.5], [1 / 3] * 3, [1, 0, 0]]))


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("first", [1, 2, -1])
def test_layer_norm_widens(format, first):
    x = random(SHAPE, scale=500) + np.float16(2000)
    gamma, beta = random([2, *SHAPE[first:]])
    wide, axes = x.astype("float64"), tuple(range(first % 4, 4))
    mean, variance = wide.mean(axes, keepdims=True), wide.var(axes, keepdims=True)
    outputs = [Laid(x, format), mean.astype("float16"), variance.astype("float32")]
    trial = single(
        "LayerNorm", [Laid(x, format), gamma, beta], outputs, begin_norm_axis=first, epsilon=100.0
    )
    results = trial.outputs()
    assert_close(results[0], (wide - mean) / np.sqrt(variance + 100) * gamma + beta, floor=0.01)
    assert_close(results[1], mean)
    assert_close(results[2], variance, ulps=100)
    assert trial.counts()[0].overflowed == 0


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("axes", AXES, ids=str)
def test_reductions_along_any_axes(format, axes):
    x, whole = random(SHAPE), random(SHAPE, "int32") * 5000
    mean = x.astype("float64").mean(axes, keepdims=True)
    like = Laid(mean.astype("float16"), format)
    assert_close(run("ReduceMean", [Laid(x, format)], like, axis=axes), mean, floor=0.001)
    assert_same(
        run("ReduceMax", [Laid(-abs(x), format)], like, axis=axes),
        (-abs(x)).max(axes, keepdims=True),
    )
    total = np.atleast_1d(whole.sum(axes, dtype="int32"))
    assert_same(run("ReduceSum", [Laid(whole, format)], Laid(total, format), axis=axes), total)


@pytest.mark.parametrize("format", ["ND", "NZ"])
def test_the_other_reductions(format):
    x, truths = random([7, 21], "float32"), random([21, 3], "bool")
    assert_same(run("ReduceMin", [Laid(abs(x), format)], x[:, 0], axis=[1]), abs(x).min(1))
    assert_close(
        run("ReduceProd", [Laid(x, format)], x[:, 0], axis=[1]),
        x.astype("float64").prod(1),
        ulps=16,
    )
    assert_same(run("ReduceAll", [Laid(truths, format)], truths[:, 0], axis=[1]), truths.all(1))
    assert_same(run("ReduceAny", [Laid(truths, format)], truths[:, 0], axis=[1]), truths.any(1))


def test_a_float16_sum_saturates_pair_by_pair():
    trial = single("ReduceSum", [np.float16([60000, 60000, -30000, 100])], [np.float16([0])])
    assert trial.outputs()[0] == 35584
    assert trial.counts()[0][::3] == (1, 120000)


@pytest.mark.parametrize("format", ["ND", "NZ"])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_long_float16_sum_is_a_tree_of_neighbours(format, axis):
    x = random([9001, 5], scale=400)
    level = np.pad(x, [(0, 2**14 - len(x)), (0, 0)])
    while len(level) > 1:
        level = saturated(level[::2].astype("float32") + level[1::2])
    assert_same(
        run("ReduceSum", [Laid(x.T if axis else x, format)], level[0], axis=[axis]), level[0]
    )


@pytest.mark.parametrize("format", ["ND", "NZ"])
def test_a_reduction_between_elementwise_operators(format):
    x, shift = random([2, 21, 35], scale=120), abs(random([21], seed=1))
    square = saturated(x.astype("float32") ** 2)
    mean = run("ReduceMean", [Laid(square, format)], x[..., 0], axis=[-1])
    nodes = [
        ("s", "Square", "x", Laid(x, format)),
        ("m", "ReduceMean", "s", mean, {"axis": [-1]}),
        ("a", "Add", "me", mean),
        ("r", "Sqrt", "a", mean),
    ]
    trial = fused({"x": Laid(x, format), "e": shift}, nodes, "sr")
    for actual, expected in zip(trial.outputs(), [square, np.sqrt(mean + shift)], strict=True):
        assert_same(actual, expected)
    assert [counts.overflowed for counts in trial.counts()] == [(abs(x) >= 256).sum(), 0, 0, 0]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("axis", range(4))
@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_extremes_and_running_sums(format, axis, dtype):
    x = Laid((random(SHAPE, "int32") // 8).astype(dtype), format)
    for op, oracle in {"Argmax": np.argmax, "Argmin": np.argmin}.items():
        expected = oracle(x.array, axis).astype("int32")
        assert_same(run(op, [x], expected, axis=axis), expected)
    assert_same(run("CumSum", [x], x, axis=axis), x.array.cumsum(axis, dtype))
    after = x.array.sum(axis, dtype, keepdims=True) - x.array.cumsum(axis, dtype)
    assert_same(run("CumSum", [x], x, axis=axis, exclusive=True, reverse=True), after)


@pytest.mark.parametrize(
    ("op", "output", "axis"),
    [
        ("Softmax", (4, 6), [1]),
        ("Softmax", (4, 5), [2]),
        ("ReduceSum", (5,), [1]),
        ("ReduceSum", (4, 5), [1]),
    ],
)
def test_a_wrong_axis_or_shape_is_refused(op, output, axis):
    with pytest.raises(Error):
        run(op, [random([4, 5])], random(output), axis=axis)
