"""MatMul and BatchMatMul, on FRACTAL_NZ or row-major matrices."""

import math
from typing import NamedTuple

import numpy as np

from mspy.device import Format
from mspy.emulator.cube.geometry import (
    LANES,
    UNIT_AXIS,
    BatchDim,
    ImageAxis,
    Panels,
    Product,
    Strides,
    ceil_div,
)
from mspy.emulator.cube.integer import byte_product
from mspy.emulator.cube.product import binds_product
from mspy.tbe import Node, Tensor


class _Matrices(NamedTuple):
    batch: tuple[int, ...]
    rows: int
    columns: int
    row_strides: Strides
    column_strides: Strides
    size: int  # Of one matrix on the device.


@binds_product("MatMul", "BatchMatMul", special=[byte_product])
def describe_matmul(node: Node) -> Product:
    a = _matrices(node, node.input(0), node.attr("transpose_x1", bool))
    b = _matrices(node, node.input(1), node.attr("transpose_x2", bool))
    y = _matrices(node, node.output(), transposed=False)
    if (a.rows, a.columns, b.columns) != (y.rows, b.rows, y.columns):
        raise node.fault(
            f"{a.rows} x {a.columns} times {b.rows} x {b.columns} is not {y.rows} x {y.columns}"
        )
    panels = ceil_div(y.columns, LANES)
    if node.output().format is Format.ND:
        row_stride, panel_stride, batch_stride = panels, 1, y.rows * panels
    else:
        row_stride, panel_stride = 1, y.column_strides.tile_stride // LANES
        batch_stride = y.size // LANES
    return Product(
        a=node.input(0),
        b=node.input(1),
        bias=node.optional_input(2),
        columns=y.columns,
        batch=_batch_dims(node, a, b, y.batch),
        y=UNIT_AXIS,
        x=ImageAxis(y.rows, row_stride, a.rows, a.row_strides),
        a_k=a.column_strides,
        b_k=b.row_strides,
        b_lane_stride=b.column_strides.stride,
        b_taps=np.zeros((1, 1), np.int64),
        panels=Panels.dense(b.column_strides.at(np.arange(panels) * LANES), a.columns),
        result_batch_stride=batch_stride,
        result_panel_stride=panel_stride,
        flops=2 * math.prod(node.output().ori_shape) * a.columns,
    )


def _matrices(node: Node, tensor: Tensor, transposed: bool) -> _Matrices:
    if len(tensor.ori_shape) < 2 or tensor.format not in (Format.ND, Format.FRACTAL_NZ):
        raise node.fault(f"`{tensor.name}` should hold matrices, in FRACTAL_NZ or row-major")
    batch, (rows, columns) = tensor.ori_shape[:-2], tensor.ori_shape[-2:]
    if tensor.format is Format.ND:
        down, across, size = Strides(columns), Strides(1), rows * columns
    else:
        c0, strip = tensor.shape[-1], math.prod(tensor.shape[-3:])
        down, across, size = Strides(c0), Strides(1, c0, strip), tensor.shape[-4] * strip
    if transposed:
        return _Matrices(batch, columns, rows, across, down, size)
    return _Matrices(batch, rows, columns, down, across, size)


def _batch_dims(node: Node, a: _Matrices, b: _Matrices, batch: tuple[int, ...]) -> list[BatchDim]:
    """The broadcast batch, with neighbouring dims joined wherever both operands allow it."""
    rank = max(len(a.batch), len(b.batch))
    a_dims, b_dims = ((1,) * (rank - len(side.batch)) + side.batch for side in (a, b))
    pairs = list(zip(a_dims, b_dims, strict=True))
    if any(m != n and 1 not in (m, n) for m, n in pairs) or batch != tuple(
        n if m == 1 else m for m, n in pairs
    ):
        raise node.fault(f"{list(a.batch)} and {list(b.batch)} do not broadcast to {list(batch)}")
    dims: list[BatchDim] = []
    a_stride, b_stride = a.size, b.size
    for size, (m, n) in zip(reversed(batch), reversed(pairs), strict=True):
        dim = BatchDim(size, a_stride if m > 1 else 0, b_stride if n > 1 else 0)
        a_stride, b_stride = a_stride * m, b_stride * n
        if size == 1:
            continue
        if dims and dim[1:] == tuple(dims[-1].size * stride for stride in dims[-1][1:]):
            dims[-1] = dims[-1]._replace(size=dims[-1].size * size)
        else:
            dims.append(dim)
    return dims[::-1]
