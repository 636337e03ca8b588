"""Scatters that lead from an input to the output which feeds it become updates."""

from collections.abc import Mapping

from mspy.ascend.flow.updates import Update
from mspy.ascend.graph import DeviceValue
from mspy.ascend.lowering._walk import fetch
from mspy.ascend.lowering.builder import Emitter
from mspy.ir import Graph, Node, Operator, Value
from mspy.ir.dtypes import INT32, INT64
from mspy.primitives.tensor.indexing import TensorScatterElements, TensorScatterUpdate
from mspy.primitives.tensor.shape import BroadcastTo


def overwriting_nodes(graph: Graph, feeds: Mapping[int, int]) -> set[Node]:
    found: set[Node] = set()
    for position, source in feeds.items():
        y: Value | None = graph.outputs[position]
        chain = []
        while y and (node := y.producer) and _overwrites(node):
            chain.append(node)
            y = node.inputs[0]
        if y is graph.inputs[source]:
            found.update(chain)
    return found


def _overwrites(node: Node) -> bool:
    op = node.op
    return isinstance(op, TensorScatterElements | TensorScatterUpdate) and op.reduction == "none"


def lower_overwriting(
    tensors: dict[Value, DeviceValue],
    b: Emitter,
    op: Operator,
    x: DeviceValue,
    indices: DeviceValue,
    updates: DeviceValue,
) -> DeviceValue:
    """A rule, once it is given the tensors."""
    node, axis = b.node, op.axis % x.rank if isinstance(op, TensorScatterElements) else None
    spread = node.inputs[1] and node.inputs[1].producer
    if axis is not None and spread and isinstance(spread.op, BroadcastTo) and spread.inputs[0]:
        compact = fetch(tensors, spread.inputs[0])
        indices = b.reshape(compact, (1,) * (x.rank - compact.rank) + compact.shape)
    if indices.dtype not in (INT32, INT64):
        indices = b.cast(indices, INT64)
    update = Update(axis=axis, rounds=bool(node.origins))
    return b.emit(update, [x, indices, updates], x.shape)
