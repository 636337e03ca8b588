"""How an operator's declaration names its ONNX counterpart, and ONNX's numbers for dtypes."""

from typing import Final, NamedTuple

import ml_dtypes
import numpy as np

from mspy.ir.dtypes import INT64, DType
from mspy.support.errors import UnsupportedError


class Moved(NamedTuple):
    """An input that ONNX wrote as an attribute before opset `since`."""

    attribute: str
    position: int
    since: int
    dtype: DType = INT64


class Onnx(NamedTuple):
    op_type: str
    since: int = 1
    moved: tuple[Moved, ...] = ()


_NAMES = """
    float32 uint8 int8 uint16 int16 int32 int64 object bool float16 float64 uint32 uint64 complex64
    complex128 bfloat16 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz uint4 int4
    float4_e2m1fn float8_e8m0fnu uint2 int2 float6_e2m3fn float6_e3m2fn
"""
DTYPES: Final[dict[int, DType]] = {
    code: np.dtype(getattr(ml_dtypes, name, name)) for code, name in enumerate(_NAMES.split(), 1)
}
CODES: Final[dict[DType, int]] = {dtype: code for code, dtype in DTYPES.items()}


def dtype_of(code: int) -> DType:
    if code not in DTYPES:
        raise UnsupportedError(
            f"{code} is not an ONNX element type that mspy knows", hint="export the model again"
        )
    return DTYPES[code]
