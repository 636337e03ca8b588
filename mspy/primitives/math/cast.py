"""Changing the dtype."""

from typing import Any

import numpy as np

from mspy import loops
from mspy.ir import Array, Dim, DType, Expr, TensorType, Value, dims
from mspy.ir.dtypes import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    INTEGERS,
    NATIVE,
    STRING,
    UINT32,
    UINT64,
)
from mspy.primitives.contract.batching import Batched
from mspy.primitives.contract.onnx_names import Onnx, code_of
from mspy.primitives.contract.op import Op
from mspy.primitives.contract.sharding import Signature
from mspy.primitives.elementwise import Elementwise
from mspy.primitives.foreign import run_with_onnx
from mspy.support.errors import ModelError

_HOLD_DIMS = {INT32, INT64, FLOAT32, FLOAT64}
_POWERS_OF_TWO = "float8_e8m0fnu"


def to_few_bits(x: Array, dtype: DType, saturate: bool) -> Array:
    """Convert to one of ml_dtypes' types of 8 bits or fewer."""
    if saturate:
        import ml_dtypes

        limits = ml_dtypes.iinfo(dtype) if "int" in dtype.name else ml_dtypes.finfo(dtype)
        x = np.asarray(x.clip(float(limits.min), float(limits.max)))
    return x.astype(dtype)


class Cast(Elementwise, onnx="Cast"):
    """Floats truncate to integers. `saturate` and `round_mode` concern only 8-bit floats."""

    to: DType
    saturate: bool = True
    round_mode: str = "up"
    arity = (1, 1)

    def checked_dtype(self, x: TensorType) -> DType:
        return self.to

    def result_dtype(self, *inputs: Any) -> DType:
        return self.to

    def kernel(self, x: Array) -> Array:
        if x.dtype == self.to:
            return x
        if self.to in NATIVE and x.dtype != STRING:
            return loops.cast(x if x.dtype in NATIVE else x.astype(FLOAT32), self.to)
        if STRING not in (x.dtype, self.to) and self.to.name != _POWERS_OF_TWO:
            wide = loops.cast(x, INT64 if x.dtype in INTEGERS else FLOAT64)
            return to_few_bits(wide, self.to, self.saturate and self.to.name.startswith("float8"))
        attributes = self.settings | {"to": code_of(self.to)}
        return np.asarray(run_with_onnx("Cast", attributes, [x])[0])

    def scalar(self, x: Dim) -> Dim | bool | None:
        if self.to == BOOL:
            return False if x == 0 else dims.known_unequal(x, 0) or None
        natural = self.to in (UINT32, UINT64) and dims.known_le(0, x)
        fits = isinstance(x, Expr) or abs(x) <= (2**24 if self.to != INT64 else 2**63 - 1)
        return x if fits and (self.to in _HOLD_DIMS or natural) else None

    def scaling(self, x: TensorType) -> str:
        return "a -> a" if {x.dtype, self.to} <= {FLOAT32, FLOAT64} else ""


class CastLike(Op, onnx=Onnx("CastLike", 15)):
    saturate: bool = True
    round_mode: str = "up"

    def _cast(self, like: TensorType | Value | Array) -> Cast:
        return Cast(to=like.dtype, saturate=self.saturate, round_mode=self.round_mode)

    def infer(self, x: TensorType, like: TensorType) -> Any:
        return self._cast(like).result_types((x,))

    def result_dtype(self, x: Any, like: Any) -> DType | None:
        return super().result_dtype(like)

    def kernel(self, x: Array, like: Array) -> Array:
        return self._cast(like).kernel(x)

    def batch(self, x: Batched, like: Batched) -> Batched:
        return Batched(self.decompose(x.value, like.value), x.axis)

    def sharding(self, x: TensorType, like: TensorType) -> Signature:
        return Signature.keeping(x.rank)

    def decompose(self, x: Value, like: Value) -> Value:
        return self._cast(like)(x)


class BitCast(Elementwise, onnx=Onnx("BitCast", 26)):
    to: DType
    arity = (1, 1)

    def checked_dtype(self, x: TensorType) -> DType:
        if x.dtype.itemsize != self.to.itemsize or STRING in (x.dtype, self.to):
            raise ModelError(f"the bits of {x} do not make up {self.to}")
        return self.to

    def result_dtype(self, *inputs: Any) -> DType:
        return self.to

    def kernel(self, x: Array) -> Array:
        return x.view(self.to)


def cast_to(dtype: DType, x: Value) -> Value:
    return x if x.dtype == dtype else Cast(to=dtype)(x)
