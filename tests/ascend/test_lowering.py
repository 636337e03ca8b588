"""Every operator's sample calls compile, and emulate to what the exact interpreter gives."""

import numpy as np
import pytest
from helpers.calls import all_calls

import mspy
from mspy.ir import TensorType
from mspy.ir.dtypes import NATIVE


def is_plannable(call):
    graph = mspy.infer(call.graph())
    kinds = [value.type for value in (*graph.inputs, *graph.constants, *graph.outputs)]
    static = all(isinstance(k, TensorType) and k.is_static and k.dtype in NATIVE for k in kinds)
    return static and call.op.pure


@pytest.mark.parametrize("call", list(filter(is_plannable, all_calls())), ids=str)
def test_a_call_emulates_to_its_exact_result(call):
    graph, inputs = call.graph(), call.draw(np.random.default_rng(0))
    program = mspy.compile(graph, "Ascend910B2", precision_mode="must_keep_origin_dtype")
    # Convolutions round to HF32.
    tolerance = 0.02 if "Conv" in str(call) or any(x.itemsize == 2 for x in inputs) else 1e-4
    for ours, exact in zip(
        program.run(inputs).values(), mspy.run(graph, inputs).values(), strict=True
    ):
        assert (ours.dtype, ours.shape) == (exact.dtype, exact.shape)
        wide = (x.astype(complex) for x in (ours, exact))
        np.testing.assert_allclose(*wide, rtol=tolerance, atol=tolerance)
