"""Every abstract value but the tensor: containers, plain data, keys, refs and sparse tensors."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from functools import reduce
from typing import Any, Self

import numpy as np

from mspy.ir._types import UNKNOWN, TensorType, Type
from mspy.ir.dims import Dim
from mspy.ir.dtypes import BOOL, FLOAT32, INT64, DType, dtype_name
from mspy.support.errors import ModelError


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


class TupleType(Composite):
    def __init__(self, members: Iterable[Type]) -> None:
        self.members = tuple(members)
        super().__init__(self.members)

    def join(self, other: Type) -> Type:
        if not isinstance(other, TupleType) or len(other.members) != len(self.members):
            return super().join(other)
        return TupleType(map(lambda a, b: a.join(b), self.members, other.members))

    def __repr__(self) -> str:
        return f"tuple[{', '.join(map(str, self.members))}]"


class Valued(Composite):
    """A type whose last part is its value, or None where that is not known."""

    def broaden(self) -> Self:
        return type(self)(*self.parts[:-1], None)

    def join(self, other: Type) -> Type:
        if self != other and self.broaden() == other.broaden():
            return self.broaden()
        return super().join(other)

    def _shown(self, kind: str) -> str:
        return kind if self.parts[-1] is None else f"{kind}({self.parts[-1]!r})"


class ScalarType(Valued):
    """A Python number, as opposed to a tensor of rank 0."""

    def __init__(self, dtype: DType, value: bool | float | None = None) -> None:
        # As in tensors, floats that `==` cannot tell apart, or from themselves, are not carried.
        if isinstance(value, float) and (math.isnan(value) or str(value) == "-0.0"):
            value = None
        super().__init__(dtype, value)
        self.dtype, self.value = dtype, value

    def __repr__(self) -> str:
        return self._shown(dtype_name(self.dtype))


class StringType(Valued):
    def __init__(self, value: str | None = None) -> None:
        super().__init__(value)
        self.value = value

    def __repr__(self) -> str:
        return self._shown("string")


class RefKeyType(Valued):
    """A parameter's name."""

    def __init__(self, tag: str | None = None) -> None:
        super().__init__(tag)
        self.tag = tag

    def __repr__(self) -> str:
        return self._shown("ref_key")


class TypeType(Composite):
    """A dtype that is passed as a value. It has nothing to forget."""

    def __init__(self, dtype: DType) -> None:
        super().__init__(dtype)
        self.dtype = dtype

    def __repr__(self) -> str:
        return f"type[{dtype_name(self.dtype)}]"


class NoneType(Composite):
    def __repr__(self) -> str:
        return "none"


class MonadType(Composite):
    """A token that orders effects: on memory ("U") or on the outside world ("IO")."""

    def __init__(self, kind: str = "U") -> None:
        super().__init__(kind)
        self.kind = kind

    def __repr__(self) -> str:
        return f"monad[{self.kind}]"


class RefType(Composite):
    """A mutable tensor. Its elements are never known, and `key` is None if its name is not."""

    def __init__(self, key: str | None, tensor: TensorType) -> None:
        self.key, self.tensor = key, tensor.broaden()
        super().__init__(key, self.tensor)

    def join(self, other: Type) -> Type:
        if not isinstance(other, RefType):
            return super().join(other)
        tensor = self.tensor.join(other.tensor)
        assert isinstance(tensor, TensorType)
        return RefType(self.key if self.key == other.key else None, tensor)

    def __repr__(self) -> str:
        return f"ref[{self.tensor}]"


class SymbolicKeyType(Composite):
    """A key into an env. A known one has a name, and the type of the value that it stands for."""

    def __init__(self, name: str | None = None, target: Type | None = None) -> None:
        super().__init__(name, target)
        self.name, self.target = name, target

    def broaden(self) -> Self:
        return type(self)()

    def join(self, other: Type) -> Type:
        if self != other and isinstance(other, SymbolicKeyType):
            return self.broaden()
        return super().join(other)

    def __repr__(self) -> str:
        return "key" if self.name is None else f"key[{self.name!r}: {self.target}]"


class EnvType(Composite):
    """A map from symbolic keys to values, such as the gradients of free variables."""

    def __repr__(self) -> str:
        return "env"


class Sparse(Composite):
    """Some of a dense tensor's elements, with their places."""

    label: str

    def __init__(
        self, indices: TensorType, values: TensorType, dense_shape: tuple[int, ...]
    ) -> None:
        super().__init__(indices, values, dense_shape)
        self.indices, self.values, self.dense_shape = indices, values, dense_shape

    @property
    def dense(self) -> TensorType:
        return TensorType(self.values.dtype, self.dense_shape)

    def join(self, other: Type) -> Type:
        if isinstance(other, UndeterminedType):
            return other.join(self)
        if not isinstance(other, type(self)) or self.dense_shape != other.dense_shape:
            return super().join(other)
        parts: Any = self.indices.join(other.indices), self.values.join(other.values)
        return type(self)(parts[0], parts[1], self.dense_shape)

    def __repr__(self) -> str:
        return f"{self.label}[{self.dense}]"


class RowTensorType(Sparse):
    """Whole rows, which may repeat and then add up."""

    label = "rows"


class SparseTensorType(Sparse):
    """Single elements, in coordinate (COO) form."""

    label = "sparse"


class UndeterminedType(Composite):
    """A tensor of known dtype and shape, in dense or in row form: only a run can tell which."""

    covers_tensors = True  # So a tensor leaves the join to this side.

    def __init__(self, dense: TensorType) -> None:
        self.dense = dense.broaden()
        super().__init__(self.dense)

    def join(self, other: Type) -> Type:
        dense = other.dense if isinstance(other, RowTensorType | UndeterminedType) else other
        joined = self.dense.join(dense)
        return UndeterminedType(joined) if isinstance(joined, TensorType) else joined

    def __repr__(self) -> str:
        return f"dense_or_rows[{self.dense}]"


def type_of(value: Any) -> Type:
    """The abstract value of plain data: arrays, numbers, strings, dtypes, tuples, lists, None."""
    match value:
        case np.ndarray():
            return TensorType.of(value)
        case None:
            return NoneType()
        case bool() | int() | float():
            dtype = (
                BOOL if isinstance(value, bool) else INT64 if isinstance(value, int) else FLOAT32
            )
            return ScalarType(dtype, value)
        case str():
            return StringType(value)
        case np.dtype():
            return TypeType(value)
        case tuple():
            return TupleType(map(type_of, value))
        case list():
            return ListType.of(map(type_of, value))
    raise ModelError(f"a graph cannot hold a {type(value).__name__}")
