"""Convolutions with few weights, depthwise ones among them, keep the order of their sums."""

import numpy as np
import pytest
from helpers import cube
from helpers.descriptions import group, node
from helpers.vector import saturated

SAME = {"pads": (1, 1, 1, 1)}
CASES = {
    "depthwise": {
        "blocks": ((2, 20, 21, 130), (20, 1, 3, 3), SAME),
        "strided": ((1, 33, 30, 15), (33, 1, 5, 5), {"stride": (2, 2), "pads": (2, 1, 2, 1)}),
        "dilated": ((1, 16, 9, 29), (16, 1, 3, 2), {"dilation": (6, 3), "pads": (6, 6, 0, 9)}),
        "skipping": ((1, 7, 17, 17), (7, 1, 2, 2), {"stride": (5, 3)}),
    },
    "direct": {
        "half-panel": ((2, 20, 5, 131), (8, 20, 3, 3), SAME),
        "panel-and-a-half": ((1, 33, 23, 25), (56, 33, 1, 1), {}),
        "strided": ((1, 6, 47, 45), (45, 6, 3, 4), {"stride": (2, 2), "bias": False} | SAME),
        "picture": ((1, 3, 9, 300), (32, 3, 3, 3), {"stride": (2, 2), "c04": True} | SAME),
    },
    "thin": {
        "blocks": ((2, 37, 14, 131), (3, 37, 3, 3), SAME),
        "pointwise": ((1, 50, 3, 33), (2, 50, 1, 1), {"bias": False}),
        "picture": ((1, 3, 9, 40), (4, 3, 5, 5), {"stride": (2, 1), "c04": True} | SAME),
    },
}


@pytest.mark.parametrize(("routine", "case"), [(r, case) for r in CASES for case in CASES[r]])
def test_sums_are_taken_in_order(routine, case):
    image, weight, options = CASES[routine][case]
    description = cube.convolution(image, weight, result="float32", **options)
    arrays = cube.normals(description)
    assert cube.routines(description) == [routine]
    expected = cube.summed_in_order(description, *arrays)
    assert np.array_equal(cube.run(description, arrays), expected)


@pytest.mark.parametrize("overflow", ["ieee", "saturate", "rectify"])
@pytest.mark.parametrize(
    ("routine", "case"),
    [("depthwise", "strided"), ("direct", "panel-and-a-half"), ("thin", "pointwise")],
)
def test_results_are_rounded_once_whether_the_weights_are_constant_or_not(routine, case, overflow):
    image, weight, options = CASES[routine][case]
    description = cube.convolution(image, weight, **options)
    x, *others = cube.normals(description)
    x[0, 0, 1, 1], x[0, :, 2, 2] = np.nan, 60000
    exact = cube.summed_in_order(description, x, *others)
    if overflow != "ieee":
        exact = saturated(exact)
    if overflow == "rectify":
        ports = dict(zip("xwb", description["inputs"], strict=False))
        first = description | {"name": "sums", "inputs": list(ports)}
        relu = node("ReLU6", ["sums"], description["outputs"], "y")
        description, exact = group(ports, first, relu, outputs=["y"]), exact.clip(0, 6)
    mode = "ieee" if overflow == "ieee" else "saturate"
    with np.errstate(over="ignore"):
        expected = exact.astype(np.float16)
    for constant in (), (1,):
        actual = cube.run(description, [x, *others], overflow=mode, constant=constant)
        assert np.array_equal(actual, expected, equal_nan=True)
