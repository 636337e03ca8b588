"""The names by which ATC knows a model's nodes."""

from collections.abc import Iterable, Iterator

from mspy.cann.model_file import FileGraph, branch_prefix, file_as_read
from mspy.formats.onnx.schema import NODE, NodeSource
from mspy.ir import Graph, Node
from mspy.primitives.control.flow import Call, If


def atc_names(graph: Graph) -> dict[Node, str]:
    """For each node, those of subgraphs included.

    ATC makes up a name for an unnamed node, and puts its branch before the name of one in an If.
    """
    if _is_named_already(graph):
        return {node: node.name for node in graph.nodes}
    return dict(_names(graph, None if _all_named(parsed_nodes(graph)) else file_as_read(graph), ""))


def _is_named_already(graph: Graph) -> bool:
    return not any(op.subgraphs for op in graph.distinct_ops) and _all_named(graph.nodes)


def _all_named(nodes: Iterable[Node]) -> bool:
    return all(getattr(node.source, "named", True) for node in nodes)


def named_as_atc(graph: Graph) -> Graph:
    """The graph, or a copy of it, whose nodes have ATC's names. Naming it again changes nothing."""
    if _is_named_already(graph):
        return graph
    names = atc_names(graph)
    if all(node.name == name for node, name in names.items()):
        return graph
    copy = graph.copy()
    for node, name in zip(parsed_nodes(copy), names.values(), strict=True):
        node.origins = tuple(name if origin == node.name else origin for origin in node.origins)
        node.name = name
    return copy


def parsed_nodes(graph: Graph) -> Iterator[Node]:
    """Each node, and after it those of its subgraphs. ATC does not look into functions."""
    for node in graph.nodes:
        yield node
        for inner in () if isinstance(node.op, Call) else node.op.subgraphs:
            yield from parsed_nodes(inner)


def _names(graph: Graph, file: FileGraph | None, prefix: str) -> Iterator[tuple[Node, str]]:
    by_outputs = {each.outputs: each for each in file.nodes} if file else {}
    for node in graph.nodes:
        listed = None
        if by_outputs and isinstance(node.source, NodeSource):
            listed = by_outputs.get(tuple(NODE.decode(node.source.message).get("output", ())))
        name = listed.name if listed else prefix + node.name.removeprefix(prefix)
        yield node, name
        if isinstance(node.op, If):
            for branch in "then_branch", "else_branch":
                inner = listed.branches.get(branch) if listed else None
                yield from _names(getattr(node.op, branch), inner, branch_prefix(name, branch))
        elif not isinstance(node.op, Call):
            for body in node.op.subgraphs:
                yield from _names(body, None, prefix)
