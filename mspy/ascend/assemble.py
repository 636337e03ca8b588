"""Turns device graphs into a program: manifests over one set of kernels and weights."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, cast

from mspy.ascend._steps import StepWriter
from mspy.ascend.emission import Kernels, uses_hf32
from mspy.ascend.flow.flattening import FlatGraph
from mspy.ascend.flow.regions import Branching, Looping
from mspy.ascend.flow.updates import Update
from mspy.ascend.folder import Variant
from mspy.ascend.graph import DeviceGraph, DeviceValue, KernelLaunch
from mspy.ascend.memory import aligned, plan_memory
from mspy.ascend.summary import Summary, summarise
from mspy.ascend.weights import Weights
from mspy.device import Chip
from mspy.emulator.manifest import (
    Buffer,
    DenseArray,
    DeviceArray,
    HostStep,
    IfStep,
    KernelFacts,
    LoopStep,
    Manifest,
    StateSpec,
    Step,
    UpdateStep,
)
from mspy.emulator.methods import Method
from mspy.ir import Array, Graph
from mspy.support.errors import LimitError
from mspy.support.text import byte_size
from mspy.tbe import ProgramKernel


class Assembler:
    """Gathers what a program's variants share."""

    def __init__(self, chip: Chip, kernels: Kernels, weights: Weights) -> None:
        self.chip, self._kernels, self._weights = chip, kernels, weights
        self.documents: dict[str, dict[str, Any]] = {}
        self.regions: list[Array] = []
        self.hosted: dict[str, Graph] = {}
        self._region_numbers: dict[int, int] = {}

    def add(self, graph: DeviceGraph) -> Variant:
        flat = FlatGraph(graph)
        buffers = _port_buffers(flat)
        offsets, arena_bytes = plan_memory(flat, buffers)
        activation_bytes = arena_bytes + sum(aligned(x.type.nbytes) for x in buffers)
        buffers |= {
            x: Buffer(x.name, "arena", offset, x.type.nbytes) for x, offset in offsets.items()
        }
        constants = flat.constants
        self._require_room(constants, activation_bytes)
        sizes = {}
        for x, stored in zip(
            constants, self._weights.converted(constants, self.chip.saturates), strict=True
        ):
            region = self._region_numbers.setdefault(id(stored), len(self.regions))
            if region == len(self.regions):
                self.regions.append(stored)
            sizes[region] = nbytes = x.type.nbytes
            buffers[x] = Buffer(x.name, "weights", 0, nbytes, region)

        facts: dict[str, KernelFacts] = {}
        writer = StepWriter(flat, buffers, functools.partial(self._kernel, facts))
        writer.write(self._own_step)
        inputs, outputs, states = _interface(graph)
        manifest = Manifest(
            _ports((x.name, x) for x in inputs),
            _ports(outputs),
            tuple(buffers.values()),
            facts,
            tuple(writer.steps),
            arena_bytes,
            self.chip.overflow,
            tuple(
                StateSpec(x.name, x.type.model.name, _device_array(x), flat.owner(y) is x)
                for x, y in states
            ),
        )
        weight_bytes = sum(map(aligned, sizes.values()))
        summary = functools.partial(summarise, flat, self.chip, weight_bytes, activation_bytes)
        return Variant(manifest, summary, tuple(writer.launches))

    def _require_room(self, constants: Sequence[DeviceValue], activation_bytes: int) -> None:
        """Refuse a model that the chip cannot hold, before converting any of it."""
        if sum([x.type.nbytes for x in constants]) + activation_bytes <= self.chip.memory_bytes:
            return
        weight_bytes = _weight_bytes(constants)
        if weight_bytes + activation_bytes > self.chip.memory_bytes:
            raise LimitError(
                f"the model needs {byte_size(weight_bytes + activation_bytes)} of device memory "
                f"({byte_size(weight_bytes)} of weights and {byte_size(activation_bytes)} of "
                f"activations), and {self.chip.name} has {byte_size(self.chip.memory_bytes)}",
                hint="use smaller input shapes or a chip with more memory, "
                "or split the model over several chips with `mspy shard`",
            )

    def _kernel(
        self,
        facts: dict[str, KernelFacts],
        launch: KernelLaunch,
        methods: tuple[Method, ...],
        wires: tuple[int, ...],
    ) -> ProgramKernel:
        kernel = self._kernels.of(launch, self.chip, methods, wires)
        self.documents[kernel.key] = kernel.document
        hf32 = uses_hf32(launch.nodes[0].source, self.chip)
        facts[kernel.key] = KernelFacts(kernel.facts, kernel.outputs, hf32, methods)
        return kernel

    def _own_step(
        self,
        launch: KernelLaunch,
        buffers: Callable[[Iterable[DeviceValue]], tuple[int, ...]],
        regions: Sequence[range],
    ) -> Step:
        """A step that has no kernel JSON."""
        op, name = launch.nodes[0].op, launch.name
        inputs, outputs = buffers(launch.inputs), buffers(launch.outputs)
        if isinstance(op, Branching):
            return IfStep(name, inputs[:1], outputs, *map(len, regions))
        if isinstance(op, Looping):
            results = buffers(op.bodies.graphs[0].outputs)
            return LoopStep(name, inputs[: 2 + op.carried], outputs, results, len(regions[0]))
        read, written = (_ports((x.name, x) for x in side) for side in launch[1:])
        if isinstance(op, Update):
            array = _device_array(launch.outputs[0])
            return UpdateStep(name, inputs, outputs, array, read[1], read[2], op.axis)
        key = str(len(self.hosted))
        self.hosted[key] = op.hosted.graph
        return HostStep(name, key, inputs, outputs, read, written)


