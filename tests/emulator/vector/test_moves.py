"""Operators that only move elements, between any two layouts."""

import itertools

import numpy as np
import pytest
from helpers.vector import Laid, assert_same, random, run, single

from mspy.device import to_device
from mspy.support.errors import Error

X = random([2, 37, 21, 35])


@pytest.fixture(params=["ND ND", "NZ NZ", "5HD 5HD", "ND NZ", "NZ 5HD"])
def check(request):
    source, target = request.param.split()

    def check(op, inputs, *expected, **attrs):
        inputs = [x if isinstance(x, Laid) else Laid(x, source) for x in inputs]
        results = single(op, inputs, [Laid(y, target) for y in expected], **attrs).outputs()
        for actual, y in zip(results, expected, strict=True):
            assert_same(actual, y)

    return check


@pytest.mark.parametrize("dtype", ["float16", "float32", "int8", "bool", "int64"])
@pytest.mark.parametrize(
    ("format", "shape"),
    [
        ("NZ", (3, 197, 70)),
        ("NZ", (64, 768)),
        ("NZ", (21,)),
        ("5HD", (2, 37, 9, 11)),
        ("5HD", (1, 3, 40, 40)),
        ("5HD", (20, 3)),
        ("NC1HWC0_C04", (2, 3, 9, 11)),
        ("FZ", (19, 37, 3, 2)),
        ("NHWC", (2, 37, 9, 11)),
        ("NDC1HWC0", (2, 19, 3, 4, 5)),
        ("FRACTAL_Z_3D", (20, 19, 3, 4, 5)),
    ],
)
def test_trans_data_both_ways_and_with_zero_padding(format, shape, dtype):
    x = random(shape, dtype)
    (device,) = single("TransData", [x], [Laid(x, format)]).device_outputs()
    assert device.tobytes() == to_device(x, format).tobytes()
    assert_same(run("TransData", [Laid(x, format)], x), x)


@pytest.mark.parametrize(
    ("format", "shape", "groups"),
    [
        ("FZ", (24, 2, 3, 3), 12),
        ("FRACTAL_Z_C04", (20, 3, 7, 7), 1),
        ("C1HWNCoC0", (1, 20, 3, 3), 1),
    ],
)
def test_trans_data_of_packed_weights(format, shape, groups):
    x = Laid(random(shape), format, groups=groups)
    (device,) = single("TransData", [x.array], [x]).device_outputs()
    assert device.tobytes() == to_device(x.array, format, groups).tobytes()
    assert_same(run("TransData", [x], x.array), x.array)


@pytest.mark.parametrize("format", ["NC1HWC0", "NC1HWC0_C04"])
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_trans_data_of_pictures(channels, format):
    x = random((2, channels, 19, 15))
    (device,) = single("TransData", [x], [Laid(x, format)]).device_outputs()
    assert device.tobytes() == to_device(x, format).tobytes()


def test_every_transposition(check):
    for perm in list(itertools.permutations(range(4)))[::2]:
        check("Transpose", [X], X.transpose(perm), perm=perm)


@pytest.mark.parametrize(
    ("rows", "heads", "size"), [(32, 4, 64), (197, 3, 64), (20, 6, 26), (17, 5, 40), (9, 4, 8)]
)
def test_heads_split_and_merge_within_nz(rows, heads, size):
    x = random([2, rows, heads * size])
    for perm in [(0, 2, 3, 1), (0, 2, 1, 3)]:
        split = x.reshape(2, rows, heads, size).transpose(perm)
        attrs = {"perm": perm, "shape": (2, rows, heads, size), "transpose_first": False}
        assert_same(run("ConfusionTransposeD", [Laid(x, "NZ")], Laid(split, "NZ"), **attrs), split)
    attrs = {"perm": perm, "shape": x.shape, "transpose_first": True}
    assert_same(run("ConfusionTransposeD", [Laid(split, "NZ")], Laid(x, "NZ"), **attrs), x)


