"""Describes launches to the TBE JSON writer, once for each distinct kernel."""

from typing import Any, Final

from mspy.ascend import kinds
from mspy.ascend.fusion import Launch
from mspy.ascend.graph import ND, Op, Tensor
from mspy.device import Chip
from mspy.tbe import ProgramKernel, program_kernel

# On a device, a trial compilation tells a kernel's class. These differ from their records'.
_PATTERNS: Final = {
    **dict.fromkeys(kinds.FUSABLE, "ElemWise"),
    **dict.fromkeys(kinds.REDUCTIONS, "CommReduce"),
    "MatMul": "Matmul",
    "BatchMatMul": "BatchMatmul",
}


class Kernels:
    """Remembers its results, so repeated layers and recompiled programs write no JSON twice."""

    def __init__(self) -> None:
        self._known: dict[tuple[Any, ...], ProgramKernel] = {}

    def of(self, launch: Launch, chip: Chip) -> tuple[ProgramKernel, Launch]:
        """The launch's kernel, and the launch with its inputs in the order of the kernel's."""
        key = (chip.name, *_signature(launch))
        if key not in self._known:
            self._known[key] = program_kernel(describe(launch), soc_version=chip.name)
        kernel = self._known[key]
        offered = launch.inputs if len(launch.ops) > 1 else launch.ops[0].inputs
        return kernel, launch._replace(inputs=tuple(offered[index] for index in kernel.inputs))


def _signature(launch: Launch) -> tuple[Any, ...]:
    ports = [x for op in launch.ops for x in (*op.inputs, *op.outputs)]
    numbers = {x: number for number, x in enumerate(ports)}
    return (
        tuple((op.kind, len(op.inputs), *op.attrs.items()) for op in launch.ops),
        tuple((numbers[x], x.shape, x.format, x.dtype, x.groups) for x in ports),
        tuple(numbers[y] for y in launch.outputs),
    )


def describe(launch: Launch) -> dict[str, Any]:
    """The launch as `mspy.tbe.kernel_json` takes it. Names are generic, as kernels are shared."""
    if len(launch.ops) == 1:
        op = launch.ops[0]
        return _node(op, 0, [_tensor(x) for x in op.inputs])
    names = {x: f"input{index}" for index, x in enumerate(launch.inputs)}
    inputs = [_tensor(x) | {"name": name} for x, name in names.items()]
    nodes = []
    for index, op in enumerate(launch.ops):
        nodes.append(_node(op, index, [names[x] for x in op.inputs]))
        names[op.output] = nodes[-1]["name"]
    return {"inputs": inputs, "nodes": nodes, "outputs": [names[y] for y in launch.outputs]}


def _node(op: Op, index: int, inputs: list[Any]) -> dict[str, Any]:
    node = {
        "op": op.kind,
        "name": f"Default/{op.kind}-op{index}",
        "attrs": op.attrs,
        "inputs": inputs,
        "outputs": [_tensor(y) for y in op.outputs],
    }
    return node | {"pattern": _PATTERNS[op.kind]} if op.kind in _PATTERNS else node


def _tensor(x: Tensor) -> dict[str, Any]:
    format = "DefaultFormat" if x.format is ND else str(x.format)
    return {"shape": list(x.shape), "dtype": x.dtype.name, "format": format, "groups": x.groups}
