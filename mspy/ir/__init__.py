"""Dtypes, symbolic dims, abstract values and the graph."""

from mspy.ir._graph import Graph, Node, Value
from mspy.ir._types import DEFAULT_FORMAT, UNKNOWN, TensorType, Type, UnknownRank
from mspy.ir._walks import infer_graph, infer_node, infer_types, run_graph, run_node
from mspy.ir.containers import ListType, OptionalType
from mspy.ir.dims import Dim, Expr, Shape, symbol
from mspy.ir.dtypes import Array, DType
from mspy.ir.operator import Operator

__all__ = [
    "DEFAULT_FORMAT",
    "UNKNOWN",
    "Array",
    "DType",
    "Dim",
    "Expr",
    "Graph",
    "ListType",
    "Node",
    "Operator",
    "OptionalType",
    "Shape",
    "TensorType",
    "Type",
    "UnknownRank",
    "Value",
    "infer_graph",
    "infer_node",
    "infer_types",
    "run_graph",
    "run_node",
    "symbol",
]
