"""A compiled program, ready to run."""

import itertools
import os
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from mspy.emulator import _native
from mspy.emulator.linking import Linked, Linker, typed_view
from mspy.emulator.manifest import HostStep, KernelStep, Manifest, Port, Step, damaged
from mspy.emulator.plan import COUNTS, Scratch, aligned_bytes
from mspy.ir.dtypes import Array
from mspy.support.errors import InputError, UsageError
from mspy.tbe import Kernel, Tensor

Host: TypeAlias = Callable[[HostStep, list[Array]], Sequence[Array]]


class Counts(NamedTuple):
    """What rounding did to one operator's results."""

    overflowed: int
    underflowed: int
    invalid: int  # NaN.
    peak: float  # The largest magnitude before rounding.


class Observation(NamedTuple):
    """A step that has just run. The arrays are its buffers, so later steps overwrite them."""

    step: Step
    kernel: Kernel | None  # None for a host step.
    inputs: list[Array]  # In device shape and dtype.
    outputs: list[Array]
    counts: list[Counts]  # For each node of the kernel.


class StepProfile(NamedTuple):
    step: Step
    operators: tuple[str, ...]  # Empty for a host step.
    seconds: float
    flops: int
    nbytes: int  # Of its inputs and outputs; for a copy, those that it reads and writes.


def instruction_sets() -> tuple[str, ...]:
    """The instruction sets that this CPU can run, best first."""
    return _native.instruction_sets()


def choose_isa(isa: str | None) -> str:
    available = instruction_sets()
    chosen = isa or os.environ.get("MSPY_ISA") or available[0]
    if chosen not in available:
        raise UsageError(
            f"`{chosen}` is not an instruction set of this CPU",
            hint=f"{'choose' if isa else 'set MSPY_ISA to'} one of {', '.join(available)}",
        )
    return chosen


def _choose_threads(threads: int | None) -> int:
    if threads is None:
        affinity = getattr(os, "sched_getaffinity", None)
        threads = len(affinity(0)) if affinity else os.cpu_count() or 1
    if not isinstance(threads, int | np.integer) or threads < 1:
        raise UsageError(f"cannot run on {threads!r} threads", hint="give 1 or more")
    return min(int(threads), _native.MAX_THREADS)


def _dense(data: Array | memoryview | bytes) -> Array:
    if not isinstance(data, np.ndarray):
        return np.frombuffer(data, np.uint8)
    flags = data.flags
    return data if flags.c_contiguous and flags.aligned else data.copy()


