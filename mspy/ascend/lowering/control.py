"""If and Loop of static shapes become regions. A Scan becomes a Loop first."""

from collections.abc import Mapping, Sequence

import numpy as np

from mspy.ascend.cleaning import cleaned
from mspy.ascend.flow.regions import Bodies, Branching, Looping
from mspy.ascend.graph import DeviceGraph, DeviceValue, model_type
from mspy.ascend.host import Declined
from mspy.ascend.lowering._walk import is_plannable
from mspy.ascend.lowering.builder import Emitter
from mspy.ascend.lowering.dispatch import lowers
from mspy.ascend.lowering.driver import lower
from mspy.ir import Graph, TensorType, Value
from mspy.ir.dtypes import BOOL, INT64
from mspy.passes.inference import infer
from mspy.primitives.control.flow import If, Loop
from mspy.primitives.control.state import Parameter
from mspy.support.errors import Error


@lowers(If)
def branch(
    b: Emitter, op: If, condition: DeviceValue, *arguments: DeviceValue
) -> Sequence[DeviceValue]:
    (first, first_reads), (second, second_reads) = (
        _closed(graph, [], arguments) for graph in (op.then_branch, op.else_branch)
    )
    if _types(first.outputs) != _types(second.outputs):
        raise Declined("its branches give results of different shapes")
    bodies = Bodies(_lowered(b, first, {}), _lowered(b, second, {}))
    inputs = [condition, *first_reads, *second_reads]
    return b.add(Branching(bodies=bodies), inputs, bodies.graphs[0].source.returns)


@lowers(Loop)
def loop(
    b: Emitter,
    op: Loop,
    count: DeviceValue | None = None,
    condition: DeviceValue | None = None,
    *rest: DeviceValue,
) -> Sequence[DeviceValue]:
    shapes, firsts = b.shapes, rest[: op.carried]
    condition = condition or b.constant(True, BOOL)
    rank = condition.rank if op.condition_rank is None else op.condition_rank
    ends = [TensorType(INT64, (1,) * op.counter_rank), TensorType(BOOL, (1,) * rank)]
    body, captures = _closed(op.body, ends + _types(firsts), rest[op.carried :])
    if _types(body.outputs[1 : 1 + op.carried]) != _types(firsts):
        raise Declined("the shapes of what it carries change between trips")
    if len(shapes) != len(body.outputs) - 1:
        raise Declined("the number of rows that it stacks is known only at run time")
    if not all(map(all, shapes)):
        raise Declined("one of its results is empty")

    trips = shapes[op.carried][0] if len(shapes) > op.carried else None
    goes_on = body.outputs[0] is body.inputs[1] or _is_true(body.outputs[0])
    if count and count.constant is not None and goes_on and _is_true(condition):
        trips = max(count.constant.item(), 0)
    lowered = _lowered(b, body, {position: position + 1 for position in range(1, 1 + op.carried)})
    inputs = [count or b.constant(np.iinfo(INT64).max, INT64), condition, *firsts, *captures]
    outputs = [
        model_type(shape, y.dtype) for shape, y in zip(shapes, body.outputs[1:], strict=True)
    ]
    return b.add(Looping(bodies=Bodies(lowered), carried=op.carried, trips=trips), inputs, outputs)


def _is_true(condition: Value) -> bool:
    return condition.constant is not None and bool(condition.constant.item())


def _types(values: Sequence[Value]) -> list[TensorType]:
    return [TensorType(x.dtype, x.shape) for x in values]


def _closed(
    subgraph: Graph, leading: Sequence[TensorType], captures: Sequence[DeviceValue]
) -> tuple[Graph, list[DeviceValue]]:
    """A cleaned copy that holds the constants among its captures, and the others that it reads."""
    if _has_parameter(subgraph):
        raise Declined("it uses a parameter that the model writes to")
    body = Graph(subgraph.name, subgraph.opset)
    names = (x.name for x in subgraph.inputs)
    given = [body.add_input(next(names), kind) for kind in leading]
    for x, kind, name in zip(captures, _types(captures), names, strict=True):
        given.append(
            body.add_input(name, kind) if x.constant is None else Value.of(x.constant, name)
        )
    results = body.splice(subgraph, given)
    body.set_outputs(results, [f"{body.name}:{position}" for position in range(len(results))])
    try:
        body = cleaned(infer(body))
    except Error as error:
        raise Declined(f"in its subgraph, {error.message}", error.hint or "") from None
    if not all(is_plannable(y.type) for y in body.outputs):
        raise Declined("its subgraph gives a result of no fixed size")
    inner = body.inputs[len(leading) :]
    pairs = zip(inner, (x for x in captures if x.constant is None), strict=True)
    read = {value: x for value, x in pairs if value.use_count}
    body.inputs = [*body.inputs[: len(leading)], *read]
    if any(0 in x.shape for x in (*body.inputs, *body.outputs)):
        raise Declined("its subgraph takes or gives an empty array")
    return body, list(read.values())


def _has_parameter(graph: Graph) -> bool:
    operators = [node.op for node in graph.nodes]
    return any(
        isinstance(op, Parameter) or any(map(_has_parameter, op.subgraphs)) for op in operators
    )


def _lowered(b: Emitter, body: Graph, feeds: Mapping[int, int]) -> DeviceGraph:
    try:
        lowered = lower(body, feeds, b.fusions)
    except Error as error:
        raise Declined(f"in its subgraph, {error.message}", error.hint or "") from None
    b.fused |= lowered.source.fused
    return lowered
