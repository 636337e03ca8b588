"""Trying a quantised model on the emulator, with a margin for the samples that nobody has seen."""

from collections.abc import Callable, Collection, Sequence
from typing import Final, NamedTuple, TypeAlias

import numpy as np

from mspy.ascend import Target
from mspy.ascend.compiler import Stock
from mspy.checking.bench import Bench, Step
from mspy.checking.measures.judge import Judge
from mspy.checking.metrics import is_float
from mspy.checking.reference import Reference
from mspy.checking.samples import Feed, Feeder, Sample
from mspy.checking.subject import Subject, run_plainly
from mspy.checking.unfolding import SiteRunner, Unfolded
from mspy.ir import Array, Graph
from mspy.passes.weights import Spill, release_pages
from mspy.porting.atc import target_of
from mspy.porting.preparing.trials import Trial, Workbench

_DEVIATIONS: Final = 2.6  # Of the errors' logarithms: one sample in 200 lies beyond.
_USUAL_SPREAD, _USUAL_WEIGHT = 0.3, 2  # What is assumed of that deviation, and as how many samples.
_LEAST_MARGIN, _MOST_MARGIN = 1.15, 3.0

_Amplified: TypeAlias = Callable[[float], bool]


class Audit(NamedTuple):
    passed: bool  # With the margin.
    relative_distance: float  # At the worst output and sample.


class Auditor:
    def __init__(self, bench: Workbench, trial: Trial) -> None:
        """`trial` is the float model's."""
        self._bench, judging = bench, bench.judging
        whole, self._options = bench.joined(trial.graph), bench.as_run(trial.options)
        self._target: Target = target_of(self._options)
        self._reference = _Remembered(Subject(whole), judging["reference"], judging["feedback"])
        self._judge = Judge(whole.output_names, judging["metric"], judging["marks"])
        self._has_learnt = False

    def failing(self, graph: Graph, samples: Sequence[Sample]) -> list[Sample]:
        """With no margin, and sooner than a check would tell."""
        steps = self._bench_of(graph).steps(samples, self._target)
        return [step.feed.sample for step in steps if not step.outcome.accurate]

    def audit(self, graph: Graph, samples: Sequence[Sample], judged: Collection[Sample]) -> Audit:
        """A stream runs through all `samples`, to reach those that are `judged`."""
        bench = self._bench_of(graph)
        samples = samples if bench.feeder.feedback else [each for each in samples if each in judged]
        spill, errors, distances, tests = Spill(), [], [], []
        for step in bench.steps(samples, self._target):
            if step.feed.sample in judged:
                outputs = [y for y in step.outcome.judged if y.metric != "ignore"]
                distances.append(max((y.relative_distance for y in outputs), default=0.0))
                errors.append(step.outcome.share or distances[-1])
                tests.append(self._amplified(bench, step, spill))
        self._judge.settle()
        self._has_learnt, margin = True, margin_for(errors)
        return Audit(all(test(margin) for test in tests), max(distances))

    def _bench_of(self, graph: Graph) -> Bench:
        subject = Subject(whole := self._bench.joined(graph))
        feeder = Feeder(subject.graph, self._options, None, self._bench.judging["feedback"])
        return Bench(subject, self._reference, feeder, self._judge, Stock(whole), False)

    def _amplified(self, bench: Bench, step: Step, spill: Spill) -> _Amplified:
        """Tells whether the sample would pass if each float were so many times as far off."""
        if step.emulated.outputs is None:
            return lambda _: False
        anatomies = bench.device.prepared(step.unfolded).anatomies
        tests: list[tuple[int, Array, Array]] = []
        for k, pair in enumerate(zip(step.emulated.outputs, step.expected, strict=True)):
            if not self._has_learnt:
                self._judge.learn(k, pair[1], anatomies[k])
            if k not in step.outcome.unjudged:
                tests.append((k, _spilt(pair[0], spill), _spilt(pair[1], spill)))

        def passes(k: int, actual: Array, expected: Array, margin: float) -> bool:
            further = actual
            if is_float(actual) and actual.shape == expected.shape:
                with np.errstate(all="ignore"):
                    further = expected + margin * (actual - expected)
                further = np.where(np.isfinite(expected), further, actual)
            passed = self._judge.output(k, further, expected, anatomies[k]).passed
            release_pages(actual)
            release_pages(expected)
            return passed

        return lambda margin: all(passes(*test, margin) for test in tests)


def margin_for(errors: Sequence[float]) -> float:
    """How many times the worst of these errors an unseen sample's may be.

    Their upper half is taken to be log-normal. The fewer they are, the less is assumed.
    """
    logs = np.log([x for x in errors if 0 < x < np.inf] or [1.0])
    above = (logs - np.median(logs))[logs > np.median(logs)]
    squares = above @ above + _USUAL_WEIGHT * _USUAL_SPREAD**2
    spread = np.sqrt(squares / (len(above) + _USUAL_WEIGHT) * (1 + 2 / len(logs)))
    beyond = np.median(logs) + _DEVIATIONS * spread - logs.max()
    return float(np.clip(np.exp(beyond), _LEAST_MARGIN, _MOST_MARGIN))


def _spilt(x: Array, spill: Spill) -> Array:
    return spill.store(x) if is_float(x) and x.size else x


class _Remembered(Reference):
    """Runs each sample once, however many models are held against it. A stream may stray."""

    def __init__(self, model: Subject, other: Graph, is_stream: object) -> None:
        super().__init__(model, other)
        self._is_stream, self._spill = is_stream, Spill()
        self._known: dict[Sample, tuple[Unfolded, list[Array]]] = {}

    def run(self, feed: Feed, runner: SiteRunner = run_plainly) -> tuple[Unfolded, list[Array]]:
        if runner is not run_plainly or self._is_stream:
            return super().run(feed, runner)
        if feed.sample not in self._known:
            unfolded, outputs = super().run(feed)
            kept = [_spilt(y, self._spill) for y in outputs]
            self._known[feed.sample] = unfolded, kept
        return self._known[feed.sample]
