"""Gets a graph of static shapes ready for lowering."""

from mspy.formats.onnx.reader import read_onnx
from mspy.ir import Graph, Node
from mspy.passes.inference import infer
from mspy.passes.legalise import legalise
from mspy.passes.tidy import tidy, tidy_in_place
from mspy.primitives.control.state import Parameter
from mspy.primitives.foreign import Foreign
from mspy.support.errors import Error, UnsupportedError
from mspy.support.limits import MAX_FOLDED_BYTES


def cleaned(graph: Graph, in_place: bool = False) -> Graph:
    """A tidied copy, in which ONNX's own functions, such as Attention, are spelled out."""
    graph = (tidy_in_place if in_place else tidy)(graph, fold_limit=MAX_FOLDED_BYTES)
    if any(isinstance(op, Foreign) for op in graph.distinct_ops):
        legalise(graph, lambda node: not isinstance(node.op, Foreign), [_body_of])
        graph = tidy(infer(graph), fold_limit=MAX_FOLDED_BYTES)
    if any(isinstance(op, Parameter) for op in graph.distinct_ops):
        state = next(node for node in graph.nodes if isinstance(node.op, Parameter))
        raise UnsupportedError(
            f"the model writes to its parameter `{state.name}`, and a program cannot",
            hint="export it for inference, or run it exactly with `mspy run`",
            node=state.name,
        )
    return graph


def _body_of(node: Node) -> Graph | None:
    """The node in declared operators, all under its name. Without one, the AI CPU runs it whole."""
    if not isinstance(node.op, Foreign) or not node.op.pure:
        return None
    definition = node.op.definition(tuple(value and value.type for value in node.inputs))
    if definition is None:
        return None
    try:
        body = tidy(read_onnx(memoryview(definition)), fold_limit=MAX_FOLDED_BYTES)
    except Error:
        return None
    types = [[y.type and y.type.broaden() for y in each.outputs] for each in (body, node)]
    if types[0] != types[1] or any(isinstance(part.op, Foreign) for part in body.nodes):
        return None
    for part in body.nodes:
        part.name, part.origins = node.name, node.origins
        for value in part.outputs:
            value.name = "" if value.is_output else f"{node.name}/{value.name}"
    return body
