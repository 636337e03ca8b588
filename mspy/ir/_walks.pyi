from collections.abc import Callable, Iterable, Sequence
from typing import Any

from mspy.ir._graph import Graph, Node, Value
from mspy.ir._types import Type
from mspy.ir.operator import Operator

def infer_types(
    op: Operator, inputs: Iterable[Value | None], name: str, memo: dict[Any, Any]
) -> tuple[Type, ...]:
    """The types that a node of this name would give."""

def infer_node(node: Node, memo: dict[Any, Any]) -> None:
    """Set the types of a node's outputs. `memo` starts empty and is shared between calls."""

def infer_graph(graph: Graph, input_types: Sequence[Type] | None = None) -> tuple[Type, ...]:
    """Set every type in the graph, in place, and give those of its outputs.

    Without `input_types` it is a main graph, whose symbols are marked where they prove positive.
    """

def declared_values(graph: Graph) -> list[Value]:
    """The results of nodes, in subgraphs too, that have a declared type."""

def run_node(node: Node, arguments: list[Any]) -> tuple[Any, ...]:
    """The node's results. A failure is an error that names the node."""

def run_graph(
    graph: Graph,
    inputs: Sequence[Any],
    nodes: Iterable[Node] | None = None,
    observe: Callable[[Node, list[Any], tuple[Any, ...]], None] | None = None,
    constants: dict[Value, Any] | None = None,
) -> list[Any]:
    """Run a graph on inputs that fit it, freeing each value after its last use.

    `nodes` stands in for `graph.nodes`, to show progress. `observe` sees each node with its
    arguments and results.
    """
