"""What batching rules take and give."""

from __future__ import annotations

from typing import Any, NamedTuple

from mspy.ir import Dim, Shape, TensorType, Value
from mspy.primitives._shapes import axis_index


class NoBatchingRule(Exception):
    """The operator has no rule for these inputs, so vmap applies it slice by slice."""


class Batched(NamedTuple):
    """A value under vmap, with its mapped axis or None. `shape` and `rank` are one sample's."""

    value: Value
    axis: int | None

    @property
    def mapped(self) -> bool:
        return self.axis is not None

    @property
    def shape(self) -> Shape:
        return tuple(dim for axis, dim in enumerate(self.value.shape) if axis != self.axis)

    @property
    def rank(self) -> int:
        return self.value.rank - self.mapped

    @property
    def type(self) -> TensorType:
        return self.value.tensor.with_shape(self.shape) if self.mapped else self.value.tensor

    @property
    def shared(self) -> Value:
        """The value, for a rule that needs it to be the same for all samples."""
        if self.mapped:
            raise NoBatchingRule
        return self.value

    @property
    def items(self) -> tuple[Any, ...]:
        """The known elements, perhaps symbolic, of a setting that all samples share."""
        items = self.shared.tensor.items
        if items is None:
            raise NoBatchingRule
        return items

    def physical(self, axis: int) -> int:
        """Where an axis of one sample lies in the whole value."""
        axis = axis_index(axis, self.rank)
        return axis + (self.axis is not None and self.axis <= axis)

    def at(self, axis: int) -> Value:
        """The value with its mapped axis moved. An unmapped one is given as it is."""
        from mspy.primitives.shape import move_axis

        return self.value if self.axis is None else move_axis(self.value, self.axis, axis)

    def spread(self, size: Dim, axis: int = 0) -> Value:
        """The same, but an unmapped value is broadcast along a new axis."""
        from mspy.primitives.shape import BroadcastTo, ExpandDims

        if self.mapped:
            return self.at(axis)
        axis = axis_index(axis, self.rank + 1)
        return BroadcastTo()(ExpandDims()(self.value, [axis]), (size, *[1] * (self.rank - axis)))

    def padded(self, rank: int) -> Value:
        """Ready to broadcast against samples of `rank`, with the mapped axis in front."""
        from mspy.primitives.shape import ExpandDims

        if not self.mapped or self.rank >= rank:
            return self.at(0)
        return ExpandDims()(self.at(0), range(1, rank - self.rank + 1))


def batch_size(*inputs: Batched | None) -> Dim:
    return next(x.value.shape[x.axis] for x in inputs if x is not None and x.axis is not None)


def shared(*inputs: Batched | None) -> list[Value | None]:
    """The values of inputs that a rule cannot map."""
    return [None if x is None else x.shared for x in inputs]
