"""A recurrent layer is one kernel, which rounds after each operator of its cell."""

import numpy as np
import pytest
from helpers.ascend import graph_of, op, weight
from helpers.vector import Laid, random, single

import mspy
from mspy.support.errors import Error

STEPS, WIDTH = 3, 9
KINDS = {
    "lstm": ("CommonLSTM", 4, 2, {}),
    "gru": ("CommonGRU", 3, 1, {"linear_before_reset": 0}),
    "gru-linear": ("CommonGRU", 3, 1, {"linear_before_reset": 1}),
}


def layer(kind, batch, hidden, scale=1, **changes):
    """Every function is a ReLU, which NumPy can follow bit for bit."""
    name, gates, states, attrs = KINDS[kind]
    shapes = [(2, gates * hidden, WIDTH), (2, gates * hidden, hidden), (2, 2 * gates * hidden)]
    weights = [random(shape, seed=1, scale=0.2) for shape in shapes]
    firsts = [random((2, batch, hidden), seed=i) for i in range(states)]
    lengths = Laid(np.full(batch, changes.pop("length", STEPS), np.int32), constant=True)
    inputs = [random((STEPS, batch, WIDTH), scale=scale), *weights, lengths, *firsts]
    outputs = [np.zeros((STEPS, 2, batch, hidden), np.float16), *firsts]
    functions = ",".join(["relu"] * 2 * (1 + states))
    attrs = attrs | {"direction": "bidirectional", "hidden_size": hidden, "activations": functions}
    return inputs, single(name, inputs, outputs, **attrs | {"product_dtype": "float16"} | changes)


def dense(x, weights, bias):
    total = np.zeros((len(x), len(weights)), np.float32)
    for column, row in zip(x.T, weights.T, strict=True):
        total += column[:, None].astype(np.float32) * row
    return (total + bias).astype(np.float16)


def step(kind, x, w, r, bias, h, c=None):
    gates = KINDS[kind][1]
    near, far = np.split(bias, 2)
    shares, recalled = (np.split(dense(*each), gates, 1) for each in [(x, w, near), (h, r, far)])
    opened = [np.maximum(a + b, 0) for a, b in zip(recalled, shares, strict=True)]
    if kind == "lstm":
        c = opened[2] * c + opened[0] * opened[3]
        return opened[1] * np.maximum(c, 0), c
    last = opened[1] * recalled[2]
    if kind == "gru":
        last = np.split(dense(opened[1] * h, r, far), gates, 1)[2]
    return ((1 - opened[0]) * np.maximum(last + shares[2], 0) + opened[0] * h,)


@pytest.mark.parametrize(("batch", "hidden"), [(1, 40), (4, 16), (17, 21)])
@pytest.mark.parametrize("kind", KINDS)
def test_each_operator_of_the_cell_rounds(kind, batch, hidden):
    (x, w, r, bias, _, *firsts), trial = layer(kind, batch, hidden, scale=0.3)
    every, *lasts = trial.outputs()
    for d, order in enumerate([range(STEPS), reversed(range(STEPS))]):
        states = [first[d] for first in firsts]
        for t in order:
            states = step(kind, x[t], w[d], r[d], bias[d], *states)
            assert np.array_equal(every[t, d], states[0])
        assert np.array_equal([last[d] for last in lasts], states)


@pytest.mark.parametrize("kind", KINDS)
def test_an_overflow_inside_the_cell_is_counted(kind):
    (calm,), (wild,) = (layer(kind, 2, 21, scale)[1].counts() for scale in (0.3, 3000))
    assert (calm.overflowed, calm.invalid) == (0, 0)
    assert wild.overflowed and wild.peak > 65504 > calm.peak


@pytest.mark.parametrize(
    "change",
    [
        {"hidden_size": 17},
        {"direction": "forward"},
        {"direction": "up"},
        {"activations": "relu"},
        {"product_dtype": "int8"},
        {"length": 2},
    ],
)
def test_a_kernel_that_contradicts_itself_is_refused(change):
    with pytest.raises(Error):
        layer("lstm", 2, 16, **change)[1].outputs()


@pytest.mark.parametrize("mode", ["force_fp16", "allow_fp32_to_fp16", "force_fp32"])
@pytest.mark.parametrize(("kind", "gates"), [("LSTM", 4), ("GRU", 3)])
def test_a_long_sequence_is_one_launch(kind, gates, mode):
    weights = [weight(1, gates * 5, width, scale=0.3) for width in (7, 5)]
    graph = graph_of(lambda x: op(kind, x, *weights), x=(2000, 1, 7))
    program, x = mspy.compile(graph, precision_mode=mode), random((2000, 1, 7), "float32")
    assert program.summary.kernels <= 3 and not program.summary.aicpu
    (ours,), (exact,) = program.run([x]).values(), mspy.run(graph, [x]).values()
    np.testing.assert_allclose(ours, exact, atol=0.003)
