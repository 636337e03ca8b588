"""Runs of one sample on the device, which a search repeats with few changes."""

import itertools
from collections.abc import Sequence
from typing import Final, NamedTuple

from mspy.ascend import Program
from mspy.checking.nodes._readings import new_counts
from mspy.emulator.checkpoint import Checkpoint
from mspy.emulator.execution import Execution
from mspy.emulator.watchers import Watcher
from mspy.ir import Array
from mspy.loops import choose_threads

_MARKS: Final = 8  # Stretches into which checkpoints cut a program.


class _Tally(Watcher):
    """Adds up what rounding does in all the kernels."""

    def __init__(self, program: Program, counting: bool) -> None:
        self.counting = counting
        launches = program.variants[0].launches
        self.counts = new_counts(launches, choose_threads()) if counting else None

    def perform(self, execution: Execution, steps: range) -> None:
        execution.perform(steps, self.counts)

    @property
    def met_limits(self) -> bool:
        counts = self.counts
        return counts is None or bool(counts["overflowed"].any() or counts["invalid"].any())


class _Mark(NamedTuple):
    checkpoint: Checkpoint
    met_limits: bool


class Trail:
    """Each run starts from the last checkpoint before the first step that has changed.

    Checkpoints are taken only where two programs in a row began alike.
    """

    def __init__(self) -> None:
        self._steps: Sequence[tuple[str, str]] = ()
        self._marks: list[_Mark] = []

    def run(
        self, program: Program, inputs: list[Array], counting: bool
    ) -> tuple[list[Array], bool]:
        """The results, and whether a value may have overflowed, or been Inf or NaN.

        The inputs must be the same each time.
        """
        executable, arrays = program.bind(inputs)
        steps = [(step.name, getattr(step, "kernel", "")) for step in executable.manifest.steps]
        pairs = zip(steps, self._steps, strict=False)
        shared = sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))
        self._steps, marks = steps, self._marks
        while marks and not (
            marks[-1].checkpoint.step <= shared and executable.can_resume(marks[-1].checkpoint)
        ):
            marks.pop()
        tally, met = _Tally(program, counting), False
        execution = executable.start(arrays, watcher=tally)
        if marks:
            execution.restore(marks[-1].checkpoint)
            met = marks[-1].met_limits
        stride = len(steps) // _MARKS + 1
        for stop in range(execution.step + stride, shared + 1, stride):
            execution.advance(stop)
            marks.append(_Mark(execution.checkpoint(), met or tally.met_limits))
        execution.finish()
        return execution.outputs, met or tally.met_limits
