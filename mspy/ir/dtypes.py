"""Element types. A dtype is a NumPy dtype; ml_dtypes supplies those that NumPy lacks.

Importing ml_dtypes takes longer than most of mspy's jobs do, so it waits for a model that needs it.
"""

import functools
from collections.abc import Collection, Iterator, Mapping
from typing import Any, Final, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from mspy.support.errors import UsageError

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = NDArray[Any]

BOOL: Final[DType] = np.dtype(np.bool_)
INT8: Final[DType] = np.dtype(np.int8)
INT16: Final[DType] = np.dtype(np.int16)
INT32: Final[DType] = np.dtype(np.int32)
INT64: Final[DType] = np.dtype(np.int64)
UINT8: Final[DType] = np.dtype(np.uint8)
UINT16: Final[DType] = np.dtype(np.uint16)
UINT32: Final[DType] = np.dtype(np.uint32)
UINT64: Final[DType] = np.dtype(np.uint64)
FLOAT16: Final[DType] = np.dtype(np.float16)
FLOAT32: Final[DType] = np.dtype(np.float32)
FLOAT64: Final[DType] = np.dtype(np.float64)
COMPLEX64: Final[DType] = np.dtype(np.complex64)
COMPLEX128: Final[DType] = np.dtype(np.complex128)
STRING: Final[DType] = np.dtype(object)


def is_bfloat16(dtype: DType) -> bool:
    return bool(dtype.type.__name__ == "bfloat16")


def bfloat16() -> DType:
    """The dtype itself, which only a model that has bfloat16 should pay for."""
    return dtype_named("bfloat16")


class DTypeSet(Collection[DType]):
    """A set of dtypes that can stand for bfloat16 without loading it. Iterating does load it."""

    def __init__(self, *members: DType, with_bfloat16: bool = False) -> None:
        self.members, self.with_bfloat16 = frozenset(members), with_bfloat16

    def __contains__(self, dtype: object) -> bool:
        if dtype in self.members:
            return True
        return self.with_bfloat16 and isinstance(dtype, np.dtype) and is_bfloat16(dtype)

    def __or__(self, other: "DTypeSet") -> "DTypeSet":
        either = self.with_bfloat16 or other.with_bfloat16
        return DTypeSet(*self.members, *other.members, with_bfloat16=either)

    def __iter__(self) -> Iterator[DType]:
        return map(dtype_named, self.names)

    def __len__(self) -> int:
        return len(self.members) + self.with_bfloat16

    @functools.cached_property
    def names(self) -> list[str]:
        return sorted([*map(dtype_name, self.members), *["bfloat16"] * self.with_bfloat16])


BOOLS: Final = DTypeSet(BOOL)
SIGNED: Final = DTypeSet(INT8, INT16, INT32, INT64)
UNSIGNED: Final = DTypeSet(UINT8, UINT16, UINT32, UINT64)
INTEGERS: Final = SIGNED | UNSIGNED
HALVES: Final = DTypeSet(FLOAT16, with_bfloat16=True)
FLOATS: Final = HALVES | DTypeSet(FLOAT32, FLOAT64)
COMPLEXES: Final = DTypeSet(COMPLEX64, COMPLEX128)
REALS: Final = INTEGERS | FLOATS
NUMBERS: Final = REALS | COMPLEXES
# What mspy computes with. Strings, float8 and 4-bit types are only carried through.
NATIVE: Final = NUMBERS | BOOLS

_PLAIN: Final = {dtype.name: dtype for dtype in NATIVE.members} | {"string": STRING}


def dtype_named(name: str) -> DType:
    if name in _PLAIN:
        return _PLAIN[name]
    import ml_dtypes

    scalar = getattr(ml_dtypes, name, None)
    if not (isinstance(scalar, type) and issubclass(scalar, np.generic)):
        raise UsageError(f"`{name}` is not a dtype", hint=f"use one of {', '.join(NATIVE.names)}")
    return np.dtype(scalar)


def as_dtype(dtype: DTypeLike) -> DType:
    """As `np.dtype`, which knows the names of ml_dtypes only once that is imported."""
    try:
        return np.dtype(dtype)
    except TypeError:
        return dtype_named(str(dtype))


def dtype_name(dtype: DType) -> str:
    return "string" if dtype == STRING else dtype.name


class DTypeCodes(Mapping[int, DType]):
    """How a file format numbers dtypes. Each is given by name, and loaded when it is looked up."""

    def __init__(self, names: Mapping[int, str]) -> None:
        self._names = names

    def __getitem__(self, code: int) -> DType:
        return dtype_named(self._names[code])

    def code_of(self, dtype: DType) -> int | None:
        """The last number that the dtype has, if it has one."""
        return {name: code for code, name in self._names.items()}.get(dtype.name)

    def __iter__(self) -> Iterator[int]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)
