"""What calibration keeps of a layer's input. Its size has a limit, whatever the samples."""

from typing import Final

import numpy as np

from mspy import loops
from mspy.ir import Array
from mspy.ir.dtypes import FLOAT32, INT8
from mspy.porting.quantising.products import Layer, WeightProduct
from mspy.porting.quantising.quantiser import Quantiser

_RANKS: Final = 4  # How many of a channel's extremes are kept, each from another sample.
_MOMENT_PLACES: Final = 256  # Of one tensor.
_FEWEST_ROWS, _MOST_ROWS, _ROW_BYTES = 2048, 8192, 1 << 21
_ROWS_PER_ELEMENT: Final = 16


class Channels:
    """The extremes and the moments of each channel."""

    def __init__(self, axis: int) -> None:
        self._axis, self.pieces, self.places = axis, 0, 0
        self._highs = self._negated_lows = np.zeros((0, 0), FLOAT32)
        self._sums, self._summed = np.zeros((3, 1)), 0

    def add(self, x: Array) -> None:
        axis = self._axis % x.ndim
        x = x.reshape(len(x) if axis else 1, -1, *x.shape[axis:]) if axis else x[None, None]
        x = x.reshape(*x.shape[:3], -1)  # By row of the batch, place, channel and place.
        pieces = np.array_split(x, min(len(x), _RANKS))
        highs, lows = (
            np.stack([loops.reduce(end, piece, (0, 1, 3), False) for piece in pieces])
            for end in ("max", "min")
        )
        self._highs = _greatest(self._highs, highs)
        self._negated_lows = _greatest(self._negated_lows, -lows)
        self.pieces, self.places = self.pieces + len(pieces), self.places + x.size // x.shape[2]
        x = x.reshape(-1, *x.shape[2:])
        stride = x.size // x.shape[1] // _MOMENT_PLACES | 1
        some = (x[::stride] if x.shape[2] == 1 else x[..., ::stride]).astype(float)
        sums = some.sum((0, 2)), np.einsum("acb,acb->c", some, some), (some != 0).sum((0, 2))
        self._sums, self._summed = self._sums + sums, self._summed + len(some) * some.shape[2]

    @property
    def highs(self) -> Array:
        """By rank and channel, the greatest first."""
        return self._highs

    @property
    def lows(self) -> Array:
        return -self._negated_lows

    @property
    def mean(self) -> Array:
        return np.asarray(self._sums[0] / self._summed)

    @property
    def variance(self) -> Array:
        return np.asarray(np.maximum(self._sums[1] / self._summed - self.mean**2, 0))

    @property
    def nonzero(self) -> Array:
        return np.asarray(self._sums[2] / self._summed)


def _greatest(known: Array, new: Array) -> Array:
    return np.sort(np.concatenate([known.reshape(-1, new.shape[1]), new]), 0)[: -_RANKS - 1 : -1]


def _most_rows(product: WeightProduct) -> int:
    """A depthwise filter has few elements, whose covariance few rows settle."""
    fewest = min(_ROWS_PER_ELEMENT * product.matrix()[0, 0].size, _FEWEST_ROWS)
    return min(max(_ROW_BYTES // product.depth, fewest), _MOST_ROWS)


class RowDraw:
    """A draw of each product's rows as the quantiser gives them, and what it loses on average."""

    def __init__(self, layer: Layer, quantiser: Quantiser, visits: int) -> None:
        """`visits` is how many tensors will be added."""
        self._layer, self._quantiser, self._visits = layer, quantiser, visits
        self._rng = np.random.default_rng(0)
        self._drawn: list[list[Array]] = [[] for _ in layer.products]
        self._most = list(map(_most_rows, layer.products))
        self._sums, self._places = np.zeros((2, 1)), 0

    def add(self, x: Array) -> None:
        levels = self._quantiser.levels(x)
        others = [k for k in range(x.ndim) if k != self._layer.axis % x.ndim]
        sums = [loops.reduce("sum", each, others, False) for each in (x, levels)]
        self._sums, self._places = self._sums + sums, self._places + x.size // len(sums[0])
        stored = loops.cast(levels, INT8)
        for product, drawn, most in zip(self._layer.products, self._drawn, self._most, strict=True):
            if self._rng.random() * self._visits < most:
                count = max(most // self._visits, 1)
                drawn.append(product.rows(stored, self._quantiser.offset, count, self._rng))

    def take(self) -> list[Array]:
        drawn, self._drawn = self._drawn, []
        return [np.concatenate(each) for each in drawn]

    @property
    def lost(self) -> Array:
        """For each channel, the mean of the floats less that of their steps times their levels."""
        floats, levels = self._sums / self._places
        return np.asarray(floats - (levels - self._quantiser.offset) * self._quantiser.steps)
