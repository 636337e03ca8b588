"""The measures that go by an output's anatomy: distances by sample and by part, and equality."""

import math
from collections.abc import Callable, Iterator
from typing import Final, NamedTuple, TypeAlias

import numpy as np

from mspy import loops
from mspy.checking.measures.anatomy import MASKED, Anatomy
from mspy.checking.metrics import Deviation, Marks, magnitude, number, percent
from mspy.ir import Array
from mspy.ir.dtypes import FLOAT64

SHORT: Final = 16  # Elements, below which a row may be near zero by chance.
_STRAY: Final = 8  # Times the distance mark, by which one probability among many may be off.
_MAP_FLOOR: Final = 0.1  # A fainter map is held against one of this probability.
_CHUNK: Final = 1 << 18


class Score(NamedTuple):
    share: float  # Of what the measure allows. An output passes below 1.
    detail: str = ""


class Pair(NamedTuple):
    """An output of the device and of the reference, and what is known about them."""

    actual: Array
    expected: Array
    whole: Deviation
    anatomy: Anatomy
    marks: Marks
    usual: tuple[float, ...] = ()  # Each part's usual norm in a row, over all samples.


Measure: TypeAlias = Callable[[Pair], Score]


def exact(pair: Pair) -> Score:
    return unequal(pair.actual != pair.expected, "values")


def unequal(differs: Array, what: str) -> Score:
    wrong = int(np.count_nonzero(differs))
    if not wrong:
        return Score(0.0)
    return Score(1 + wrong / differs.size, f"{wrong:,} of {differs.size:,} {what} differ")


def unmasked(actual: Array, expected: Array) -> tuple[Array, Array]:
    """With 0 for the scores that both have masked, whose size would hide any error in the rest."""
    both = (actual <= MASKED / 2) & (expected <= MASKED / 2)
    return np.where(both, 0, actual), np.where(both, 0, expected)


def distance(pair: Pair) -> Score:
    """As `by_anatomy`, but every part is a plain value."""
    parts = tuple(part._replace(kind="value") for part in pair.anatomy.parts)
    return by_anatomy(pair._replace(anatomy=pair.anatomy._replace(parts=parts)))


def by_anatomy(pair: Pair) -> Score:
    """The worst of the cells: each sample of the batch, in each part of a joined output."""
    anatomy, parts = pair.anatomy, pair.anatomy.parts
    ids = np.array([part.kind == "id" for part in parts])
    if ids.any():
        differs = pair.actual != pair.expected
        score = unequal(differs if anatomy.labels is None else differs[ids[anatomy.labels]], "ids")
        if score.share or ids.all():
            return score
    lone = anatomy.batch == len(parts) == 1 and parts[0].kind == "value"
    if pair.whole.nonfinite or not pair.expected.size or (lone and not pair.usual):
        return Score(pair.marks.share(pair.whole))
    if parts[0].kind == "distribution":
        return _distributions(pair)
    score = _cells(pair, 0.0)
    if [part.kind for part in parts] == ["score"] and pair.expected.ndim >= 4:
        return min(score, _faint_map(pair))
    return score


def _distributions(pair: Pair) -> Score:
    """The probability that moves between classes: on average in each sample, and at any place.

    A text has a distribution for each step, and one that hesitates swings far more than the rest.
    """
    anatomy, limit = pair.anatomy, pair.marks.max_distance
    moved = np.abs(pair.actual - pair.expected).sum(anatomy.class_axis, FLOAT64, keepdims=True) / 2
    rows = 1 if anatomy.batch_axis == anatomy.class_axis else anatomy.batch
    moved = np.moveaxis(moved, anatomy.batch_axis, 0).reshape(rows, -1)
    means, peaks = moved.mean(1), moved.max(1)
    shares = np.maximum(means, peaks / _STRAY) / limit
    row = shares.argmax()
    detail = f"{percent(means[row])} of the probability moves"
    detail += f", and {percent(peaks[row])} at one place" * (moved.shape[1] > 1)
    return Score(float(shares[row]), detail + f", in row {row} of the batch" * (rows > 1))


