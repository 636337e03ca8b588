"""Turning the parameters that nothing writes into constants."""

from mspy.ir import Graph, Value
from mspy.primitives.control.state import Load, Parameter, StateSetItem


def freeze_parameters(graph: Graph) -> None:
    """In place, give each parameter that is only ever loaded its present value for good."""
    kinds = set(map(type, graph.distinct_ops))
    # StateSetItem finds its parameter by name, so any may be written.
    if StateSetItem in kinds or Parameter not in kinds:
        return
    readers: dict[Parameter, list[Value]] = {}
    for node in graph.nodes:
        if isinstance(node.op, Parameter):
            readers.setdefault(node.op, []).append(node.output)
    for op, refs in readers.items():
        loads = [user for ref in refs for user in ref.users]
        if any(ref.is_output for ref in refs) or not all(isinstance(n.op, Load) for n in loads):
            continue
        weight = Value.of(op.cell.array, op.cell.name)
        weight.trainable = op.cell.trainable
        for load in loads:
            load.output.replace_uses(weight)
        for node in [*loads, *filter(None, (ref.producer for ref in refs))]:
            graph.remove(node)
