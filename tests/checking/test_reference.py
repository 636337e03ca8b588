"""The reference's arithmetic."""

import tracemalloc

import numpy as np
import pytest

from mspy.checking.exact import run_rounded_once, run_wide
from mspy.ir import Graph
from mspy.primitives.math.products import MatMul
from mspy.primitives.tensor.indexing import Gather


@pytest.mark.parametrize("run", [run_wide, run_rounded_once])
@pytest.mark.parametrize("op", [Gather(), MatMul(), MatMul(transpose_b=True)], ids=str)
def test_a_huge_float16_weight_is_never_widened_whole(run, op):
    rows = np.random.default_rng(0).integers(-3, 4, (1024, 1)).astype("f2")
    weight = np.broadcast_to(rows, (1024, 36_000))
    if isinstance(op, Gather):
        arguments, expected = [weight, np.array([7])], weight[[7]]
    else:
        arguments = [np.ones((1, 1024), "f2"), weight.T if op.transpose_b else weight]
        expected = np.full((1, 36_000), rows.sum(dtype="f"))
    tracemalloc.start()
    (y,) = run(Graph().add(op, ()), arguments)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert y.dtype == np.float32 and np.array_equal(y, expected)
    assert peak < weight.size * (4 if run is run_wide else 8) / 2