def _faint_map(pair: Pair) -> Score:
    """A picture's map may be nearly empty. Its own size is then no scale, but each pixel counts."""
    peak = magnitude(pair.actual - pair.expected)
    stray = Score(peak / _STRAY / pair.marks.max_distance, f"a pixel is off by {number(peak)}")
    return max(_cells(pair, _MAP_FLOOR), stray)


def _cells(pair: Pair, least_score: float) -> Score:
    anatomy, parts = pair.anatomy, pair.anatomy.parts
    counts, ours, theirs, apart = cell_sums(pair.actual, pair.expected, anatomy)
    norms = np.sqrt(theirs)
    floors = np.stack(list(_floors(pair, counts, norms)), 1)
    floors = np.maximum(floors, least_score * np.sqrt(counts))
    distances = np.where(apart > 0, np.sqrt(apart) / np.maximum(norms, floors), 0.0)
    cosines = np.nan_to_num((ours + theirs - apart) / (2 * np.sqrt(ours) * norms), nan=1.0)
    turned = np.sqrt((1 - cosines.clip(-1, 1)) / (1 - pair.marks.min_cosine))
    shares = np.maximum(distances / pair.marks.max_distance, np.where(norms > floors, turned, 0))
    if not shares.any():
        return Score(0.0)
    row, column = np.unravel_index(shares.argmax(), shares.shape)
    places = [f"row {row} of the batch"] * (anatomy.batch > 1)
    places += [f"the part `{parts[column].name}`"] * int(counts.any(0).sum() > 1)
    absolute = parts[column].kind == "score" and norms[row, column] < floors[row, column]
    scale = " on a scale of 0 to 1" if absolute else ""
    detail = f"{', '.join(places) or 'it'} is off by {number(distances[row, column])}{scale}"
    return Score(float(shares[row, column]), detail if places or scale else "")


def _floors(pair: Pair, counts: Array, norms: Array) -> Iterator[Array]:
    """For each part, the least norm that a row's error is held against."""
    for column, part in enumerate(pair.anatomy.parts):
        own = norms[:, column]
        usual = max(usual_norm(own), *pair.usual[column : column + 1], 0.0)
        floors = np.where((counts[:, column] < SHORT) | (own == 0), usual, 0.0)
        yield np.ones_like(own) if part.kind == "score" else floors


def usual_norm(norms: Array) -> float:
    """The median of those that count. NumPy's would import its masked arrays."""
    present = np.sort(norms[(norms > 0) & np.isfinite(norms)])
    middle = present[(present.size - 1) // 2 : present.size // 2 + 1]
    return float(middle.mean()) if present.size else 0.0


def cell_sums(actual: Array, expected: Array, anatomy: Anatomy) -> Array:
    """By row and part: the count, and the squared norms of both arrays and of their difference."""
    rows, columns = anatomy.batch, len(anatomy.parts)
    stride = math.prod(expected.shape[anatomy.batch_axis :]) // rows
    arrays = (actual, expected, anatomy.labels)
    ours, theirs, labels = (x if x is None else x.reshape(-1) for x in arrays)
    assert ours is not None and theirs is not None
    sums = np.zeros((4, rows * columns))
    for start in range(0, expected.size, _CHUNK):
        span = slice(start, start + _CHUNK)
        a, b = (
            x[span] if x.dtype.kind == "c" else loops.cast(x[span], FLOAT64) for x in (ours, theirs)
        )
        cells = np.arange(start, start + len(a)) // stride % rows * columns
        cells += 0 if labels is None else labels[span]
        finite = np.isfinite(b)
        for total, x in zip(sums, (finite, a, b, a - b), strict=True):
            total += np.bincount(cells, np.abs(np.where(finite, x, 0)) ** 2, len(total))
    return sums.reshape(4, rows, columns)
