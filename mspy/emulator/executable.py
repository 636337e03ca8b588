"""A compiled program, ready to run."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from mspy.emulator.cache import KernelCache
from mspy.emulator.checkpoint import Checkpoint
from mspy.emulator.execution import Execution
from mspy.emulator.linking import HostFunction, Linked, Linker
from mspy.emulator.manifest import Manifest
from mspy.emulator.state import State
from mspy.emulator.watchers import Observation, Observer, Profiler, StepProfile, Watcher
from mspy.ir.dtypes import Array
from mspy.loops import choose_isa, choose_threads
from mspy.support.errors import UsageError
from mspy.tbe import Kernel


class Executable:
    """Runs a manifest's steps. Any number of threads may run it at once.

    `documents` holds the JSON of each kernel, `weights` the arrays that buffers of that space lie
    in, and `host` the function for each host step's key. `nan_tests` are the keys of those that are
    an IsNaN. Weights are used in place, and must not change. Executables that share a `cache`
    parse and bind each kernel once between them.
    """

    def __init__(
        self,
        manifest: Manifest,
        documents: Mapping[str, Mapping[str, Any]],
        weights: Sequence[Array | memoryview | bytes] = (),
        *,
        host: Mapping[str, HostFunction] | None = None,
        nan_tests: Collection[str] = (),
        isa: str | None = None,
        cache: KernelCache | None = None,
    ) -> None:
        self.manifest, self.isa = manifest, choose_isa(isa)
        self._linker = Linker(
            manifest, documents, weights, host or {}, nan_tests, cache or KernelCache()
        )
        self.kernels: Mapping[str, Kernel] = self._linker.kernels
        self.takes = self._linker.takes
        self._linked: dict[tuple[bool, bool], Linked] = {}

    def link(self, *, counting: bool = False, joining: bool = True) -> Linked:
        """Kernels that count their roundings are never joined."""
        joining = joining and not counting
        # Not `cached_property`: before Python 3.12 it holds a lock, which a fork could inherit.
        if (key := (counting, joining)) not in self._linked:
            linked = self._linker.link(self.isa, counting=counting, joining=joining)
            self._linked.setdefault(key, linked)
        return self._linked[key]

    def prepare(self) -> None:
        """Bind the kernels now, and refuse any that cannot run. The first run does so otherwise."""
        self.link()

    def start(
        self,
        inputs: Sequence[Array],
        threads: int | None = None,
        state: State | None = None,
        watcher: Watcher | None = None,
    ) -> Execution:
        """A run, paused before its first step. Inputs have the manifest's dtypes and shapes."""
        watcher = watcher or Watcher()
        linked = self.link(counting=watcher.counting)
        return Execution(self._linker, linked, inputs, choose_threads(threads), state, watcher)

    def can_resume(self, checkpoint: Checkpoint) -> bool:
        return checkpoint.fits(self._linker)

    def resume(self, checkpoint: Checkpoint, threads: int | None = None) -> Execution:
        """A run, paused where the checkpoint was taken. It has its own copy of the state."""
        if not self.can_resume(checkpoint):
            raise UsageError(
                f"this program cannot go on from a checkpoint at step {checkpoint.step}: "
                "its earlier steps are not those that led there",
                hint="use a checkpoint from before the first step that differs, "
                "taken from a program of the same `Compiler`",
            )
        state = None if checkpoint.state is None else checkpoint.state.copy()
        execution = self.start(checkpoint.inputs, threads, state)
        execution.restore(checkpoint)
        return execution

    def run(
        self,
        inputs: Sequence[Array],
        threads: int | None = None,
        state: State | None = None,
        watcher: Watcher | None = None,
    ) -> list[Array]:
        execution = self.start(inputs, threads, state, watcher)
        execution.finish()
        return execution.outputs

    def profile(
        self, inputs: Sequence[Array], threads: int | None = None, state: State | None = None
    ) -> tuple[list[Array], list[StepProfile]]:
        """As `run`, with what each step takes alone. A first run also pays for paging."""
        linked = self.link(joining=False)
        profiler = Profiler(self._linker, linked)
        execution = Execution(
            self._linker, linked, inputs, choose_threads(threads), state, profiler
        )
        execution.finish()
        return execution.outputs, profiler.profiles()

    def observe(
        self,
        inputs: Sequence[Array],
        observer: Callable[[Observation], object],
        threads: int | None = None,
        state: State | None = None,
    ) -> list[Array]:
        """As `run` and with the same bits, but calls `observer` after each step that computes."""
        return self.run(inputs, threads, state, Observer(self._linker, observer))
