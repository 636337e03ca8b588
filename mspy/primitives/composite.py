"""Batching rules and kernels that lean on those of other operators."""

import functools
from collections.abc import Sequence
from typing import Any

from mspy.ir import Array, Graph, TensorType, Value, run_graph
from mspy.primitives.batching import Batched, NoBatchingRule, batch_size
from mspy.primitives.build import Builder, Operand
from mspy.primitives.op import Op
from mspy.primitives.operands import narrowed, widened
from mspy.primitives.shape import merge_leading, reshape


def batch_call(op: Op, *inputs: Batched | None) -> tuple[Batched, ...]:
    """Emit an operator over inputs of which any, or none, are mapped."""
    if not any(x and x.mapped for x in inputs):
        return tuple(Batched(y, None) for y in op.multi(*(x and x.value for x in inputs)))
    result = op.batch(*inputs)
    return (result,) if isinstance(result, Batched) else result


def batch_decomposed(op: Op, *inputs: Batched | None) -> tuple[Batched, ...]:
    """Decompose an operator for one sample, and batch each of the parts."""
    sample = _decomposition(op, tuple(x and x.type for x in inputs))
    known: dict[Value, Batched] = dict(zip(sample.inputs, filter(None, inputs), strict=True))
    for node in sample.nodes:
        assert isinstance(node.op, Op)
        operands = [x and (known.get(x) or Batched(x, None)) for x in node.inputs]
        known.update(zip(node.outputs, batch_call(node.op, *operands), strict=False))
    return tuple(known.get(y) or Batched(y, None) for y in sample.outputs)


def batch_merged(op: Op, x: Batched, *settings: Operand) -> tuple[Batched, ...]:
    """For an operator that treats axis 0 as a batch already: make the mapped axis part of it."""
    results = op.multi(merge_leading(x.at(0)), *settings)
    return tuple(Batched(reshape(y, (batch_size(x), x.shape[0], *y.shape[1:])), 0) for y in results)


class Composite(Op, family=True):
    """An operator whose kernel and batching rule are its decomposition."""

    propagates = False

    def kernel(self, *inputs: Array | None) -> tuple[Array, ...]:
        expected = self.result_types(_types_of(inputs))
        wide = [None if x is None else widened(x) for x in inputs]
        results = run_graph(
            _remembered_decomposition(self, _types_of(wide)), [x for x in wide if x is not None]
        )
        pairs: Any = zip(results, expected, strict=True)
        return tuple(narrowed(y, kind.dtype) for y, kind in pairs)

    def batch(self, *inputs: Batched | None) -> tuple[Batched, ...]:
        return batch_decomposed(self, *inputs)


def _types_of(arrays: Sequence[Array | None]) -> tuple[TensorType | None, ...]:
    return tuple(None if x is None else TensorType(x.dtype, x.shape) for x in arrays)


def _decomposition(op: Op, types: tuple[TensorType | None, ...]) -> Graph:
    graph = Graph()
    with Builder(graph):
        results = op.decompose(*(kind and graph.add_input("", kind) for kind in types))
    if results is None:
        raise NoBatchingRule
    outputs = results if isinstance(results, tuple) else (results,)
    graph.set_outputs(outputs, map(str, range(len(outputs))))
    return graph


_remembered_decomposition = functools.lru_cache(maxsize=64)(_decomposition)
