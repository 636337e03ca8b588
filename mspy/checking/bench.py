"""Runs samples on the reference and on the device, one at a time, and judges them."""

import functools
import itertools
import math
from collections.abc import Generator, Sequence
from typing import Final, NamedTuple

from mspy.ascend import Target
from mspy.ascend.compiler import Stock
from mspy.checking.device import Device, Emulated, Results
from mspy.checking.measures.anatomy import Anatomy
from mspy.checking.measures.judge import Judge
from mspy.checking.metrics import deviation
from mspy.checking.nodes._placement import Placement
from mspy.checking.nodes.lockstep import Lockstep
from mspy.checking.nodes.reach import Reach
from mspy.checking.nodes.survey import Survey
from mspy.checking.outcome import Outcome
from mspy.checking.readings import TargetReading
from mspy.checking.reference import Reference
from mspy.checking.report import Output
from mspy.checking.samples import Feed, Feeder, Named, Sample
from mspy.checking.subject import Subject, run_plainly
from mspy.checking.trail import Trail
from mspy.checking.unfolding import Course, Unfolded
from mspy.ir import Array
from mspy.ir.dtypes import NATIVE
from mspy.passes.weights import Spill, release_pages
from mspy.support.errors import Error

_RETAINED: Final = 1024  # Elements, up to which a failing output is kept to be judged again.


class Step(NamedTuple):
    """All of one sample's run. It holds arrays, so it is let go before the next."""

    outcome: Outcome
    feed: Feed
    unfolded: Unfolded
    expected: list[Array]
    emulated: Emulated
    lockstep: Lockstep | None
    reading: TargetReading
    yielded: bool = False  # Whether the reference took the device's choice at a near tie.
    condition: str = ""  # If it fails, and passes under another reading: what its own assumes.


class _Stream(NamedTuple):
    """The states that the two sides have reached under one reading."""

    theirs: Named
    ours: Named
    strayed: bool = False  # The reference has yielded, and so left the way that it takes alone.


class _Memory:
    """The reference's course and outputs for each sample, the large ones in a temporary file."""

    def __init__(self) -> None:
        self._spill = Spill()
        self.known: dict[Sample, tuple[Course, list[Array]]] = {}

    def note(self, sample: Sample, course: Course, outputs: list[Array]) -> None:
        self.known[sample] = course, list(map(self._stored, outputs))

    def _stored(self, array: Array) -> Array:
        small = array.size <= _RETAINED or array.dtype not in NATIVE
        return array.copy() if small else self._spill.store(array)


