"""What batching rules take and give."""

from __future__ import annotations

from typing import Any, NamedTuple

from mspy.ir import Dim, ListType, Shape, TensorType, Type, Value
from mspy.primitives._shapes import axis_index


class NoBatchingRule(Exception):
    """The operator has no rule for these inputs, so vmap applies it slice by slice."""


class Batched(NamedTuple):
    """A value under vmap, with its mapped axis or None. `shape` and `rank` are one sample's.

    A mapped sequence has the axis in front of each of its members.
    """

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
    def kind(self) -> Type | None:
        """One sample's type, be it a tensor's or not."""
        whole = self.value.type
        if not self.mapped or not isinstance(whole, ListType):
            return self.type if self.mapped else whole

        def sample(member: Any) -> Any:
            return member.with_shape(member.shape[1:]) if member.ranked else member

        return ListType(sample(whole.element), whole.members and tuple(map(sample, whole.members)))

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
        from mspy.primitives.sequence import spread_sequence
        from mspy.primitives.shape import BroadcastTo, ExpandDims

        if isinstance(self.value.type, ListType):
            return self.value if self.mapped else spread_sequence(self.value, size)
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
    value, axis = next((x.value, x.axis) for x in inputs if x is not None and x.axis is not None)
    kind = value.type.element if isinstance(value.type, ListType) else value.tensor
    assert isinstance(kind, TensorType)
    return kind.shape[axis]


def shared(*inputs: Batched | None) -> list[Value | None]:
    """The values of inputs that a rule cannot map."""
    return [None if x is None else x.shared for x in inputs]
