"""What the exact runs say: that the written model is the given one, and what padding changes."""

import contextlib
import operator
from collections.abc import Iterable, Sequence
from typing import Any, Final, NamedTuple

import numpy as np

from mspy.cann.fused_integers import as_pairs
from mspy.checking.exact import Results
from mspy.checking.measures.anatomy import Anatomist
from mspy.checking.measures.judge import Judge, Metrics
from mspy.checking.measures.ties import choices_in
from mspy.checking.metrics import Marks, deviation, is_real
from mspy.checking.reference import Reference
from mspy.checking.samples import Feed, Feeder, Sample
from mspy.checking.subject import Subject, run_plainly
from mspy.checking.unfolding import Site, SiteRunner, Unfolded
from mspy.ir import Array, Graph, Node
from mspy.passes.folding import nested_graphs
from mspy.passes.simplify import simplify
from mspy.passes.weights import release_pages
from mspy.porting.rescaling.widening import has_halves
from mspy.primitives.nn.ascend_int8 import AscendQuant
from mspy.primitives.nn.quantization import DynamicQuantizeLinear, QuantizeLinear
from mspy.support.errors import Error
from mspy.support.progress import track

TOLERANCE: Final = 1e-4
_UNSTEADY: Final = 10  # How many times two float32 runs of the given model a difference may be.
_TIES: Final = 1e-3
_DRAWS: Final = 4  # Of steps at a quantised model's quantisers. In a small one they may cancel.


class Difference(NamedTuple):
    """How far the written model is from the given one, at its worst output."""

    distance: float
    output: str = ""
    sample: str = ""
    equal: bool = True


class Padding(NamedTuple):
    samples: int  # That are padded.
    unchanged: int  # Of those, the ones whose outputs still pass by their measures.
    metric: str
    worst_sample: str
    worst_distance: float
    added_work: float  # The padded inputs' elements over the samples' own, less 1.
    how: str


def difference(written: Graph, feeder: Feeder, samples: Sequence[Sample]) -> Difference:
    """Both draw the same numbers."""
    given = as_pairs(feeder.graph)
    subject, reference = Subject(written), Reference(Subject(given), None)
    _release(written)
    found = []
    for sample in track(samples, "comparing with the model as given"):
        feed = feeder.feed(sample, {}, {})
        unfolded, expected = reference.run(feed)
        _release(given)
        pair = _Comparison(reference, feed, unfolded, expected, subject.run(feed.inputs)[1])
        _release(written)
        if not pair.is_equal and has_halves(unfolded.graph):
            pair.allow_constants_in_halves(given)
        if not pair.is_equal:
            pair.allow_unsteadiness()
        if not pair.is_equal and any(map(_rounds_to_bytes, unfolded.graph.nodes)):
            pair.allow_a_step()
        found += [
            Difference(distance, name, sample.name, distance <= room)
            for name, distance, room in zip(
                given.output_names, pair.distances, pair.room, strict=False
            )
        ]
    return max(found, key=lambda each: (not each.equal, each.distance), default=Difference(0.0))


class _Comparison:
    """One sample's outputs from both models. Each allowance takes more runs of the given one."""

    def __init__(
        self,
        reference: Reference,
        feed: Feed,
        unfolded: Unfolded,
        expected: list[Array],
        actual: list[Any],
    ) -> None:
        self._reference, self._feed, self._unfolded = reference, feed, unfolded
        self._expected, self._actual = expected, actual
        self.distances = list(map(_distance, actual, expected))
        self.room = [TOLERANCE] * len(self.distances)

    @property
    def is_equal(self) -> bool:
        return all(map(operator.le, self.distances, self.room))

    def allow_constants_in_halves(self, given: Graph) -> None:
        """A 16-bit file means its constants in 16 bits. In 32, a table of indices may differ."""
        inputs = self._feed.inputs
        shapes = {x.name: np.shape(array) for x, array in zip(given.inputs, inputs, strict=True)}
        folded = Subject(simplify(given, shapes, exact=True)).run(inputs)[1]
        self._take_nearer(map(_distance, self._actual, folded))

    def allow_unsteadiness(self) -> None:
        """A model that float32 does not settle gets that much room."""
        with contextlib.suppress(Error):
            self._widen(self._reference.twice(self._feed, (), _TIES, self._expected)[1], _UNSTEADY)
        if choices_in(self._unfolded, Anatomist()):  # Near ties may be sorted otherwise.
            self._take_nearer(map(_unordered, self._actual, self._expected))

    def allow_a_step(self) -> None:
        """One bit moves a quantised value by a step, so the model gets the room of one at each."""
        for seed in range(_DRAWS):
            if not self.is_equal:
                self._widen(self._reference.run(self._feed, _a_step_off(seed))[1])

    def _take_nearer(self, distances: Iterable[float]) -> None:
        self.distances = list(map(min, self.distances, distances))

    def _widen(self, other: list[Array], times: float = 1) -> None:
        moved = (times * each for each in map(_distance, other, self._expected))
        self.room = list(map(max, self.room, moved))