class Bench:
    """The model, its samples and its reference, against which any target can be tried."""

    def __init__(
        self,
        subject: Subject,
        reference: Reference,
        feeder: Feeder,
        judge: Judge,
        stock: Stock,
        remembers: bool,
    ) -> None:
        """One that `remembers` runs the reference once for each sample, whatever the targets."""
        self.subject, self.reference, self.feeder, self.judge = subject, reference, feeder, judge
        self.device, self.survey = Device(subject, stock), Survey(subject)
        self.reach = Reach(subject.graph, feeder)
        self._memory = _Memory() if remembers else None
        self._surveyed: set[tuple[Sample, TargetReading]] = set()
        self._trails: dict[Sample, dict[TargetReading, Trail]] = {}

    def expect_trials(self, sample: Sample) -> None:
        """Its runs will differ only in the nodes kept, and start where those first tell."""
        if not self.feeder.feedback:  # A state differs from run to run.
            self._trails.setdefault(sample, {})

    def steps(
        self,
        samples: Sequence[Sample],
        target: Target,
        surveys: bool = False,
        close: int = -1,
        lost: float = math.inf,
    ) -> Generator[Step]:
        """With feedback the samples are one stream, and each side feeds on its own outputs.

        Each step is that of the target's worst reading for its sample.
        The sample numbered `close` is compared node by node. With `surveys`, so is any that
        shows something new, and the survey learns from all. Without, a sample is given up at the
        first reading that fails, or that uses more of the allowance than `lost`.
        """
        streams = {TargetReading(target): _Stream({}, {})}
        for position, sample in enumerate(samples):
            yield _worst(
                self._under_each_reading(sample, streams, surveys, position == close, lost)
            )

    def _under_each_reading(
        self,
        sample: Sample,
        streams: dict[TargetReading, _Stream],
        surveys: bool,
        closely: bool,
        lost: float,
    ) -> list[Step]:
        """Advances the streams. A reading gets one of its own once it could first differ."""
        steps, before, first = list[Step](), dict(streams), None
        readings = list(streams)
        for reading in readings:
            stream = before[reading]
            learns = surveys and (sample, reading) not in self._surveyed
            if first is None:
                step = first = self._step(sample, stream, reading, learns, closely)
            elif stream.strayed or before[first.reading].strayed:
                step = self._step(sample, stream, reading, False, False)
            else:
                step = self._again(first, stream, reading)
            if step.outcome.accurate is False:
                step = self._with_ties_forgiven(step)
            steps.append(step)
            if self.feeder.feedback:
                ours = self.feeder.state(step.emulated.outputs or step.emulated.led) or stream.ours
                theirs = self.feeder.state(step.expected)
                streams[reading] = _Stream(theirs, ours, stream.strayed or step.yielded)
            elif not surveys and (step.outcome.accurate is False or step.outcome.share > lost):
                break  # A trial has its answer.
            made = self.device.prepared(step.unfolded).compiler.fusions_made()
            for other in reading.others(made, step.emulated.met_limits):
                if other not in before:
                    before[other] = stream
                    readings.append(other)
        worst = max(range(len(steps)), key=lambda k: _badness(steps[k]))
        if closely and worst and (step := steps[worst]).outcome.accurate is False:
            learns = (sample, step.reading) not in self._surveyed
            lockstep = self._compared(step.feed, step.unfolded, step.reading, learns)
            steps[worst] = step._replace(lockstep=lockstep)
        return steps

    def flat_graph(self, sample: Sample) -> Unfolded:
        """That of a sample by itself, or as the first of a stream."""
        known = self._memory.known.get(sample) if self._memory else None
        return self.subject.along(
            self.feeder.feed(sample, {}, {}).inputs, known[0] if known else {}
        )

    def revisit(self, samples: Sequence[Sample], position: int, target: Target) -> Step:
        """One sample, compared node by node."""
        start = 0 if self.feeder.feedback else position
        steps = self.steps(samples[start:], target, True, position - start)
        return next(itertools.islice(steps, position - start, None))

    def unsteady(self, step: Step) -> dict[int, str]:
        """The failing outputs on which two float32 runs do not agree either."""
        prepared, failing = self.device.prepared(step.unfolded), step.outcome.failing
        forgives = all(map(self.judge.forgives_ties, failing))
        try:
            first, second = self.reference.twice(
                step.feed,
                prepared.choices if forgives else (),
                self.judge.marks.max_distance,
                None if step.yielded else step.expected,
            )
        except Error:
            return {}
        again = {
            k: self.judge.output(k, second[k], first[k], prepared.anatomies[k]) for k in failing
        }
        return {
            k: f"two float32 runs differ too: {y.detail or f'by {y.relative_distance:.3g}'}"
            for k, y in again.items()
            if not y.passed
        }

    def _step(
        self, sample: Sample, stream: _Stream, reading: TargetReading, learns: bool, closely: bool
    ) -> Step:
        feed = self.feeder.feed(sample, stream.theirs, stream.ours)
        memory = None if stream.strayed else self._memory
        known = memory.known.get(feed.sample) if memory else None
        if known:
            unfolded, own = self.subject.along(feed.inputs, known[0]), list[Array]()
        else:
            unfolded, own = self._unfolded(feed, learns, closely)

        lockstep = None
        if closely or (learns and self.survey.has_news):
            lockstep = self._compared(feed, unfolded, reading, learns)
            own = lockstep.expected[: len(unfolded.outputs)]

        if known:
            expected = known[1]
        else:
            expected = own if self.reference.is_own else self.reference.run(feed)[1]
            if memory:
                memory.note(feed.sample, unfolded.course, expected)

        emulated = self._emulated(feed, unfolded, reading, lockstep)
        outcome = self._judged(feed.sample, unfolded, emulated, expected, learns and not known)
        for array in expected if known else ():
            release_pages(array)
        return Step(outcome, feed, unfolded, expected, emulated, lockstep, reading)

    def _again(self, first: Step, stream: _Stream, reading: TargetReading) -> Step:
        """The same sample under another reading, for which the reference need not run again."""
        feed, unfolded = first.feed, first.unfolded
        if stream.ours:
            feed = self.feeder.feed(feed.sample, stream.theirs, stream.ours)
        emulated = self._emulated(feed, unfolded, reading, None)
        outcome = self._judged(
            feed.sample, unfolded, emulated, first.expected, False, first.outcome
        )
        return Step(outcome, feed, unfolded, first.expected, emulated, None, reading)

    def _unfolded(self, feed: Feed, learns: bool, closely: bool) -> tuple[Unfolded, list[Array]]:
        """The flat graph, and the exact outputs unless they come later or are not needed."""
        needless = closely or not (learns or self.reference.is_own)
        if needless and (unfolded := self.subject.static(feed.inputs)):
            return unfolded, []
        runner = self.survey.run_noting_ranges if learns else run_plainly
        return self.subject.run(feed.inputs, runner)

    def _compared(
        self, feed: Feed, unfolded: Unfolded, reading: TargetReading, learns: bool
    ) -> Lockstep:
        program = self.device.program(unfolded, reading, fuse=False)
        placement = Placement(unfolded.graph, program)
        on_device = feed.on_device if feed.is_alike else feed.inputs
        lockstep = Lockstep(unfolded.graph, program, placement, feed.inputs, on_device)
        self.survey.place(unfolded, placement)
        if learns:
            self.survey.absorb(unfolded, lockstep.readings, again=not reading.is_first)
            self._surveyed.add((feed.sample, reading))
        return lockstep

    def _emulated(
        self, feed: Feed, unfolded: Unfolded, reading: TargetReading, lockstep: Lockstep | None
    ) -> Emulated:
        if not feed.is_alike:
            return self.device.run(self.subject.along(feed.on_device, {}), feed.on_device, reading)
        first = Results(lockstep.actual, lockstep.met_limits) if lockstep else None
        trail, trails = None, self._trails.get(feed.sample)
        if trails is not None:
            bare = reading._replace(target=reading.target._replace(keep_dtype=()))
            trail = trails.setdefault(bare, Trail())
        return self.device.run(unfolded, feed.on_device, reading, first, trail)

    def _with_ties_forgiven(self, step: Step) -> Step:
        """Judged again, against a reference that chose as the device did at its near ties."""
        tolerance = self.judge.marks.max_distance
        yielded = self.reference.yielding(step.feed, step.emulated.choices, tolerance)
        if yielded is None:
            return step
        expected = [
            yielded[k] if self.judge.forgives_ties(k) else y for k, y in enumerate(step.expected)
        ]
        outcome = self._judged(step.feed.sample, step.unfolded, step.emulated, expected, False)
        return step._replace(outcome=outcome, expected=expected, yielded=True)

    def _judged(
        self,
        sample: Sample,
        unfolded: Unfolded,
        emulated: Emulated,
        expected: list[Array],
        learns: bool,
        like: Outcome | None = None,
    ) -> Outcome:
        """`like` is the sample's outcome under the first reading, from which the judge learnt."""
        outputs, flaws, again, short = [], {}, {}, set(like.short if like else ())
        anatomies = self.device.prepared(unfolded).anatomies
        for k, (wanted, anatomy) in enumerate(zip(expected, anatomies, strict=True)):
            if learns and self.judge.learn(k, wanted, anatomy):
                short.add(k)
            outputs.append(y := self._output(k, emulated, wanted, anatomy))
            if flaw := self.judge.flaw(k, wanted):
                flaws[k] = flaw
            elif k in short and not y.passed and emulated.outputs and wanted.size <= _RETAINED:
                actual = emulated.outputs[k]
                again[k] = functools.partial(self.judge.output, k, actual, wanted, anatomy)
        return Outcome(sample.name, tuple(outputs), frozenset(), again, frozenset(short)).without(
            flaws
        )

    def _output(self, k: int, emulated: Emulated, wanted: Array, anatomy: Anatomy) -> Output:
        if emulated.outputs is None:
            y = Output(
                self.judge.names[k], 0.0, math.inf, 0, False, "run", math.inf, _stop(emulated)
            )
        else:
            y = self.judge.output(k, emulated.outputs[k], wanted, anatomy)
        led = emulated.led[k] if emulated.divergence and emulated.led else None
        if led is None or led.shape != wanted.shape or y.relative_distance < math.inf:
            return y
        # Its own course gave another shape, so the figures are those on the reference's course.
        cosine, distance, _ = deviation(led, wanted)
        return y._replace(cosine=cosine, relative_distance=distance)


def _badness(step: Step) -> tuple[bool, float]:
    """Of those that fail the first is taken, since it assumes least."""
    fails = step.outcome.accurate is False
    return fails, 0.0 if fails else step.outcome.share


def _worst(steps: Sequence[Step]) -> Step:
    worst = max(steps, key=_badness)
    if worst.outcome.accurate is not False:
        return steps[0]._replace(outcome=worst.outcome)
    passing = [step.reading for step in steps if step.outcome.accurate is not False]
    return worst._replace(condition=worst.reading.as_against(passing[0])) if passing else worst


def _stop(emulated: Emulated) -> str:
    if emulated.fault is None:
        return "the device goes its own way, and was not followed to the end"
    return f"the device stops: {emulated.fault.message.splitlines()[0]}"
