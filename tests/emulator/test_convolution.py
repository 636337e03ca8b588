import numpy as np
import pytest
from helpers import cube
from helpers.cube import port

from mspy.ir.dtypes import dtype_named
from mspy.support.errors import FileError
from mspy.tbe import Registry


def taps_of(attrs, weight, space):
    """Each tap's weights by group, and the pixels of the padded image that it meets."""
    by_group = weight.reshape(attrs["groups"], -1, *weight.shape[1:])
    for tap in np.ndindex(weight.shape[2:]):
        spacing = zip(tap, attrs["dilation"][2:], attrs["stride"][2:], space, strict=True)
        window = (slice(i * gap, i * gap + size * step, step) for i, gap, step, size in spacing)
        yield by_group[(..., *tap)], (..., *window)


def convolve(attrs, shape, x, weight, bias=None):
    top, bottom, left, right = attrs["pad_list"]
    x = np.pad(x, [(0, 0), (0, 0), (top, bottom), (left, right)])
    x = x.reshape(len(x), attrs["groups"], -1, *x.shape[2:])
    y = sum(
        np.einsum("goc,ngchw->ngohw", tap, x[window])
        for tap, window in taps_of(attrs, weight, shape[2:])
    ).reshape(shape)
    return y if bias is None else y + bias[:, None, None]


def convolve_transposed(attrs, shape, x, weight):
    top, _, left, _ = attrs["pad_list"]
    x = x.reshape(len(x), attrs["groups"], -1, *x.shape[2:])
    y = np.zeros((len(x), attrs["groups"], weight.shape[1], shape[2] + 16, shape[3] + 16))
    for tap, window in taps_of(attrs, weight, x.shape[3:]):
        y[window] += np.einsum("goc,ngohw->ngchw", tap, x)
    return y[..., top : top + shape[2], left : left + shape[3]].reshape(shape)


def assert_matches(oracle, description):
    arrays = cube.small_integers(description)
    (y,) = description["outputs"]
    expected = oracle(description["attrs"], y["shape"], *arrays).astype(dtype_named(y["dtype"]))
    assert np.array_equal(cube.run(description, arrays), expected)


def transposed(forward):
    x, weight = forward["inputs"][:2]
    (y,) = forward["outputs"]
    return {
        "op": "Conv2DBackpropInput",
        "attrs": forward["attrs"] | {"input_sizes": x["shape"]},
        "inputs": [y | {"dtype": x["dtype"]}, weight],
        "outputs": [x | {"dtype": y["dtype"]}],
    }


SAME = {"pads": (1, 1, 1, 1)}
CASES = {
    "pointwise": ((2, 70, 9, 11), (90, 70, 1, 1), {}),
    "pointwise-strided": ((1, 40, 9, 10), (24, 40, 1, 1), {"stride": (2, 2)}),
    "pointwise-padded": ((1, 5, 3, 3), (7, 5, 1, 1), {"pads": (2, 0, 0, 3), "stride": (2, 1)}),
    "deep": ((1, 70, 7, 7), (80, 70, 3, 3), SAME),
    "many-blocks": ((2, 17, 41, 37), (20, 17, 3, 3), SAME),
    "one-dimensional": ((2, 20, 1, 1400), (18, 20, 1, 5), {"stride": (1, 2), "pads": (0, 0, 2, 1)}),
    "dilated": ((1, 18, 15, 14), (5, 18, 3, 2), {"dilation": (4, 2), "stride": (2, 2)} | SAME),
    "patches": ((1, 3, 16, 24), (33, 3, 8, 8), {"stride": (8, 8)}),
    "depthwise": ((2, 40, 30, 23), (40, 1, 3, 3), SAME),
    "depthwise-few": ((1, 5, 9, 9), (5, 1, 5, 5), {"stride": (2, 2), "pads": (2, 2, 2, 2)}),
    "depthwise-pointwise": ((3, 20, 2, 2), (20, 1, 1, 1), {}),
    "few-outputs": ((1, 20, 5, 37), (3, 20, 3, 3), SAME),
    "few-inputs": ((2, 2, 9, 263), (20, 2, 4, 3), {"stride": (3, 2)} | SAME),
    "few-weights": ((1, 20, 24, 45), (24, 20, 3, 2), {"stride": (2, 2)} | SAME),
    "multiplier": ((1, 20, 6, 6), (60, 1, 3, 3), SAME),
    "groups-of-4": ((1, 40, 6, 6), (40, 4, 3, 3), SAME),
    "groups-ragged": ((1, 21, 6, 6), (15, 7, 2, 2), {}),
    "groups-wide": ((1, 144, 5, 5), (72, 48, 3, 3), SAME),
    "groups-many-packs": ((1, 120, 4, 4), (40, 24, 1, 1), {}),
}


