import json
import math

import ml_dtypes
import numpy as np
import pytest

from mspy.device import Format, device_shape, format_named, from_device, pad_rank, to_device
from mspy.device.formats import RECURRENT
from mspy.support.errors import Error

C0 = {"int8": 32, "uint8": 32, "int4": 64} | dict.fromkeys(
    ["float16", "bfloat16", "float32", "int32", "int64", "bool"], 16
)


def up(size, block):
    return math.ceil(size / block)


def placement(format, shape, c0, groups=1):
    """The device shape, and each host element's device index, by the formulas of the manual."""
    if format == "FRACTAL_NZ":
        *batch, m, k = np.indices(shape)
        size = (*shape[:-2], up(shape[-1], c0), up(shape[-2], 16), 16, c0)
        return size, (*batch, k // c0, m // 16, m % 16, k % c0)
    if len(shape) == 5:
        (N, C, D, H, W), (n, c, d, h, w) = shape, np.indices(shape)
        C1 = up(C, c0)
        row = ((d * C1 + c // c0) * H + h) * W + w
        return {
            "NDHWC": ((N, D, H, W, C), (n, d, h, w, c)),
            "DHWCN": ((D, H, W, C, N), (d, h, w, c, n)),
            "DHWNC": ((D, H, W, N, C), (d, h, w, n, c)),
            "NDC1HWC0": ((N, D, C1, H, W, c0), (n, d, c // c0, h, w, c % c0)),
            "FRACTAL_Z_3D": ((D * C1 * H * W, up(N, 16), 16, c0), (row, n // 16, n % 16, c % c0)),
        }[format]
    (N, C, H, W), (n, c, h, w) = shape, np.indices(shape)
    if format == "FRACTAL_Z":
        Ng = N // groups
        E = min(groups, math.lcm(math.lcm(C, c0) // C, math.lcm(Ng, 16) // Ng))
        C1, g = up(E * C, c0), n // Ng
        ci, no = g % E * C + c, g % E * Ng + n % Ng
        row = ((g // E * C1 + ci // c0) * H + h) * W + w
        return (up(groups, E) * C1 * H * W, up(E * Ng, 16), 16, c0), (
            row,
            no // 16,
            no % 16,
            ci % c0,
        )
    k = (h * W + w) * 4 + c
    return {
        "NCHW": (shape, (n, c, h, w)),
        "NHWC": ((N, H, W, C), (n, h, w, c)),
        "HWCN": ((H, W, C, N), (h, w, c, n)),
        "NC1HWC0": ((N, up(C, c0), H, W, c0), (n, c // c0, h, w, c % c0)),
        "NCHWc": ((N, C // c0, H, W, c0), (n, c // c0, h, w, c % c0)),
        "NC1HWC0_C04": ((N, up(C, 4), H, W, 4), (n, c // 4, h, w, c % 4)),
        "C1HWNCoC0": ((up(C, c0), H, W, N, c0, c0), (c // c0, h, w, n, c % c0, c % c0)),
        "FRACTAL_Z_C04": (
            (up(4 * H * W, c0), up(N, 16), 16, c0),
            (k // c0, n // 16, n % 16, k % c0),
        ),
    }[format]


def random_bits(shape, dtype):
    dtype, rng = np.dtype(dtype), np.random.default_rng(0)
    limit = {"bool": 2, "int4": 16}.get(dtype.name, 256)
    bits = rng.integers(0, limit, math.prod(shape) * dtype.itemsize, np.uint8)
    return bits.view(dtype).reshape(shape)


def assert_same_bits(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tobytes() == expected.tobytes()


def check_layout(format, shape, dtype, groups=1):
    host = random_bits(shape, dtype)
    size, index = placement(format, shape, C0[dtype], groups)
    expected = np.zeros(size, dtype)
    expected[index] = host
    assert device_shape(shape, format, dtype, groups) == size
    assert_same_bits(to_device(host, format, groups), expected)
    assert_same_bits(to_device(np.asfortranarray(host), format, groups), expected)
    dirty = random_bits(size, dtype)
    dirty[index] = host
    assert_same_bits(from_device(dirty, format, shape, groups), host)
    assert_same_bits(from_device(dirty.ravel(), format, shape, groups), host)


SHAPES = {
    "NCHW NHWC HWCN NC1HWC0 NC1HWC0_C04 FRACTAL_Z C1HWNCoC0": [
        (1, 1, 1, 1),
        (16, 64, 1, 2),
        (19, 70, 2, 3),
    ],
    "NDHWC DHWCN DHWNC NDC1HWC0 FRACTAL_Z_3D": [(1, 3, 1, 1, 1), (18, 67, 2, 3, 2)],
    "FRACTAL_NZ": [(1, 1), (32, 64), (17, 70), (2, 3, 35, 5)],
    "NCHWc": [(2, 128, 3, 2)],
}


@pytest.mark.parametrize("dtype", C0)
@pytest.mark.parametrize("format", " ".join(SHAPES).split())
def test_every_element_goes_where_the_formula_says(format, dtype):
    for shape in next(shapes for names, shapes in SHAPES.items() if format in names.split()):
        check_layout(format, shape, dtype)


@pytest.mark.parametrize("dtype", ["float16", "int8", "int4"])
@pytest.mark.parametrize(
    ("groups", "filters", "channels"),
    [
        (32, 1, 1),
        (70, 1, 1),
        (37, 2, 1),
        (2, 4, 4),
        (9, 4, 12),
        (5, 24, 40),
        (3, 16, 16),
        (18, 3, 19),
    ],
)
def test_groups_are_packed_on_the_diagonal(groups, filters, channels, dtype):
    check_layout("FRACTAL_Z", (groups * filters, channels, 2, 3), dtype, groups)


@pytest.mark.parametrize("shape", [(64, 3, 7, 7), (5, 4, 2, 2), (17, 1, 1, 3)])
@pytest.mark.parametrize("dtype", ["float16", "int8"])
def test_c04_weights_pack_several_pixels_to_a_row(shape, dtype):
    check_layout("FRACTAL_Z_C04", shape, dtype)


def test_graphengine_vectors(shared):
    vectors = json.loads((shared / "ascend/layout_vectors.json").read_text())["vectors"]
    assert vectors
    for vector in vectors:
        dtype = np.dtype(vector["dtype"])
        sides = [
            (
                vector[f"{side}_format"],
                np.array(vector[key], f"u{dtype.itemsize}")
                .view(dtype)
                .reshape(vector[f"{side}_shape"]),
            )
            for side, key in [("src", "input"), ("dst", "expected")]
        ]
        returning = vector["dst_format"] == "NCHW"
        (order, host), (format, device) = reversed(sides) if returning else sides
        options = {"groups": vector["groups"], "host_format": order}
        assert_same_bits(from_device(device, format, host.shape, **options), host)
        if not returning:
            assert_same_bits(to_device(host, format, **options), device)


@pytest.mark.parametrize("order", ["NHWC", "HWCN"])
@pytest.mark.parametrize("format", ["NCHW", "NC1HWC0", "FRACTAL_Z", "FRACTAL_Z_C04", "NHWC"])
def test_permuted_hosts(order, format):
    nchw = random_bits((18, 3, 4, 5), "float16")
    host = nchw.transpose(["NCHW".index(axis) for axis in order]).copy()
    device = to_device(host, format, host_format=order)
    assert_same_bits(device, to_device(nchw, format))
    assert_same_bits(from_device(device, format, host.shape, host_format=order), host)


@pytest.mark.parametrize(
    ("shape", "reshape_type", "padded"),
    [
        ((), "", (1, 1, 1, 1)),
        ((2,), "", (1, 2, 1, 1)),
        ((2, 3), "", (1, 2, 3, 1)),
        ((2, 3, 4), "", (1, 2, 3, 4)),
        ((2, 3), "NC", (2, 3, 1, 1)),
        ((2, 3), "CN", (3, 2, 1, 1)),
        ((2, 3, 4), "NC", (1, 2, 3, 4)),
    ],
)
def test_low_ranks_are_relabelled_and_not_transposed(shape, reshape_type, padded):
    assert pad_rank(shape, reshape_type=reshape_type) == padded
    host = random_bits(shape, "float32")
    device = to_device(host, "5HD", reshape_type=reshape_type)
    assert_same_bits(device, to_device(host.reshape(padded), "5HD"))
    assert_same_bits(from_device(device, "5HD", shape, reshape_type=reshape_type), host)


@pytest.mark.parametrize(
    ("shape", "expected"), [((), (1,)), ((1,), (1,)), ((32,), (32,)), ((20,), (2, 1, 16, 16))]
)
def test_vectors_in_nz(shape, expected):
    host = random_bits(shape, "float16")
    device = to_device(host, "NZ")
    assert device.shape == expected
    assert_same_bits(from_device(device, "NZ", shape), host)


@pytest.mark.parametrize("format", sorted(set(Format) - RECURRENT))
def test_empty_tensors(format):
    device = to_device(np.zeros((0, 0, 3, 3), np.float16), format)
    assert device.size == 0
    assert from_device(device, format, (0, 0, 3, 3)).shape == (0, 0, 3, 3)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("saturate", [False, True])
def test_a_misaligned_transposed_weight_is_converted_on_the_way(dtype, saturate):
    values = np.random.default_rng(1).standard_normal((50, 37), np.float32) * 4e4
    values[0, :6] = [np.inf, -np.inf, np.nan, 65520, 2049, 3e-8]
    weight = np.frombuffer(b"\0" + values.tobytes(), np.float32, offset=1).reshape(50, 37).T
    with np.errstate(over="ignore"):
        rounded = weight.astype(dtype).astype(np.float32)
    if saturate:
        limit = float(ml_dtypes.finfo(dtype).max)
        rounded = np.nan_to_num(rounded, posinf=limit, neginf=-limit)
    expected = to_device(rounded, "NZ")
    out = np.ones(expected.size, dtype)
    device = to_device(weight, "NZ", saturate=saturate, out=out)
    assert np.shares_memory(device, out)
    np.testing.assert_array_equal(device.astype(np.float32), expected)
    np.testing.assert_array_equal(from_device(device, "NZ", (37, 50), dtype="float32"), rounded)


def test_the_block_follows_the_device_dtype():
    device = to_device(np.ones((1, 40, 1, 1), np.float32), "5HD", dtype="int8")
    assert device.shape == (1, 2, 1, 1, 32)
    assert from_device(device, "5HD", (1, 40, 1, 1), dtype="float32").sum() == 40


def test_big_endian_arrays_become_native():
    host = np.arange(6, dtype=np.float32).reshape(2, 3)
    assert_same_bits(to_device(host.astype(">f4"), "NZ"), to_device(host, "NZ"))


def test_unknown_dims_spread():
    assert device_shape((-1, 20, 3, -1), "5HD") == (-1, 2, 3, -1, 16)
    assert device_shape((20, 20, 3, -1), "FZ") == (-1, 2, 16, 16)


X = np.zeros((6, 5, 2, 2), np.float16)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: format_named("fractal_nz"), "did you mean `FRACTAL_NZ`"),
        (lambda: to_device(X, "FZ", groups=4), "into 4 groups"),
        (lambda: to_device(X, "FZ", groups=0), "into 0 groups"),
        (lambda: to_device(X, "FRACTAL_Z_C04"), "at most 4 channels"),
        (lambda: to_device(X[:, :3], "FRACTAL_Z_C04", c0=8), "C0 of 8"),
        (lambda: to_device(X, "NCHWc", c0=2), "does not divide 5"),
        (lambda: to_device(X[None], "5HD"), "more dims"),
        (lambda: to_device(X[0, 0], "5HD", reshape_type="NN"), "distinct axes"),
        (lambda: to_device(X[0], "5HD", host_format="NHWC"), "cannot be NHWC"),
        (lambda: to_device(X, "5HD", host_format="NZ"), "not a host format"),
        (lambda: to_device(X, "5HD", out=X), "`out` is"),
        (lambda: from_device(X, "5HD", X.shape), r"is \[6, 1, 2, 2, 16\] in NC1HWC0"),
        (lambda: from_device(X, "ND", (-1, 4)), "negative"),
        (lambda: from_device(X, "ND", (2**40, 2**10)), "GiB"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(Error, match=message):
        call()
