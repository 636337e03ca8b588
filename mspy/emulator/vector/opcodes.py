"""The enumerations of csrc/vector/instruction.h and stream.h, in their order."""

import enum
import functools
from typing import Final

from mspy.ir.dtypes import DType
from mspy.support.errors import UnsupportedError


class Op(enum.IntEnum):
    INPUT = -1  # Not an instruction: what the caller hands in.
    LOAD = enum.auto()
    STORE = enum.auto()
    FILL = enum.auto()
    MASK = enum.auto()
    ROUND = enum.auto()
    COUNT = enum.auto()
    LOOKUP = enum.auto()
    COPY = enum.auto()
    ADD = enum.auto()
    SUB = enum.auto()
    MUL = enum.auto()
    DIV = enum.auto()
    MAX = enum.auto()
    MIN = enum.auto()
    FMA = enum.auto()
    SELECT = enum.auto()
    EQUAL = enum.auto()
    NOT_EQUAL = enum.auto()
    LESS = enum.auto()
    LESS_EQUAL = enum.auto()
    ABS = enum.auto()
    NEG = enum.auto()
    SIGN = enum.auto()
    RELU = enum.auto()
    FLOOR = enum.auto()
    CEIL = enum.auto()
    RINT = enum.auto()
    SQRT = enum.auto()
    EXP = enum.auto()
    EXPM1 = enum.auto()
    LOG = enum.auto()
    LOG1P = enum.auto()
    TANH = enum.auto()
    SIGMOID = enum.auto()
    ERF = enum.auto()
    POW = enum.auto()
    SIN = enum.auto()
    COS = enum.auto()
    TAN = enum.auto()
    ASIN = enum.auto()
    ACOS = enum.auto()
    ATAN2 = enum.auto()
    SINH = enum.auto()
    COSH = enum.auto()
    ASINH = enum.auto()
    ACOSH = enum.auto()
    ATANH = enum.auto()
    ERFC = enum.auto()
    TRUNCATE_MOD = enum.auto()
    FLOOR_MOD = enum.auto()
    INT_COPY = enum.auto()
    INT_WIDEN = enum.auto()
    INT_TO_FLOAT = enum.auto()
    INT_FROM_FLOAT = enum.auto()
    INT_WRAP = enum.auto()
    INT_SATURATE = enum.auto()
    INT_ADD = enum.auto()
    INT_SUB = enum.auto()
    INT_MUL = enum.auto()
    INT_MAX = enum.auto()
    INT_MIN = enum.auto()
    INT_POW = enum.auto()
    INT_SELECT = enum.auto()
    INT_TRUNCATE_DIV = enum.auto()
    INT_FLOOR_DIV = enum.auto()
    INT_TRUNCATE_MOD = enum.auto()
    INT_FLOOR_MOD = enum.auto()
    INT_EQUAL = enum.auto()
    INT_NOT_EQUAL = enum.auto()
    INT_LESS = enum.auto()
    INT_LESS_EQUAL = enum.auto()
    INT_AND = enum.auto()
    INT_OR = enum.auto()
    INT_XOR = enum.auto()


class Mode(enum.IntEnum):
    """What narrowing does with infinities and NaNs."""

    AS_IS = 0
    IEEE = 1
    SATURATE = 2
    RECTIFY = 3  # With a ReLU before it, whose ceiling is the instruction's number.


_TYPES: Final = (
    *("bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64"),
    *("float16", "bfloat16", "float32"),
)


@functools.cache
def type_code(dtype: DType) -> int:
    """The ms_type of a dtype."""
    if dtype.name not in _TYPES:
        raise UnsupportedError(
            f"the vector unit cannot compute with {dtype}",
            hint="cast to float32, float16 or a signed integer",
        )
    return _TYPES.index(dtype.name)