def padding_effect(
    feeder: Feeder, pairs: Sequence[tuple[Sample, Sample]], metric: Metrics | None, marks: Marks
) -> Padding | None:
    """Each pair is a sample and its padded form. An output that has grown is cut back."""
    given, judge = feeder.graph, None
    subject = Subject(given)
    rows, sizes = [], np.zeros(2)
    for plain, padded in track(pairs, "measuring what padding does"):
        own, grown = (feeder.feed(each, {}, {}).inputs for each in (plain, padded))
        sizes += [sum(x.size for x in side) for side in (own, grown)]
        if [x.shape for x in own] == [x.shape for x in grown]:
            continue
        (unfolded, expected), actual = subject.run(own), subject.run(grown)[1]
        anatomies = Anatomist().of_outputs(unfolded, subject.graph)
        if judge is None:
            texts = [
                y.ndim == 3 and a.class_axis == 2 for y, a in zip(expected, anatomies, strict=True)
            ]
            read = {
                name: "ctc" for name, text in zip(given.output_names, texts, strict=True) if text
            }
            judge = Judge(given.output_names, metric or read, marks)
        outputs = [
            judge.output(k, _cut_back(*pair), pair[1], anatomies[k])
            for k, pair in enumerate(zip(actual, expected, strict=True))
        ]
        rows.append((max(outputs, key=lambda y: (y.share, y.metric != "ignore")), plain.name))
    if not rows:
        return None
    worst, name = max(rows, key=lambda row: (row[0].share, row[0].relative_distance))
    unchanged = sum(y.passed for y, _ in rows)
    added = float(sizes[1] / max(sizes[0], 1) - 1)
    greys = [f"pixels of {n} to `{x}`" for x, n in feeder.entrance.greys.items() if n]
    fills = " and ".join(greys + ["zeros"] * (len(greys) < len(feeder.types)))
    how = f"add {fills} at the end of each axis, up to the smallest profile that holds the input"
    return Padding(len(rows), unchanged, worst.metric, name, worst.relative_distance, added, how)


def _rounds_to_bytes(node: Node) -> bool:
    quantises = isinstance(node.op, AscendQuant | DynamicQuantizeLinear | QuantizeLinear)
    return quantises and node.output.dtype.kind in "iu"


def _a_step_off(seed: int) -> SiteRunner:
    """Each quantised value that has not saturated goes one step up or down."""
    rng = np.random.default_rng(seed)

    def run(site: Site, node: Node, arguments: list[Any]) -> Results:
        results = run_plainly(site, node, arguments)
        if not _rounds_to_bytes(node):
            return results
        y, limits = results[0], np.iinfo(results[0].dtype)
        steps = (2 * rng.integers(0, 2, y.shape, np.int8) - 1) * (limits.min < y) * (y < limits.max)
        return (np.asarray(y + steps).astype(y.dtype), *results[1:])

    return run


def _cut_back(actual: Array, expected: Array) -> Array:
    return actual[tuple(map(slice, expected.shape))] if actual.ndim == expected.ndim else actual


def _distance(actual: Any, expected: Any) -> float:
    if is_real(actual) and is_real(expected) and actual.shape == expected.shape:
        if expected.dtype.kind != "f":
            return float(np.mean(actual != expected)) if actual.size else 0.0
        return deviation(actual, expected).distance
    return 0.0 if np.array_equal(actual, expected) else np.inf


def _unordered(actual: Any, expected: Any) -> float:
    comparable = is_real(actual) and is_real(expected) and actual.shape == expected.shape
    return _distance(np.sort(actual, None), np.sort(expected, None)) if comparable else np.inf


def _release(graph: Graph) -> None:
    """Only one of the two models' weights need be in memory at a time."""
    for each in nested_graphs(graph):
        for weight in each.constants:
            assert weight.constant is not None
            release_pages(weight.constant)