def estimate(graph: DeviceGraph, chip: Chip) -> Summary:
    """The summary alone. Equal constants that lie apart in memory count once each."""
    ports = _port_buffers(flat := FlatGraph(graph))
    activation_bytes = plan_memory(flat, ports)[1] + sum(aligned(x.type.nbytes) for x in ports)
    weight_bytes = _weight_bytes(flat.constants)
    return summarise(flat, chip, weight_bytes, activation_bytes)


def _weight_bytes(tensors: Iterable[DeviceValue]) -> int:
    places = {
        (x.constant.ctypes.data, x.constant.strides, x.type): x.type.nbytes
        for x in tensors
        if x.constant is not None
    }
    return sum(places.values())


def _ports(tensors: Iterable[tuple[str, DeviceValue]]) -> tuple[DenseArray, ...]:
    return tuple(DenseArray(name, x.dtype.name, x.shape) for name, x in tensors)


def _device_array(x: DeviceValue) -> DeviceArray:
    return DeviceArray(x.dtype.name, x.shape, cast(Any, x.type.format.value))


def _interface(
    graph: DeviceGraph,
) -> tuple[list[DeviceValue], list[tuple[str, DeviceValue]], list[tuple[DeviceValue, DeviceValue]]]:
    """The caller's inputs, its outputs with their names, and each state with what feeds it."""
    feeds, outputs = graph.source.feeds, zip(graph.output_names, graph.outputs, strict=True)
    states = {graph.inputs[source]: graph.outputs[position] for position, source in feeds.items()}
    return (
        [x for x in graph.inputs if x not in states],
        [output for position, output in enumerate(outputs) if position not in feeds],
        list(states.items()),
    )


def _port_buffers(flat: FlatGraph) -> dict[DeviceValue, Buffer]:
    """Kernels read the caller's inputs and state, and write its outputs, where those lie."""
    inputs, outputs, states = _interface(flat.graphs[0])
    buffers = {x: Buffer(x.name, "input", 0, x.type.nbytes, i) for i, x in enumerate(inputs)}
    for position, (name, y) in enumerate(outputs):
        if y.size:
            buffers[flat.owner(y)] = Buffer(name, "output", 0, y.type.nbytes, position)
    for position, (x, y) in enumerate(states):
        buffers[flat.owner(y)] = Buffer(x.name, "next_state", 0, x.type.nbytes, position)
        buffers[x] = Buffer(x.name, "state", 0, x.type.nbytes, position)  # The same, if in place.
    return buffers
