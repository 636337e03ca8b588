"""Launches with their operands placed in memory, and the memory that one run of them needs."""

import threading
from collections.abc import Mapping, Sequence
from typing import Final, NamedTuple

import numpy as np

from mspy.emulator import _native
from mspy.emulator._native import address
from mspy.emulator.binding import Launch, Operand, Workspace
from mspy.ir.dtypes import Array
from mspy.support.limits import require_memory
from mspy.tbe import Tensor

ALIGNMENT: Final = 64
# ms_counts of csrc/runtime/routine.h.
COUNTS: Final = np.dtype(
    [("overflowed", "u8"), ("underflowed", "u8"), ("invalid", "u8"), ("peak", "f8")]
)
# A run's base addresses: zero, for data that never moves; the workspace; then the caller's own.
ABSOLUTE, WORKSPACE, FIRST_FREE_BASE = range(3)


class Place(NamedTuple):
    base: int
    offset: int


class Fault(NamedTuple):
    launch: int
    value: int


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def aligned_bytes(size: int) -> Array:
    memory = np.empty(size + ALIGNMENT, np.uint8)
    start = -address(memory) % ALIGNMENT
    return memory[start : start + size]


class Plan:
    """Holds all that its launches point to, but for the places that its maker gives."""

    def __init__(self, isa: str, launches: Sequence[tuple[Launch, Mapping[Tensor, Place]]]) -> None:
        self.launches = [launch for launch, _ in launches]
        self._params: dict[bytes, Array] = {}
        self._workspace_bytes = 0
        self._scratch_bytes = max([1, *(launch.scratch for launch in self.launches)])
        self._native = _native.Plan(
            isa,
            [
                (
                    launch.routine,
                    self._keep(launch.params),
                    [self._place(operand, places) for operand in launch.operands],
                    launch.units,
                    launch.grain,
                )
                for launch, places in launches
            ],
        )

    def _keep(self, params: bytes) -> int:
        if params not in self._params:
            self._params[params] = aligned_bytes(len(params))
            self._params[params][:] = np.frombuffer(params, np.uint8)
        return address(self._params[params])

    def _place(self, operand: Operand, places: Mapping[Tensor, Place]) -> tuple[int, int]:
        if isinstance(operand, Tensor):
            return places[operand]
        if isinstance(operand, Workspace):
            self._workspace_bytes = max(self._workspace_bytes, operand.offset + operand.nbytes)
            return WORKSPACE, operand.offset
        return ABSOLUTE, address(operand)

    def new_scratch(self, threads: int) -> "Scratch":
        stride = round_up(self._scratch_bytes, ALIGNMENT)
        require_memory(threads * stride + self._workspace_bytes, "the kernels' working memory")
        per_thread = aligned_bytes(threads * stride).reshape(threads, stride)
        return Scratch(per_thread, aligned_bytes(self._workspace_bytes))

    def run(
        self,
        launches: range,
        bases: Sequence[int],
        scratch: "Scratch",
        counts: Array | None = None,
        nanoseconds: Array | None = None,
    ) -> Fault | None:
        """`counts` has a row for each thread, and `nanoseconds` an item for each launch."""
        fault = self._native.run(
            launches.start,
            launches.stop,
            np.array([0, address(scratch.workspace), *bases], np.uintp),
            scratch.per_thread,
            None if counts is None else counts.view(np.uint8),
            nanoseconds,
            threading.current_thread() is threading.main_thread(),
        )
        return None if fault is None else Fault(*fault)


class Scratch(NamedTuple):
    per_thread: Array
    workspace: Array


def run_launch(launch: Launch, isa: str) -> None:
    plan = Plan(isa, [(launch, {})])
    plan.run(range(1), [], plan.new_scratch(1))
