"""Depthwise convolutions and those of a few output channels keep the order of their sums."""

import numpy as np
import pytest
from helpers import cube

SAME = {"pads": (1, 1, 1, 1)}
CASES = {
    "depthwise": {
        "blocks": ((2, 20, 21, 130), (20, 1, 3, 3), SAME),
        "strided": ((1, 33, 30, 15), (33, 1, 5, 5), {"stride": (2, 2), "pads": (2, 1, 2, 1)}),
        "dilated": ((1, 16, 9, 29), (16, 1, 3, 2), {"dilation": (6, 3), "pads": (6, 6, 0, 9)}),
        "skipping": ((1, 7, 17, 17), (7, 1, 2, 2), {"stride": (5, 3)}),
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
