"""Binders are the last defence of native code. Under a sanitizer these tests prove the most."""

import os

import numpy as np
import pytest
from helpers.vector import Laid, random, single

from mspy.support.errors import Error

ROUNDS = int(os.environ.get("MSPY_FUZZ_ROUNDS", "25"))
FORMATS = ["ND", "ND", "NZ", "NZ", "5HD", "5HD", "FZ", "NHWC", "NC1HWC0_C04", "NDC1HWC0"]
DTYPES = ["float16", "float16", "float32", "int8", "int32", "int64", "bool"]
SIZES = [1, 1, 1, 2, 3, 5, 16, 17, 33]
ODD_NUMBERS = [0, 1, -1, 2, -7, 40, 2**31, -(2**63), 2**63 - 1]


def kernels(s, axis):
    """Sound kernels over the shape `s`: the shapes of inputs and outputs, and attributes."""

    def sized(size):
        return [*s[:axis], size, *s[axis + 1 :]]

    rank, image = len(s), [*s[:2], 4, 19]
    whole = {"ksize": [1, 1, *s[2:]], "strides": [1] * 4, "pads": [0] * 4}
    backwards = {"begin": [-1] * rank, "end": [-99] * rank, "strides": [-1] * rank}
    return {
        "Select": ([sized(1), s, s[axis:]], [s], {}),
        "BNInfer": ([s, *[s[1:2] or [1]] * 4], [s], {"epsilon": 0.1}),
        "Softmax": ([s], [s], {"axis": [axis]}),
        "LayerNorm": ([s, s[axis:], s[-1:]], [s], {"begin_norm_axis": axis}),
        "ReduceSum": ([s], [sized(1)], {"axis": [axis]}),
        "Argmax": ([s], [sized(1)], {"axis": axis}),
        "CumSum": ([s], [s], {"axis": axis}),
        "AvgPoolV2": ([s], [[*s[:2], 1, 1]], {"padding_mode": "CALCULATED", **whole}),
        "ResizeBilinear": ([s], [image], {}),
        "ResizeNearestNeighbor": ([s], [image], {}),
        "TransData": ([s], [s], {}),
        "Transpose": ([s], [s[::-1]], {"perm": list(range(rank))[::-1]}),
        "ConfusionTransposeD": (
            [s],
            [s],
            {"perm": list(range(rank))[::-1], "shape": s, "transpose_first": True},
        ),
        "Concat": ([s, sized(3)], [sized(s[axis] + 3)], {"axis": axis}),
        "Slice": ([s], [sized(1)], {"begin": [0] * rank, "size": sized(1)}),
        "StridedSlice": ([s], [s], {"shrink_axis_mask": 0, "ellipsis_mask": 0, **backwards}),
        "Pad": ([s], [[n + 3 for n in s]], {"paddings": [[1, 2]] * rank, "value": 1e9}),
        "Tile": ([s], [sized(3 * s[axis])], {}),
        "Gather": ([s, [3]], [sized(3)], {"axis": axis}),
    }


def damaged(value, rng, choices):
    if isinstance(value, list):
        items = [damaged(item, rng, choices) for item in value]
        return items[1:] if len(items) > 1 and rng.random() < 0.02 else items
    return int(rng.choice(choices)) if type(value) is int and rng.random() < 0.03 else value


@pytest.mark.parametrize("op", kernels([1], 0))
def test_a_damaged_kernel_is_refused_or_runs_alike_everywhere(op):
    ran = 0
    for seed in range(ROUNDS):
        rng = np.random.default_rng([seed, *op.encode()])
        shape = rng.choice(SIZES, rng.choice([1, 2, 3, 4, 4, 4, 4])).tolist()
        *sides, attrs = kernels(shape, int(rng.integers(len(shape))))[op]
        dtype = str(rng.choice(DTYPES))
        inputs, outputs = (
            [
                Laid(random(damaged(s, rng, [0, *SIZES]), dtype), str(rng.choice(FORMATS)))
                for s in side
            ]
            for side in sides
        )
        if op == "Gather":
            inputs[1] = Laid(rng.integers(-1, 2, 3))
        attrs = {name: damaged(value, rng, ODD_NUMBERS) for name, value in attrs.items()}
        try:
            single(op, inputs, outputs, str(rng.choice(["ieee", "saturate"])), **attrs).outputs()
        except Error:
            continue
        ran += 1
    assert ran
