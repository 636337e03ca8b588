"""Types of values that hold other values."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import reduce
from typing import Any, Self

from mspy.ir._types import UNKNOWN, Type
from mspy.ir.dims import Dim


class Composite(Type):
    """A type that is told apart by its class and its `parts`, which are types or plain data."""

    def __init__(self, *parts: Any) -> None:
        self.parts = parts

    def _mapped(self, change: Callable[[Type], Type]) -> Self:
        def apply(part: Any) -> Any:
            if isinstance(part, tuple):
                return tuple(map(apply, part))
            return change(part) if isinstance(part, Type) else part

        return type(self)(*map(apply, self.parts))

    def broaden(self) -> Self:
        return self._mapped(lambda part: part.broaden())

    def substitute(self, values: Mapping[str, Dim]) -> Self:
        return self._mapped(lambda part: part.substitute(values))

    def __hash__(self) -> int:
        return hash((type(self), self.parts))

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, type(self))
            and type(other) is type(self)
            and self.parts == other.parts
        )


class ListType(Composite):
    """A list, such as an ONNX sequence. `members` is None where its length is not known."""

    def __init__(self, element: Type, members: tuple[Type, ...] | None = None) -> None:
        super().__init__(element, members)
        self.element, self.members = element, members

    @staticmethod
    def of(members: Iterable[Type], empty: Type = UNKNOWN) -> ListType:
        members = tuple(members)
        distinct = dict.fromkeys(member.broaden() for member in members)
        return ListType(reduce(lambda a, b: a.join(b), distinct) if members else empty, members)

    def join(self, other: Type) -> Type:
        if not isinstance(other, ListType):
            return other.join(self) if isinstance(other, OptionalType) else super().join(other)
        ours, theirs = self.members, other.members
        if ours is not None and theirs is not None and len(ours) == len(theirs):
            return ListType.of(map(lambda a, b: a.join(b), ours, theirs), self.element)
        if ours == () or theirs == ():
            return ListType(other.element if ours == () else self.element)
        return ListType(self.element.join(other.element))

    def __repr__(self) -> str:
        if self.members is None:
            return f"list[{self.element}, ...]"
        return f"list[{', '.join(map(str, self.members))}]"


class OptionalType(Composite):
    """A value that may be None."""

    def __init__(self, element: Type) -> None:
        super().__init__(element)
        self.element = element

    def join(self, other: Type) -> Type:
        inner = other.element if isinstance(other, OptionalType) else other
        return OptionalType(self.element.join(inner))

    def __repr__(self) -> str:
        return f"optional[{self.element}]"
