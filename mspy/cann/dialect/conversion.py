"""Choosing the opset, and running the legaliser until nothing more can be mended."""

from collections.abc import Sequence
from typing import Final, NamedTuple

from mspy.cann.changes import Change
from mspy.cann.dialect.mending import spell
from mspy.cann.dialect.naming import name_parts, name_uniquely
from mspy.cann.dialect.obstacles import Breach, Dialect, op_type_of
from mspy.cann.dialect.placement import CoreDtypes
from mspy.cann.dialect.quantised import in_cann_int8
from mspy.cann.toolkit import Toolkit
from mspy.device.chips import Chip
from mspy.formats.onnx.restating import detach, restate_header
from mspy.formats.onnx.schema import GraphSource, SparseSource
from mspy.formats.onnx.spelling import OPSETS
from mspy.ir import Graph, Node, Value
from mspy.passes.defaults import frozen_defaults
from mspy.passes.folding import ConstantFolder, nested_graphs
from mspy.passes.inference import infer
from mspy.passes.legalise import legalise
from mspy.passes.rewriting import Rules, rewrite, working_copy
from mspy.passes.rules import control, no_ops, sequences
from mspy.primitives.contract.build import current_builder
from mspy.primitives.control.flow import Call
from mspy.support.memory import collector_paused

# The first with LayerNormalization, and the last whose reductions have their axes as attributes,
# which is where some parsers and ATC's fusions look for them.
_BEST_OPSET: Final = 17
_OLDEST_OPSET: Final = 11
_MOST_ROUNDS: Final = 8  # Folding may tell a trip count or a shape that a spelling waited for.
_TIDYING: Final = Rules(no_ops, control, sequences, portable=True)


class Converted(NamedTuple):
    graph: Graph
    changes: list[Change]


def in_dialect(graph: Graph, chip: Chip, toolkit: Toolkit) -> Converted:
    """A copy that computes the same, and that `save` writes as ATC wants it.

    What cannot be mended stays, for `examine` to list. If no opset that ATC parses can even hold
    such a node, the copy is of one that can, so that its file is valid.
    """
    with collector_paused():
        in_int8, quantising = in_cann_int8(graph)
        best = _best_conversion(in_int8, chip, toolkit)
        best.place_integers()
        renamed = name_uniquely(best.graph, best.parts)
        restate_header(best.graph)
    changes = [*_changes_to_the_whole(graph, best), *quantising, *best.changes()]
    if renamed:
        message = "ATC refuses a name that two nodes, or a node and an input, share: renamed"
        changes.append(Change("duplicate_names", renamed, message))
    return Converted(best.graph, changes)


class _Conversion:
    """One attempt, at one opset."""

    def __init__(self, graph: Graph, dialect: Dialect) -> None:
        self.dialect = dialect
        self.graph = working_copy(frozen_defaults(graph))
        nodes = _all_nodes(self.graph)
        same = graph.opset == dialect.opset and not any(isinstance(n.op, Call) for n in nodes)
        self._as_read = {node: node.inputs for node in nodes if same and node.source}
        self.parts: set[Node] = set()
        self.left: dict[Node, Breach] = {}
        self.stuck: list[Node] = []  # Those that no opset of ATC's can hold.
        self._mended: dict[tuple[str, str], dict[str, None]] = {}
        self._edits = 0
        detach(self.graph, dialect.opset)

    def obstacle(self, node: Node) -> Breach | None:
        return self.dialect.obstacle(node, self._as_read.get(node) == node.inputs)

    def run(self) -> "_Conversion":
        for rounds_left in reversed(range(_MOST_ROUNDS)):
            before = self._edits
            left = legalise(self.graph, lambda node: not self.obstacle(node), [self._spell])
            self.left = {node: why for node in left if (why := self.obstacle(node))}
            detach(self.graph, self.dialect.opset)
            if self._edits == before or not rounds_left:
                break
            rewrite(infer(self.graph), _TIDYING, ConstantFolder(self.graph))
        return self

    def _spell(self, node: Node) -> Sequence[Value] | None:
        obstacle = self.obstacle(node)
        assert obstacle is not None
        if (spelled := spell(node, obstacle)) is None:
            return None
        results, remedy = spelled
        if node not in self.parts:
            self._record(obstacle.rule, f"{obstacle.reason}: {remedy}", node)
        return self._adopted(node, results)

    def place_integers(self) -> None:
        placement = CoreDtypes(self.dialect.toolkit, self.dialect.chip)

        def moved(node: Node) -> Sequence[Value] | None:
            if (move := placement.move(node)) is None:
                return None
            if node not in self.parts:
                self._record(move.rule, move.reason, node)
            return self._adopted(node, placement.in_dtype(node, move.dtype))

        legalise(self.graph, lambda node: placement.move(node) is None, [moved])

    def _record(self, rule: str, message: str, node: Node) -> None:
        self._mended.setdefault((rule, message), {})[node.name] = None

    def _adopted(self, node: Node, results: Sequence[Value]) -> Sequence[Value]:
        added = current_builder().added
        name_parts(node, added, results)
        self.parts.update(added)
        self._edits += 1
        return results

    @property
    def shortfall(self) -> tuple[int, int]:
        return sum(why.invalid for why in self.left.values()), len(self.left)

    def would_gain_from(self, opset: int) -> bool:
        other = self.dialect._replace(opset=opset)
        return any(
            (then := other.obstacle(node)) is None
            or (then.rule, then.invalid) != (now.rule, now.invalid)
            for node, now in self.left.items()
        )

    def changes(self) -> list[Change]:
        return [Change(rule, tuple(nodes), why) for (rule, why), nodes in self._mended.items()]


