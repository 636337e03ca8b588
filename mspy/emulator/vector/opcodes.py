"""The enumerations of csrc/vector/instruction.h and stream.h."""

import functools

from mspy.emulator.exports import Enumeration
from mspy.ir.dtypes import DType
from mspy.support.errors import UnsupportedError


class Opcode(Enumeration, c="ms_opcode"):
    """What a tile instruction does."""


class Narrowing(Enumeration, c="ms_mode"):
    """What narrowing does with infinities and NaNs."""


class _VectorType(Enumeration, c="ms_type"):
    """Named as the dtypes are."""


@functools.cache
def type_code(dtype: DType) -> int:
    if dtype.name.upper() not in _VectorType.__members__:
        raise UnsupportedError(
            f"the vector unit cannot compute with {dtype}",
            hint="cast to float32, float16 or a signed integer",
        )
    return _VectorType[dtype.name.upper()]


def as_float_code(dtype: DType) -> int:
    """For bytes that registers hold as floats."""
    return _VectorType[f"{dtype.name.upper()}_AS_FLOAT"]
