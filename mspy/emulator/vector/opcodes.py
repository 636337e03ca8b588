"""The enumerations of csrc/vector/instruction.h and stream.h, in their order."""

import enum
from typing import Final

from mspy.ir import dtypes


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


TYPES: Final = (
    dtypes.BOOL,
    dtypes.INT8,
    dtypes.UINT8,
    dtypes.INT16,
    dtypes.UINT16,
    dtypes.INT32,
    dtypes.UINT32,
    dtypes.INT64,
    dtypes.FLOAT16,
    dtypes.BFLOAT16,
    dtypes.FLOAT32,
)
