"""Two runs over the samples: the first settles each quantiser, and the second the weights."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, Final, TypeAlias

import numpy as np

from mspy.ascend import Target
from mspy.checking.exact import Results
from mspy.checking.metrics import FLOAT16_MAX, magnitude
from mspy.checking.subject import Subject, run_plainly
from mspy.checking.unfolding import Site
from mspy.ir import Array, Graph, Node
from mspy.porting.quantising.absorbing import absorbers
from mspy.porting.quantising.products import (
    Layer,
    is_product_by_weights,
    layers_in,
    multiply_adds,
)
from mspy.porting.quantising.ranges import Candidate, candidates
from mspy.porting.quantising.rounding import ByteWeight, rounded
from mspy.porting.quantising.statistics import Channels, RowDraw
from mspy.porting.quantising.writing import LayerPlan
from mspy.support.progress import track

Feeds: TypeAlias = Callable[[], Iterable[list[Array]]]  # Called once for each run over them.

_WORTH_A_NODE: Final = 1.3  # By how much a Mul or an Add must divide a layer's squared error.


class Calibration:
    def __init__(self, graph: Graph, target: Target, feeds: Feeds) -> None:
        self.subject, self._feeds = Subject(graph), feeds
        self.graph = self.subject.graph
        self._nodes = {node.name: node for node in self.subject.nodes}
        layers, self.left = layers_in(self.graph, target)
        self.work = Counter[str]()  # The multiply-adds of each product by weights, over all runs.
        self._visits, self._unheld = Counter[str](), set[str]()
        self._channels = {layer.name: Channels(layer.axis) for layer in layers}
        self._run(self._note)
        self.layers = []
        for layer in layers:
            if why := self._obstacle(layer):
                self.left |= dict.fromkeys(layer.names, why)
            else:
                self.layers.append(layer)

    def drafts(self, layer: Layer) -> list[LayerPlan]:
        """With blank weights. The best comes first, and the last is the simplest."""
        found = candidates(layer, channels := self._channels[layer.name])
        readers = [self._nodes[name] for name in layer.names]
        x = readers[0].inputs[0]
        assert x is not None
        edits = absorbers(x, layer.axis, len(channels.mean), readers)
        blank = tuple(map(ByteWeight.blank, layer.products))

        def draft(candidate: Candidate) -> LayerPlan:
            quantiser = candidate.quantiser
            return LayerPlan(layer, quantiser, None if quantiser.factors is None else edits, blank)

        def price(candidate: Candidate) -> float:
            plan = draft(candidate)
            return candidate.error * _WORTH_A_NODE ** (plan.needs_mul + plan.needs_add)

        ranked = sorted(filter(None, found), key=price)
        return list(
            map(draft, ranked[: 1 + next(k for k, x in enumerate(ranked) if x is found.plain)])
        )

    def finished(self, drafts: Sequence[LayerPlan]) -> list[LayerPlan]:
        drawn = {
            x.layer.name: RowDraw(x.layer, x.quantiser, self._visits[x.layer.name]) for x in drafts
        }

        def note(node: Node, arguments: list[Any], results: Results) -> None:
            if node.name in drawn and arguments[0].size:
                drawn[node.name].add(arguments[0])

        if drafts:
            self._run(note)
        plans = []
        for draft in track(drafts, "rounding the weights"):
            rows = drawn.pop(draft.layer.name)
            pairs = zip(draft.layer.products, rows.take(), strict=True)
            weights = (rounded(product, draft.quantiser, x, rows.lost) for product, x in pairs)
            plans.append(draft._replace(weights=tuple(weights)))
        return plans

    def share(self, names: Collection[str]) -> float:
        return sum(self.work[name] for name in names) / (self.work.total() or 1)

    def _run(self, note: Callable[[Node, list[Any], Results], None]) -> None:
        def runner(site: Site, node: Node, arguments: list[Any]) -> Results:
            results = run_plainly(site, node, arguments)
            if is_product_by_weights(site[0]):
                note(site[0], arguments, results)
            return results

        for inputs in self._feeds():
            self.subject.run(inputs, runner)

    def _note(self, node: Node, arguments: list[Any], results: Results) -> None:
        self.work[node.name] += multiply_adds(node, arguments, results)
        if not magnitude(results[0]) <= FLOAT16_MAX:
            self._unheld.add(node.name)
        if node.name in self._channels and arguments[0].size:
            self._channels[node.name].add(arguments[0])
            self._visits[node.name] += 1

    def _obstacle(self, layer: Layer) -> str:
        if not self._visits[layer.name]:
            return "calibration never reaches it"
        channels = self._channels[layer.name]
        held = (np.abs([channels.highs, channels.lows]) <= FLOAT16_MAX).all()
        if not held or not self._unheld.isdisjoint(layer.names):
            return "its values leave float16's range, in which the quantisers work"
        return ""