def _best_conversion(graph: Graph, chip: Chip, toolkit: Toolkit) -> _Conversion:
    def at(opset: int) -> _Conversion:
        return _Conversion(graph, Dialect(opset, chip, toolkit, graph.opset is not None))

    newest = toolkit.newest_opset
    if graph.opset and _OLDEST_OPSET <= graph.opset <= newest:
        own = at(graph.opset)
        if not any(map(own.obstacle, _all_nodes(own.graph))):
            return own.run()
    first = min(_BEST_OPSET, newest)
    best = at(first).run()
    for opset in *range(first + 1, newest + 1), *range(first - 1, _OLDEST_OPSET - 1, -1):
        if best.would_gain_from(opset):
            best = min(best, at(opset).run(), key=lambda each: each.shortfall)
    stuck = [node for node, why in best.left.items() if why.invalid]
    for opset in [graph.opset] if graph.opset else OPSETS:
        if best.shortfall[0] and best.would_gain_from(opset):
            best = min(best, at(opset).run(), key=lambda each: each.shortfall[0])
    best.stuck = stuck
    return best


def _changes_to_the_whole(given: Graph, conversion: _Conversion) -> list[Change]:
    opset, newest = conversion.dialect.opset, conversion.dialect.toolkit.newest_opset
    changes = []
    if opset > newest:
        stuck = conversion.stuck
        kinds = ", ".join(sorted({op_type_of(node) for node in stuck}))
        message = f"the model is of opset {opset}: none that ATC parses can hold its {kinds}"
        changes.append(Change("opset_kept", tuple(node.name for node in stuck), message))
    elif given.opset is None:
        changes.append(Change("opset", (), f"ATC is given ONNX: written in opset {opset}"))
    elif given.opset != opset:
        why = f"ATC parses none after {newest}" if given.opset > newest else "ATC parses more of it"
        changes.append(Change("opset", (), f"opset {given.opset} became {opset}: {why}"))
    if isinstance(given.source, GraphSource):
        before, after = (set(each.source.model.opsets) for each in (given, conversion.graph))
        if dropped := ", ".join(sorted(before - after)):
            message = f"ATC refuses a model that imports a second domain: dropped {dropped}"
            changes.append(Change("one_opset_import", (), message))
    if calls := tuple(node.name for node in _all_nodes(given) if isinstance(node.op, Call)):
        changes.append(Change("no_functions", calls, "ATC does not read functions: inlined"))
    if defaults := ", ".join(f"`{x.name}`" for x in given.inputs if x.default is not None):
        message = f"ATC takes an input with a default for a constant: made {defaults} constant"
        changes.append(Change("initializer_inputs", (), message))
    constants = (value for each in nested_graphs(given) for value in each.constants)
    if any(isinstance(value.source, SparseSource) for value in constants):
        message = "ATC does not read sparse initializers: made dense"
        changes.append(Change("sparse_initializers", (), message))
    return changes


def _all_nodes(graph: Graph) -> list[Node]:
    return [node for each in nested_graphs(graph) for node in each.nodes]
