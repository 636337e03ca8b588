"""Mending float16's overflow and underflow in the model itself, by powers of two."""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Final, NamedTuple, TypeAlias

from mspy.cann.changes import Change
from mspy.checking.subject import Subject, all_nodes
from mspy.device import Chip
from mspy.formats.onnx.names import Names
from mspy.ir import Array, Graph, Node, infer_graph
from mspy.passes.folding import ConstantFolder, nested_graphs
from mspy.passes.legalise import remove_dead
from mspy.porting.rescaling import forms
from mspy.porting.rescaling.applying import Scaler
from mspy.porting.rescaling.bounds import Bounds
from mspy.porting.rescaling.exponents import choose_exponents
from mspy.porting.rescaling.guards import guard, norms_to_guard
from mspy.porting.rescaling.input_ranges import InputRanges
from mspy.porting.rescaling.masks import bound_mask, masked_softmaxes
from mspy.porting.rescaling.needs import REAL_MARGINS, SEEDED_MARGINS, Needs
from mspy.porting.rescaling.proof import sums_narrowly
from mspy.porting.rescaling.spans import Spans
from mspy.porting.rescaling.widening import widen

SampleSource: TypeAlias = Callable[
    [], Iterable[list[Array]]
]  # Called once for each pass over them.

_REASONS: Final = {
    "widen_halves": "its 16-bit floats became float32, in which a weight is scaled without loss",
    "guard_norm": "no one scale fits the squares of all rows into float16, so each row is first "
    "divided by its largest magnitude",
    "centre_keys": "float16 rounds these attention scores coarsely, so the keys lose their mean, "
    "which the softmax ignores",
    "stable_exponential": "an exponential leaves float16's range, so its largest argument is "
    "taken out first",
    "bound_mask": "a score plus its mask may be -Inf in float16, and a row of those gives NaN",
    "rescale": "values lie near or beyond the ends of float16's range, so they are scaled by "
    "powers of two, which changes no digit in float32",
}


class Rescaled(NamedTuple):
    graph: Graph
    changes: list[Change]


def rescale(
    graph: Graph,
    samples: SampleSource,
    chip: Chip,
    *,
    input_range: InputRanges | None = None,
    real: bool = True,
) -> Rescaled:
    """A graph that computes the same in float32, and whose tensors fit float16.

    It is the given one if that needs nothing. Samples that are not `real` are trusted less.
    """
    repair = _Repair(graph, samples, chip, input_range or {}, real)
    repair.use_safe_forms()
    repair.scale()
    repair.bound_masks()
    return repair.result()


class _Repair:
    def __init__(
        self, graph: Graph, samples: SampleSource, chip: Chip, input_range: InputRanges, real: bool
    ) -> None:
        self._given, self._samples, self._chip = graph, samples, chip
        self._input_range, self._real = input_range, real
        self._graph = Subject(graph).graph
        self._folder = ConstantFolder(self._graph)
        self._widened = widen(self._graph, self._folder)
        self._changed: dict[str, list[str]] = {}
        self._observe()

    def _observe(self) -> None:
        subject = Subject(self._graph)
        self._graph, self._graphs = subject.graph, nested_graphs(subject.graph)
        self._products = [node for each in self._graphs for node in forms.attention_products(each)]
        spans = Spans(map(forms.keys_of, self._products))
        for inputs in self._samples():
            subject.run(inputs, spans)
        narrow, margins = sums_narrowly(self._chip), REAL_MARGINS if self._real else SEEDED_MARGINS
        bounds = Bounds(self._graph, self._input_range, narrow)
        self._needs = Needs(self._graph, spans, bounds, margins, narrow)

    def _note(self, rule: str, node: Node) -> None:
        self._changed.setdefault(rule, []).append(node.name)

    @contextlib.contextmanager
    def _adding_nodes(self) -> Iterator[None]:
        old = set(all_nodes(self._graph))
        yield
        names = Names(taken=(node.name for node in old))
        for node in all_nodes(self._graph):
            if node not in old:
                node.name = names.fresh(node.name)

    def use_safe_forms(self) -> None:
        spans = self._needs.spans
        with self._adding_nodes():
            for norm in norms_to_guard(self._needs, self._real):
                guard(norm, self._needs.of_norm(norm).least if self._real else math.inf)
                self._note("guard_norm", norm.nodes[0])
            for product in [
                node for node in self._products if forms.gains_by_centring(node, spans)
            ]:
                forms.centre_keys(product)
                self._note("centre_keys", product)
            for node in list(all_nodes(self._graph)):
                if form := forms.stable_form(node, spans):
                    forms.restate(node, form)
                    self._note("stable_exponential", node)
        if self._changed:
            for each in self._graphs:
                remove_dead(each)
            self._observe()

    def scale(self) -> None:
        if exponents := choose_exponents(self._graph, self._needs):
            for node, read in exponents.read.items():
                if any(read) or any(map(exponents.made.get, node.outputs)):
                    self._note("rescale", node)
            with self._adding_nodes():
                Scaler(exponents, self._folder).apply()

    def bound_masks(self) -> None:
        """Where samples show the need, or the model has to change anyway."""
        if self._chip.saturates or not (self._changed or self._needs.spans.masked_rows):
            return
        with self._adding_nodes():
            for each in self._graphs:
                for softmax, mask in list(masked_softmaxes(each, self._needs.masks)):
                    bound_mask(softmax, mask)
                    self._note("bound_mask", softmax)

    def result(self) -> Rescaled:
        if not self._changed:
            return Rescaled(self._given, [])
        infer_graph(self._graph)
        known = {node.name for node in all_nodes(self._given)}
        changed = {"widen_halves": [], **self._changed} if self._widened else self._changed
        changes = [
            Change(rule, tuple(name for name in names if name in known), _REASONS[rule])
            for rule, names in changed.items()
        ]
        return Rescaled(self._graph, changes)
