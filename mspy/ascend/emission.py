"""Describes launches to the TBE JSON writer, once for each distinct kernel."""

from typing import Any

from mspy import kernels as k
from mspy.ascend.graph import DeviceNode, DeviceValue, KernelLaunch
from mspy.device import Chip
from mspy.emulator.methods import Method
from mspy.kernels.storage import ND
from mspy.kernels.use import Use, remembered
from mspy.tbe import ProgramKernel, program_kernel
from mspy.tbe.text import encoded, murmur64a


class Kernels:
    """Remembers its results, so repeated layers and recompiled programs write no JSON twice."""

    def __init__(self) -> None:
        self._known: dict[tuple[Any, ...], ProgramKernel] = {}

    def of(
        self, launch: KernelLaunch, chip: Chip, methods: tuple[Method, ...], wires: tuple[int, ...]
    ) -> ProgramKernel:
        """`wires` says how the nodes of a group are connected."""
        key = chip.name, methods, wires, *[_as_written(node.source) for node in launch.nodes]
        if (kernel := self._known.get(key)) is None:
            kernel = program_kernel(describe(launch), soc_version=chip.name)
            kernel = self._known[key] = _keyed_by(methods, kernel)
        return kernel


def _keyed_by(methods: tuple[Method, ...], kernel: ProgramKernel) -> ProgramKernel:
    """One JSON may be run by several methods, and a manifest has one set of facts for each key."""
    if not methods:
        return kernel
    identity = murmur64a(encoded(" ".join([kernel.key, *methods])))
    return kernel._replace(key=f"{kernel.key.rpartition('_')[0]}_{identity:016x}")


@remembered
def _as_written(use: Use) -> tuple[Any, ...]:
    """All that the JSON says of it."""
    ports = [(x.shape, x.format, x.dtype, x.groups) for x in use.inputs + use.outputs]
    return use.op, len(use.inputs), repr(ports)


@remembered
def uses_hf32(use: Use, chip: Chip) -> bool:
    return isinstance(use.op, k.CubeKernel) and use.op.cube_dtype(use, chip) == "hf32"


def describe(launch: KernelLaunch) -> dict[str, Any]:
    """The launch as `mspy.tbe.kernel_json` takes it. Names are generic, as kernels are shared."""
    if len(launch.nodes) == 1:
        node = launch.nodes[0]
        return _node(node, 0, [_tensor(x) for x in node.inputs])
    names = {x: f"input{index}" for index, x in enumerate(launch.inputs)}
    inputs = [_tensor(x) | {"name": name} for x, name in names.items()]
    nodes = []
    for index, node in enumerate(launch.nodes):
        nodes.append(_node(node, index, [names[x] for x in node.inputs]))
        names[node.output] = nodes[-1]["name"]
    return {"inputs": inputs, "nodes": nodes, "outputs": [names[y] for y in launch.outputs]}


def _node(node: DeviceNode, index: int, inputs: list[Any]) -> dict[str, Any]:
    op = node.op
    return {
        "op": op.display_name,
        "name": f"Default/{op.display_name}-op{index}",
        "attrs": {name: value for name, value in op.attributes.items() if value is not None},
        "inputs": inputs,
        "outputs": [_tensor(y) for y in node.outputs],
    } | ({"pattern": op.pattern} if op.pattern else {})


def _tensor(value: DeviceValue) -> dict[str, Any]:
    x = value.type
    format = "DefaultFormat" if x.format is ND else str(x.format)
    return {"shape": list(x.shape), "dtype": x.dtype.name, "format": format, "groups": x.groups}
