"""Skipping the zeros of a product's left operand changes no bit."""

import numpy as np
import pytest
from helpers import cube
from helpers.cube import port

SAME = {"pads": (1, 1, 1, 1)}
CASES = {
    "pointwise": ((2, 150, 9, 11), (128, 150, 1, 1), {}),
    "strided": ((1, 112, 27, 26), (80, 112, 1, 1), {"stride": (2, 2)}),
    "bordered": ((1, 112, 9, 9), (144, 112, 1, 1), {"pads": (2, 0, 0, 3)}),
    "windows": ((1, 40, 9, 7), (128, 40, 3, 3), SAME),
    "blocks": ((1, 16, 9, 70), (64, 16, 3, 3), SAME),
    "two-taps": ((1, 128, 1, 70), (70, 128, 1, 2), {}),
    "dilated": ((2, 20, 19, 18), (128, 20, 3, 2), {"dilation": (3, 2), "stride": (2, 2)} | SAME),
}


def mostly_zeros(description, share=0.1):
    x, *others = cube.normals(description)
    return [x * (np.random.default_rng(1).random(x.shape) < share), *others]  # Both signs of 0.


@pytest.mark.parametrize("case", CASES)
def test_convolutions_keep_the_order_of_their_sums(case):
    image, weight, options = CASES[case]
    description = cube.convolution(image, weight, result="float32", **options)
    arrays = mostly_zeros(description)
    assert cube.routines(description) == ["sparse_product"]
    expected = cube.summed_in_order(description, *arrays)
    assert cube.run(description, arrays).tobytes() == expected.tobytes()


@pytest.mark.parametrize("share", [0, 0.1, 1])
@pytest.mark.parametrize("turned", [False, True])
def test_matrices_keep_the_order_of_their_sums(turned, share):
    right = port((128, 210) if turned else (210, 128))
    result = port((3, 20, 128), "float32")
    description = cube.matmul(port((3, 20, 210)), right, result, transposes=(False, turned))
    a, b = mostly_zeros(description, share)
    expected = np.zeros(result["shape"], np.float32)
    for k, row in enumerate(b.T if turned else b):
        expected += a[..., k, None].astype(np.float32) * row
    assert cube.routines(description) == ["sparse_product"]
    assert cube.run(description, [a, b]).tobytes() == expected.tobytes()


@pytest.mark.parametrize("case", ["pointwise", "windows"])
def test_zero_times_infinity_is_still_nan(case):
    image, weight, options = CASES[case]
    description = cube.convolution(image, weight, result="float32", **options)
    x, weight, bias = mostly_zeros(description)
    weight[70, -1, 0, 0], x[0, 3, 4, 4] = np.inf, np.nan
    with np.errstate(invalid="ignore"):
        expected = cube.summed_in_order(description, x, weight, bias)
    assert not np.isfinite(expected[:, 70]).any()
    assert np.array_equal(cube.run(description, [x, weight, bias]), expected, equal_nan=True)
