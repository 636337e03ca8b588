from collections.abc import Collection, Iterable, Mapping
from typing import Any, Final, Literal, Self

from numpy.typing import DTypeLike

from mspy.ir.dims import Dim, Shape
from mspy.ir.dtypes import Array, DType
from mspy.support.errors import ModelError

DEFAULT_FORMAT: Final[str]
UNKNOWN: Final[Type]
"""The type of a value of which nothing is known, not even that it is a tensor."""

class UnknownRank(ModelError): ...

class Type:
    """What inference knows of a value. Immutable, and compared by content."""

    def __bool__(self) -> Literal[True]: ...
    def broaden(self) -> Self:
        """The type without the value."""
    def join(self, other: Type) -> Type:
        """The least type that covers both. Differing dtypes or kinds are an error."""
    def substitute(self, values: Mapping[str, Dim]) -> Self:
        """The type with symbols replaced by name."""

class TensorType(Type):
    def __init__(
        self,
        dtype: DTypeLike,
        shape: Iterable[Dim] | None,
        format: str = ...,
        items: Iterable[Any] | None = None,
    ) -> None: ...
    @staticmethod
    def of(array: Array) -> TensorType:
        """The type of an array, with its elements if it is small."""
    @property
    def dtype(self) -> DType: ...
    @property
    def format(self) -> str: ...
    @property
    def ranked(self) -> bool: ...
    @property
    def shape(self) -> Shape:
        """Raises `UnknownRank` unless `ranked`, as do `rank` and `size`. Rules need not care."""
    @property
    def rank(self) -> int: ...
    @property
    def size(self) -> Dim: ...
    @property
    def is_static(self) -> bool: ...
    @property
    def static_shape(self) -> tuple[int, ...]:
        """Raises unless `is_static`, as does `nbytes`."""
    @property
    def nbytes(self) -> int: ...
    @property
    def is_small(self) -> bool:
        """Whether a type of this shape and dtype may carry its elements."""
    @property
    def items(self) -> tuple[Any, ...] | None:
        """The elements of a small tensor in row-major order: numbers, bools or symbolic dims."""
    @property
    def concrete(self) -> tuple[Any, ...] | None:
        """`items`, if none of them is symbolic."""
    def to_array(self) -> Array | None: ...
    def with_shape(self, shape: Iterable[Dim] | None) -> TensorType: ...
    def with_dtype(self, dtype: DTypeLike) -> TensorType: ...
    def with_format(self, format: str) -> TensorType: ...
    def with_items(self, items: Iterable[Any] | None) -> TensorType: ...
    def require(self, allowed: Collection[DType]) -> TensorType:
        """Check the dtype, and give the type without its value."""
