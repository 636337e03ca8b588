"""Choosing a layer's quantiser by the error that it would leave in the products' results.

That error has three parts: the input's rounding, the weights' rounding once they have taken on
the channels' steps, and clipping. Unseen samples reach further than those that were seen, so
each channel is given a heavy tail beyond its extremes, whose width their spacing tells.
"""

import itertools
from collections.abc import Iterator
from typing import Final, NamedTuple

import numpy as np

from mspy.ir import Array
from mspy.porting.quantising.products import Layer
from mspy.porting.quantising.quantiser import Quantiser
from mspy.porting.quantising.statistics import Channels

_HEADROOMS: Final = np.array([0.7, 0.85, 1, 1.2, 1.45, 1.8, 2.3, 3])
_POWERS: Final = 1.0, 0.75, 0.5  # How far a channel's step follows its own range.
_FLOORS: Final = 0.2, 0.5, 1.0  # Of the usual channel's noise, which a quiet one may make too.
_OFFSETS: Final = np.array([-128, -126, -124, -120, *range(-112, 113, 16), 127])
_NUDGES: Final = -24, -8, -2, 2, 8, 24
_WIDEST_RATIO: Final = 1024  # Between two channels' steps.
_ANCHOR_STEPS: Final = 512  # Float16 cannot tell finer steps apart, so far from zero.
_COMPENSATED: Final = 0.4  # What is left of the weights' squared error after their rounding.
_CLIPPED_TOGETHER: Final = 0.1  # Values that clip with an extreme, by the root of a piece's size.
_MOST_HEADROOM: Final = 1.5  # Of any channel, over the range of the whole tensor.
_LEAST_TAIL: Final = 0.05  # A tail's width, over the extreme, however alike the samples are.
_STIRRING: Final = 0.3  # Of the usual channel's extreme, which any channel may come to.
_TIED: Final = 0.005  # Extremes that lie so close, for their size, are at a bound such as ReLU's.
_FAINT: Final = 0.1  # Of the median channel's deviation.
_MOST_COLUMNS: Final = 64  # Of a matrix, by which the weights' error is estimated.
_SILENT_STEP: Final = 1 / 16  # For a tensor that held only zeros.


class Candidate(NamedTuple):
    error: float
    quantiser: Quantiser


class Candidates(NamedTuple):
    """The best with one step for all channels, with a step for each, and with a shift too."""

    plain: Candidate
    scaled: Candidate
    shifted: Candidate | None


def candidates(layer: Layer, channels: Channels) -> Candidates:
    model = _ErrorModel(layer, channels)
    shapes, shifted = list(itertools.product(_POWERS, _FLOORS)), None
    if not any(product.pads for product in layer.products):
        anchors = channels.mean, channels.lows[0], (channels.lows + channels.highs).mean(0) / 2
        shifted = min((model.best(x, shapes) for x in anchors), key=lambda each: each.error)
    return Candidates(model.best(None, [(0.0, 0.0)]), model.best(None, shapes), shifted)


