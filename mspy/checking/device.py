"""The device's side of a check: it compiles a flat graph, runs it, and follows where that leads."""

import itertools
import math
from collections.abc import Sequence
from typing import Final, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from mspy.ascend import Compiler, Program, Target
from mspy.ascend.compiler import Stock
from mspy.ascend.emission import Kernels
from mspy.checking.measures.anatomy import Anatomist, Anatomy
from mspy.checking.measures.ties import Choice, choices_in
from mspy.checking.metrics import is_float, magnitude
from mspy.checking.readings import TargetReading
from mspy.checking.subject import Subject
from mspy.checking.trail import Trail
from mspy.checking.unfolding import Decision, Unfolded
from mspy.ir import Array
from mspy.passes.weights import release_pages
from mspy.support.errors import Error, InputError

_MOST_DETOURS: Final = 12
_MOST_UNFUSED_RUNS: Final = 4  # More would repay compiling again.
_SHAPES_KEPT: Final = 8  # Flat graphs after which the kernels written so far are forgotten.


class Prepared(NamedTuple):
    """What is worked out once for a flat graph."""

    compiler: Compiler
    anatomies: list[Anatomy]
    choices: list[Choice]
    chosen: slice  # Where a run's results hold the choices.


class Emulated(NamedTuple):
    """A run on the device. Where the device decides otherwise, it takes its own course."""

    outputs: list[Array] | None  # None if it could not finish.
    choices: Sequence[tuple[Choice, Array]] = ()
    fault: Error | None = None
    divergence: tuple[Decision, Array] | None = None  # The first, and the device's answer.
    led: list[Array] | None = None  # The outputs when it is held to the reference's course.
    met_limits: bool = True  # Unless it is known that no value overflowed, or was Inf or NaN.


class Results(NamedTuple):
    """Of running one flat graph."""

    arrays: list[Array] | InputError
    met_limits: bool


class Device:
    def __init__(self, subject: Subject, stock: Stock) -> None:
        self._subject, self._stock = subject, stock
        self._prepared = WeakKeyDictionary[Unfolded, Prepared]()
        self._count = itertools.count(1)
        self._latest: tuple[Unfolded, Target] | None = None
        self._programs: dict[tuple[TargetReading, bool], Program] = {}  # Those of the latest.
        self._unfused_runs = 0
        self._holds_nonfinite = WeakKeyDictionary[Unfolded, bool]()

    def prepared(self, unfolded: Unfolded) -> Prepared:
        if unfolded not in self._prepared:
            if next(self._count) % _SHAPES_KEPT == 0:
                self._stock.kernels = Kernels()
            anatomist = Anatomist()
            choices = choices_in(unfolded, anatomist)
            chosen = unfolded.watch([choice.value for choice in choices])
            compiler = Compiler(unfolded.graph, stock=self._stock)
            anatomies = anatomist.of_outputs(unfolded, self._subject.graph)
            self._prepared[unfolded] = Prepared(compiler, anatomies, choices, chosen)
        return self._prepared[unfolded]

    def program(self, unfolded: Unfolded, reading: TargetReading, fuse: bool = True) -> Program:
        """It rounds as the default program does, but compiles sooner.

        An unfused one is slower, and keeps every value.
        """
        if not reading.other_overflow and self._latest != (unfolded, reading.target):
            self._latest, self._programs = (unfolded, reading.target), {}  # Frees their arenas.
        elif self._latest and self._latest[0] is not unfolded:
            self._latest, self._programs = (unfolded, self._latest[1]), {}
        if (reading, fuse) not in self._programs:
            self._programs.pop((reading, not fuse), None)
            compiler = self.prepared(unfolded).compiler
            program = compiler.compile(reading.target, "greedy", fuse, reading.fusions)
            self._programs[reading, fuse] = program
        return self._programs[reading, fuse]

    def _to_run(self, unfolded: Unfolded, reading: TargetReading) -> Program:
        """The unfused program, if that is at hand, until enough runs have shown a need."""
        unfused = self._programs.get((reading, False))
        if unfused and self._latest and self._latest[0] is unfolded:
            self._unfused_runs += 1
            if self._unfused_runs % (_MOST_UNFUSED_RUNS + 1):
                return unfused
        return self.program(unfolded, reading)

    def run(
        self,
        unfolded: Unfolded,
        inputs: list[Array],
        reading: TargetReading,
        first: Results | None = None,
        trail: Trail | None = None,
    ) -> Emulated:
        """`first` is the outcome of running the flat graph, where the caller has done that."""
        results, met_limits = first or self._results(unfolded, inputs, reading, trail or Trail())
        if reading.doubts_overflow:
            met_limits = met_limits or self._has_nonfinite_constant(unfolded, reading)
        if isinstance(results, InputError):
            return Emulated(None, fault=results)
        led, divergence = results[: len(unfolded.outputs)], None
        for _ in range(_MOST_DETOURS):
            if (turn := unfolded.first_divergence(results)) is None:
                prepared = self.prepared(unfolded)
                choices = list(zip(prepared.choices, results[prepared.chosen], strict=True))
                outputs, met_limits = (
                    results[: len(unfolded.outputs)],
                    met_limits or bool(divergence),
                )
                return Emulated(outputs, choices, None, divergence, led, met_limits)
            *before, decision = unfolded.decisions[: turn[0] + 1]
            divergence = divergence or (decision, turn[1])
            course = {each.question: each.answer for each in before}
            course[decision.question] = np.array(turn[1])
            try:
                unfolded = self._subject.along(inputs, course, 4 * len(unfolded.graph) + 1000)
                results = list(self.program(unfolded, reading).run(inputs).values())
            except Error as error:  # The device's answer leads nowhere.
                return Emulated(None, (), error, divergence, led)
        return Emulated(None, (), None, divergence, led)

    def _results(
        self, unfolded: Unfolded, inputs: list[Array], reading: TargetReading, trail: Trail
    ) -> Results:
        """Where the overflow mode is in doubt, the run counts whether that could matter."""
        try:
            return Results(
                *trail.run(self._to_run(unfolded, reading), inputs, reading.doubts_overflow)
            )
        except InputError as error:
            return Results(error, True)

    def _has_nonfinite_constant(self, unfolded: Unfolded, reading: TargetReading) -> bool:
        """A finite one that is too large becomes the largest value in either mode."""
        if unfolded not in self._holds_nonfinite:
            program = self._to_run(unfolded, reading)
            arrays = (x.constant for launch in program.variants[0].launches for x in launch.inputs)
            floats = (array for array in arrays if array is not None and is_float(array))
            self._holds_nonfinite[unfolded] = not all(map(_is_finite, floats))
        return self._holds_nonfinite[unfolded]


def _is_finite(constant: Array) -> bool:
    peak = magnitude(constant)
    release_pages(constant)
    return math.isfinite(peak)
