"""NumPy's reductions, scans and sorting."""

import math
from typing import Any

import numpy as np

from mspy.frontend import shaping
from mspy.frontend.promotion import as_dtype, converted
from mspy.frontend.recording import Tensor, bind, implements, staged, tensor
from mspy.frontend.tracer import IMPLEMENTED
from mspy.ir import dims
from mspy.ir.dtypes import BOOL, FLOAT64, INT32, INT64, UINT64
from mspy.primitives import reduce as ops
from mspy.primitives._shapes import axis_index, axis_indices
from mspy.support.errors import UnsupportedError


def _axes(x: Tensor, axis: Any) -> tuple[int, ...]:
    return axis_indices(range(x.ndim) if axis is None else shaping.as_dims(axis), x.ndim)


def _reduce(op: type[ops.Reduction], x: Tensor, axis: Any, keepdims: bool) -> Tensor:
    axes = _axes(x, axis)
    return bind(op(keepdims=bool(keepdims)), x, axes) if axes else shaping.copy(x)


def _summable(x: Any, dtype: Any) -> Tensor:
    """Small integers add up in 64 bits."""
    x = tensor(x)
    default = {"b": INT64, "i": INT64, "u": UINT64}.get(x.dtype.kind, x.dtype)
    return converted(x, default if dtype is None else as_dtype(dtype))


def _inexact(x: Any, dtype: Any = None) -> Tensor:
    x = tensor(x)
    default = FLOAT64 if x.dtype.kind in "biu" else x.dtype
    return converted(x, default if dtype is None else as_dtype(dtype))


@implements(np.sum)
def sum(x: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
    return _reduce(ops.ReduceSum, _summable(x, dtype), axis, keepdims)


@implements(np.prod)
def prod(x: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
    return _reduce(ops.ReduceProd, _summable(x, dtype), axis, keepdims)


@implements(np.mean)
def mean(x: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
    return _reduce(ops.ReduceMean, _inexact(x, dtype), axis, keepdims)


@implements(np.max, np.amax)
def max(x: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None) -> Tensor:
    x = tensor(x)
    result = _reduce(ops.ReduceAny if x.dtype == BOOL else ops.ReduceMax, x, axis, keepdims)
    return result if initial is None else np.maximum(result, converted(initial, x.dtype))


@implements(np.min, np.amin)
def min(x: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None) -> Tensor:
    x = tensor(x)
    result = _reduce(ops.ReduceAll if x.dtype == BOOL else ops.ReduceMin, x, axis, keepdims)
    return result if initial is None else np.minimum(result, converted(initial, x.dtype))


@implements(np.any)
def any(x: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    return max(converted(x, BOOL), axis, keepdims=keepdims)


@implements(np.all)
def all(x: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    return min(converted(x, BOOL), axis, keepdims=keepdims)


IMPLEMENTED[np.allclose] = lambda *args, **kwargs: all(np.isclose(*args, **kwargs))


@implements(np.count_nonzero)
def count_nonzero(x: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    return sum(converted(x, BOOL), axis, keepdims=keepdims)


@implements(np.ptp)
def ptp(x: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    return max(x, axis, keepdims=keepdims) - min(x, axis, keepdims=keepdims)


@implements(np.var)
def var(
    x: Any, axis: Any = None, dtype: Any = None, *, ddof: int = 0, keepdims: bool = False
) -> Tensor:
    x = _inexact(x, dtype)
    result = mean(np.square(x - mean(x, axis, keepdims=True)), axis, keepdims=keepdims)
    if not ddof:
        return result
    count = converted(dims.product(x.shape[a] for a in _axes(x, axis)), FLOAT64)
    return result * converted(count / np.maximum(count - ddof, 0), result.dtype)


@implements(np.std)
def std(
    x: Any, axis: Any = None, dtype: Any = None, *, ddof: int = 0, keepdims: bool = False
) -> Tensor:
    return np.sqrt(var(x, axis, dtype, ddof=ddof, keepdims=keepdims))


def logsumexp(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    return _reduce(ops.ReduceLogSumExp, _inexact(x), axis, keepdims)


@implements(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Tensor:
    x = _inexact(x)
    if ord in (None, "fro") or (ord == 2 and len(_axes(x, axis)) == 1):
        return _reduce(ops.ReduceL2, x, axis, keepdims)
    if len(_axes(x, axis)) != 1:
        raise UnsupportedError(f"the matrix norm {ord!r} cannot be traced", hint="give one axis")
    if math.isinf(ord):
        return (max if ord > 0 else min)(abs(x), axis, keepdims=keepdims)
    if ord in (0, 1):
        return sum(abs(x) if ord else x != 0, axis, x.dtype, keepdims=keepdims)
    return sum(abs(x) ** ord, axis, keepdims=keepdims) ** (1 / ord)


def _along(x: Any, axis: int | None) -> tuple[Tensor, int]:
    """No axis means the flattened array's."""
    x = shaping.ravel(x) if axis is None else tensor(x)
    return x, axis_index(axis or 0, x.ndim)


def _ordered(x: Tensor) -> Tensor:
    return converted(x, INT32) if x.dtype == BOOL else x


def _position(op: type[ops.ArgReduction], x: Any, axis: int | None, keepdims: bool) -> Tensor:
    rows, along = _along(x, axis)
    found = bind(op(axis=along, keepdims=bool(keepdims)), _ordered(rows))
    return shaping.reshape(found, [1] * np.ndim(x)) if keepdims and axis is None else found


@implements(np.argmax)
def argmax(x: Any, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    return _position(ops.Argmax, x, axis, keepdims)


@implements(np.argmin)
def argmin(x: Any, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    return _position(ops.Argmin, x, axis, keepdims)


@implements(np.cumsum)
def cumsum(x: Any, axis: int | None = None, dtype: Any = None) -> Tensor:
    return bind(ops.CumSum(), *_along(_summable(x, dtype), axis))


@implements(np.cumprod)
def cumprod(x: Any, axis: int | None = None, dtype: Any = None) -> Tensor:
    return bind(ops.CumProd(), *_along(_summable(x, dtype), axis))


@implements(np.diff)
def diff(x: Any, n: int = 1, axis: int = -1) -> Tensor:
    x = shaping.asarray(x)
    for _ in range(n):
        later, earlier = shaping.sliced(x, axis, 1), shaping.sliced(x, axis, 0, -1)
        x = later != earlier if x.dtype == BOOL else later - earlier
    return x


@implements(np.trace)
def trace(x: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Tensor:
    return sum(shaping.diagonal(x, offset, axis1, axis2), -1, dtype)


def top_k(x: Any, k: Any, axis: int = -1, largest: bool = True) -> tuple[Tensor, Tensor]:
    """The `k` largest elements in order, and their indices."""
    values, indices = staged(ops.TopK(axis=axis, largest=largest).multi, _ordered(tensor(x)), [k])
    return converted(values, tensor(x).dtype), indices


@implements(np.sort)
def sort(x: Any, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Tensor:
    x, along = _along(x, axis)
    return top_k(x, x.shape[along], along, largest=False)[0]


@implements(np.argsort)
def argsort(x: Any, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Tensor:
    x, along = _along(x, axis)
    return top_k(x, x.shape[along], along, largest=False)[1]
