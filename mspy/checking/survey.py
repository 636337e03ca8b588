"""What all the samples showed at each node of the model, over every call and every trip."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, Final
from weakref import WeakSet

from mspy import kernels as k
from mspy.checking.exact import Results, run_wide
from mspy.checking.lockstep import SMALL, Reading
from mspy.checking.metrics import FLOAT16_MAX, is_float, largest_finite, value_range
from mspy.checking.placement import Placement
from mspy.checking.report import NodeReport
from mspy.checking.subject import Subject, all_nodes
from mspy.checking.unfolding import Site, Unfolded
from mspy.ir import DType, Graph, Node, Value
from mspy.ir.dtypes import FLOATS, HALVES

# A later one tells more.
_PLACES: Final = ("unreached", "folded", "free", "aicpu", "core", "nowhere")


class Entry:
    """One node of the model. Its neighbours are found across calls, branches and trips."""

    def __init__(self, node: Node, position: int) -> None:
        self.node, self.position, self.reading = node, position, Reading()
        self.place = _PLACES[0]
        self.dtype: DType | None = None
        self.reads: set[Entry] = set()
        # Its neighbours over values that the model has in float32, and could keep so.
        self.producers: set[Entry] = set()
        self.users: set[Entry] = set()
        self.is_wide = self.reads_input = self.gives_output = False
        self.passes_on = True
        self.unit: tuple[Entry, ...] = ()  # The nodes of its kernel, if keeping them widens it.
        self.on_cube = False
        self.unrounded = False  # Its result stays within a fused kernel, in no dtype of its own.

    @property
    def largest(self) -> float:
        """Of what it reads and gives."""
        read = (other.reading.magnitude for other in self.producers if not other.unrounded)
        return max(self.reading.magnitude, self.reading.largest_input[0], *read)

    @property
    def headroom(self) -> float | None:
        if self.dtype is None or self.unrounded or not self.largest:
            return None
        return math.log2(largest_finite(self.dtype)) - math.log2(self.largest)


class Survey:
    def __init__(self, subject: Subject) -> None:
        self._graph = subject.graph
        self.entries = {node: Entry(node, k) for k, node in enumerate(subject.nodes)}
        self._placed = WeakSet[Unfolded]()
        self._beyond: set[Entry] = set()
        self.has_news = False  # A node was reached, or passed float16's range, for the first time.

    def run_noting_ranges(self, site: Site, node: Node, arguments: list[Any]) -> Results:
        results, entry = run_wide(node, arguments), self.entries[site[0]]
        self.has_news |= entry.place == _PLACES[0]
        if is_float(y := results[0]) and (y.size <= SMALL or entry.place != "folded"):
            seen = Reading()
            seen.low, seen.high = value_range(y)
            self._absorb(entry, seen)
        return results

    def absorb(self, unfolded: Unfolded, readings: Mapping[Node, Reading], again: bool) -> None:
        """`again` if the sample was seen under another reading, and so must not count twice."""
        for node, reading in readings.items():
            self._absorb(self.entries[unfolded.sites[node][0]], reading, again)
        self.has_news = False

    def _absorb(self, entry: Entry, reading: Reading, again: bool = False) -> None:
        entry.reading.absorb(reading, again)
        if reading.magnitude > FLOAT16_MAX and entry not in self._beyond:
            self._beyond.add(entry)
            self.has_news = True

    def place(self, unfolded: Unfolded, placement: Placement) -> None:
        if unfolded in self._placed:
            return
        self._placed.add(unfolded)
        entry_of = {node: self.entries[site[0]] for node, site in unfolded.sites.items()}
        for node, entry in entry_of.items():
            entry.place = max(entry.place, placement.places[node], key=_PLACES.index)
            entry.dtype = placement.dtypes.get(node, entry.dtype)
            entry.unrounded = node in placement.unrounded
            entry.passes_on &= placement.passes_on(node)
            entry.is_wide |= _is_wide(node.output)
            entry.gives_output |= any(y.is_output for y in node.outputs)
            for x in filter(None, node.inputs):
                entry.reads_input |= x.producer is None and x.constant is None
                if x.producer and (source := entry_of[x.producer]) is not entry:
                    entry.reads.add(source)
                    if _is_wide(x):
                        entry.producers.add(source)
                        source.users.add(entry)
        for op in placement.ops:
            nodes = placement.origins(op)
            lowered = any(x.dtype in HALVES for x in (op.output, *op.inputs))
            wide = any(_is_wide(x) for node in nodes for x in (*node.inputs, *node.outputs) if x)
            if lowered and wide and not all(map(placement.passes_on, nodes)):
                unit = tuple(dict.fromkeys(map(entry_of.__getitem__, nodes)))
                for entry in unit:
                    entry.unit = max(entry.unit, unit, key=len)
                    entry.on_cube |= isinstance(op.op, k.CubeKernel | k.RecurrentKernel)

    def reports(self) -> Iterator[NodeReport]:
        self._reach_control(self._graph)
        for node, entry in self.entries.items():
            seen, dtype = entry.reading, entry.dtype
            yield NodeReport(
                node.name,
                node.op_type,
                entry.place,
                None if dtype is None else dtype.name,
                *(seen.low, seen.high, seen.overflowed, seen.underflowed),
                *(seen.error, seen.own_error, entry.headroom),
                tuple(sorted(other.position for other in entry.reads)),
            )

    def _reach_control(self, graph: Graph) -> None:
        """A call, a branch or a loop has no node of its own in the flat graph."""
        for node in graph.nodes:
            if node.op.subgraphs and self.entries[node].place == _PLACES[0]:
                self.entries[node].place = "free"
            for inner in node.op.subgraphs:
                if any(self.entries[each].place != _PLACES[0] for each in all_nodes(inner)):
                    self._reach_control(inner)


def _is_wide(value: Value) -> bool:
    dtype = getattr(value.type, "dtype", None)
    return dtype in FLOATS and dtype not in HALVES
