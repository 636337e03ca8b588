"""Products and convolutions of bytes. The cube takes int8, and knows no zero points.

With x and w shifted into int8, and p and q their zero points shifted alike, the sum of
(x - p)(w - q) is that of x w, less p times that of (w - q), less q times that of x.
"""

import functools
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from mspy import kernels as k
from mspy.ascend.graph import DeviceValue
from mspy.ascend.host import Declined
from mspy.ascend.lowering.builder import Emitter, known
from mspy.ascend.lowering.dispatch import decomposed, lowers
from mspy.ascend.lowering.moves import pad_with_zeros
from mspy.ascend.lowering.products import convolved, product
from mspy.ir import Array
from mspy.ir.dtypes import INT8, INT32, UINT8
from mspy.primitives.nn.convolution import Convolution
from mspy.primitives.nn.quantization import ConvInteger, MatMulInteger

C = TypeVar("C", bound=Convolution)

_SHIFT = 128


@lowers(MatMulInteger)
def integer_matmul(
    b: Emitter,
    op: MatMulInteger,
    x: DeviceValue,
    w: DeviceValue,
    x_zero: DeviceValue | None = None,
    w_zero: DeviceValue | None = None,
) -> DeviceValue:
    def multiply(left: DeviceValue, right: DeviceValue) -> DeviceValue:
        if flips := right.rank == 2 and right.constant is not None:
            right = b.transpose(right, (1, 0))  # Its tiles then have k along their rows.
        return product(b, left, right, False, flips, INT32)

    if _is_centred(x, x_zero) and _is_centred(w, w_zero):
        return b.reshape(multiply(x, w), b.shape)
    if w.rank != 2 or not _is_correctable(w, x_zero, w_zero):
        return decomposed(b, op, x, w, x_zero, w_zero)[0]  # In int32, on the vector unit.
    weight, q = _signed_weight(w, w_zero, (-1,))
    p = _signed_zero(b, x, x_zero)
    ones = np.ones((len(weight), 1), INT8)
    totals = weight.sum(0, INT32) - len(weight) * q
    return b.reshape(_corrected(b, multiply, _signed(b, x), weight, ones, p, q, totals), b.shape)


@lowers(ConvInteger)
def integer_conv(
    b: Emitter,
    op: ConvInteger,
    x: DeviceValue,
    w: DeviceValue,
    x_zero: DeviceValue | None = None,
    w_zero: DeviceValue | None = None,
) -> DeviceValue:
    if _is_centred(x, x_zero) and _is_centred(w, w_zero):
        return convolved(b, op, [x, w], INT32)
    if not _is_correctable(w, x_zero, w_zero):
        raise Declined("it has zero points, and its weight is known only at run time")
    weight, q = _signed_weight(w, w_zero, (-1, *[1] * (w.rank - 2)))
    p, x = _signed_zero(b, x, x_zero), _signed(b, x)
    if p and p.constant is not None and not q.any():
        return convolved_around(b, op, x, b.constant(weight, INT8), p.constant.item())
    x, op = _padded(b, op, x, w, p) if p else (x, op)
    ones = np.ones_like(weight if op.group > 1 else weight[:1])
    totals = weight.reshape(len(weight), -1).sum(1, INT32).reshape(-1, *[1] * (w.rank - 2))
    convolve = functools.partial(convolved, b, op, dtype=INT32)
    return _corrected(
        b, lambda *pair: convolve(list(pair)), x, weight, ones, p, q, totals - weight[0].size * q
    )


def convolved_around(
    b: Emitter,
    op: Convolution,
    x: DeviceValue,
    weight: DeviceValue,
    offset: int,
    bias: DeviceValue | None = None,
) -> DeviceValue:
    """The sums of (x - offset) * weight. The offset pads x, and its share joins the bias."""
    if offset:
        totals = known(weight, "weight").reshape(weight.shape[0], -1).sum(1, INT32)
        bias = b.constant((known(bias, "bias") if bias else 0) - offset * totals, INT32)
        if x.rank > 4:  # The kernel pads only rows and columns.
            x, op = _padded(b, op, x, weight, b.constant(offset, INT32))
    return convolved(b, op, [x, weight, bias] if bias else [x, weight], INT32, offset)


def _padded(
    b: Emitter, op: C, x: DeviceValue, w: DeviceValue, zero: DeviceValue
) -> tuple[DeviceValue, C]:
    """The padding stands for 0, so it must hold the zero point. The operator is left with none."""
    slides = op.slides(x.shape[2:], w.shape[2:])
    widths = [(0, 0), (0, 0), *((slide.before, max(slide.after, 0)) for slide in slides)]
    if not any(map(any, widths)):
        return x, op
    padded = pad_with_zeros(b, b.apply(k.Sub(), b.cast(x, INT32), zero), widths)
    return b.cast(b.apply(k.Add(), padded, zero), INT8), op.replace(pads=None, auto_pad="NOTSET")


def _corrected(
    b: Emitter,
    multiply: Callable[[DeviceValue, DeviceValue], DeviceValue],
    x: DeviceValue,
    weight: Array,
    ones: Array,
    p: DeviceValue | None,
    q: Array,
    totals: Array,
) -> DeviceValue:
    """A product with `ones` sums x over each window, and `totals` are the sums of w - q."""
    y = multiply(x, b.constant(weight, INT8))
    if p and p.constant is not None:  # A product takes this in as its bias.
        y = b.apply(k.Add(), y, b.constant(-p.constant * totals, INT32))
    elif p:
        y = b.apply(k.Sub(), y, b.apply(k.Mul(), p, b.constant(totals, INT32)))
    if q.any():
        sums = multiply(x, b.constant(ones, INT8))
        y = b.apply(k.Sub(), y, b.apply(k.Mul(), sums, b.constant(q, INT32)))
    return y


def _is_centred(x: DeviceValue, zero: DeviceValue | None) -> bool:
    return x.dtype == INT8 and not (zero and (zero.constant is None or zero.constant.any()))


def _is_correctable(w: DeviceValue, x_zero: DeviceValue | None, w_zero: DeviceValue | None) -> bool:
    constant = all(x.constant is not None for x in (w, w_zero) if x)
    return constant and w.size > 0 and (x_zero is None or x_zero.size == 1)


def _shift_of(x: DeviceValue) -> int:
    return _SHIFT if x.dtype == UINT8 else 0


def _signed(b: Emitter, x: DeviceValue) -> DeviceValue:
    return b.cast(b.apply(k.Sub(), b.cast(x, INT32), _SHIFT), INT8) if _shift_of(x) else x


def _signed_zero(b: Emitter, x: DeviceValue, zero: DeviceValue | None) -> DeviceValue | None:
    """The shifted zero point as an int32 scalar, unless it is 0."""
    if zero and zero.constant is None:
        wide = b.cast(b.reshape(zero, ()), INT32)
        return b.apply(k.Sub(), wide, _SHIFT) if _shift_of(x) else wide
    point = (zero.constant.item() if zero and zero.constant is not None else 0) - _shift_of(x)
    return b.constant(point, INT32) if point else None


def _signed_weight(
    w: DeviceValue, zero: DeviceValue | None, shape: tuple[int, ...]
) -> tuple[Array, Array]:
    """The shifted weight, and its zero points in a shape that broadcasts against the result."""
    assert w.constant is not None
    points = zero.constant if zero and zero.constant is not None else np.zeros(1)
    weight = (w.constant ^ UINT8.type(_SHIFT)).view(INT8) if _shift_of(w) else w.constant
    return weight, points.astype(INT32).reshape(shape) - _shift_of(w)
