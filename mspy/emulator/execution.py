"""One run of a program: its memory, and the loop over its steps."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from mspy import loops
from mspy.emulator.checkpoint import Checkpoint
from mspy.emulator.linking import MOVING, Linked, Linker, dense, typed_view
from mspy.emulator.manifest import (
    DenseArray,
    HostStep,
    IfStep,
    LoopStep,
    StateSpec,
    Step,
    UpdateStep,
    damaged,
    region_steps,
)
from mspy.emulator.plan import aligned_bytes
from mspy.emulator.state import State
from mspy.emulator.update import out_of_range
from mspy.emulator.verifier import COUNT, types_of
from mspy.ir.dtypes import Array
from mspy.support.errors import InputError, UsageError
from mspy.tbe import Tensor

if TYPE_CHECKING:
    from mspy.emulator.watchers import Watcher

_INTEGERS = int, np.integer
_FIXED_SHAPES = "a compiled program needs shapes that do not depend on its inputs' values"


class Execution:
    """A run that can pause between steps. It reads its inputs in place."""

    def __init__(
        self,
        linker: Linker,
        linked: Linked,
        inputs: Sequence[Array],
        threads: int,
        state: State | None,
        watcher: "Watcher",
    ) -> None:
        manifest = linker.manifest
        if not linker.takes(inputs):
            _check_inputs(manifest.inputs, inputs)
        _check_state(manifest.states, state)
        self.step = 0  # The next to run.
        self.threads, self.state = threads, state
        self.outputs = [np.empty(shape, dtype) for shape, dtype in linker.output_types]
        self._linker, self._linked, self._watcher = linker, linked, watcher
        self._steps, self._over = manifest.steps, False
        try:  # Popping is atomic, and a lock could be inherited shut across a fork.
            arena, scratch = linked.idle.pop()
        except IndexError:
            arena, scratch = aligned_bytes(linked.arena_bytes), None
        if scratch is None or len(scratch.per_thread) != threads:
            scratch = linked.schedule.new_scratch(threads)
        self._scratch = scratch
        self._spaces: dict[str, Sequence[Array]] = {
            "weights": linker.weights,
            "arena": [arena],
            "input": list(map(dense, inputs)),
            "output": self.outputs,
            "state": list(state.current) if state else [],
            "next_state": state.next_memory(manifest.states) if state else [],
        }
        self._bases = scratch.bases([array for space in MOVING for array in self._spaces[space]])

    def advance(self, stop: int) -> None:
        """Run the steps before `stop`. An If or a Loop that has begun runs to its end."""
        self._require_unfinished()
        if not isinstance(stop, _INTEGERS):
            raise UsageError(f"{stop!r} is not a step", hint="give a step's number, from 0")
        self._over = True  # After an exception, the memory is that of no step.
        self.step = self._run(self.step, min(int(stop), len(self._steps)))
        self._over = False

    def finish(self) -> dict[str, Array]:
        """Run the remaining steps, and give the outputs by name."""
        self.advance(len(self._steps))
        self._over, manifest = True, self._linker.manifest
        if self.state:
            self.state.turn(manifest.states)
        self._linked.idle.append((self._spaces["arena"][0], self._scratch))
        return {port.name: y for port, y in zip(manifest.outputs, self.outputs, strict=True)}

    def checkpoint(self) -> Checkpoint:
        """All that is needed to go on from here, any number of times."""
        self._require_unfinished()
        return Checkpoint(self._linker, self.step, self._spaces["input"], self.state, self._bytes)

    def restore(self, checkpoint: Checkpoint) -> None:
        for buffer, data in checkpoint.buffers(self._linker).items():
            self._bytes(buffer)[:] = data
        self.step = checkpoint.step

    def _require_unfinished(self) -> None:
        if self._over:
            raise UsageError("this run has finished, or has failed", hint="start another")

    def _run(self, index: int, stop: int) -> int:
        """The one loop over steps. Gives the step that comes next."""
        while index < stop:
            step, end = self._steps[index], index + 1
            if isinstance(step, IfStep):
                middle = end + step.then_steps
                taken = self._bytes(step.inputs[0])[0]
                self._run(*((end, middle) if taken else (middle, middle + step.else_steps)))
            elif isinstance(step, LoopStep):
                self._loop(step, end)
            else:
                if not self._watcher.counting:
                    end = self._linked.stretch_end(index, stop)
                self._watcher.perform(self, range(index, end))
            index = end + region_steps(step)
        return index

    def _loop(self, step: LoopStep, first: int) -> None:
        count = int(self._view(step.inputs[0], COUNT))
        number = self._view(step.outputs[0], COUNT)
        starts, outputs, results = (
            list(map(self._bytes, side))
            for side in (step.inputs[1:], step.outputs[1:], step.results)
        )
        for value, start in zip(outputs, starts, strict=False):
            value[:] = start
        pairs = list(zip(outputs, results, strict=True))
        carried = pairs[: len(starts)]
        stacks = [(y.reshape(-1, row.size), row) for y, row in pairs[len(starts) :] if row.size]
        trips, going = 0, outputs[0]
        while trips < count and going[0]:
            number[()] = trips
            self._run(first, first + step.body_steps)
            for value, result in carried:
                value[:] = result
            for stack, row in stacks:
                stack[trips : trips + 1] = row
            trips += 1
        for stack, _ in stacks:
            if len(stack) != trips:
                raise InputError(
                    f"`{step.name}` made {trips} trips, but was compiled for {len(stack)}",
                    hint=_FIXED_SHAPES,
                    node=step.name,
                )

    def perform(
        self, steps: range, counts: Array | None = None, nanoseconds: Array | None = None
    ) -> None:
        """Compute one host step, or any number of kernels and updates in one native call."""
        step, linked = self._steps[steps.start], self._linked
        if isinstance(step, HostStep):
            self._on_host(step)
        elif fault := linked.schedule.run(
            linked.launches(steps), self._bases, self._scratch, counts, nanoseconds
        ):
            faulty = self._steps[linked.step_of(fault.launch)]
            cause = linked.schedule.launches[fault.launch].fault
            if isinstance(faulty, UpdateStep):
                cause = out_of_range(faulty, self._view(faulty.inputs[1], faulty.indices))
            raise _cannot_run(faulty, cause.replace("{value}", str(fault.value)))

    def _on_host(self, step: HostStep) -> None:
        if (function := self._linker.host.get(step.key)) is None:
            raise damaged(f"nothing computes the host step `{step.name}`")
        inputs, outputs = self.views(step)
        with loops.limited_threads(self.threads):
            # A result may be a view of an input whose bytes another result is about to take.
            results = apart_from(outputs, function(inputs))
        if [result.shape for result in results] != [output.shape for output in outputs]:
            raise InputError(
                f"`{step.name}` gave results of shapes {[list(x.shape) for x in results]}, but was "
                f"compiled for {[list(x.shape) for x in outputs]}",
                hint=_FIXED_SHAPES,
                node=step.name,
            )
        for output, result in zip(outputs, results, strict=True):
            np.copyto(output, result, casting="unsafe")

    def views(self, step: Step) -> tuple[list[Array], list[Array]]:
        """The buffers that a step reads and writes, in device shape and dtype."""
        inputs, outputs = types_of(step, self._linker.kernels)
        read = list(map(self._view, step.inputs, inputs))
        for view in read:
            view.flags.writeable = False
        return read, list(map(self._view, step.outputs, outputs))

    def written(self, step: Step) -> list[Array]:
        """The second half of `views`."""
        return list(map(self._view, step.outputs, types_of(step, self._linker.kernels)[1]))

    def _view(self, index: int, value: Tensor | DenseArray) -> Array:
        buffer = self._linked.buffers[index]
        return typed_view(self._spaces[buffer.space][buffer.region], buffer.offset, value)

    def _bytes(self, index: int) -> Array:
        buffer = self._linked.buffers[index]
        memory = self._spaces[buffer.space][buffer.region].reshape(-1).view(np.uint8)
        return memory[buffer.offset : buffer.offset + buffer.nbytes]


def apart_from(written: Sequence[Array], arrays: Sequence[Array]) -> list[Array]:
    """The arrays, with a copy in place of each that overlaps what is about to be written."""
    return [x.copy() if any(np.may_share_memory(x, y) for y in written) else x for x in arrays]


def _cannot_run(step: Step, cause: str) -> InputError:
    return InputError(
        f"`{step.name}` cannot run on these inputs: {cause}",
        hint="check that the inputs' values are in the range that the model expects",
        node=step.name,
    )


def _check_inputs(ports: Sequence[DenseArray], inputs: Sequence[Array]) -> None:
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


def _check_state(specs: Sequence[StateSpec], state: object) -> None:
    hint = "make one with this program's `new_state()`, and give it as `state=` to each run"
    if state is None:
        if specs:
            raise UsageError(f"the program keeps `{specs[0].name}` in a state", hint=hint)
    elif not isinstance(state, State) or not state.fits(specs):
        raise UsageError("the state is not one of this program's", hint=hint)
