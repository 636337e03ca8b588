"""Element types. A dtype is a NumPy dtype; ml_dtypes supplies those that NumPy lacks."""

from typing import Any, Final, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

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
BFLOAT16: Final[DType] = np.dtype(ml_dtypes.bfloat16)
FLOAT32: Final[DType] = np.dtype(np.float32)
FLOAT64: Final[DType] = np.dtype(np.float64)
COMPLEX64: Final[DType] = np.dtype(np.complex64)
COMPLEX128: Final[DType] = np.dtype(np.complex128)
STRING: Final[DType] = np.dtype(object)

BOOLS: Final = frozenset({BOOL})
SIGNED: Final = frozenset({INT8, INT16, INT32, INT64})
UNSIGNED: Final = frozenset({UINT8, UINT16, UINT32, UINT64})
INTEGERS: Final = SIGNED | UNSIGNED
HALVES: Final = frozenset({FLOAT16, BFLOAT16})
FLOATS: Final = HALVES | {FLOAT32, FLOAT64}
COMPLEXES: Final = frozenset({COMPLEX64, COMPLEX128})
REALS: Final = INTEGERS | FLOATS
NUMBERS: Final = REALS | COMPLEXES
# What mspy computes with. Strings, float8 and 4-bit types are only carried through.
NATIVE: Final = NUMBERS | BOOLS


def dtype_named(name: str) -> DType:
    try:
        return STRING if name == "string" else np.dtype(name)
    except TypeError:
        known = ", ".join(sorted(dtype.name for dtype in NATIVE))
        raise UsageError(f"`{name}` is not a dtype", hint=f"use one of {known}") from None


def dtype_name(dtype: DType) -> str:
    return "string" if dtype == STRING else dtype.name