@pytest.mark.parametrize("case", CASES)
def test_convolution(case):
    image, weight, options = CASES[case]
    assert_matches(convolve, cube.convolution(image, weight, result="float32", **options))


@pytest.mark.parametrize("case", CASES)
def test_transposed_convolution(case):
    image, weight, options = CASES[case]
    assert_matches(convolve_transposed, transposed(cube.convolution(image, weight, **options)))


@pytest.mark.parametrize(
    "case", ["deep", "depthwise", "few-weights", "few-outputs", "groups-of-4", "groups-many-packs"]
)
@pytest.mark.parametrize(
    ("dtype", "result"), [("bfloat16", "bfloat16"), ("float32", "float32"), ("int8", "int32")]
)
def test_other_dtypes(dtype, result, case):
    image, weight, options = CASES[case]
    forward = cube.convolution(image, weight, dtype=dtype, result=result, **options)
    assert_matches(convolve, forward)
    assert_matches(convolve_transposed, transposed(forward))


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_small_channel_layouts(channels):
    image, weight = (2, channels, 30, 21), (20, channels, 7, 3)
    assert_matches(convolve, cube.convolution(image, weight, stride=(2, 1), c04=True, **SAME))


@pytest.mark.parametrize("seed", range(25))
def test_random_geometry(seed):
    random = np.random.default_rng(seed)
    groups, inputs, outputs = random.choice([1, 1, 2, 3, 8, 17], 3).tolist()
    taps, stride, dilation = random.integers(1, 5, (3, 2)).tolist()
    space = (np.subtract(taps, 1) * dilation + random.integers(1, 12, 2)).tolist()
    forward = cube.convolution(
        (2, groups * inputs, *space),
        (groups * outputs, inputs, *taps),
        stride=stride,
        dilation=dilation,
        pads=random.integers(0, 5, 4).tolist(),
    )
    assert_matches(convolve, forward)
    assert_matches(convolve_transposed, transposed(forward))


def test_rounded_sums_are_the_same_however_the_work_is_divided():
    description = cube.convolution((1, 70, 20, 20), (70, 70, 3, 3), result="float32", **SAME)
    arrays = cube.normals(description)
    result = cube.run(description, arrays)
    exact = convolve(description["attrs"], result.shape, *(x.astype(np.float64) for x in arrays))
    np.testing.assert_allclose(result, exact, atol=2e-4)


def test_upstreams_depthwise_kernel(shared):
    grouped = cube.convolution((1, 20, 8, 8), (20, 1, 3, 3), bias=False, **SAME)
    native = grouped | {
        "op": "DepthwiseConv2dNative",
        "attrs": grouped["attrs"] | {"format": "NCHW", "offset_a": 0},
        "inputs": [grouped["inputs"][0], port((1, 20, 3, 3), format="C1HWNCoC0")],
    }
    x, weight = cube.small_integers(grouped)
    registry = Registry.load(shared / "tbe" / "op_info.jsonl")
    result = cube.run(native, [x, weight.swapaxes(0, 1)], registry=registry)
    assert np.array_equal(result, convolve(grouped["attrs"], result.shape, x, weight))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"stride": [1, 1, 2, 2]}, "does not give"),
        ({"stride": [1, 1, 0, 1]}, "out of range"),
        ({"dilation": [1, 1, 2**40, 1]}, "out of range"),
        ({"stride": [2, 1, 1, 1]}, r"should be \[1, 1, H, W\]"),
        ({"pad_list": [1, 1]}, "4 integers"),
        ({"groups": 2}, "2 groups"),
        ({"offset_x": 3}, "only for int8"),
    ],
)
def test_a_kernel_that_contradicts_itself_is_refused(edit, message):
    description = cube.convolution((1, 4, 8, 8), (4, 4, 3, 3))
    description["attrs"] |= edit
    with pytest.raises(FileError, match=message):
        cube.executable_for(description)[0].prepare()


@pytest.mark.parametrize("turn", [lambda forward: forward, transposed], ids=["forward", "backward"])
def test_extreme_spacing_is_run_or_refused(turn):
    """The shapes fit together, so only the binder's own limits stand before the routine."""
    random, ran = np.random.default_rng(0), 0
    for _ in range(60):
        stride, dilation, before = random.choice([1, 2, 3, 1000, 2**24], (3, 2)).tolist()
        description = cube.convolution((1, 3, 4, 4), (5, 3, 2, 2))
        after = np.multiply(stride, 2) + dilation - before - 3
        pads = np.column_stack([before, after]).ravel().tolist()
        description["attrs"] = cube.window_attrs(stride, pads, dilation, 1)
        try:
            executable, _ = cube.executable_for(turn(description))
            ones = [np.ones(item.shape, item.dtype) for item in executable.manifest.inputs]
            (y,) = executable.run(ones, 2)
        except FileError:
            continue
        ran += 1
        assert np.isin(y, range(21)).all()
    assert ran > 10
