"""Choices among nearly equal candidates, which any rounding may turn.

Where the device chose otherwise and the reference itself nearly ties, the reference is run again
with the device's choice. Whatever was picked, sorted or gathered by it then lines up, so lists of
detections are compared as matched sets, however the model arranges them.
"""

from collections.abc import Callable, Iterable
from typing import Any, Final, NamedTuple

import numpy as np

from mspy.checking.exact import Results, Runner, run_wide
from mspy.checking.measures.anatomy import Anatomist, moved_inputs, operator_of
from mspy.checking.unfolding import Site, Sized, Unfolded
from mspy.ir import Array, Node, Value
from mspy.ir.dtypes import FLOAT64, FLOATS, INTEGERS
from mspy.primitives.math.arithmetic import ClipByValue
from mspy.primitives.math.cast import Cast
from mspy.primitives.math.logic import Comparison, LogicalAnd, LogicalNot, LogicalOr
from mspy.primitives.math.randomness import Bernoulli
from mspy.primitives.math.reduce import Argmin, ArgReduction, TopK
from mspy.primitives.math.unary import Rounding
from mspy.primitives.nn.detection import NonMaxSuppression
from mspy.primitives.tensor.indexing import Compress, NonZero

_FEW: Final = 16  # Candidates, below which a row's own spread says little.
_FAINTEST: Final = 0.02  # Probabilities below this are all alike.
_OVERLAP_SLACK: Final = 0.4  # Of the tolerance, by which an overlap may pass NMS's limit.
_MAY_CHOOSE: Final = (
    ArgReduction, TopK, NonMaxSuppression, Bernoulli, Comparison, Rounding, Cast, NonZero, Compress,
    Sized,
)  # fmt: skip


class Choice(NamedTuple):
    site: Site
    value: Value  # What the device must report.
    probabilities: bool  # Whether the candidates are.


def choices_in(unfolded: Unfolded, anatomist: Anatomist) -> list[Choice]:
    """Every ArgMax, TopK, NMS and coin toss, and the thresholds and roundings that give results.

    One that decides a branch is left out: a turned branch is a finding.
    """
    nodes = [node for node in unfolded.graph.nodes if isinstance(node.op, _MAY_CHOOSE)]
    selectors = (n for n in nodes if isinstance(operator_of(n), NonZero | Compress))
    shown = _carried_to([*unfolded.outputs, *(x for n in selectors if (x := n.inputs[-1]))])
    steering = _carried_to(each.value for each in unfolded.decisions)
    found = []
    for node in nodes:
        op, y = operator_of(node), node.output
        floats = [x for x in node.inputs if x and getattr(x.type, "dtype", None) in FLOATS]
        if not (floats := [x for x in floats if x.constant is None]):
            continue
        site = unfolded.sites[node]
        if isinstance(op, ArgReduction | TopK | NonMaxSuppression):
            scores = node.inputs[isinstance(op, NonMaxSuppression)]
            chosen = node.outputs[-1] if isinstance(op, TopK) else y
            if scores and chosen.dtype in INTEGERS:
                found.append(Choice(site, chosen, anatomist.is_probability(scores)))
        elif isinstance(op, Bernoulli):
            found.append(Choice(site, y, True))
        elif isinstance(op, Comparison) and y not in steering:
            probabilities = all(map(anatomist.is_probability, floats))
            if probabilities or (y in shown and _is_analog(floats)):
                found.append(Choice(site, y, probabilities))
        elif y in shown and y not in steering:
            rounds = isinstance(op, Rounding) or (isinstance(op, Cast) and y.dtype in INTEGERS)
            if rounds and _is_analog(floats):
                found.append(Choice(site, y, False))
    return found


def _carried_to(values: Iterable[Value]) -> set[Value]:
    """The values whose elements reach these, only moved, clipped or combined as truths."""

    def sources(node: Node) -> Iterable[Value | None]:
        combines = isinstance(node.op, LogicalAnd | LogicalOr | LogicalNot | ClipByValue)
        return node.inputs if combines else moved_inputs(node)

    return _behind(values, sources)


def _is_analog(values: Iterable[Value]) -> bool:
    """Whether floats come from a signal or from weights, and are not arithmetic on integers."""

    def floats(node: Node) -> Iterable[Value | None]:
        return (x for x in node.inputs if x and getattr(x.type, "dtype", None) in FLOATS)

    roots = (x for x in _behind(values, floats) if x.producer is None)
    return any(x.constant is None or x.constant.size > _FEW for x in roots)


def _behind(values: Iterable[Value], step: Callable[[Node], Iterable[Value | None]]) -> set[Value]:
    found = set(values)
    pending = list(found)
    while pending:
        if node := pending.pop().producer:
            fresh = {x for x in step(node) if x} - found
            found |= fresh
            pending += fresh
    return found


