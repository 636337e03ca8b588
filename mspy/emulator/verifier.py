"""Checks that a manifest's parts fit together, so that no step can leave its buffers."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Final, TypeAlias

from mspy.emulator._native import address
from mspy.emulator.manifest import (
    DenseArray,
    DeviceArray,
    HostStep,
    IfStep,
    KernelStep,
    LoopStep,
    Manifest,
    Step,
    UpdateStep,
    buffers_of,
    damaged,
    region_steps,
)
from mspy.emulator.plan import ALIGNMENT
from mspy.ir.dtypes import NATIVE, Array, DType
from mspy.support.limits import MAX_ELEMENTS, MAX_NESTING, require_memory
from mspy.tbe import Kernel, Tensor

CONDITION: Final = DenseArray("condition", "bool", ())
COUNT: Final = DenseArray("count", "int64", ())

Types: TypeAlias = Sequence[Tensor | DenseArray]


def element_of(value: Tensor | DenseArray) -> DType:
    return value.dtype if isinstance(value, Tensor) else value.element


def types_of(step: Step, kernels: Mapping[str, Kernel]) -> tuple[Types, Types]:
    """What a step computes from and what it computes, as stored. If and Loop compute nothing."""
    if isinstance(step, KernelStep):
        return kernels[step.kernel].inputs, kernels[step.kernel].outputs
    if isinstance(step, HostStep):
        return step.input_ports, step.output_ports
    if isinstance(step, UpdateStep):
        stored = step.array.stored
        return (stored, step.indices, step.updates), (stored,)
    return (), ()


def verify(manifest: Manifest, kernels: Mapping[str, Kernel], weights: Sequence[Array]) -> None:
    verifier = _Verifier(manifest, kernels, weights)
    verifier.check_buffers()
    verifier.check_region(range(len(manifest.steps)), 0)
    verifier.check_results_written()


class _Verifier:
    def __init__(
        self, manifest: Manifest, kernels: Mapping[str, Kernel], weights: Sequence[Array]
    ) -> None:
        self.manifest, self.kernels, self.weights = manifest, kernels, weights
        self._sound: set[tuple[object, ...]] = set()
        for port in (*manifest.inputs, *manifest.outputs):
            _check_dense(port)
        for state in manifest.states:
            _check_dense(DenseArray(state.name, state.dtype, state.array.shape))
            _check_device_array(state.name, state.array)
        states = manifest.states
        self.sizes = {
            "arena": [manifest.arena_bytes],
            "weights": [array.nbytes for array in weights],
            "input": [port.nbytes for port in manifest.inputs],
            "output": [port.nbytes for port in manifest.outputs],
            "state": [state.array.stored.nbytes for state in states],
            "next_state": [0 if state.in_place else state.array.stored.nbytes for state in states],
        }

    def check_buffers(self) -> None:
        sizes = self.sizes
        owned = ("arena", "output", "state", "next_state")
        require_memory(sum(sum(sizes[space]) for space in owned), "the program")
        for buffer in self.manifest.buffers:
            name, space, region = buffer.name, buffer.space, buffer.region
            offset, nbytes = buffer.offset, buffer.nbytes
            if not 0 <= region < len(sizes[space]):
                raise damaged(f"`{name}` lies in {space} {region}, and there is none")
            if not 0 <= offset <= offset + nbytes <= sizes[space][region]:
                raise damaged(
                    f"`{name}` ends at byte {offset + nbytes:,} of the {space}, "
                    f"which has only {sizes[space][region]:,}"
                )

    def check_region(self, steps: range, depth: int) -> None:
        if depth > MAX_NESTING:
            raise damaged(f"its regions are nested more than {MAX_NESTING} deep")
        index = steps.start
        while index < steps.stop:
            step, first = self.manifest.steps[index], index + 1
            if isinstance(step, KernelStep):
                self._check_kernel_step(step)
                index = first
                continue
            self._check_step(step)
            index = first + region_steps(step)
            if index > steps.stop:
                raise damaged(f"the region of `{step.name}` has more steps than are left")
            if index > first:
                middle = first + step.then_steps if isinstance(step, IfStep) else index
                self.check_region(range(first, middle), depth + 1)
                self.check_region(range(middle, index), depth + 1)

    def _check_kernel_step(self, step: KernelStep) -> None:
        """Most are like an earlier one, in their kernel and in what matters of their buffers."""
        try:
            ports = tuple(map(self._likenesses.__getitem__, step.inputs + step.outputs))
        except KeyError:
            ports = None
        if (likeness := (step.kernel, len(step.inputs), ports)) not in self._sound:
            self._check_step(step)
            self._sound.add(likeness)

    @functools.cached_property
    def _likenesses(self) -> dict[int, int]:
        """A number for each buffer, which is equal for those of one space, size and alignment."""
        starts, numbers = list(map(address, self.weights)), dict[tuple[str, int, int], int]()
        found = {}
        for index, buffer in enumerate(self.manifest.buffers):
            start = buffer.offset + (starts[buffer.region] if buffer.space == "weights" else 0)
            key = buffer.space, buffer.nbytes, start % ALIGNMENT
            found[index] = numbers.setdefault(key, len(numbers))
        return found

    def _check_step(self, step: Step) -> None:
        buffers = self.manifest.buffers
        for index in buffers_of(step):
            if not 0 <= index < len(buffers):
                raise damaged(f"`{step.name}` uses buffer {index}, and there is none")
        if isinstance(step, IfStep):
            if len(step.inputs) != 1:
                raise damaged(f"`{step.name}` must have one input, its condition")
            self._check_fit(step, CONDITION, step.inputs[0])
        elif isinstance(step, LoopStep):
            self._check_loop(step)
        else:
            self._check_operands(step)
        for buffer in (buffers[index] for index in step.outputs):
            if buffer.space in ("weights", "input"):
                raise damaged(f"`{step.name}` writes to `{buffer.name}`, which is read-only")

    def _check_operands(self, step: KernelStep | HostStep | UpdateStep) -> None:
        if isinstance(step, HostStep):
            for port in (*step.input_ports, *step.output_ports):
                _check_dense(port)
        elif isinstance(step, UpdateStep):
            _check_update(step)
        elif step.kernel not in self.kernels:
            raise damaged(f"`{step.name}` runs the kernel `{step.kernel}`, and there is none")
        inputs, outputs = types_of(step, self.kernels)
        if (len(inputs), len(outputs)) != (len(step.inputs), len(step.outputs)):
            raise damaged(
                f"`{step.name}` gives {len(step.inputs)} inputs and {len(step.outputs)} outputs "
                f"to a kernel of {len(inputs)} and {len(outputs)}"
            )
        for value, index in zip((*inputs, *outputs), step.inputs + step.outputs, strict=True):
            self._check_fit(step, value, index)

    def _check_loop(self, step: LoopStep) -> None:
        if not 2 <= len(step.inputs) <= len(step.outputs) == 1 + len(step.results):
            raise damaged(f"the loop `{step.name}` does not take and give the values it carries")
        for side in step.inputs, step.outputs:
            self._check_fit(step, COUNT, side[0])
            self._check_fit(step, CONDITION, side[1])
        firsts, outputs, results = (
            [self.manifest.buffers[index].nbytes for index in side]
            for side in (step.inputs[1:], step.outputs[1:], step.results)
        )
        carried = len(firsts)
        if not firsts == outputs[:carried] == results[:carried]:
            raise damaged(f"a value that the loop `{step.name}` carries changes its size")
        stacks = zip(outputs[carried:], results[carried:], strict=True)
        if any(stack % row if row else stack for stack, row in stacks):
            raise damaged(f"a stack of the loop `{step.name}` is not made of whole rows")

    def _check_fit(self, step: Step, value: Tensor | DenseArray, index: int) -> None:
        buffer, nbytes = self.manifest.buffers[index], value.nbytes
        if nbytes > buffer.nbytes:
            raise damaged(
                f"`{step.name}` needs {nbytes:,} bytes in `{buffer.name}`, "
                f"which has {buffer.nbytes:,}"
            )
        base = address(self.weights[buffer.region]) if buffer.space == "weights" else 0
        if nbytes and (base + buffer.offset) % element_of(value).alignment:
            raise damaged(f"`{buffer.name}` is not aligned for {element_of(value)}")

    def check_results_written(self) -> None:
        manifest = self.manifest
        unwritten = {space: list(self.sizes[space]) for space in ("output", "next_state")}
        for index in {index for step in manifest.steps for index in step.outputs}:
            if (buffer := manifest.buffers[index]).space in unwritten:
                unwritten[buffer.space][buffer.region] -= buffer.nbytes
        names = [f"output `{port.name}`" for port in manifest.outputs]
        names += [f"state `{state.name}`" for state in manifest.states]
        for name, missing in zip(names, unwritten["output"] + unwritten["next_state"], strict=True):
            if missing > 0:
                raise damaged(f"no step writes the {name}")


def _check_dense(array: DenseArray) -> None:
    if array.dtype not in NATIVE.names:
        raise damaged(f"`{array.name}` has the dtype `{array.dtype}`, which the emulator lacks")
    if math.prod(filter(None, array.shape)) > MAX_ELEMENTS:
        raise damaged(f"no array can have the shape of `{array.name}`")


def _check_device_array(name: str, array: DeviceArray) -> None:
    _check_dense(DenseArray(name, array.dtype, array.shape))
    rank = len(array.shape)
    if not {"ND": True, "FRACTAL_NZ": rank >= 2, "NC1HWC0": rank == 4}[array.format]:
        raise damaged(f"`{name}` has {rank} dims, and so cannot be in {array.format}")


def _check_update(step: UpdateStep) -> None:
    _check_device_array(step.name, step.array)
    _check_dense(step.indices)
    _check_dense(step.updates)
    shape, indices, updates = step.array.shape, step.indices.shape, step.updates.shape
    if step.axis is None:
        fits = bool(indices) and indices[-1] <= len(shape)
        fits = fits and updates == indices[:-1] + shape[indices[-1] :]
    else:
        fits = step.axis < len(shape) == len(indices) == len(updates) and all(
            count in (1, new) and (new <= old or axis == step.axis)
            for axis, (old, count, new) in enumerate(zip(shape, indices, updates, strict=True))
        )
    dtypes_fit = step.indices.element.kind == "i" and step.updates.dtype == step.array.dtype
    if not (fits and dtypes_fit and all(shape) and all(updates)):
        raise damaged(f"the indices and the new elements of `{step.name}` do not fit its array")
