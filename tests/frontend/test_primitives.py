"""Graphs built node by node under MindSpore's names: shapes, dtypes, formats and values."""

from typing import NamedTuple

import numpy as np
import pytest
from helpers import laws

import mspy
from mspy.ir import DEFAULT_FORMAT

RNG = np.random.default_rng(9)
NZ = "FRACTAL_NZ"
sliding = np.lib.stride_tricks.sliding_window_view


class Input(NamedTuple):
    array: np.ndarray
    format: str = DEFAULT_FORMAT


def normal(*shape):
    return RNG.normal(size=shape).astype(np.float32)


def shaped(*shape, dtype="float32", format=DEFAULT_FORMAT):
    return Input(np.ones(shape, dtype), format)


def built(name, *operands, **attributes):
    """The type and the value of one primitive's result."""
    builder, arrays = mspy.GraphBuilder(), []

    def given(x):
        if isinstance(x, Input):
            arrays.append(x.array)
            return builder.input(f"x{len(arrays)}", x.array.dtype, x.array.shape, x.format)
        return list(map(given, x)) if isinstance(x, list) else x

    result = builder.add(name, *map(given, operands), **attributes)
    (array,) = laws.run(builder.finish(result), arrays)
    laws.assert_type_covers(result.type, array, {})
    return str(result.type), array


M, IMAGE = shaped(2, 3), shaped(1, 3, 8, 8)
TILES, LAST = shaped(2, 3, 16, 16, format=NZ), shaped(1, 8, 8, 6, format="NHWC")
FILTERS, BYTES = shaped(4, 3, 3, 3), shaped(3, 3, dtype="int8")
TYPES = [
    ("Add", [M, shaped(3, format="NHWC")], {}, "float32[2, 3]@NHWC"),
    ("Add", [M, shaped(1, format="NHWC")], {}, "float32[2, 3]"),
    ("Less", [shaped(1), TILES], {}, f"bool[2, 3, 16, 16]@{NZ}"),
    ("Add", [shaped(2, 0, 16, 16, format=NZ), shaped(0, 32)], {}, f"float32[2, 0, 16, 16]@{NZ}"),
    ("ReduceSum", [M], {"axis": ()}, "float32[]"),
    ("ReduceSum", [M, (), False, True], {}, "float32[2, 3]"),
    ("ReduceMax", [M], {"axis": -1, "keep_dims": True}, "float32[2, 1]"),
    ("Argmax", [M, -1, np.int64], {}, "int64[2]"),
    ("Argmin", [M], {"axis": (0, 1)}, "int32[1]"),
    ("Transpose", [IMAGE, (0, 2, 3, 1)], {}, "float32[1, 8, 8, 3]@NHWC"),
    ("Transpose", [LAST], {"perm": (0, 3, 1, 2)}, "float32[1, 6, 8, 8]@NCHW"),
    ("Transpose", [LAST, (0, 1, 3, 2)], {}, "float32[1, 8, 6, 8]"),
    ("Transpose", [M, (1, 0)], {"dst_format": "ND"}, "float32[3, 2]@ND"),
    ("Shape", [M], {}, "int64[2]"),
    (
        "Conv2D",
        [IMAGE, FILTERS],
        {"pad_mode": "same", "stride": (1, 1, 2, 2)},
        "float32[1, 4, 4, 4]",
    ),
    ("Conv2D", [IMAGE, FILTERS], {"pad_list": (1, 1, 1, 1)}, "float32[1, 4, 6, 6]"),
    ("Conv2D", [IMAGE, FILTERS], {"pad_list": (1, 0, 1, 0)}, "float32[1, 4, 7, 7]"),
    ("Pool2D", [LAST], {"global": True}, "float32[1, 1, 1, 6]@NHWC"),
    (
        "Pool2D",
        [LAST],
        {"kernel_size": (3, 3), "strides": (2, 2), "round_mode": 0},
        "float32[1, 4, 4, 6]@NHWC",
    ),
    ("MatMul", [BYTES, BYTES], {}, "int32[3, 3]"),
    (
        "BatchMatMul",
        [shaped(5, 1, 2, 3), M, False, True],
        {"dst_type": "float16"},
        "float16[5, 1, 2, 2]",
    ),
    ("Concat", [[M, M]], {"axis": -1}, "float32[2, 6]"),
    ("Gather", [M, shaped(2, 4, dtype="int32"), -1], {"batch_dims": 1}, "float32[2, 4]"),
    ("OneHot", [shaped(2, dtype="int32"), 1.0, 0.0], {"depth": 3, "axis": 0}, "float32[3, 2]"),
    ("StridedSlice", [M, (0, 2), (1, 0), (1, -1)], {"shrink_axis_mask": 1}, "float32[2]"),
    (
        "StridedSliceOnnx",
        [M],
        {"starts": [-1], "ends": [-9], "axes": [1], "steps": [-2]},
        "float32[2, 2]",
    ),
    ("Complex", [M, M], {}, "complex64[2, 3]"),
    ("StandardNormal", [], {"shape": (2, 3)}, "float32[2, 3]"),
]