@pytest.mark.parametrize("axis", [1, 2, -1])
def test_concat_and_split_cut_anywhere(check, axis):
    parts = np.split(X, [1, 17], axis)
    check("Concat", parts, X, axis=axis)
    check("SplitV", [X], *parts, split_dim=axis)


def test_slices(check):
    check("Slice", [X], X[1:, 3:36, 2:20, 16:], begin=(1, 3, 2, 16), size=(1, 33, 18, -1))
    attrs = {"begin": (0, -1, 20, 1), "end": (2**62, -99, 2, 35), "strides": (1, -1, -7, 3)}
    check("StridedSlice", [X], X[:, ::-1, 20:2:-7, 1::3], **attrs)
    masks = {"ellipsis_mask": 2, "new_axis_mask": 4, "shrink_axis_mask": 1, "begin_mask": 8}
    attrs = {"begin": (-1, 0, 0, 9), "end": (0, 0, 0, 20), "strides": (1,) * 4}
    check("StridedSlice", [X], X[-1, ..., None, :20], **attrs, **masks)
    check("ReverseV2", [X], X[:, ::-1, :, ::-1], axis=(1, -1))


def test_pads(check):
    widths = [(0, 1), (3, 2), (0, 0), (17, 40)]
    for mode in ("constant", "edge", "reflect", "wrap"):
        check("Pad", [X], np.pad(X, widths, mode), paddings=widths, mode=mode)
    cropped = np.pad(X[:, :, 2:, :-3], [(0, 0), (0, 0), (0, 1), (1, 0)], constant_values=-65504)
    check("Pad", [X], cropped, paddings=[(0, 0), (0, 0), (-2, 1), (1, -3)], value=-1e30)


def test_repeats(check):
    x = X[:1, :5, :1, :7]
    check("Tile", [x], np.tile(x, (2, 7, 3, 5)))
    check("BroadcastTo", [x[0]], np.broadcast_to(x, (3, 5, 20, 7)))


@pytest.mark.parametrize("axis", range(4))
def test_gather(check, axis):
    indices = np.random.default_rng(axis).integers(-X.shape[axis], X.shape[axis], 19)
    check("Gather", [X, Laid(indices)], X.take(indices, axis), axis=axis)
    check("Gather", [X, Laid(np.int32([1]))], X.take(1, axis), axis=axis)


def test_an_embedding_lookup(check):
    table, tokens = X[0, :, 0], np.arange(54).reshape(3, 18) * 7 % 37
    check("Gather", [table, Laid(tokens)], table[tokens], axis=0)


@pytest.mark.parametrize("index", [37, -38, 2**40])
def test_an_index_out_of_range_is_an_error(index):
    with pytest.raises(Error, match=f"index {index} is out of range for an axis of size 37"):
        run("Gather", [X, np.int64([0, index])], X[:, :2], axis=1)


@pytest.mark.parametrize(
    ("op", "inputs", "output", "attrs"),
    [
        ("TransData", [X], X[1:], {}),
        ("TransData", [X], X.astype("float32"), {}),
        ("Transpose", [X], X, {"perm": (0, 1, 3, 2)}),
        ("Transpose", [X], X, {"perm": (0, 1, 2, 2)}),
        ("Concat", [X, X], X, {"axis": 0}),
        ("Slice", [X], X, {"begin": (0, 0, 0, 1), "size": X.shape}),
        ("Pad", [X], X, {"paddings": [(0, 1)] * 4}),
        ("Tile", [X], X[..., 1:], {}),
        ("Gather", [X, np.int32([0])], X, {"axis": 0}),
        ("Gather", [X, np.float32([0, 1])], X, {"axis": 0}),
    ],
)
def test_a_move_that_contradicts_its_shapes_is_refused(op, inputs, output, attrs):
    with pytest.raises(Error):
        run(op, inputs, output, **attrs)
