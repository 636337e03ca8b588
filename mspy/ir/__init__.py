"""Dtypes, symbolic dims, abstract values and the graph."""

from mspy.ir._graph import Graph, Node, Value
from mspy.ir._types import DEFAULT_FORMAT, UNKNOWN, TensorType, Type, UnknownRank
from mspy.ir._walks import (
    declared_values,
    infer_graph,
    infer_node,
    infer_types,
    run_graph,
    run_node,
)
from mspy.ir.containers import (
    EnvType,
    ListType,
    MonadType,
    NoneType,
    OptionalType,
    RefKeyType,
    RefType,
    RowTensorType,
    ScalarType,
    SparseTensorType,
    StringType,
    SymbolicKeyType,
    TupleType,
    TypeType,
    UndeterminedType,
    type_of,
)
from mspy.ir.dims import Dim, Expr, Shape, symbol
from mspy.ir.dtypes import Array, DType
from mspy.ir.operator import Operator

__all__ = [
    "DEFAULT_FORMAT",
    "UNKNOWN",
    "Array",
    "DType",
    "Dim",
    "EnvType",
    "Expr",
    "Graph",
    "ListType",
    "MonadType",
    "Node",
    "NoneType",
    "Operator",
    "OptionalType",
    "RefKeyType",
    "RefType",
    "RowTensorType",
    "ScalarType",
    "Shape",
    "SparseTensorType",
    "StringType",
    "SymbolicKeyType",
    "TensorType",
    "TupleType",
    "Type",
    "TypeType",
    "UndeterminedType",
    "UnknownRank",
    "Value",
    "declared_values",
    "infer_graph",
    "infer_node",
    "infer_types",
    "run_graph",
    "run_node",
    "symbol",
    "type_of",
]