class _ErrorModel:
    def __init__(self, layer: Layer, channels: Channels) -> None:
        self._axis, self._channels, self._variance = layer.axis, channels, channels.variance
        self._gains, self._peaks = np.zeros(len(self._variance)), list[tuple[Array, float]]()
        for product in layer.products:
            matrix = product.matrix()
            if matrix.shape[2] == 1 < len(matrix):
                # A depthwise product mixes no channels, so its weights do not tell which matter.
                matrix = _levelled(matrix, self._variance)
            self._gains += np.einsum("goct,goct->gc", matrix, matrix).ravel()
            some = np.abs(matrix[:, :: -(-matrix.shape[1] // _MOST_COLUMNS)]).max(3)
            self._peaks.append((some, matrix.shape[1] / some.shape[1] * matrix.shape[3]))
        self._gains += 1e-12 * self._gains.max() or 1.0
        piece = channels.places / channels.pieces
        self._clip_weight = max(_CLIPPED_TOGETHER * piece**0.5, 1) / channels.places
        span = float(channels.highs.max(initial=0)) - float(channels.lows.min(initial=0))
        self._coarsest = _MOST_HEADROOM * span / 255 or _SILENT_STEP
        self._tails = np.stack(
            [self._tail(channels.highs - channels.mean), self._tail(channels.mean - channels.lows)]
        )

    def _tail(self, extremes: Array) -> Array:
        """For each channel, how far a value that passes the extreme does so, on average."""
        size = np.maximum(extremes[0], 0)
        live = size > 0
        own = (extremes[:-1] - extremes[-1]).mean(0) if len(extremes) > 2 else size / 4
        is_open = own > _TIED * size
        if not (is_open := is_open & live).any():
            return np.zeros(len(size))
        usual = np.minimum(np.sqrt(self._gains @ size**2 / live.sum() / self._gains), size.max())
        ratio = (
            own[is_open] @ self._gains[is_open] ** 0.5 / (size * self._gains**0.5)[is_open].sum()
        )
        pooled = (ratio / 2 + _LEAST_TAIL) * np.maximum(size, _STIRRING * usual)
        return np.asarray(own / 2 + pooled * np.where(is_open, 1, is_open.mean()))

    def best(self, anchors: Array | None, shapes: list[tuple[float, float]]) -> Candidate:
        centre = 0 if anchors is None else anchors
        ends = np.stack([self._channels.highs[0] - centre, centre - self._channels.lows[0]])
        least = np.abs(centre) / _ANCHOR_STEPS
        noisy = self._gains * (self._channels.nonzero if anchors is None else 1)

        def tried(offset: int, shape: tuple[float, float]) -> tuple[float, int, Array]:
            steps = self._steps(_needs(ends + self._tails, offset), least, *shape)
            widened = np.minimum(_HEADROOMS[:, None] * steps, self._coarsest)
            errors = np.einsum("hc,hc,c->h", widened, widened, noisy) / 12
            errors += self._clipping(_levels(offset)[:, None] * widened[:, None] - ends)
            best = errors.argmin()
            return errors[best] + self._weight_error(widened[best]), offset, widened[best]

        def coarseness(offset: int) -> float:
            needs = _needs(ends + self._tails, offset)
            return float(noisy @ self._steps(needs, least, *shapes[0]) ** 2)

        start = int(min(_OFFSETS, key=coarseness))
        shape = min(shapes, key=lambda shape: tried(start, shape)[0])
        error, offset, steps = min((tried(z, shape) for z in _near(start)), key=lambda x: x[0])
        return Candidate(error, Quantiser.of(self._axis, steps, offset, anchors))

    def _clipping(self, room: Array) -> Array:
        """`room` is left beyond the extremes, by headroom, side and channel. It may be negative."""
        tails, inside = self._tails + 1e-30, np.minimum(room, 0)
        # The mean squared excess under a Pareto law of power 6.
        beyond = 3.6 * np.square(tails * np.square(tails / (tails + (room - inside) / 6)))
        # The further in, the more values are clipped: at a bound, very many.
        within = np.square(inside) * (1 - inside / (tails - _TIED * inside))
        return np.asarray(self._clip_weight * np.einsum("hsc,c->h", beyond + within, self._gains))

    def _steps(self, needs: Array, least: Array, power: float, floor: float) -> Array:
        """A channel that is quiet, or dead, gets room in proportion to how little it matters."""
        widest = needs.max() or _SILENT_STEP
        steps = widest * (needs / widest) ** power
        usual = np.sqrt(self._gains @ steps**2 / len(steps)) or np.inf
        steps = np.maximum(steps, np.minimum(floor * usual / np.sqrt(self._gains), widest))
        return np.asarray(np.maximum(steps, np.maximum(least, widest / _WIDEST_RATIO)))

    def _weight_error(self, steps: Array) -> float:
        total = 0.0
        for peaks, count in self._peaks:
            largest = (peaks * steps.reshape(len(peaks), 1, -1).astype(peaks.dtype)).max(2)
            power = (self._variance / steps**2).reshape(len(peaks), -1).sum(1)
            total += count * float((largest.astype(float) ** 2).sum(1) @ power)
        return _COMPENSATED * total / 127**2 / 12


def _levelled(matrix: Array, variance: Array) -> Array:
    """Each group scaled so that its channel counts as much as any other, unless it is dead."""
    spread = np.sqrt(variance + (_FAINT**2 * np.median(variance) or variance.max() or 1))
    norms = np.sqrt(np.einsum("goct,goct->g", matrix, matrix)) * spread
    return np.asarray(matrix / np.where(norms > 0, norms, 1).reshape(-1, 1, 1, 1), matrix.dtype)


def _levels(offset: int) -> Array:
    """How many steps fit above the anchor, and how many below."""
    return np.array([127.5 - offset, 128.5 + offset])


def _needs(ends: Array, offset: int) -> Array:
    """The least step with which each channel clips nothing."""
    return np.asarray((ends / _levels(offset)[:, None]).max(0, initial=0))


def _near(offset: int) -> Iterator[int]:
    return (offset + by for by in (0, *_NUDGES) if -128 <= offset + by <= 127)
