"""The branches and loop bodies that no sample entered, and whether other inputs could."""

from collections.abc import Iterator, Sequence
from typing import Final, NamedTuple

from mspy.checking.measures.anatomy import moved_inputs
from mspy.checking.samples import Feeder
from mspy.checking.subject import all_nodes
from mspy.checking.unfolding import Unfolded
from mspy.ir import Expr, Graph, Node, TensorType, Value, dims
from mspy.passes.inference import infer
from mspy.primitives.control.flow import Call, If, Loop
from mspy.primitives.math.cast import Cast
from mspy.primitives.tensor.shape import Shape, Size
from mspy.support.errors import ModelError

_CHANCE: Final = frozenset({""})  # No input has this name.


class Gap(NamedTuple):
    """A subgraph that computes, was never emulated, and may yet run."""

    node: Node
    part: str  # "then_branch", "else_branch" or "body".
    inputs: tuple[str, ...]  # Those of the model that decide whether it does.


class _Sway(NamedTuple):
    """The free inputs that can change a value's elements, and those that can change its shape."""

    elements: frozenset[str] = frozenset()
    shape: frozenset[str] = frozenset()

    def join(self, other: "_Sway") -> "_Sway":
        return _Sway(self.elements | other.elements, self.shape | other.shape)


class Reach:
    """Bound inputs are fixed, and so are shapes, unless they are compiled as ranges."""

    def __init__(self, graph: Graph, feeder: Feeder) -> None:
        self._graph, self._feeder = graph, feeder
        self._entered: set[Graph] = set()
        self._sized: set[Node] = set()  # Their operands' elements set their results' shapes.
        self._deciders: dict[Node, frozenset[str]] = {}

    def note(self, unfolded: Unfolded) -> None:
        self._entered |= unfolded.entered
        self._sized.update(d.question[0][0] for d in unfolded.decisions if d.kind == "size")

    def gaps(self) -> list[Gap]:
        if not (missed := list(self._missed(self._graph))):
            return []
        self._walk(self._graph, [self._of_input(x) for x in self._graph.inputs])
        return [
            Gap(node, part, tuple(sorted(deciders - _CHANCE)))
            for node, part in missed
            if (deciders := self._deciders.get(node)) and self._fits(getattr(node.op, part))
        ]

    def _missed(self, graph: Graph) -> Iterator[tuple[Node, str]]:
        for node in graph.nodes:
            if node.op.subgraphs and isinstance(node.op, If | Loop | Call):
                for part in ("then_branch", "else_branch") if isinstance(node.op, If) else ["body"]:
                    if (inner := getattr(node.op, part)) in self._entered:
                        yield from self._missed(inner)
                    elif any(map(_computes, all_nodes(inner))):
                        yield node, part

    def _fits(self, graph: Graph) -> bool:
        """Whether it can take the shapes of any sample."""
        feeder, names = self._feeder, {node.name for node in all_nodes(graph)}
        for shapes in feeder.fed_shapes:
            try:
                infer(feeder.graph, dict(zip(feeder.types, shapes, strict=True)))
            except ModelError as error:
                if error.node in names:
                    continue
            return True
        return feeder.shapes.has_ranges

    def _of_input(self, x: Value) -> _Sway:
        own, none = frozenset({x.name}), frozenset[str]()
        ranged = self._feeder.shapes.has_ranges and not _is_static(self._feeder.types[x.name])
        shape = own if ranged else none
        return _Sway(shape if x.name in self._feeder.bound else own, shape)

    def _walk(self, graph: Graph, given: Sequence[_Sway]) -> list[_Sway]:
        sways: dict[Value | None, _Sway] = dict(zip(graph.inputs, given, strict=True))
        for node in graph.nodes:
            results = self._results(node, [sways.get(x, _Sway()) for x in node.inputs])
            for y, sway in zip(node.outputs, results, strict=False):
                sways[y] = self._narrowed(sway, y)
        return [sways.get(y, _Sway()) for y in graph.outputs]

    def _results(self, node: Node, given: list[_Sway]) -> list[_Sway]:
        op = node.op
        if isinstance(op, If):
            return self._branched(node, op, given)
        if isinstance(op, Loop):
            return self._looped(node, op, given)
        if isinstance(op, Call):
            return self._walk(op.body, [s for s, x in zip(given, node.inputs, strict=True) if x])
        elements = frozenset[str]().union(*(x.elements for x in given), () if op.pure else _CHANCE)
        shape = frozenset[str]().union(*(x.shape for x in given))
        if isinstance(op, Shape | Size):
            return [_Sway(shape)]
        return [_Sway(elements, elements if node in self._sized else shape)] * len(node.outputs)

    def _branched(self, node: Node, op: If, given: list[_Sway]) -> list[_Sway]:
        self._deciders[node] = deciders = given[0].elements
        results = [_Sway(deciders, deciders)] * len(node.outputs)
        for branch in op.subgraphs:
            if deciders or branch in self._entered:
                results = list(map(_Sway.join, results, self._walk(branch, given[1:])))
        return results

    def _looped(self, node: Node, op: Loop, given: list[_Sway]) -> list[_Sway]:
        self._deciders[node] = deciders = frozenset[str]().union(*(x.elements for x in given[:2]))
        state, captures = given[2 : 2 + op.carried], given[2 + op.carried :]
        while True:
            going, *results = self._walk(op.body, [_Sway(deciders), _Sway(), *state, *captures])
            # More trips give the carried values other elements, even where no input reaches them.
            trips = _Sway(deciders | going.elements, deciders | going.elements)
            later = [x.join(y).join(trips) for x, y in zip(state, results, strict=False)]
            if later == state and trips.elements == deciders:
                return [*state, *(y.join(trips) for y in results[op.carried :])]
            state, deciders = later, trips.elements

    def _narrowed(self, sway: _Sway, value: Value) -> _Sway:
        """Without what inference has shown to be fixed."""
        kind = value.type
        if not isinstance(kind, TensorType) or not kind.ranked:
            return sway
        if kind.items is not None and all(map(self._is_fixed, kind.items)):
            return _Sway()
        return _Sway(sway.elements) if all(map(self._is_fixed, kind.shape)) else sway

    def _is_fixed(self, dim: object) -> bool:
        if not isinstance(dim, Expr):
            return True
        return dims.is_known(dim) and not self._feeder.shapes.has_ranges


def _is_static(kind: object) -> bool:
    return isinstance(kind, TensorType) and kind.is_static


def _computes(node: Node) -> bool:
    """Moving elements cannot go wrong. An If or a Loop counts for the nodes inside it."""
    if isinstance(node.op, Shape | Size | If | Loop | Call):
        return False
    return isinstance(node.op, Cast) or not moved_inputs(node)