class Executable:
    """Runs a manifest's steps. Any number of threads may run it at once.

    `documents` holds the JSON of each kernel, and `weights` the regions that buffers of that space
    lie in. Weights are used in place, and must not change.
    """

    def __init__(
        self,
        manifest: Manifest,
        documents: Mapping[str, Mapping[str, Any]],
        weights: Sequence[Array | memoryview | bytes] = (),
        *,
        host: Host | None = None,
        isa: str | None = None,
    ) -> None:
        self.manifest, self.isa, self._host = manifest, choose_isa(isa), host
        self._linker = Linker(manifest, documents, [_dense(region) for region in weights])
        self.kernels: Mapping[str, Kernel] = self._linker.kernels
        self._idle: list[tuple[Array, Scratch]] = []  # Memory that earlier runs have warmed.
        self._linked: dict[bool, Linked] = {}  # By whether it counts.
        self._known_stretches: list[HostStep | range] | None = None

    def _link(self, *, counting: bool) -> Linked:
        # Not `cached_property`: before Python 3.12 it holds a lock, which a fork could inherit.
        if counting not in self._linked:
            self._linked.setdefault(counting, self._linker.link(self.isa, counting=counting))
        return self._linked[counting]

    @property
    def _fast(self) -> Linked:
        return self._link(counting=False)

    @property
    def _stretches(self) -> list[HostStep | range]:
        """The host steps, and the launches between them."""
        if self._known_stretches is not None:
            return self._known_stretches
        stretches: list[HostStep | range] = []
        pairs = zip(self.manifest.steps, self._fast.launches, strict=True)
        for native, group in itertools.groupby(pairs, lambda pair: type(pair[0]) is KernelStep):
            steps, spans = zip(*group, strict=True)
            stretches += [range(spans[0].start, spans[-1].stop)] if native else steps
        self._known_stretches = stretches
        return stretches

    def prepare(self) -> None:
        """Bind the kernels now, and refuse any that cannot run. The first run does so otherwise."""
        _ = self._stretches

    def run(self, inputs: Sequence[Array], threads: int | None = None) -> list[Array]:
        """The outputs, for inputs of exactly the manifest's dtypes and shapes."""
        run = self._begin(inputs, _choose_threads(threads))
        for stretch in self._stretches:
            if isinstance(stretch, range):
                run.launch(stretch)
            else:
                run.on_host(stretch, self._host)
        self._idle.append((run.arena, run.scratch))
        return run.outputs

    def profile(
        self, inputs: Sequence[Array], threads: int | None = None
    ) -> tuple[list[Array], list[StepProfile]]:
        """As `run`, with what each step took. A program's first run also pays for paging."""
        run = self._begin(inputs, _choose_threads(threads))
        launches = self._fast.plan.launches
        nanoseconds = np.zeros(len(launches) + 1, np.uint64)
        host_seconds = []
        for stretch in self._stretches:
            if isinstance(stretch, range):
                run.launch(stretch, nanoseconds=nanoseconds)
            else:
                began = time.perf_counter()
                run.on_host(stretch, self._host)
                host_seconds.append(time.perf_counter() - began)
        self._idle.append((run.arena, run.scratch))
        profiles, host_times = [], iter(host_seconds)
        for step, span in zip(self.manifest.steps, self._fast.launches, strict=True):
            kernel = self._kernel_of(step)
            nbytes = sum(value.nbytes for side in self._linker.ports(step) for value in side)
            nbytes = 2 * sum(launches[index].copied for index in span) or nbytes
            seconds = (
                int(nanoseconds[span.start : span.stop].sum()) / 1e9 if kernel else next(host_times)
            )
            operators = tuple(node.type for node in kernel.nodes) if kernel else ()
            flops = sum(launches[index].flops for index in span)
            profiles.append(StepProfile(step, operators, seconds, flops, nbytes))
        return run.outputs, profiles

    def observe(
        self,
        inputs: Sequence[Array],
        observer: Callable[[Observation], object],
        threads: int | None = None,
    ) -> list[Array]:
        """As `run` and with the same bits, but calls `observer` after each step."""
        linked = self._link(counting=True)
        scratch = linked.plan.new_scratch(_choose_threads(threads))
        run = _Run(self._linker, linked, inputs, aligned_bytes(self.manifest.arena_bytes), scratch)
        for step, span in zip(self.manifest.steps, linked.launches, strict=True):
            kernel = self._kernel_of(step)
            read, written = run.views(step)
            read = [x.copy() if _overlaps(x, written) else x for x in read]
            nodes = len(kernel.nodes) if kernel else 0
            # The spare columns keep each thread's counters in cache lines of their own.
            counts = np.zeros((len(scratch.per_thread), nodes + 2), COUNTS)
            if isinstance(step, HostStep):
                run.on_host(step, self._host)
            else:
                run.launch(span, counts=counts)
            totals = [_total(column) for column in counts.T[:nodes].tolist()]
            observer(Observation(step, kernel, read, written, totals))
        return run.outputs

    def _kernel_of(self, step: Step) -> Kernel | None:
        return self.kernels[step.kernel] if isinstance(step, KernelStep) else None

    def _begin(self, inputs: Sequence[Array], threads: int) -> "_Run":
        try:  # Popping is atomic, and a lock could be inherited shut across a fork.
            arena, scratch = self._idle.pop()
        except IndexError:
            arena, scratch = aligned_bytes(self.manifest.arena_bytes), None
        if scratch is None or len(scratch.per_thread) != threads:
            scratch = self._fast.plan.new_scratch(threads)
        return _Run(self._linker, self._fast, inputs, arena, scratch)


