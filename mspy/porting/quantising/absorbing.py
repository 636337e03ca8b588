"""Folding a quantiser's factors and shifts into the constants of the nodes before it."""

import math
from collections.abc import Collection
from typing import Literal, NamedTuple

import numpy as np

from mspy.ir import Array, Node, Value
from mspy.porting.quantising.quantiser import along
from mspy.primitives.math.arithmetic import Add, Mul, RealDiv
from mspy.primitives.math.products import Gemm, MatMul
from mspy.primitives.nn.activations import LeakyReLU, PReLU, ReLU
from mspy.primitives.nn.convolution import Conv, ConvTranspose
from mspy.primitives.nn.normalization import BatchNorm, InstanceNorm, LayerNorm
from mspy.primitives.nn.pooling import AvgPool, GlobalAvgPool, GlobalMaxPool, MaxPool
from mspy.primitives.tensor.shape import Reshaping, Transpose

_MOST_STEPS = 12


class Edit(NamedTuple):
    """A constant operand that takes the factors, along an axis that is counted from its end."""

    node: str
    operand: int
    axis: int
    how: Literal["times", "over", "shifted"] = "times"

    def apply(self, node: Node, factors: Array, shifts: Array | None) -> None:
        inputs = list(node.inputs)
        old = inputs[self.operand]
        assert old is not None and old.constant is not None
        new = old.constant * along(1 / factors if self.how == "over" else factors, self.axis)
        if self.how == "shifted" and shifts is not None:
            new = new + along(shifts, self.axis)
        inputs[self.operand] = Value.of(np.asarray(new, old.dtype))
        node.set_inputs(inputs)


class Absorbers(NamedTuple):
    edits: tuple[Edit, ...]

    @property
    def take_shifts(self) -> bool:
        return self.edits[0].how == "shifted"


def absorbers(x: Value, axis: int, channels: int, readers: Collection[Node]) -> Absorbers | None:
    """The edits that scale each channel of `x`, if nothing but these readers would notice."""
    if x.is_output or not set(x.users) <= set(readers):
        return None
    edits = _Upstream(channels).before(x, axis, True, _MOST_STEPS)
    return Absorbers(tuple(edits)) if edits else None


class _Upstream:
    def __init__(self, channels: int) -> None:
        self._channels = channels

    def before(self, x: Value, axis: int, shifts: bool, steps: int) -> list[Edit] | None:
        """`shifts` says that only moves lie between `x` and the quantiser."""
        node = x.producer
        if node is None or len(node.outputs) > 1 or not steps or not self._has_channels(x, axis):
            return None
        op, (first, second, third) = node.op, (*node.inputs, None, None)[:3]
        last: Literal["times", "shifted"] = "shifted" if shifts else "times"

        def into(y: Value | None, axis: int = axis, shifts: bool = False) -> list[Edit] | None:
            alone = y is not None and y.use_count == 1 and node.inputs.count(y) == 1
            return self.before(y, axis, shifts, steps - 1) if y and alone else None

        def parameters(scale_axis: int, bias_axis: int = -1) -> list[Edit] | None:
            if any(y and y.constant is None for y in (second, third)):
                return None
            bias = [Edit(node.name, 2, bias_axis, last)] if third else []
            return [*bias, Edit(node.name, 1, scale_axis)]

        constants = [k for k, y in enumerate(node.inputs) if y and y.constant is not None]
        is_nchw, kind = axis == 1 - x.rank, type(op)
        if kind is Mul:
            return (
                [Edit(node.name, constants[0], axis)] if constants else into(first) or into(second)
            )
        if kind is RealDiv:
            return [Edit(node.name, 1, axis, "over")] if 1 in constants else into(first)
        if kind is Add:
            sides = [
                [Edit(node.name, k, axis, last)] if k in constants else into(node.inputs[k])
                for k in sorted((0, 1), key=lambda k: k not in constants)
            ]
            return sides[0] + sides[1] if sides[0] and sides[1] else None
        if kind in (ReLU, LeakyReLU, PReLU):
            return into(first)
        if kind in (MaxPool, AvgPool, GlobalAvgPool, GlobalMaxPool) and is_nchw:
            return into(first)
        if isinstance(op, Transpose):
            return into(first, op.order(x.rank)[axis] - x.rank, shifts)
        if isinstance(op, Reshaping) and first and (source := self._source_axis(first, x, axis)):
            return into(first, source, shifts)
        if kind is Conv and is_nchw:
            return parameters(-x.rank)
        if kind is ConvTranspose and is_nchw and op.attributes["group"] == 1:
            return parameters(axis)
        if kind in (BatchNorm, InstanceNorm) and is_nchw:
            return parameters(-1)
        if kind is LayerNorm and axis == -1:
            return parameters(-1)
        if kind in (Gemm, MatMul) and axis == -1 and second and op.settings.keys() <= {"transB"}:
            return parameters(-2 if op.settings else -1) if second.rank > 1 else None
        return None

    def _has_channels(self, x: Value, axis: int) -> bool:
        return x.tensor.ranked and -axis <= x.rank and x.shape[axis] == self._channels

    def _source_axis(self, source: Value, x: Value, axis: int) -> int | None:
        """The axis of a reshape's input that is this one of its result."""
        behind = math.prod(x.shape[x.rank + axis + 1 :])
        for k in range(-1, -source.rank - 1, -1) if source.tensor.ranked else ():
            after = math.prod(source.shape[source.rank + k + 1 :])
            if self._has_channels(source, k) and after == behind:
                return k
        return None
