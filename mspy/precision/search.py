"""The search for a small set of nodes whose float32 mends the model.

It starts from the nodes whose ranges float16 cannot hold, widens the set until the model passes,
and then drops whatever the model passes without. Every step is proved by emulating.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Final

from mspy.ascend import kinds
from mspy.ir import Graph, Node
from mspy.ir.dtypes import FLOATS, HALVES
from mspy.precision.lockstep import Reading
from mspy.precision.metrics import FLOAT16_LEAST_NORMAL, FLOAT16_MAX
from mspy.precision.placement import Placement
from mspy.support.progress import track

# A fix that uses all of the allowance would fail on the next input, or on a real chip.
_HEADROOM: Final = 0.9
_NOTABLE_ERROR: Final = 0.005  # Ten times what rounding to float16 does.

Unit = tuple[Node, ...]  # Nodes that one kernel computes, and so are kept together.
Kept = frozenset[Unit]
Step = Callable[[Node], Iterable[Node]]


class Search:
    def __init__(
        self,
        graph: Graph,
        readings: Mapping[Node, Reading],
        placement: Placement,
        trial: Callable[[list[str]], float],
    ) -> None:
        """`trial` emulates with some nodes kept, and gives the share of the allowance used."""
        self._nodes, self._readings, self._placement = graph.nodes, readings, placement
        self._order = {node: position for position, node in enumerate(self._nodes)}
        self._trial, self._shares = trial, dict[Kept, float]()
        self._unit_of: dict[Node, Unit] = {}
        self._cube: set[Unit] = set()
        for op in placement.ops:
            unit = tuple(placement.origins(op))
            lowered = any(dtype in HALVES for dtype in (op.output.dtype, *op.takes))
            wide = any(
                _is_wide(value.type)
                for node in unit
                for value in (*filter(None, node.inputs), *node.outputs)
            )
            if lowered and wide and not all(map(placement.passes_on, unit)):
                self._unit_of.update(dict.fromkeys(unit, unit))
                if op.kind in kinds.CUBE:
                    self._cube.add(unit)
        self._from_inputs = self._joined((n for x in graph.inputs for n in x.users), _users)
        self._to_outputs = self._joined((y.producer for y in graph.outputs), _producers)

    def run(self) -> list[str] | None:
        """The names to keep, or None if even keeping all does not pass."""
        kept = None
        for candidate in self._candidates():
            if self._share(candidate) < (_HEADROOM if kept is not None else 1):
                kept = candidate
            if kept is not None and self._share(kept) < _HEADROOM:
                break
        if kept is None:
            return None
        allowed = _HEADROOM if self._share(kept) < _HEADROOM else 1.0
        kept = self._pruned(kept, [{unit} for unit in kept & self._cube], allowed)
        kept = self._pruned(kept, self._groups(kept), allowed)
        kept = self._pruned(kept, [{unit} for unit in kept], allowed)
        while (fewer := self._pruned(kept, self._groups(kept), allowed)) != kept:
            kept = fewer
        return self.names(kept)

    def names(self, kept: Kept) -> list[str]:
        """The nodes of the units, and those between them, which must not round either."""
        nodes = {node for unit in kept for node in unit}
        after, before = self._reach(nodes, _users), self._reach(nodes, _producers)
        between = after & (before | self._to_outputs) | before & self._from_inputs
        for node in after | before:
            magnitude = self._readings[node].magnitude or 1
            strained = not FLOAT16_LEAST_NORMAL <= magnitude <= FLOAT16_MAX
            if _is_wide(node.output.type) and (node in between or strained):
                nodes.add(node)
        return list(dict.fromkeys(node.name for node in sorted(nodes, key=self._order.__getitem__)))

    def _share(self, kept: Kept) -> float:
        if kept not in self._shares:
            self._shares[kept] = self._trial(self.names(kept))
        return self._shares[kept]

    def _candidates(self) -> Iterator[Kept]:
        """Ever larger sets."""
        strained = {node for node in self._nodes if self._is_strained(node)}
        yield self._units(strained)
        near = strained | {node for node in self._nodes if self._is_noisy(node)}
        for _ in range(3):
            near |= self._neighbours(near, _producers) | self._neighbours(near, _users)
            yield self._units(near)
        everything = self._units(self._nodes)
        yield everything - self._cube | self._units(strained)
        yield everything

    def _is_strained(self, node: Node) -> bool:
        """Whether it reads or gives values that float16 cannot hold."""
        reading = self._readings[node]
        sizes = [
            reading.magnitude,
            *(self._readings[other].magnitude for other in _producers(node)),
        ]
        tiny = any(0 < size < FLOAT16_LEAST_NORMAL for size in sizes)
        lost = reading.underflowed and (reading.own_error or 0) > _NOTABLE_ERROR
        return bool(
            reading.overflowed
            or tiny
            or lost
            or max(reading.largest_input[0], reading.magnitude) > FLOAT16_MAX
        )

    def _is_noisy(self, node: Node) -> bool:
        reading = self._readings[node]
        error = reading.error_in_range or 0
        return (reading.own_error or 0) > _NOTABLE_ERROR or error > max(
            _NOTABLE_ERROR, 3 * reading.inputs_error
        )

    def _units(self, nodes: Iterable[Node]) -> Kept:
        return frozenset(self._unit_of[node] for node in nodes if node in self._unit_of)

    def _reach(self, nodes: Iterable[Node], step: Step) -> set[Node]:
        """The nodes that only pass values on, and lead from these in one direction."""
        found, pending = set[Node](), list(nodes)
        while pending:
            for other in step(pending.pop()):
                if other not in found and self._placement.passes_on(other):
                    found.add(other)
                    pending.append(other)
        return found

    def _joined(self, ends: Iterable[Node | None], step: Step) -> set[Node]:
        """The nodes that pass values on from the graph's inputs, or to its outputs."""
        found = {node for node in ends if node and self._placement.passes_on(node)}
        return found | self._reach(found, step)

    def _neighbours(self, nodes: Collection[Node], step: Step) -> set[Node]:
        return {other for node in (*nodes, *self._reach(nodes, step)) for other in step(node)}

    def _groups(self, kept: Kept) -> list[set[Unit]]:
        """The connected parts of the set. A value stays float32 only within one."""
        left, groups = set(kept), []
        while left:
            group = {left.pop()}
            frontier = set(group)
            while frontier:
                nodes = [node for unit in frontier for node in unit]
                near = self._neighbours(nodes, _producers) | self._neighbours(nodes, _users)
                frontier = left & self._units(near)
                group, left = group | frontier, left - frontier
            groups.append(group)
        return groups

    def _pruned(self, kept: Kept, parts: Sequence[set[Unit]], allowed: float) -> Kept:
        """Drop each part that the model passes without, trying many at once while that works.

        Parts of the same operators stand together, since layers that look alike behave alike.
        """

        def look(part: set[Unit]) -> tuple[list[str], int]:
            nodes = [node for unit in part for node in unit]
            return sorted(node.op_type for node in nodes), -min(map(self._order.__getitem__, nodes))

        parts, stride, done = sorted(parts, key=look), 1, 0
        for position in track(range(len(parts)), f"trying without each of {len(parts)} parts"):
            while position == done:
                rest = kept.difference(*parts[done : done + stride])
                if self._share(rest) < allowed:
                    kept, done, stride = rest, done + stride, stride * 2
                elif stride == 1:
                    done += 1
                else:
                    stride = max(stride // 4, 1)
        return kept


def _is_wide(kind: object) -> bool:
    dtype = getattr(kind, "dtype", None)
    return dtype in FLOATS and dtype not in HALVES


def _users(node: Node) -> Iterator[Node]:
    return (user for value in node.outputs if _is_wide(value.type) for user in value.users)


def _producers(node: Node) -> Iterator[Node]:
    return (x.producer for x in node.inputs if x and x.producer and _is_wide(x.type))
