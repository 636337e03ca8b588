"""An ONNX file as ATC's parser walks it, with all that mspy's reader smooths over."""

import itertools
import operator
from collections.abc import Iterable, Iterator
from typing import Any, Final, NamedTuple

from mspy.formats.onnx.schema import ATTRIBUTE, GRAPH, NODE, GraphSource, NodeSource
from mspy.ir import Graph
from mspy.primitives.control.flow import Call

_BRANCH_INDEX: Final = {"then_branch": 0, "else_branch": 1}


class FileNode(NamedTuple):
    name: str  # ATC's.
    proto: dict[str, Any]
    branches: dict[str, "FileGraph"]

    @property
    def outputs(self) -> tuple[str, ...]:
        return tuple(self.proto.get("output", ()))

    @property
    def attributes(self) -> dict[str, dict[str, Any]]:
        decoded = map(ATTRIBUTE.decode, self.proto.get("attribute", ()))
        return {each.get("name", ""): each for each in decoded}


class FileGraph(NamedTuple):
    prefix: str  # Of its nodes' names. Empty for the main graph.
    proto: dict[str, Any]
    nodes: list[FileNode]

    @property
    def ifs(self) -> list[FileNode]:
        return [node for node in self.nodes if node.branches]

    @property
    def constants(self) -> list[FileNode]:
        return [node for node in self.nodes if _is_constant(node.proto)]

    def with_branches(self) -> Iterator["FileGraph"]:
        yield self
        for node in self.ifs:
            for branch in node.branches.values():
                yield from branch.with_branches()


def branch_prefix(parent: str, branch: str) -> str:
    return f"{parent}_{_BRANCH_INDEX[branch]}_{branch}/"


def file_as_read(graph: Graph) -> FileGraph | None:
    """The file's main graph. None if there is no file, or the graph has been rewritten since."""
    if not isinstance(graph.source, GraphSource) or not _has_only_read_nodes(graph):
        return None
    main, numbers = FileGraph("", GRAPH.decode(graph.source.message), []), itertools.count()
    queue = [main]
    for file in queue:  # Breadth first, as ATC counts unnamed nodes.
        for proto in map(NODE.decode, file.proto.get("node", ())):
            name = proto.get("name") or f"{proto.get('op_type', '')}_{next(numbers)}"
            file.nodes.append(node := FileNode(file.prefix + name, proto, {}))
            if proto.get("op_type") != "If":
                continue
            for key, attribute in node.attributes.items():
                if key in _BRANCH_INDEX and "g" in attribute:
                    inner = GRAPH.decode(attribute["g"])
                    node.branches[key] = FileGraph(branch_prefix(node.name, key), inner, [])
            queue += node.branches.values()
    return main if _lacks_none(graph, [node.proto for node in main.nodes]) else None


def _is_constant(proto: dict[str, Any]) -> bool:
    return proto.get("op_type") == "Constant" and proto.get("domain", "") in ("", "ai.onnx")


def _has_only_read_nodes(graph: Graph) -> bool:
    return {type(node.source) for node in graph.nodes} <= {NodeSource}


def _lacks_none(graph: Graph, listed: Iterable[dict[str, Any]]) -> bool:
    """Whether it has all of these nodes of its file, and its subgraphs have just their own."""
    inner = (g for op in graph.distinct_ops if not isinstance(op, Call) for g in op.subgraphs)
    return len(graph) == operator.countOf(map(_is_constant, listed), False) and all(
        isinstance(each.source, GraphSource)
        and _has_only_read_nodes(each)
        and _lacks_none(each, map(NODE.decode, GRAPH.decode(each.source.message).get("node", ())))
        for each in inner
    )
