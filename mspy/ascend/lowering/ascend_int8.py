"""CANN's int8 operators, each to the kernel of its name."""

import numpy as np

from mspy import kernels as k
from mspy.ascend.graph import DeviceValue, model_type
from mspy.ascend.lowering.builder import Emitter, finite, known
from mspy.ascend.lowering.dispatch import lowers
from mspy.ascend.lowering.integer_products import convolved_around
from mspy.ascend.lowering.products import transposed
from mspy.ir.dtypes import INT8, INT32
from mspy.primitives.nn import ascend_int8 as int8


@lowers(int8.AscendQuant)
def quantise(b: Emitter, op: int8.AscendQuant, x: DeviceValue) -> DeviceValue:
    kernel = k.AscendQuant(
        scale=finite(op.scale),
        offset=finite(op.offset),
        sqrt_mode=bool(op.sqrt_mode),
        round_mode=op.round_mode,
    )
    return b.emit(kernel, [x], x.shape, dtype=INT8)


@lowers(int8.AscendAntiQuant)
def widen(b: Emitter, op: int8.AscendAntiQuant, x: DeviceValue) -> DeviceValue:
    kernel = k.AscendAntiQuant(
        scale=finite(op.scale), offset=finite(0.0 - op.offset), sqrt_mode=bool(op.sqrt_mode)
    )
    return b.emit(kernel, [x], x.shape, dtype=op.result_dtype(x))


@lowers(int8.AscendDequant)
def dequantise(
    b: Emitter, op: int8.AscendDequant, x: DeviceValue, scales: DeviceValue
) -> DeviceValue:
    packed = known(scales, "scale")
    spread = b.constant(packed.reshape(op.factors(packed, x.rank).shape), packed.dtype)
    kernel = k.AscendDequant(sqrt_mode=bool(op.sqrt_mode), relu_flag=bool(op.relu_flag))
    return b.add(kernel, [x, spread], [model_type(x.shape, op.result_dtype())])[0]


@lowers(int8.AscendConv)
def convolve(
    b: Emitter,
    op: int8.AscendConv,
    x: DeviceValue,
    weight: DeviceValue,
    bias: DeviceValue | None = None,
) -> DeviceValue:
    return convolved_around(b, op.in_floats, x, weight, op.offset, bias)


@lowers(int8.AscendConvTranspose)
def convolve_transposed(
    b: Emitter,
    op: int8.AscendConvTranspose,
    x: DeviceValue,
    weight: DeviceValue,
    bias: DeviceValue | None = None,
) -> DeviceValue:
    """The offset's share of each sum joins the bias. It depends on the taps that reach a pixel."""
    y = transposed(b, op.in_floats, [x, weight], INT32)
    term = bias and b.reshape(bias, (bias.size, *[1] * (x.rank - 2)))
    if op.offset:
        zeros = np.zeros((1, *x.shape[1:]), INT8)
        share = op.kernel(zeros, known(weight, "weight"), bias and known(bias, "bias"))
        corner = share[:, :, *[slice(1)] * (x.rank - 2)]
        term = b.constant(corner[0] if (share == corner).all() else share, INT32)
    return b.apply(k.Add(), y, term) if term else y
