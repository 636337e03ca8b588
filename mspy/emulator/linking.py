"""From a manifest and its kernel JSON to launches, with every operand in its place."""

import bisect
import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from mspy.emulator._native import address
from mspy.emulator.cache import CachedKernel, KernelCache
from mspy.emulator.cube.attention import AttentionStage, bind_attention
from mspy.emulator.joining.attention import find_attentions
from mspy.emulator.joining.memory import moved, overwritten
from mspy.emulator.manifest import (
    Buffer,
    DenseArray,
    KernelStep,
    Manifest,
    Space,
    UpdateStep,
    damaged,
)
from mspy.emulator.plan import ABSOLUTE, FIRST_FREE_BASE, Binding, Place, Schedule, Scratch
from mspy.emulator.update import bind_update
from mspy.emulator.verifier import element_of, verify
from mspy.ir.dtypes import Array
from mspy.tbe import Tensor

HostFunction: TypeAlias = Callable[[list[Array]], Sequence[Array]]

# The spaces whose addresses differ from run to run, in the order of a run's bases.
MOVING: tuple[Space, ...] = ("arena", "input", "output", "state", "next_state")


class Linked(NamedTuple):
    """A joined launch belongs to the last of its steps, and the others then have none.

    A run may still pause among them, so the schedule ends with the launches of each step alone.
    """

    schedule: Schedule
    starts: list[int]  # The first launch of each step, and then their number.
    stretch_ends: list[int]  # For each step, the first from there on that is not native.
    span_starts: dict[int, int]  # For each step of a joined launch's span, where that begins.
    alone: dict[int, range]  # The launches of those steps.
    buffers: Sequence[Buffer]  # The manifest's, of which some may have moved.
    arena_bytes: int
    idle: list[tuple[Array, Scratch]]  # Arenas and scratch that earlier runs have warmed.

    def stretch_end(self, first: int, stop: int) -> int:
        """The end of the steps from `first` that one call can perform: whole spans, or one step."""
        if self.span_starts.get(first, first) != first:
            return first + 1
        end = min(self.stretch_ends[first], stop)
        return max(first + 1, self.span_starts.get(end, end))

    def launches(self, steps: range) -> range:
        if len(steps) == 1 and steps.start in self.alone:
            return self.alone[steps.start]
        return range(self.starts[steps.start], self.starts[steps.stop])

    def step_of(self, launch: int) -> int:
        alone = (step for step, launches in self.alone.items() if launch in launches)
        return next(alone, bisect.bisect(self.starts, launch) - 1)


class _Call(NamedTuple):
    binding: Binding
    ports: Sequence[int]  # Buffers.