def _overlaps(array: Array, others: Sequence[Array]) -> bool:
    return any(np.may_share_memory(array, other) for other in others)


def _total(per_thread: list[tuple[int, int, int, float]]) -> Counts:
    overflowed, underflowed, invalid, peaks = zip(*per_thread, strict=True)
    return Counts(sum(overflowed), sum(underflowed), sum(invalid), max(peaks))


class _Run:
    """The memory of one run."""

    def __init__(
        self,
        linker: Linker,
        linked: Linked,
        inputs: Sequence[Array],
        arena: Array,
        scratch: Scratch,
    ) -> None:
        manifest = linker.manifest
        _check_inputs(manifest.inputs, inputs)
        self.linker, self.linked, self.arena, self.scratch = linker, linked, arena, scratch
        self.outputs = [np.empty(port.shape, port.element) for port in manifest.outputs]
        self.regions: dict[str, Sequence[Array]] = {
            "arena": [arena],
            "input": [_dense(array) for array in inputs],
            "output": self.outputs,
        }
        self.bases = [_native.address(array) for space in self.regions.values() for array in space]
        self.regions["weights"] = linker.weights

    def launch(
        self, launches: range, counts: Array | None = None, nanoseconds: Array | None = None
    ) -> None:
        plan = self.linked.plan
        if fault := plan.run(launches, self.bases, self.scratch, counts, nanoseconds):
            spans = zip(self.linker.manifest.steps, self.linked.launches, strict=True)
            name = next(step.name for step, span in spans if fault.launch in span)
            cause = plan.launches[fault.launch].fault.replace("{value}", str(fault.value))
            raise InputError(
                f"`{name}` cannot run on these inputs: {cause}",
                hint="check that the inputs' values are in the range that the model expects",
                node=name,
            )

    def on_host(self, step: HostStep, host: Host | None) -> None:
        if host is None:
            raise damaged(f"nothing computes the host step `{step.name}`")
        inputs, outputs = self.views(step)
        # A result may be a view of an input whose bytes another result is about to take.
        results = [x.copy() if _overlaps(x, outputs) else x for x in host(step, inputs)]
        if [result.shape for result in results] != [output.shape for output in outputs]:
            raise InputError(
                f"`{step.name}` gave results of shapes {[list(x.shape) for x in results]}, but was "
                f"compiled for {[list(x.shape) for x in outputs]}",
                hint="a compiled program needs shapes that do not depend on its inputs' values",
                node=step.name,
            )
        for output, result in zip(outputs, results, strict=True):
            np.copyto(output, result, casting="unsafe")

    def views(self, step: Step) -> tuple[list[Array], list[Array]]:
        inputs, outputs = self.linker.ports(step)
        read = list(map(self._view, step.inputs, inputs))
        for view in read:
            view.flags.writeable = False
        return read, list(map(self._view, step.outputs, outputs))

    def _view(self, index: int, value: Tensor | Port) -> Array:
        buffer = self.linker.manifest.buffers[index]
        return typed_view(self.regions[buffer.space][buffer.region], buffer.offset, value)


def _check_inputs(ports: Sequence[Port], inputs: Sequence[Array]) -> None:
    if len(inputs) != len(ports):
        raise InputError(
            f"the program takes {len(ports)} inputs, and was given {len(inputs)}",
            hint=f"give {', '.join(f'`{port.name}`' for port in ports)}",
        )
    for port, array in zip(ports, inputs, strict=True):
        if array.dtype != port.element or array.shape != port.shape:
            raise InputError(
                f"the input `{port.name}` is {array.dtype}{list(array.shape)}",
                hint=f"give {port.dtype}{list(port.shape)}",
            )
