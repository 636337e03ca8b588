"""The graph with some of its layers in int8."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from mspy.cann.dialect.naming import name_uniquely
from mspy.cann.dialect.quantised import on_the_cube
from mspy.checking.subject import all_nodes
from mspy.ir import Array, Graph, Node, Value
from mspy.ir.dtypes import FLOAT32
from mspy.passes.legalise import builder_at
from mspy.passes.rewriting import working_copy
from mspy.porting.quantising.absorbing import Absorbers
from mspy.porting.quantising.products import Layer, WeightProduct
from mspy.porting.quantising.quantiser import Quantiser, along
from mspy.porting.quantising.rounding import ByteWeight
from mspy.primitives.math.arithmetic import Add, Mul
from mspy.primitives.math.products import MatMul
from mspy.primitives.nn.ascend_int8 import AscendQuant


class LayerPlan(NamedTuple):
    """A layer in int8. It does not depend on which other layers are."""

    layer: Layer
    quantiser: Quantiser
    absorbers: Absorbers | None
    weights: tuple[ByteWeight, ...]

    @property
    def needs_mul(self) -> bool:
        return self.quantiser.factors is not None and self.absorbers is None

    @property
    def needs_add(self) -> bool:
        absorbed = self.absorbers is not None and self.absorbers.take_shifts
        return self.quantiser.shifts is not None and not absorbed


def with_plans(graph: Graph, plans: Sequence[LayerPlan]) -> Graph:
    if not plans:
        return graph
    graph = working_copy(graph)
    nodes = {node.name: node for node in all_nodes(graph)}
    weights = {
        name: weight for x in plans for name, weight in zip(x.layer.names, x.weights, strict=True)
    }
    for plan in plans:
        _absorb(plan, nodes, weights)
    for plan in plans:
        x = _quantised(plan, nodes[plan.layer.name])
        for product in plan.layer.products:
            _replace(nodes[product.name], product, x, weights[product.name])
    old = set(nodes.values())
    name_uniquely(graph, {node for node in all_nodes(graph) if node not in old})
    return graph


def _absorb(plan: LayerPlan, nodes: dict[str, Node], weights: dict[str, ByteWeight]) -> None:
    factors, shifts = plan.quantiser.factors, plan.quantiser.shifts
    if factors is None or plan.absorbers is None:
        return
    for edit in plan.absorbers.edits:
        if (old := weights.get(edit.node)) is None:
            edit.apply(nodes[edit.node], factors, shifts)
        elif edit.operand == 1:
            weights[edit.node] = ByteWeight(old.weight, old.scales * factors, old.bias * factors)
    first = plan.absorbers.edits[0].node
    if shifts is not None and not plan.needs_add and first in weights:
        weights[first] = weights[first]._replace(bias=weights[first].bias + shifts)


def _quantised(plan: LayerPlan, reader: Node) -> Value:
    quantiser, x = plan.quantiser, reader.inputs[0]
    assert x is not None
    steps = [("factors", Mul(), quantiser.factors)] * plan.needs_mul
    steps += [("shifts", Add(), quantiser.shifts)] * plan.needs_add  # type: ignore[list-item]
    with builder_at(reader) as builder:
        for suffix, op, vector in steps:
            assert vector is not None
            builder.name = f"{reader.name}.{suffix}"
            x = op(x, along(vector, quantiser.axis).astype(x.dtype))
        builder.name = f"{reader.name}.quant"
        return AscendQuant(scale=quantiser.scale, offset=float(quantiser.offset))(x)


def _replace(node: Node, product: WeightProduct, x: Value, rounded: ByteWeight) -> None:
    joined = isinstance(product.op, MatMul) and _joins_next_add(node.output, rounded.bias)
    bias = None if joined else rounded.bias
    with builder_at(node):
        y = on_the_cube(node.name, product.op, x, rounded.weight, _uncut(rounded.scales), bias)
    y.name = node.output.name
    node.output.replace_uses(y)
    assert node.graph is not None
    node.graph.remove(node)


def _joins_next_add(y: Value, bias: Array) -> bool:
    """A MatMul's own bias stands in an Add, which can take the correction too."""
    if y.use_count > 1 or not y.users or type((add := y.users[0]).op) is not Add:
        return False
    inputs: Iterable[Value] = filter(None, add.inputs)
    if (own := next((x.constant for x in inputs if x.constant is not None), None)) is None:
        return False
    add.set_inputs([y, Value.of(np.asarray(own + bias, y.dtype))])
    return True


def _uncut(scales: Array) -> Array:
    """The nearest with 10 bits of mantissa, which the dequantiser then has nothing to cut from."""
    bits = scales.astype(FLOAT32).view(np.uint32)
    return np.asarray((bits + np.uint32(0x1000)) & np.uint32(0xFFFFE000)).view(FLOAT32)
