"""Runs the emulator and the exact interpreter side by side, comparing each tensor as it appears.

Each node is also run exactly on the inputs that the device had. What then still differs from the
device's result is the error that the node adds by itself.
"""

import itertools
from collections.abc import Iterator

import numpy as np

from mspy import loops
from mspy.ascend import Program
from mspy.ascend.graph import DeviceValue
from mspy.checking.exact import running_exactly
from mspy.checking.metrics import (
    FLOAT16_LEAST_NORMAL,
    FLOAT16_MAX,
    is_float,
    largest_finite,
    magnitude,
)
from mspy.checking.nodes._placement import Placement
from mspy.checking.nodes._readings import SMALL, Comparer
from mspy.emulator.watchers import Watcher
from mspy.ir import Array, Graph, Node
from mspy.ir.dtypes import FLOAT16
from mspy.passes.weights import release_pages
from mspy.support.errors import InputError
from mspy.support.progress import track


class _ComparingWatcher(Comparer, Watcher):
    counting = True


class Lockstep:
    def __init__(
        self,
        graph: Graph,
        program: Program,
        placement: Placement,
        inputs: list[Array],
        on_device: list[Array],
    ) -> None:
        """`program` must be unfused, so that every operator's result reaches memory.

        In a stream, the inputs `on_device` hold the device's own state.
        """
        executable, arrays = program.bind(on_device)
        nodes, steps = track(graph.nodes, "comparing"), executable.manifest.steps
        comparer = _ComparingWatcher(graph, nodes, steps, placement, inputs, on_device)
        self.readings, self.placement = comparer.readings, placement
        _count_constants(comparer, placement, program)
        execution = executable.start(arrays, watcher=comparer)
        self.actual: list[Array] | InputError = execution.outputs
        with running_exactly():
            try:
                execution.finish()
            except InputError as error:
                self.actual = error  # Rounding has spoilt an index, or else the exact run says so.
            comparer.finish()
        for parts in placement.patterns:
            self._blame_within(parts)
        self.met_limits = comparer.met_limits
        self.expected = [np.asarray(y) for y in comparer.exact.outputs]

    def _blame_within(self, parts: list[Node]) -> None:
        """A fused kernel counts as one. Its overflows go to the first part that is too large."""
        last = self.readings[parts[-1]]
        if not last.overflowed:
            return
        limit = largest_finite(self.placement.dtypes.get(parts[-1], FLOAT16))
        seen = {part: self.readings[part] for part in parts}
        rounded = (part for part in parts if part not in self.placement.unrounded)
        suspects = itertools.chain(
            (part for part in rounded if seen[part].magnitude > limit),
            (
                part
                for part in parts
                if max(seen[part].magnitude, seen[part].largest_input[0]) > limit
            ),
        )
        if (blamed := seen[next(suspects, parts[-1])]) is not last:
            blamed.overflowed, blamed.peak = last.overflowed, last.peak
            last.overflowed, last.peak, last.inner_damage = 0, 0.0, None


def _count_constants(comparer: Comparer, placement: Placement, program: Program) -> None:
    """Weights overflow and underflow when they are converted, before anything runs."""
    stored = dict(_large_halves(program))
    for op in placement.ops:
        for x in op.inputs:
            if x.constant is None or x.dtype != FLOAT16 or not is_float(x.constant):
                continue
            # The device's copy is half the size, and in memory.
            if x in stored and FLOAT16_LEAST_NORMAL < magnitude(stored[x]) < FLOAT16_MAX:
                release_pages(stored[x])
                continue
            peak = magnitude(x.constant)
            if 1 < x.size <= SMALL or not FLOAT16_LEAST_NORMAL < peak <= FLOAT16_MAX:
                held = loops.cast(x.constant, FLOAT16)
                overflowed = int(np.count_nonzero(np.isinf(held)))
                underflowed = int(np.count_nonzero(x.constant) - np.count_nonzero(held))
                comparer.count(op, overflowed, underflowed, 0, peak)


def _large_halves(program: Program) -> Iterator[tuple[DeviceValue, Array]]:
    """The large float16 constants, each with its elements as the device stores them."""
    manifest, launches = program.variants[0].manifest, program.variants[0].launches
    for launch, step in zip(launches, manifest.steps, strict=True):
        for x, index in zip(launch.inputs, step.inputs, strict=False):
            if x.constant is not None and x.type.size > SMALL and x.dtype == FLOAT16:
                region = program.contents.weights[manifest.buffers[index].region]
                yield x, np.frombuffer(region, FLOAT16)
