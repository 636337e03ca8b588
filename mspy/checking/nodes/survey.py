"""What all the samples showed at each node of the model, over every call and every trip."""

from collections.abc import Mapping
from typing import Any
from weakref import WeakSet

from mspy import loops
from mspy.ascend.summary import Fallback, fallbacks_of
from mspy.checking.exact import Results, release_weights, run_wide
from mspy.checking.metrics import FLOAT16_MAX, is_real
from mspy.checking.nodes._entries import Entry as Entry
from mspy.checking.nodes._entries import node_reports, place_entries
from mspy.checking.nodes._placement import Placement
from mspy.checking.nodes._readings import SMALL, Reading
from mspy.checking.report import NodeReport
from mspy.checking.subject import Subject, all_nodes
from mspy.checking.unfolding import Site, Unfolded
from mspy.ir import Graph, Node


class Survey:
    def __init__(self, subject: Subject) -> None:
        self._graph = subject.graph
        self.entries = {node: Entry(node, k) for k, node in enumerate(subject.nodes)}
        self.on_aicpu: dict[Fallback, None] = {}
        self.kernelless: dict[Fallback, None] = {}
        self._placed = WeakSet[Unfolded]()
        self._beyond: set[Entry] = set()
        self.has_news = False  # A node was reached, or passed float16's range, for the first time.

    def run_noting_ranges(self, site: Site, node: Node, arguments: list[Any]) -> Results:
        results, entry = run_wide(node, arguments), self.entries[site[0]]
        if not site[1]:  # A loop's next trip reads them again.
            release_weights(node, arguments)
        self.has_news |= entry.place == "unreached"
        if is_real(y := results[0]) and (y.size <= SMALL or entry.place != "folded"):
            low, high = loops.value_range(y)
            entry.reading.extend(low, high)
            if max(-low, high) > FLOAT16_MAX and entry not in self._beyond:
                self._beyond.add(entry)
                self.has_news = True
        return results

    def absorb(self, unfolded: Unfolded, readings: Mapping[Node, Reading], again: bool) -> None:
        """`again` if the sample was seen under another reading, and so must not count twice."""
        for node, (original, _) in unfolded.sites.items():
            entry, reading = self.entries[original], readings[node]
            entry.reading.absorb(reading, again)
            if reading.magnitude > FLOAT16_MAX:
                self._beyond.add(entry)
        self.has_news = False

    def place(self, unfolded: Unfolded, placement: Placement) -> None:
        if unfolded not in self._placed:
            self._placed.add(unfolded)
            entry_of = {node: self.entries[site[0]] for node, site in unfolded.sites.items()}
            place_entries(entry_of, placement)
            self.on_aicpu |= dict.fromkeys(fallbacks_of(placement.ops))
            self.kernelless |= dict.fromkeys(fallbacks_of(placement.ops, refused=True))

    def reports(self) -> tuple[NodeReport, ...]:
        self._reach_control(self._graph)
        return node_reports(self.entries.values())

    def _reach_control(self, graph: Graph) -> None:
        """A call, a branch or a loop has no node of its own in the flat graph."""
        for node in graph.nodes:
            if node.op.subgraphs and self.entries[node].place == "unreached":
                self.entries[node].place = "free"
            for inner in node.op.subgraphs:
                if any(self.entries[each].place != "unreached" for each in all_nodes(inner)):
                    self._reach_control(inner)
