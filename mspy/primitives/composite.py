"""Batching rules that lean on those of other operators."""

from typing import Any

from mspy.ir import Graph, Value
from mspy.primitives.batching import Batched, NoBatchingRule, batch_size
from mspy.primitives.build import Builder, Operand
from mspy.primitives.op import Op
from mspy.primitives.shape import merge_leading, reshape


def batch_call(op: Op, *inputs: Batched | None) -> tuple[Batched, ...]:
    """Emit an operator over inputs of which any, or none, are mapped."""
    if not any(x and x.mapped for x in inputs):
        return tuple(Batched(y, None) for y in op.multi(*(x and x.value for x in inputs)))
    result = op.batch(*inputs)
    return (result,) if isinstance(result, Batched) else result


def batch_decomposed(op: Op, *inputs: Batched | None) -> tuple[Batched, ...]:
    """Decompose an operator for one sample, and batch each of the parts."""
    sample = Graph()
    arguments = [x and sample.add_input("", x.type) for x in inputs]
    with Builder(sample):
        results = op.decompose(*arguments)
    if results is None:
        raise NoBatchingRule
    known: dict[Value | None, Any] = {None: None, **dict(zip(arguments, inputs, strict=True))}
    for node in sample.nodes:
        assert isinstance(node.op, Op)
        operands = [x and (known.get(x) or Batched(x, None)) for x in node.inputs]
        known.update(zip(node.outputs, batch_call(node.op, *operands), strict=False))
    return tuple(known[y] for y in (results if isinstance(results, tuple) else (results,)))


def batch_merged(op: Op, x: Batched, *settings: Operand) -> tuple[Batched, ...]:
    """For an operator that treats axis 0 as a batch already: make the mapped axis part of it."""
    results = op.multi(merge_leading(x.at(0)), *settings)
    return tuple(Batched(reshape(y, (batch_size(x), x.shape[0], *y.shape[1:])), 0) for y in results)
