"""A model under test or taken as the reference, and its flat graphs."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, Final
from weakref import WeakValueDictionary

from mspy.checking.exact import Live, Results, run_wide, running_exactly
from mspy.checking.unfolding import Course, Site, SiteRunner, Undecided, Unfolded, Unfolding
from mspy.ir import Array, Graph, Node
from mspy.passes.defaults import frozen_defaults
from mspy.passes.rewriting import working_copy
from mspy.primitives.builder import Builder
from mspy.primitives.control.scan import Scan
from mspy.primitives.nn.labels import ZipMap
from mspy.support.memory import collector_paused

_MOST_UNROLLED: Final = 200_000  # Nodes beyond the model's own.


def run_plainly(site: Site, node: Node, arguments: list[Any]) -> Results:
    return run_wide(node, arguments)


def all_nodes(graph: Graph) -> Iterator[Node]:
    """In order, with the nodes of a subgraph before the node that holds it."""
    for node in graph.nodes:
        for inner in node.op.subgraphs:
            yield from all_nodes(inner)
        yield node


class Subject:
    """Samples that have the same shapes and take the same course share one flat graph."""

    def __init__(self, graph: Graph) -> None:
        self.graph = working_copy(frozen_defaults(graph))
        _spell_scans_as_loops(self.graph)
        self.labellers = list(_without_labels(self.graph))
        self.nodes = list(all_nodes(self.graph))
        self._is_static = True  # Until a sample shows that its data decides something.
        self._known = WeakValueDictionary[tuple[Any, ...], Unfolded]()
        self._latest: Unfolded | None = None  # Kept alive, since the next sample is likely alike.

    def static(self, inputs: Sequence[Array]) -> Unfolded | None:
        """The flat graph, if the inputs' shapes alone settle it."""
        if self._is_static:
            with contextlib.suppress(Undecided):
                return self._without_running(inputs, {}, _MOST_UNROLLED)
        self._is_static = False
        return None

    def run(
        self, inputs: list[Array], runner: SiteRunner = run_plainly
    ) -> tuple[Unfolded, list[Any]]:
        """The flat graph for these inputs, and their exact outputs."""
        with running_exactly():
            unfolded = self.static(inputs)
            if unfolded is None:
                return self._unfold(inputs, {}, runner, _MOST_UNROLLED)
            live = Live(unfolded.graph, inputs)
            live.run(unfolded.sites, runner)
            return unfolded, live.outputs[: len(unfolded.outputs)]

    def along(self, inputs: list[Array], course: Course, most: int = _MOST_UNROLLED) -> Unfolded:
        """The flat graph that takes this course as far as it goes, and then the exact run's."""
        with contextlib.suppress(Undecided):
            return self._without_running(inputs, course, most)
        with running_exactly():
            return self._unfold(inputs, course, run_plainly, most)[0]

    def _without_running(self, inputs: Sequence[Array], course: Course, most: int) -> Unfolded:
        known = self._known.get(_key(inputs, course))
        self._latest = known or self._unfold(inputs, course, None, most)[0]
        return self._latest

    def _unfold(
        self, inputs: Sequence[Array], course: Course, runner: SiteRunner | None, most: int
    ) -> tuple[Unfolded, list[Any]]:
        unfolding = Unfolding(course, runner, len(self.nodes) + most)
        with collector_paused():
            unfolded, outputs = unfolding.of(self.graph, inputs)
        self._latest = self._known.setdefault(_key(inputs, unfolded.course), unfolded)
        return self._latest, outputs


def _spell_scans_as_loops(graph: Graph) -> None:
    for node in [node for node in all_nodes(graph) if isinstance(node.op, Scan)]:
        assert isinstance(node.op, Scan) and node.graph is not None
        with Builder(node.graph, node, node.name, node.origins) as builder:
            results = node.op.decompose(*filter(None, node.inputs))
        if results is not None:
            own = {each.name for each in all_nodes(node.op.body)}
            inside = (n for new in builder.added for g in new.op.subgraphs for n in all_nodes(g))
            for added in (*builder.added, *(each for each in inside if each.name not in own)):
                added.name, added.origins, added.source = node.name, node.origins, node.source
            for value, result in zip(node.outputs, results, strict=False):
                value.replace_uses(result)
            node.graph.remove(node)


def _without_labels(graph: Graph) -> Iterator[Node]:
    """Remove and give each node that only puts labels on an output's scores."""
    for node in [node for node in graph.nodes if isinstance(node.op, ZipMap)]:
        if (scores := node.inputs[0]) and not node.output.users:
            outputs = [scores if y is node.output else y for y in graph.outputs]
            graph.set_outputs(outputs, graph.output_names)
            graph.remove(node)
            yield node


def _key(inputs: Sequence[Array], course: Course) -> tuple[Any, ...]:
    answers = ((question, answer.tobytes()) for question, answer in course.items())
    return (*(x.shape for x in inputs), *answers)
