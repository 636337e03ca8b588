"""A graph as readable text."""

from typing import Any

import numpy as np

from mspy.ir._graph import Graph, Node, Value
from mspy.ir._types import TensorType
from mspy.ir.dtypes import dtype_name
from mspy.support.text import printable

_SHOWN_ELEMENTS = 8


def attribute_text(value: Any) -> str:
    if isinstance(value, Graph):
        return f"@{value.name}"
    if isinstance(value, np.dtype):
        return dtype_name(value)
    if isinstance(value, np.ndarray):
        small = value.size <= _SHOWN_ELEMENTS
        return str(value.tolist() if small else TensorType(value.dtype, value.shape))
    if isinstance(value, bytes):
        return f"<{len(value)} bytes>"
    return f"{value:.7g}" if isinstance(value, float) else repr(value)


def graph_text(graph: Graph) -> str:
    """One line per node, with its attributes and the types that are known."""
    return "\n".join(map(printable, _Printer().lines(graph)))


class _Printer:
    def __init__(self) -> None:
        self.numbers: dict[Value, int] = {}

    def value(self, value: Value | None) -> str:
        if value is None:
            return "_"
        if value.constant is not None and value.constant.size <= _SHOWN_ELEMENTS:
            name = attribute_text(value.constant)
        else:
            name = f"%{value.name or self.numbers.setdefault(value, len(self.numbers))}"
        return name if value.type is None else f"{name}: {value.type}"

    def node(self, node: Node) -> str:
        inputs = ", ".join(map(self.value, node.inputs))
        return f"{', '.join(map(self.value, node.outputs))} = {node.op}({inputs})"

    def lines(self, graph: Graph) -> list[str]:
        lines = [f"graph @{graph.name}({', '.join(map(self.value, graph.inputs))}) {{"]
        for node in graph.nodes:
            lines.append(f"  {self.node(node)}")
            lines += [f"    {line}" for inner in node.op.subgraphs for line in self.lines(inner)]
        return [*lines, f"  return {', '.join(map(self.value, graph.outputs))}", "}"]
