"""Products of int8 against NumPy's int64, over the whole range of a byte, on every instruction."""

import numpy as np
import pytest
from helpers import cube, neon, x86_dots
from helpers.cube import port
from numpy.lib.stride_tricks import sliding_window_view

from mspy.device import from_device
from mspy.support.errors import FileError

SAME = {"pads": (1, 1, 1, 1)}
CONVOLUTIONS = {
    "pointwise": ((2, 70, 5, 7), (40, 70, 1, 1), {}),
    "strided": ((1, 40, 9, 10), (24, 40, 1, 1), {"stride": (2, 2), "pads": (2, 0, 0, 3)}),
    "chunks": ((1, 130, 3, 5), (17, 130, 3, 3), SAME),
    "blocks": ((1, 5, 19, 17), (20, 5, 3, 3), SAME),
    "long-row": ((1, 6, 1, 700), (3, 6, 1, 5), {"stride": (1, 2), "pads": (0, 0, 2, 1)}),
    "dilated": ((1, 18, 15, 14), (5, 18, 3, 2), {"dilation": (4, 2), "stride": (2, 2)} | SAME),
    "depthwise": ((2, 70, 6, 5), (70, 1, 3, 3), SAME),
    "ragged-groups": ((1, 63, 4, 4), (45, 7, 2, 2), SAME),
    "packs": ((1, 120, 4, 4), (40, 24, 1, 1), {}),
    "small-channels": ((2, 3, 12, 11), (20, 3, 7, 7), {"stride": (2, 2), "c04": True} | SAME),
    "small-dilated": ((1, 2, 9, 9), (4, 2, 3, 3), {"dilation": (1, 2), "c04": True} | SAME),
}
# Rows, depth and columns, and the batches of both operands.
MATRICES = {
    "row": (1, 900, 35, (), ()),
    "shared": (7, 33, 16, (3,), ()),
    "broadcast": (13, 40, 5, (2, 1), (3,)),
}


def convolution(image, weight, options, offset=-77):
    description = cube.convolution(image, weight, dtype="int8", result="int32", **options)
    description["attrs"]["offset_x"] = offset
    return description


def matmul(m, k, n, left, right):
    y = port((*np.broadcast_shapes(left, right), m, n), "int32")
    operands = port((*left, m, k), "int8"), port((*right, n, k), "int8")
    return cube.matmul(*operands, y, transposes=(False, True), bias="int32")


def expected(description, x, w, bias):
    if description["op"] != "Conv2D":
        return (x @ w.mT + bias).astype(np.int32)
    attrs = description["attrs"]
    widths = [(0, 0), (0, 0), attrs["pad_list"][:2], attrs["pad_list"][2:]]
    x = np.pad(x, widths, constant_values=attrs["offset_x"])
    (sy, sx), (dy, dx), groups = attrs["stride"][2:], attrs["dilation"][2:], attrs["groups"]
    reach = (w.shape[2] - 1) * dy + 1, (w.shape[3] - 1) * dx + 1
    windows = sliding_window_view(x, reach, (2, 3))[:, :, ::sy, ::sx, ::dy, ::dx]
    windows = windows.reshape(len(x), groups, -1, *windows.shape[2:])
    y = np.einsum("ngchwij,gocij->ngohw", windows, w.reshape(groups, -1, *w.shape[1:]))
    return (y.reshape(len(x), -1, *y.shape[3:]) + bias[:, None, None]).astype(np.int32)


def assert_exact(description, arrays=None):
    random = np.random.default_rng(0)
    limits = [(np.iinfo(x["dtype"]), x["shape"]) for x in description["inputs"]]
    arrays = arrays or [random.integers(x.min, x.max + 1, shape) for x, shape in limits]
    wanted = expected(description, *arrays)
    assert np.array_equal(cube.run(description, arrays), wanted)

    executable, order = cube.executable_for(description)
    assert [each.routine for each in executable.link().schedule.launches] == ["byte_product"]
    (kernel,) = executable.kernels.values()
    inputs = [cube.poisoned(arrays[i], x) for i, x in zip(order, kernel.inputs, strict=True)]
    results = {}
    if neon.AVAILABLE:
        (results["neon without dot products"],) = neon.run(executable, inputs, "cortex-a53")
    for variant in x86_dots.VARIANTS if x86_dots.AVAILABLE else ():
        results[variant] = x86_dots.run(variant, executable, inputs)
    for name, y in results.items():
        assert np.array_equal(from_device(y, kernel.outputs[0].format, wanted.shape), wanted), name


@pytest.mark.parametrize("case", CONVOLUTIONS)
def test_a_convolution_pads_with_its_offset(case):
    assert_exact(convolution(*CONVOLUTIONS[case]))


@pytest.mark.parametrize("case", MATRICES)
def test_a_matrix_product(case):
    assert_exact(matmul(*MATRICES[case]))


@pytest.mark.parametrize("seed", range(12))
def test_random_geometry(seed):
    random = np.random.default_rng(seed)
    groups, inputs, outputs = random.choice([1, 1, 2, 3, 8, 17], 3).tolist()
    taps, stride, dilation = random.integers(1, 4, (3, 2)).tolist()
    space = (np.subtract(taps, 1) * dilation + random.integers(1, 8, 2)).tolist()
    options = {"stride": stride, "dilation": dilation, "pads": random.integers(0, 5, 4).tolist()}
    shapes = (2, groups * inputs, *space), (groups * outputs, inputs, *taps)
    assert_exact(convolution(*shapes, options, int(random.integers(-128, 128))))


@pytest.mark.parametrize("left", [-128, 127])
@pytest.mark.parametrize("right", [-128, 127])
def test_no_pair_of_products_saturates(left, right):
    arrays = [np.full((3, 1000), left), np.full((2, 1000), right), np.array([0, 2**31 - 1])]
    assert_exact(matmul(3, 1000, 2, (), ()), arrays)


@pytest.mark.parametrize("mean", [4, 25, 45])
@pytest.mark.parametrize("weights", [(-128, 128), (-128, -127), (127, 128)])
def test_small_activations_with_outliers(mean, weights):
    """As after a ReLU. On AVX2, only blocks with few large values sum in int16."""
    random = np.random.default_rng(mean)
    description = convolution((2, 96, 17, 15), (20, 96, 3, 3), SAME, offset=-128)
    x = random.exponential(mean, (2, 96, 17, 15)).clip(0, 255).astype(int)
    x[0, :, 3, 3:6], x[0, :, 9], x[0, ::16, 9, ::2] = 255, 32, 33  # The bound itself, and one more.
    bias = random.integers(-999, 999, 20)
    assert_exact(description, [x - 128, random.integers(*weights, (20, 96, 3, 3)), bias])


def test_an_offset_must_be_a_byte():
    with pytest.raises(FileError, match="not an int8"):
        cube.executable_for(convolution(*CONVOLUTIONS["pointwise"], 128))[0].prepare()
