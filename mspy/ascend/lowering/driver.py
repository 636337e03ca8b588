"""Walks a typed graph of static shapes, and lowers each node by its rule."""

import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Final, cast

from mspy.ascend.graph import DeviceGraph, Notes, nodes_of
from mspy.ascend.host import Declined, Exchange, HostCall, HostWork
from mspy.ascend.lowering._walk import LoweringWalk, fetch, has_buffers, is_plannable, type_of
from mspy.ascend.lowering.builder import Emitter
from mspy.ascend.lowering.dispatch import rule_of
from mspy.ascend.lowering.overwriting import lower_overwriting, overwriting_nodes
from mspy.ascend.patterns import FUSIONS, Fusion, fuse_patterns
from mspy.ascend.summary import Fallback, fallbacks_of
from mspy.ir import Graph, Node, Value
from mspy.primitives.contrib.family import Contributed, is_uncovered
from mspy.primitives.foreign import Foreign
from mspy.primitives.tensor.collectives import Collective
from mspy.support.errors import UnsupportedError

_LISTED: Final = 10
_STATIC_HINT: Final = (
    "a compiled program holds numeric tensors of fixed shape. Cut that part off the model, or "
    "run it exactly with `mspy run`"
)


class CompileError(UnsupportedError):
    """Some nodes can run on neither the AI Core nor the AI CPU.

    `nodes` lists them all, and `fallbacks` those that would have gone to the AI CPU.
    """

    def __init__(self, nodes: Sequence[Fallback], fallbacks: Sequence[Fallback] = ()) -> None:
        lines = [f"`{node.node}` ({node.operator}): {node.reason}" for node in nodes]
        if len(lines) > 1:
            more = [f"and {len(lines) - _LISTED} more"] if len(lines) > _LISTED else []
            lines = [f"{len(lines)} nodes cannot be compiled:", *lines[:_LISTED], *more]
        super().__init__("\n  ".join(lines), hint=nodes[0].hint, node=nodes[0].node)
        self.nodes, self.fallbacks = tuple(nodes), tuple(fallbacks)


def lower(
    graph: Graph, feeds: Mapping[int, int] | None = None, fusions: Collection[Fusion] = FUSIONS
) -> DeviceGraph:
    """The graph in kernels and in the model's dtypes, whatever the chip and the precision mode.

    `feeds` has the position of the input that each output feeds, if it does.
    """
    if stray := next((value for value in graph.inputs if not _is_plannable(value)), None):
        raise UnsupportedError(f"the input `{stray.name}` is {stray.type}", hint=_STATIC_HINT)
    graph, fused = fuse_patterns(graph, fusions)
    lowering = _Lowering(graph, feeds or {}, fusions)
    lowered = lowering.graph
    for value in graph.outputs:
        if not _is_plannable(value):
            lowering.refuse_source_of(value)
    if lowering.refused:
        raise CompileError(list(lowering.refused.values()), fallbacks_of(lowered.nodes))
    outputs = dict(zip(graph.output_names, graph.outputs, strict=True))
    lowered.set_outputs([fetch(lowering.tensors, y) for y in outputs.values()], outputs)
    lowered.source = Notes([y.type for y in lowered.outputs], lowering.sections)
    lowered.source.fused = fused | lowering.fused
    return lowered


def unknown_operator(node: Node) -> Fallback | None:
    if not is_uncovered(node) and (not isinstance(node.op, Foreign) or node.op.is_standard):
        return None
    hint = "export the model with standard ONNX operators, or register this one"
    return _fallback(node, "the operator is unknown", hint)


def _is_plannable(value: Value) -> bool:
    return is_plannable(value.type)


class _Lowering(LoweringWalk):
    def __init__(self, model: Graph, feeds: Mapping[int, int], fusions: Collection[Fusion]) -> None:
        super().__init__(DeviceGraph(model.name), fusions)
        self.model, self.overwriting = model, overwriting_nodes(model, feeds)
        self.refused: dict[Node, Fallback] = {}
        self.graph.inputs = [fetch(self.tensors, value) for value in model.inputs]
        rules = {op: rule_of(type(op)) for op in model.distinct_ops}
        odd = nodes_of(cast(DeviceGraph, model), Contributed | Foreign | Collective)
        self.walk(model, rules, {*self.overwriting, *odd})

    @functools.cached_property
    def order(self) -> dict[Node, int]:
        return {node: position for position, node in enumerate(self.model.nodes)}

    def add_special(self, node: Node) -> None:
        read, inputs = [y for y in node.outputs if y.use_count], list(filter(None, node.inputs))
        if unknown := unknown_operator(node):
            self.refused[node] = unknown
        elif isinstance(node.op, Collective) and all(map(_is_plannable, node.outputs)):
            work = HostWork([node], {x: x.tensor for x in inputs}, [node.output])
            self.call([node], Exchange(hosted=work), inputs, [node.output])
        elif not has_buffers(node):
            if node.op.effectful or any(map(_is_plannable, read)):
                self.add_to_host(node, Declined("it works on values of no fixed size"))
        elif node in self.overwriting:
            self.add(node, functools.partial(lower_overwriting, self.tensors))
        else:
            self.add(node, rule_of(type(node.op)))

    def call(
        self, nodes: list[Node], op: HostCall, inputs: list[Value], outputs: list[Value]
    ) -> None:
        b = Emitter(self.graph, nodes[-1])
        results = b.add(op, [fetch(self.tensors, x) for x in inputs], list(map(type_of, outputs)))
        b.added[0].origins = tuple(origin for node in nodes for origin in node.origins)
        self.close(b, dict(zip(outputs, results, strict=True)))

    def add_to_host(self, last: Node, why: Declined) -> None:
        """One step for the node, and for all that it needs which no buffer can hold."""
        nodes = self.with_unplannable_sources(last)
        made = [y for node in nodes for y in node.outputs]
        read = dict.fromkeys(x for node in nodes for x in node.inputs if x and x not in made)
        if any(node in self.refused for node in nodes):
            return
        if stray := next((x for x in read if not _is_plannable(x)), None):
            self.refuse(last, f"its input `{stray.name}` is {stray.type}")
            return
        results = [y for y in last.outputs if _is_plannable(y)]
        work = HostWork(nodes, {x: x.tensor for x in read}, results, why)
        self.call(nodes, HostCall(hosted=work), list(read), results)

    def with_unplannable_sources(self, last: Node) -> list[Node]:
        found, pending = {last}, [last]
        while pending:
            for value in filter(None, pending.pop().inputs):
                if not _is_plannable(value) and value.producer and value.producer not in found:
                    found.add(value.producer)
                    pending.append(value.producer)
        return sorted(found, key=self.order.__getitem__)

    def refuse_source_of(self, output: Value) -> None:
        """Name the node at which an output's shape stopped being known."""
        if output.producer is None:
            raise UnsupportedError(
                f"the output `{output.name}` is {output.type}", hint=_STATIC_HINT
            )
        nodes = self.with_unplannable_sources(output.producer)
        if not any(node in self.refused for node in nodes):
            loose = next(y for y in nodes[0].outputs if not _is_plannable(y))
            self.refuse(nodes[0], f"it gives {loose.type}, and an output of the model follows suit")

    def refuse(self, node: Node, reason: str) -> None:
        self.refused[node] = _fallback(node, reason, _STATIC_HINT)


def _fallback(node: Node, reason: str, hint: str) -> Fallback:
    return Fallback(node.name, node.op_type, reason, hint)
