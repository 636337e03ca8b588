"""What the cube computes: matrix products and convolutions."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from mspy import kernels as k
from mspy.ascend.graph import DeviceValue
from mspy.ascend.host import Declined
from mspy.ascend.lowering.builder import Emitter, require_floats
from mspy.ascend.lowering.dispatch import decomposed, lowers
from mspy.ascend.lowering.moves import pad_with_zeros, take
from mspy.ir import DType
from mspy.ir.dtypes import FLOATS, INT8, INT32
from mspy.kernels.storage import Ints
from mspy.primitives.math import products
from mspy.primitives.nn import convolution
from mspy.primitives.nn.windows import Slide

_broadcast = functools.lru_cache(maxsize=1024)(np.broadcast_shapes)


@lowers(products.MatMul)
def matmul(b: Emitter, op: products.MatMul, x: DeviceValue, y: DeviceValue) -> DeviceValue:
    dtype = x.dtype
    if dtype not in FLOATS and dtype not in (INT8, INT32):
        raise Declined(f"the AI Core has no {dtype} product")
    shape, result = b.shape, INT32 if dtype == INT8 else dtype
    raw = product(b, x, y, op.transpose_a, op.transpose_b, result)
    return b.cast(b.reshape(raw, shape), op.dst_type or result)


def product(
    b: Emitter, x: DeviceValue, y: DeviceValue, flip_x: bool, flip_y: bool, dtype: DType
) -> DeviceValue:
    if x.rank == 1:
        x, flip_x = b.reshape(x, (1, x.size)), False
    if y.rank == 1:
        y, flip_y = b.reshape(y, (y.size, 1)), False
    batch = _broadcast(x.shape[:-2], y.shape[:-2])
    shape = (*batch, x.shape[-1 if flip_x else -2], y.shape[-2 if flip_y else -1])
    kind = k.BatchMatMul if batch else k.MatMul
    return b.emit(kind(transpose_x1=flip_x, transpose_x2=flip_y), [x, y], shape, dtype=dtype)


@lowers(products.Gemm)
def gemm(
    b: Emitter, op: products.Gemm, x: DeviceValue, y: DeviceValue, c: DeviceValue | None = None
) -> DeviceValue:
    if c and c.shape[-1:] == (c.size,) == b.shape[-1:]:
        c = b.reshape(c, [c.size])  # As a vector, it can be the product's bias.
    return decomposed(b, op, x, y, c)[0]


@lowers(convolution.Conv)
def conv(
    b: Emitter,
    op: convolution.Conv,
    x: DeviceValue,
    weight: DeviceValue,
    bias: DeviceValue | None = None,
) -> DeviceValue:
    require_floats(x)
    return convolved(b, op, [x, weight, bias] if bias else [x, weight], x.dtype)


def convolved(
    b: Emitter,
    op: convolution.Convolution,
    inputs: list[DeviceValue],
    dtype: DType,
    offset: int = 0,
) -> DeviceValue:
    """`offset` is the int8 that pads the rows and columns."""
    x, weight, *bias = inputs
    slides = op.slides(x.shape[2:], weight.shape[2:])
    images, filters = x.shape[0], weight.shape[0]
    result = (images, filters, *(slide.output for slide in slides))
    if len(slides) == 3:
        x = _depth_as_channels(b, x, slides[0])
        weight = b.reshape(weight, (filters, weight.shape[1] * slides[0].kernel, *weight.shape[3:]))
    elif len(slides) > 3:
        raise Declined("it has more than three spatial axes")
    x, weight = as_image(b, x), as_image(b, weight)
    rows, columns = planar(slides[-2:])
    shape = (x.shape[0], filters, rows.output, columns.output)
    kernel = k.Conv2D(offset_x=offset, **_window(rows, columns, op.group))
    y = b.emit(kernel, [x, weight, *bias], shape, dtype=dtype)
    if len(slides) == 3:
        return b.view(y, (images, slides[0].output, *shape[1:]), (0, 2, 1, 3, 4), result)
    return b.reshape(y, result)


def _depth_as_channels(b: Emitter, x: DeviceValue, depth: Slide) -> DeviceValue:
    """Each output plane becomes an image, whose channels are the planes that its window covers."""
    n, c, _, h, w = x.shape
    x = pad_with_zeros(b, x, [(0, 0), (0, 0), (depth.before, depth.after), (0, 0), (0, 0)])
    starts, taps = np.arange(depth.output) * depth.stride, np.arange(depth.kernel) * depth.dilation
    planes = take(b, x, starts[:, None] + taps, 2)
    split, shape = (n, c, depth.output, depth.kernel, h * w), (n * depth.output, c * depth.kernel)
    return b.view(planes, split, (0, 2, 1, 3, 4), (*shape, h, w))


@lowers(convolution.ConvTranspose)
def transposed_conv(
    b: Emitter,
    op: convolution.ConvTranspose,
    x: DeviceValue,
    weight: DeviceValue,
    bias: DeviceValue | None = None,
) -> DeviceValue:
    return transposed(b, op, [x, weight, bias] if bias else [x, weight], x.dtype)


def transposed(
    b: Emitter, op: convolution.Convolution, inputs: list[DeviceValue], dtype: DType
) -> DeviceValue:
    x, weight, *bias = inputs
    if x.rank > 4:
        raise Declined("it has more than two spatial axes")
    rows, columns = planar(op.slides(x.shape[2:], weight.shape[2:]))
    shape = (*b.shape[:2], rows.output, columns.output)
    kernel = k.Conv2DBackpropInput(input_sizes=shape, **_window(rows, columns, op.group))
    y = b.emit(kernel, [as_image(b, x), as_image(b, weight)], shape, dtype=dtype)
    if bias:
        y = b.emit(k.BiasAdd(format="NCHW"), [y, *bias], shape)
    return b.reshape(y, b.shape)


def image_shape(shape: Ints) -> Ints:
    return (*shape[:2], *[1] * (4 - len(shape)), *shape[2:])


def as_image(b: Emitter, x: DeviceValue) -> DeviceValue:
    """[N, C, L] as [N, C, 1, L]."""
    return b.reshape(x, image_shape(x.shape))


def planar(slides: Sequence[Slide]) -> tuple[Slide, Slide]:
    """A window's rows and columns. A 1-D window has one row."""
    rows, columns = [Slide(1, 1, 1, 1, 0, 0, 1), *slides][-2:]
    return rows, columns


def _window(rows: Slide, columns: Slide, groups: int) -> dict[str, Any]:
    return {
        "stride": (1, 1, rows.stride, columns.stride),
        "pad_list": (rows.before, max(rows.after, 0), columns.before, max(columns.after, 0)),
        "dilation": (1, 1, rows.dilation, columns.dilation),
        "groups": groups,
        "format": "NCHW",
    }