class Yielding:
    """Runs the reference, and takes the device's choice wherever that was a near tie."""

    def __init__(
        self, chosen: Iterable[tuple[Choice, Array]], tolerance: float, runner: Runner = run_wide
    ) -> None:
        self._chosen = {choice.site: (array, choice.probabilities) for choice, array in chosen}
        self._tolerance, self._runner = tolerance, runner
        self.yielded = 0

    def __call__(self, site: Site, node: Node, arguments: list[Any]) -> Results:
        results = self._runner(node, arguments)
        if site not in self._chosen:
            return results
        op, (theirs, probabilities) = node.op, self._chosen[site]
        ours = results[-1]
        if np.array_equal(ours, theirs):
            return results
        if isinstance(op, NonMaxSuppression):
            if not _could_keep(op, theirs, self._tolerance, probabilities, *arguments):
                return results
            self.yielded += 1
            return (theirs,)
        if ours.shape != theirs.shape:
            return results
        x = arguments[0]
        if isinstance(op, ArgReduction | TopK):
            smallest = isinstance(op, Argmin) or not getattr(op, "largest", True)
            shape = ours.shape if ours.ndim == x.ndim else np.expand_dims(ours, op.axis).shape
            pair = ours.reshape(shape), theirs.reshape(shape)
            tied = near_ties(-x if smallest else x, *pair, op.axis, self._tolerance, probabilities)
            tied = np.broadcast_to(tied.all(op.axis, keepdims=True), shape).reshape(ours.shape)
        elif isinstance(op, Bernoulli):  # The same draws, held against other probabilities.
            slack = self._tolerance * np.maximum(x, _FAINTEST)
            low, high = (self._runner(node, [p.clip(0, 1)])[0] for p in (x - slack, x + slack))
            tied = low != high
        elif isinstance(op, Comparison):
            tied = _near_threshold(x, arguments[1], self._tolerance, probabilities)
        else:
            tied = (np.abs(ours.astype(FLOAT64) - theirs) <= 1) & bool((x != np.rint(x)).any())
        self.yielded += int(np.count_nonzero(tied & (ours != theirs)))
        taken = np.where(tied, theirs, ours).astype(ours.dtype)
        return (np.take_along_axis(x, taken, op.axis), taken) if isinstance(op, TopK) else (taken,)


def near_ties(
    scores: Array, ours: Array, theirs: Array, axis: int, tolerance: float, probabilities: bool
) -> Array:
    """Where two choices of indices along an axis pick nearly the same scores."""
    first, second = (np.take_along_axis(scores, k, axis).astype(FLOAT64) for k in (ours, theirs))
    slack = _slack(scores, axis, tolerance, probabilities)
    return np.asarray((first == second) | (np.abs(first - second) <= slack))


def _slack(scores: Array, axis: int, tolerance: float, probabilities: bool) -> Array:
    """How far apart two scores of a row may be and still tie: a share of the best one's lead."""
    # Masked candidates are far below the rest, and say nothing of their spread.
    top = scores.max(axis, keepdims=True).astype(FLOAT64)
    gaps = top - scores
    gaps = np.where(gaps < 1e3 * np.maximum(np.abs(top), 1), gaps, np.nan)
    if probabilities:
        return np.asarray(tolerance * np.maximum(top, _FAINTEST))
    ranked, counts = np.sort(gaps, axis), np.isfinite(gaps).sum(axis, keepdims=True)
    lead = np.nan_to_num(np.take_along_axis(ranked, counts // 2, axis)) / 2
    if scores.shape[axis] < _FEW:
        lead = np.maximum(lead, np.median(lead))
    return np.asarray(
        tolerance * np.where(counts < 4, np.maximum(lead, np.abs(top).clip(0, 1)), lead)
    )


def _near_threshold(x: Array, y: Array, tolerance: float, probabilities: bool) -> Array:
    gaps = np.abs(x.astype(FLOAT64) - y)
    if probabilities:
        return np.asarray(gaps <= tolerance * np.maximum(np.maximum(x, y), _FAINTEST))
    spread = np.median(gaps) if gaps.size >= _FEW else np.abs(x).clip(0, 1)
    return np.asarray(gaps <= tolerance * spread)


def _could_keep(
    op: NonMaxSuppression,
    rows: Array,
    tolerance: float,
    probabilities: bool,
    boxes: Array,
    scores: Array,
    *settings: Array | None,
) -> bool:
    """Whether NMS could give these rows, were its scores and overlaps a little different."""
    given = (*settings, None, None, None)
    most, limit = (0 if x is None else x.item() for x in given[:2])
    least = -np.inf if given[2] is None else given[2].item()
    slacks, loose = _slack(scores, -1, tolerance, probabilities), _OVERLAP_SLACK * tolerance
    for image, label in np.ndindex(scores.shape[:2]):
        row, slack = scores[image, label], slacks[image, label, 0]
        kept = rows[(rows[:, 0] == image) & (rows[:, 1] == label), 2]
        missing = np.setdiff1d(np.flatnonzero(row > least + slack), kept)
        corners = corners_of(boxes[image], op.center_point_box)
        among, against = (overlaps(corners[kept], corners[k]) for k in (kept, missing))
        outranks = row[kept, None] >= row[missing] - slack
        crowded_out = outranks.all(0) & (len(kept) >= most)
        if (
            (row[kept] <= least - slack).any()
            or (np.diff(row[kept]) > slack).any()
            or (np.triu(among, 1) > limit + loose).any()
            or not (crowded_out | (outranks & (against > limit - loose)).any(0)).all()
        ):
            return False
    return True


def corners_of(boxes: Array, centred: bool) -> Array:
    """Each box as its low and its high corner: (boxes, 2, 2)."""
    first, second = boxes[:, :2].astype(FLOAT64), boxes[:, 2:4]
    ends = (first - second / 2, first + second / 2) if centred else (first, second)
    return np.sort(np.stack(ends, 1), 1)


def overlaps(first: Array, second: Array) -> Array:
    """The intersection over union of each pair of boxes."""
    a, b = first[:, None], second[None]
    sides = np.minimum(a[..., 1, :], b[..., 1, :]) - np.maximum(a[..., 0, :], b[..., 0, :])
    shared = sides.clip(0).prod(-1)
    union = sum((x[..., 1, :] - x[..., 0, :]).prod(-1) for x in (a, b)) - shared
    return np.asarray(np.where((a == b).all((-2, -1)), 1.0, shared / np.maximum(union, 1e-300)))
