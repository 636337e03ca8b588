"""Rounding a weight to bytes, so that later elements make up for the error of earlier ones.

This is the nearest-plane rounding behind GPTQ, under the covariance of the product's rows.
"""

from typing import Final, NamedTuple

import numpy as np

from mspy import loops
from mspy.ir import Array
from mspy.ir.dtypes import FLOAT32, INT8
from mspy.porting.quantising.products import WeightProduct
from mspy.porting.quantising.quantiser import Quantiser

_BLOCK: Final = 600  # Elements of a row, at most, whose covariance is used.
_PANEL: Final = 32
_DAMPING, _DAMPING_PER_RANK = 0.003, 0.1
_MOST_SUM: Final = 2.0**29  # For the products, and for the bias. Together they fit int32.
_FAINTEST: Final = 2.0**-12  # A filter's scale, over the largest. The ratio may be a float16.


class ByteWeight(NamedTuple):
    """sum((level - offset) * weight) * scales + bias stands for the product."""

    weight: Array
    scales: Array
    bias: Array

    @staticmethod
    def blank(product: WeightProduct) -> "ByteWeight":
        """Of the right form, which is all that a forecast needs."""
        ones = np.ones(product.filters, FLOAT32)
        return ByteWeight(product.as_weight(np.ones(product.matrix().shape, INT8)), ones, ones)


def rounded(product: WeightProduct, quantiser: Quantiser, rows: Array, lost: Array) -> ByteWeight:
    """`rows` are in levels. `lost` is what each channel has, on average, beyond its levels."""
    matrix = product.matrix()
    groups, columns, channels, taps = matrix.shape
    steps = np.broadcast_to(quantiser.steps, groups * channels).astype(FLOAT32)
    exact = (matrix * steps.reshape(groups, 1, channels, 1)).reshape(groups, columns, -1)

    def by_filter(by_column: Array) -> Array:
        return np.asarray(by_column.reshape(product.filters, -1).sum(1) * product.overlap)

    bias = product.bias + by_filter(
        np.einsum("goct,gc->go", matrix, lost.reshape(groups, channels).astype(FLOAT32))
    )
    scales = _scales(exact.reshape(product.filters, -1), bias)
    column_scales = np.repeat(scales, groups * columns // len(scales)).reshape(groups, columns, 1)
    exact /= column_scales
    rows = loops.cast(rows.T, FLOAT32)
    mean = loops.reduce("mean", rows, [1], True)
    rows -= mean
    # A long row is cut into blocks of whole channels, which are rounded abreast.
    per_block = max(k for k in range(1, max(_BLOCK // taps, 1) + 1) if channels % k == 0)
    by_element = loops.copy(exact.mT).reshape(-1, columns)
    levels = _compensated(by_element, rows, per_block * taps)
    mean = mean.reshape(groups, 1, -1) - quantiser.offset
    missed = loops.matmul(mean, (by_element - levels).reshape(groups, -1, columns))
    levels = loops.cast(levels.reshape(groups, -1, columns).mT, INT8).reshape(matrix.shape)
    bias = (bias + by_filter(missed) * scales).astype(FLOAT32)
    return ByteWeight(product.as_weight(levels), scales, bias)


def _scales(filters: Array, bias: Array) -> Array:
    """A dead filter, or one that its bias dwarfs, takes a scale under which int32 holds its sum."""
    sizes = np.abs(filters)
    scales = np.maximum(sizes.max(1) / 127, np.maximum(255 * sizes.sum(1), abs(bias)) / _MOST_SUM)
    return np.asarray(np.maximum(scales, _FAINTEST * scales.max() or 1), FLOAT32)


def _compensated(exact: Array, rows: Array, size: int) -> Array:
    """Both are by element of a row. `size` elements make a block."""
    # Those that vary most are rounded first, while many are left to make up for them.
    order = np.argsort(np.einsum("kn,kn->k", rows, rows).reshape(-1, size), kind="stable")
    order += np.arange(0, len(rows), size)[:, None]
    rows = rows[order]
    lower = np.linalg.cholesky(_damped(loops.matmul(rows, rows.mT) / rows.shape[2], rows.shape[2]))
    levels = np.empty_like(exact)
    levels[order] = _in_turn(
        exact[order], loops.copy((lower / lower.diagonal(0, 1, 2)[:, None]).mT)
    )
    return levels


def _damped(covariance: Array, rows: int) -> Array:
    """Few rows show correlations that are not there, so those count for less."""
    size, variances = covariance.shape[1], covariance.diagonal(0, 1, 2)
    usual = variances.mean(1, keepdims=True)
    share = _DAMPING + _DAMPING_PER_RANK * size / rows
    covariance[:, range(size), range(size)] += share * (variances + usual) / 2 + 1 / 12
    return covariance


def _in_turn(exact: Array, feedback: Array) -> Array:
    """From the last element to the first. Each is moved by the errors of those behind it."""
    levels, errors = exact.copy(), np.empty_like(exact)
    for end in range(exact.shape[1], 0, -_PANEL):
        start = max(end - _PANEL, 0)
        levels[:, start:end] += loops.matmul(feedback[:, start:end, end:], errors[:, end:])
        for k in reversed(range(start, end)):
            moved = np.einsum("bj,bjc->bc", feedback[:, k, k + 1 : end], errors[:, k + 1 : end])
            levels[:, k] = np.rint(levels[:, k] + moved).clip(-127, 127)
            errors[:, k] = exact[:, k] - levels[:, k]
    return levels
