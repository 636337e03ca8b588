"""CANN's quantisers, each of whose steps rounds to float16."""

from collections.abc import Callable
from typing import Final, NamedTuple

import numpy as np

from mspy.emulator.binding import Context
from mspy.emulator.vector.expressions import Expression, apply, as_float, constant, load
from mspy.emulator.vector.opcodes import Narrowing, Opcode
from mspy.emulator.vector.views import StridedView, row_major
from mspy.ir.dtypes import FLOAT16, FLOAT32, FLOATS, INT8, INT32, DType
from mspy.tbe import Node

_SCALE_BITS: Final = np.uint32(0xFFFFE000)  # A dequantiser keeps 10 bits of its scale's mantissa.
_ROUNDINGS: Final = {"Round": Opcode.RINT, "Floor": Opcode.FLOOR, "Ceil": Opcode.CEIL}


class QuantiserSite(NamedTuple):
    """What a quantiser needs of the sweep that it is part of."""

    node: Node
    context: Context
    narrow: Callable[[Expression], Expression]  # To float16, with what that does counted.
    place: Callable[[StridedView], StridedView]


def _half(node: Node, name: str) -> float:
    with np.errstate(over="ignore"):
        return float(FLOAT16.type(node.attr(name, float)))


def _is_small(offset: float) -> bool:
    """Whether its sum with any byte is exact in float16."""
    return offset.is_integer() and abs(offset) <= 1024


def _require(node: Node, read: bool, written: DType) -> None:
    if not read or node.output().dtype != written:
        raise node.fault(f"it cannot turn {node.input(0).dtype} into {node.output().dtype}")


def _quantise(at: QuantiserSite, x: Expression) -> Expression:
    node = at.node
    _require(node, node.input(0).dtype in FLOATS, INT8)
    scale, offset = _half(node, "scale"), _half(node, "offset")
    if (mode := node.attr("round_mode", str, "Round")) not in (*_ROUNDINGS, "Trunc"):
        raise node.fault(f"`{mode}` is not a `round_mode`")
    if node.input(0).dtype != FLOAT16:
        x = at.narrow(x)
    if node.attr("sqrt_mode", bool, False):
        x = at.narrow(x * scale)
    if at.context.counting or mode != "Round" or not (abs(scale) < np.inf and _is_small(offset)):
        x = at.narrow(at.narrow(x * scale) + offset)
        return x if mode == "Trunc" else apply(_ROUNDINGS[mode], x)
    # Whether a step saturates or gives Inf, the byte is the same. Only a NaN tells them apart.
    if at.context.saturates(FLOAT16) and x.op is not Opcode.ROUND:
        x = Expression(Opcode.ROUND, x, dtype=FLOAT32, mode=Narrowing.SATURATE)
    return apply(Opcode.QUANTISE, x, scale, offset)


def _antiquantise(at: QuantiserSite, q: Expression) -> Expression:
    node = at.node
    _require(node, node.input(0).dtype == INT8, FLOAT16)
    scale, offset, x = _half(node, "scale"), _half(node, "offset"), as_float(q)
    if _is_small(offset) and 0 < scale < np.inf:
        x = apply(Opcode.FMA, x, scale, offset * scale + 0.0)  # Float32 holds each term exactly.
    else:
        x = at.narrow(x + offset) * scale
    return at.narrow(x) * scale if node.attr("sqrt_mode", bool, False) else x


def _dequantise(at: QuantiserSite, sums: Expression) -> Expression:
    node = at.node
    _require(node, node.input(0).dtype == INT32, FLOAT16)
    factor = _factor(at)
    y = as_float(sums) * factor
    if node.attr("sqrt_mode", bool, False):
        y = at.narrow(y) * factor
    return apply(Opcode.RELU, at.narrow(y)) if node.attr("relu_flag", bool, False) else y


def _factor(at: QuantiserSite) -> Expression:
    scales = at.node.input(1)
    packed = at.context.constant(scales)
    if packed is None or scales.dtype != np.uint64 or scales.shape != scales.ori_shape:
        raise at.node.fault("its scales should be a row-major weight of uint64")
    if (packed >> np.uint64(32)).any():
        raise at.node.fault("its scales hold a weight offset or a shift")
    cut = (packed.astype(np.uint32) & _SCALE_BITS).view(FLOAT32)
    if cut.size == 1:
        return constant(cut.item())
    return load(at.place(StridedView(cut, FLOAT32, row_major(cut.shape))))


# Each gives its result before the last rounding, from its first input.
QUANTISERS: Final[dict[str, Callable[[QuantiserSite, Expression], Expression]]] = {
    "AscendQuant": _quantise,
    "AscendAntiQuant": _antiquantise,
    "AscendDequant": _dequantise,
}