@pytest.mark.parametrize(("name", "operands", "attributes", "expected"), TYPES)
def test_result_type(name, operands, attributes, expected):
    assert built(name, *operands, **attributes)[0] == expected


@pytest.mark.parametrize(
    ("name", "operands", "attributes", "message"),
    [
        ("Add", [TILES, shaped(30)], {}, "does not divide"),
        ("Add", [M], {}, "takes 2 inputs"),
        ("PadAkg", [M], {"head": [1], "tail": [0, 2]}, "each of 2 axes"),
        ("UnPadAkg", [M], {"tail": [0, 5]}, "more than there is"),
        ("LayoutTransform", [LAST], {"src_format": "NHWC", "dst_format": "NCHW4c"}, "6 channels"),
        ("IncreFlashAttention", [M, M, M], {"quant_scale1": np.ones(1)}, "quantised"),
        ("Sofmax", [M], {}, "did you mean `Softmax`"),
    ],
)
def test_conflicts_are_errors(name, operands, attributes, message):
    with pytest.raises(mspy.Error, match=message):
        built(name, *operands, **attributes)


def as_nz(x):
    *batch, rows, columns = x.shape
    return np.moveaxis(x.reshape(*batch, rows // 16, 16, columns // 16, 16), -2, -4)


@pytest.mark.parametrize(
    "shape", [(1,), (32,), (1, 32), (48, 1), (48, 32), (2, 1, 32), (2, 48, 32)]
)
def test_a_plain_operand_meets_the_right_elements_of_a_fractal_one(shape):
    x, y = normal(2, 48, 32), normal(*shape)
    laws.assert_same([built("Sub", Input(y), Input(as_nz(x), NZ))[1]], [as_nz(y - x)])


def test_constant_of_shape_keeps_every_bit():
    big = np.array([2**60 + 1])
    assert built("ConstantOfShape", shape=[2], value=big)[1].tolist() == [2**60 + 1] * 2
    assert built("ConstantOfShape", np.int32([1, 2]), value=[3, 4])[1].tolist() == [[3, 4]]


def test_padding_and_unpadding():
    x = normal(2, 3)
    padded = built("PadAkg", Input(x), head=[1, 0], tail=[0, 2])[1]
    laws.assert_same([padded], [np.pad(x, [(1, 0), (0, 2)])])
    laws.assert_same([built("UnPadAkg", Input(x), tail=[1, 1])[1]], [x[:1, :2]])


def blocked(x, block):
    """NHWC as NCHWc."""
    return np.moveaxis(x.reshape(*x.shape[:3], -1, block), 3, 1)


def test_convolution_and_pooling_in_both_layouts():
    x, w = normal(2, 6, 7, 4), normal(3, 2, 4, 6)
    y = np.einsum("nhwcij,ijco->nhwo", sliding(x, (3, 2), (1, 2))[:, ::2], w)
    last = built("Conv2D", Input(x, "NHWC"), Input(w), stride=(1, 1, 2, 1))
    tiles = w.reshape(3, 2, 2, 2, 2, 3).transpose(4, 2, 0, 1, 3, 5)
    inputs = Input(blocked(x, 2), "NCHW2c"), Input(tiles)
    split = built("Conv2D", *inputs, stride=(2, 1, 1, 1), conv_out_format="NCHW3c")
    assert (last[0], split[0]) == ("float32[2, 2, 6, 6]@NHWC", "float32[2, 2, 2, 6, 3]@NCHW3c")
    pooled = built("Pool2D", inputs[0], pool_type="avg", kernel_size=(2, 2), strides=(2, 2))[1]
    means = sliding(x, (2, 2), (1, 2))[:, ::2, ::2].mean((-1, -2))
    regrouped = built("LayoutTransform", inputs[0], src_format="NCHW2c", dst_format="NCHW4c")[1]
    laws.assert_same(
        [last[1], split[1], pooled, regrouped], [y, blocked(y, 3), blocked(means, 2), blocked(x, 4)]
    )


def attend(query, keys, values, scale):
    """One sequence: (heads, d) against (positions, kv heads, d)."""
    keys, values = (np.repeat(x, len(query) // x.shape[1], 1) for x in (keys, values))
    weights = np.exp(np.einsum("hd,shd->hs", query, keys) * scale)
    return np.einsum("hs,shd->hd", weights / weights.sum(1, keepdims=True), values)


def test_paged_attention_reads_only_the_listed_positions():
    query, keys, values = normal(2, 4, 3), normal(5, 2, 2, 3), normal(5, 2, 2, 3)
    keys[1] = values[1] = values[0, 1] = np.nan
    tables, lengths = np.int32([[4, 0, -7], [2, 3, 4]]), np.int32([3, 6])
    inputs = map(Input, (query, keys, values, tables, lengths))
    _, actual = built("PagedAttention", *inputs, head_num=4, kv_head_num=2, scale_value=0.5)
    expected = [
        attend(q, *(np.concatenate(x[table[: (n + 1) // 2]])[:n] for x in (keys, values)), 0.5)
        for q, table, n in zip(query, tables, lengths, strict=True)
    ]
    laws.assert_same([actual], [np.stack(expected)])


def test_incremental_attention_over_lists_lengths_and_masks():
    query, keys, values, lengths = normal(2, 4, 3), normal(2, 5, 2, 3), normal(2, 5, 2, 3), [5, 3]
    expected = [attend(query[b], keys[b, :n], values[b, :n], 0.5) for b, n in enumerate(lengths)]
    options = {"num_heads": 4, "num_key_value_heads": 2, "scale_value": 0.5}
    flat = Input(query.reshape(2, 1, 12)), *([Input(x.reshape(2, 5, 6))] for x in (keys, values))
    ragged = (
        [Input(x[b : b + 1, :n].swapaxes(1, 2)) for b, n in enumerate(lengths)]
        for x in (keys, values)
    )
    hidden = np.arange(5) >= np.array(lengths)[:, None]
    for _, actual in (
        built("IncreFlashAttention", *flat, None, lengths, **options),
        built("IncreFlashAttention", *flat, Input(hidden), **options),
        built(
            "IncreFlashAttention", Input(query[:, :, None]), *ragged, input_layout="BNSD", **options
        ),
    ):
        laws.assert_same([actual.reshape(query.shape)], [np.stack(expected)])


def test_a_node_prints_on_one_line_without_bookkeeping():
    builder = mspy.GraphBuilder()
    x = builder.input("x", "float32", ["n", 3])
    y = builder.add("MatMul", x, x, transpose_b=True, IsFeatureMapOutput=True, input_names=["a"])
    line = str(builder.finish(y)).splitlines()[1]
    assert line.endswith("[n, n] = MatMul{transpose_b=True}(%x: float32[n, 3], %x: float32[n, 3])")
