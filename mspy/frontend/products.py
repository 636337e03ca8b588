"""NumPy's products, with its dtypes: int8 stays int8, and bools combine by `or` and `and`."""

from typing import Any

import numpy as np

from mspy.frontend import shaping
from mspy.frontend.promotion import converted, promoted
from mspy.frontend.recording import Tensor, bind, implements, tensor
from mspy.ir import dims
from mspy.ir.dtypes import BOOL, INT64
from mspy.primitives._shapes import axis_indices, same_dim
from mspy.primitives.einsum import Einsum
from mspy.primitives.products import MatMul


@implements(np.matmul, np.linalg.matmul)
def matmul(a: Any, b: Any, transpose_a: bool = False, transpose_b: bool = False) -> Tensor:
    a, b = promoted(a, b)
    wide = INT64 if a.dtype == BOOL else a.dtype
    op = MatMul.keeping(wide).replace(transpose_a=transpose_a, transpose_b=transpose_b)
    return converted(bind(op, converted(a, wide), converted(b, wide)), a.dtype)


@implements(np.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Tensor:
    a, b = tensor(a), tensor(b)
    pair = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    left, right = (
        axis_indices(shaping.as_dims(n), x.ndim) for n, x in zip(pair, (a, b), strict=True)
    )
    inner = dims.product(same_dim(a.shape[i], b.shape[j]) for i, j in zip(left, right, strict=True))
    rows = [dim for axis, dim in enumerate(a.shape) if axis not in left]
    columns = [dim for axis, dim in enumerate(b.shape) if axis not in right]
    a = shaping.moveaxis(a, left, range(-len(left), 0))
    b = shaping.moveaxis(b, right, range(len(right)))
    product = matmul(
        shaping.reshape(a, (*rows, inner)), shaping.reshape(b, (inner, dims.product(columns)))
    )
    return shaping.reshape(product, (*rows, *columns))


@implements(np.dot)
def dot(a: Any, b: Any) -> Tensor:
    a, b = tensor(a), tensor(b)
    if not a.ndim or not b.ndim:
        return a * b
    return matmul(a, b) if b.ndim <= 2 else tensordot(a, b, (-1, -2))


@implements(np.inner)
def inner(a: Any, b: Any) -> Tensor:
    return tensordot(a, b, (-1, -1)) if np.ndim(a) and np.ndim(b) else dot(a, b)


@implements(np.vdot)
def vdot(a: Any, b: Any) -> Tensor:
    return matmul(shaping.ravel(a), shaping.ravel(b))


@implements(np.outer)
def outer(a: Any, b: Any) -> Tensor:
    return shaping.reshape(a, (-1, 1)) * shaping.ravel(b)


@implements(np.einsum)
def einsum(equation: str, *operands: Any, optimize: Any = False) -> Tensor:
    return bind(Einsum(equation=equation), *promoted(*operands))