class Linker:
    """A manifest, verified, with all that it refers to."""

    def __init__(
        self,
        manifest: Manifest,
        documents: Mapping[str, Mapping[str, Any]],
        weights: Sequence[Array | memoryview | bytes],
        host: Mapping[str, HostFunction],
        nan_tests: Collection[str],
        cache: KernelCache,
    ) -> None:
        self.manifest, self.weights, self.host = manifest, list(map(dense, weights)), host
        self.nan_tests = nan_tests
        self.cached: dict[str, CachedKernel] = {}
        for key, facts in manifest.kernels.items():
            if key not in documents:
                raise damaged(f"the kernel `{key}` has no JSON")
            self.cached[key] = cache.get(key, documents[key], facts)
        self.kernels = {key: each.kernel for key, each in self.cached.items()}
        verify(manifest, self.kernels, self.weights)
        self._input_types = [(port.shape, port.element) for port in manifest.inputs]
        self.output_types = [(port.shape, port.element) for port in manifest.outputs]
        states = len(manifest.states)
        counts = (1, len(manifest.inputs), len(manifest.outputs), states)
        firsts = itertools.accumulate(counts, initial=FIRST_FREE_BASE)
        self._first_bases = dict(zip(MOVING, firsts, strict=True))

    def takes(self, inputs: Sequence[object]) -> bool:
        """Whether these are plain arrays of exactly the inputs' shapes and dtypes."""
        return [type(x) is np.ndarray and (x.shape, x.dtype) for x in inputs] == self._input_types

    def place(self, buffer: Buffer) -> Place:
        if buffer.space == "weights":
            return Place(ABSOLUTE, address(self.weights[buffer.region]) + buffer.offset)
        return Place(self._first_bases[buffer.space] + buffer.region, buffer.offset)

    def link(self, isa: str, *, counting: bool, joining: bool) -> Linked:
        steps, calls = self.manifest.steps, self._calls(isa, counting)
        usual, native = dict(calls), set(calls)
        span_starts: dict[int, int] = {}
        needed_until: dict[int, int] = {}
        for members, call in self._joined(calls, isa) if joining else ():
            span, doomed = range(members[0], members[-1] + 1), overwritten(self.manifest, members)
            if doomed is None or not span_starts.keys().isdisjoint(span):
                continue
            span_starts |= dict.fromkeys(span, span.start)
            needed_until |= dict.fromkeys(doomed, members[-1])
            native.update(members)
            for index in members:
                usual.pop(index, None)
            usual[members[-1]] = call

        order = [*map(usual.get, range(len(steps))), *map(calls.get, span_starts)]
        starts = [0, *itertools.accumulate(len(x.binding.launches) if x else 0 for x in order)]
        alone = {x: range(starts[i], starts[i + 1]) for i, x in enumerate(span_starts, len(steps))}
        ends = list(range(len(steps) + 1))
        for index in sorted(native, reverse=True):
            ends[index] = ends[index + 1]
        buffers, arena_bytes = moved(self.manifest, needed_until)
        places = list(map(self.place, buffers))
        placed = [(x.binding, [places[index] for index in x.ports]) for x in order if x]
        del starts[len(steps) + 1 :]
        return Linked(
            Schedule(isa, placed), starts, ends, span_starts, alone, buffers, arena_bytes, []
        )

    def _calls(self, isa: str, counting: bool) -> dict[int, _Call]:
        """By step, for those that native routines perform."""
        calls, updates = {}, dict[object, Binding]()
        for index, step in enumerate(self.manifest.steps):
            if isinstance(step, KernelStep):
                cached, weight = self.cached[step.kernel], partial(self._weight, step)
                binding = cached.binding(self.manifest.overflow, isa, counting, weight)
            elif isinstance(step, UpdateStep):
                shapes = step.array, step.indices.dtype, step.indices.shape, step.updates.shape
                if (key := (shapes, step.axis, step.inputs[0] == step.outputs[0])) not in updates:
                    updates[key] = bind_update(step)
                binding = updates[key]
            else:
                continue
            calls[index] = _Call(binding, step.inputs + step.outputs)
        return calls

    def _joined(self, calls: Mapping[int, _Call], isa: str) -> Iterator[tuple[list[int], _Call]]:
        """Each group of steps that one launch can stand for, with that launch."""

        def kernel_step(index: int) -> KernelStep:
            step = self.manifest.steps[index]
            assert isinstance(step, KernelStep)
            return step

        def stage(index: int, given: Tensor) -> AttentionStage:
            step = kernel_step(index)
            cached, weight = self.cached[step.kernel], partial(self._weight, step)
            context = cached.context(self.manifest.overflow, isa, False, weight)
            return AttentionStage(cached.kernel, context, given)

        for found in find_attentions(self.manifest, self.kernels, self.nan_tests, self._weight):
            # The kernels' own bindings stand for them and for the constants that they depend on.
            key = found.attention, *((calls[i].binding, x) for i, x in found.stages.items())
            bindings = self.cached[kernel_step(found.members[-1]).kernel].joined
            if key not in bindings:
                stages = list(itertools.starmap(stage, found.stages.items()))
                bindings[key] = bind_attention(found.attention, stages)
            yield found.members, _Call(bindings[key], found.ports)

    def _weight(self, step: KernelStep, position: int) -> Array | None:
        buffer = self.manifest.buffers[step.inputs[position]]
        if buffer.space != "weights":
            return None
        tensor = self.kernels[step.kernel].inputs[position]
        return typed_view(self.weights[buffer.region], buffer.offset, tensor)


def dense(data: Array | memoryview | bytes) -> Array:
    if not isinstance(data, np.ndarray):
        return np.frombuffer(data, np.uint8)
    flags = data.flags
    return data if flags.c_contiguous and flags.aligned else data.copy()


def typed_view(memory: Array, offset: int, value: Tensor | DenseArray) -> Array:
    return np.ndarray(value.shape, element_of(value), memory.reshape(-1).view(np.uint8), offset)
