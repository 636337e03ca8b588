"""Compile, emulate, run exactly, compare."""

import contextlib
import dataclasses
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Final, NamedTuple

from mspy.ascend import CompileError, Compiler, Target
from mspy.ascend.compiler import Stock
from mspy.ascend.lowering.driver import unknown_operator
from mspy.ascend.summary import Fallback, refusals_of
from mspy.cann.names import named_as_atc
from mspy.cann.objections import merged
from mspy.cann.options import AtcOptions, with_outputs
from mspy.checking import findings
from mspy.checking.bench import Bench, Step
from mspy.checking.measures.judge import Judge, Metrics
from mspy.checking.metrics import Marks, largest_finite
from mspy.checking.nodes.diagnosis import overflow_peak
from mspy.checking.outcome import Outcome, worst_outputs
from mspy.checking.parsing import objections_to, runnable, under_own_names
from mspy.checking.reference import Reference
from mspy.checking.report import Divergence, Finding, Obstacle, Overflow, Report
from mspy.checking.samples import Feeder, Samples
from mspy.checking.seeding import seeded_samples
from mspy.checking.subject import Subject
from mspy.formats.loading import load
from mspy.ir import Graph, ListType, Node, OptionalType
from mspy.ir.dtypes import FLOAT16
from mspy.passes.inference import require_graph, typed
from mspy.primitives.control.flow import Call, If, Loop
from mspy.support.errors import Error, ModelError, UnsupportedError
from mspy.support.files import StrPath
from mspy.support.progress import track

_MOST_UNSTEADY: Final = 3  # Samples that are shown unsteady before the rest are taken to be.


class Checked(NamedTuple):
    report: Report
    bench: Bench
    outcomes: list[Outcome]


class Check:
    def __init__(
        self,
        graph: Graph,
        inputs: Samples | None,
        target: Target,
        marks: Marks,
        options: AtcOptions | None = None,
        bind: Mapping[str, Any] | None = None,
        feedback: Mapping[str, str] | None = None,
        metric: Metrics | None = None,
        reference: Graph | StrPath | None = None,
    ) -> None:
        require_graph(graph)
        _require_tensor_inputs(graph)
        self._target, self._seeded = target, inputs is None
        self.costed = True  # Whether the report gets its summary, which takes a second compilation.
        with contextlib.suppress(ModelError):  # It may be one that ATC refuses too.
            graph = typed(graph)
        self._objections = objections_to(graph, target)
        graph, self._malformed = runnable(named_as_atc(graph), self._objections.refusals)
        graph = with_outputs(graph, options) if options else graph
        self._judge = Judge(graph.output_names, metric, marks)
        self._subject, self._stock = Subject(graph), Stock(graph)
        other = load(reference) if isinstance(reference, str | os.PathLike) else reference
        self._reference = Reference(self._subject, other)
        self.feeder = feeder = Feeder(self._subject.graph, options, bind, feedback)
        self.samples = seeded_samples(feeder) if inputs is None else feeder.samples(inputs)

    def run(self, remembers: bool = False) -> Checked:
        """A bench that `remembers` the reference's outputs is quick to try other targets on."""
        feeder, first = self.feeder, self.samples[0]
        arrays = feeder.arrays(first.name, feeder.completed(first.load()))
        shapes = {
            name: list(getattr(x, "shape", ()))
            for name, x in zip(feeder.types, arrays, strict=True)
        }
        del arrays
        text = ";".join(f"{name}:{','.join(map(str, shape))}" for name, shape in shapes.items())
        refusals, hazards = self._objections
        refusals += self._target.refusals
        report = Report(
            self._target, self._judge.marks, text, self._seeded, refusals=refusals, hazards=hazards
        )
        bench = Bench(self._subject, self._reference, feeder, self._judge, self._stock, remembers)
        try:
            self._require_known_operators(shapes)
            report, outcomes = self._examined(bench, report)
        except CompileError as error:
            unsupported = tuple(self._malformed.get(x.node, x) for x in _obstacles(error.nodes))
            aicpu = _obstacles(error.fallbacks)
            report, outcomes = dataclasses.replace(report, unsupported=unsupported, aicpu=aicpu), []
        return Checked(under_own_names(report, self._subject.graph), bench, outcomes)

    def _require_known_operators(self, shapes: Mapping[str, Sequence[int]]) -> None:
        """Without them nothing can be run, but all that stands in the way can be listed."""
        if unknown := list(filter(None, map(unknown_operator, self._subject.nodes))):
            others: Sequence[Any] = ()
            try:
                Compiler(self._subject.graph, shapes, stock=self._stock).compile(self._target)
            except Error as error:
                others = error.fallbacks if isinstance(error, CompileError) else ()
            raise CompileError(unknown, others)

    def _examined(self, bench: Bench, report: Report) -> tuple[Report, list[Outcome]]:
        outcomes, divergences, lead, summary = [], dict[str, Divergence](), None, None
        containers = dict.fromkeys(_containers(self._subject.labellers))
        steps = bench.steps(self.samples, self._target, surveys=True, close=0)
        for _ in track(self.samples, "checking samples"):
            step = next(steps)
            outcomes.append(step.outcome)
            bench.reach.note(step.unfolded)
            if self.costed and summary is None:
                summary = bench.device.prepared(step.unfolded).compiler.summary(self._target)
            lead = step if len(self.samples) == 1 else None
            containers |= dict.fromkeys(_containers(step.unfolded.containers))
            if divergence := findings.divergence(step):
                divergences.setdefault(divergence.node, divergence)
            del step
        steps.close()
        self._judge.settle()
        outcomes = [outcome.settled() for outcome in outcomes]
        finding, harmful = self._diagnosed(bench, outcomes, lead)
        verdicts = {outcome.accurate for outcome in outcomes}
        opaque = tuple(_not_emulated(bench))
        if gaps := bench.reach.gaps():
            finding = finding or findings.unreached(gaps)
        unknown = None in verdicts or opaque or gaps
        accurate = False if False in verdicts else None if unknown else True
        return dataclasses.replace(
            report,
            outputs=worst_outputs(outcomes),
            nodes=bench.survey.reports(),
            overflows=tuple(_overflows(bench, harmful)),
            finding=finding,
            unsupported=(*opaque, *containers),
            aicpu=_obstacles(bench.survey.on_aicpu),
            summary=summary,
            accurate=accurate,
            samples=tuple(outcome.report() for outcome in outcomes),
            divergences=tuple(divergences.values()),
            refusals=merged([*report.refusals, *refusals_of(bench.survey.kernelless)]),
        ), outcomes

    def _diagnosed(
        self, bench: Bench, outcomes: list[Outcome], only: Step | None
    ) -> tuple[Finding | None, set[Node]]:
        """Explains the worst sample, or a stream's first bad step.

        Where two float32 runs disagree too, that is noted in `outcomes`, and the next is taken.
        """
        failing = [k for k, outcome in enumerate(outcomes) if outcome.accurate is False]
        if not self.feeder.feedback:
            failing.sort(key=lambda k: -outcomes[k].share)
        finding, unsteady = None, dict[int, str]()
        for tried, k in enumerate(failing):
            if tried >= _MOST_UNSTEADY:
                shaky = {y: why for y, why in unsteady.items() if not outcomes[k].outputs[y].passed}
                outcomes[k] = outcomes[k].without(dict.fromkeys(shaky, "float32 runs differ too"))
                if outcomes[k].accurate is None:
                    continue
            step = only or bench.revisit(self.samples, k, self._target)
            step = step._replace(outcome=outcomes[k])
            outcomes[k] = outcomes[k].without(found := bench.unsteady(step))
            if outcomes[k].accurate is False:
                return findings.explain(step._replace(outcome=outcomes[k]), bench)
            unsteady |= found
            finding = finding or findings.unsteady(outcomes[k], found)
        flawed = next((k for k, each in enumerate(outcomes) if each.accurate is None), None)
        if finding is None and flawed is not None:
            step = only or bench.revisit(self.samples, flawed, self._target)
            finding = findings.not_finite(step, bench)
        return finding, set()


def _require_tensor_inputs(graph: Graph) -> None:
    for x in graph.inputs:
        if isinstance(x.type, ListType | OptionalType):
            raise UnsupportedError(
                f"the input `{x.name}` is {x.type}, and a compiled model takes only tensors",
                hint="export the model with a tensor for each of its members",
            )


def _obstacles(fallbacks: Iterable[Fallback]) -> tuple[Obstacle, ...]:
    return tuple(dict.fromkeys(Obstacle(x.node, x.operator, x.reason, x.hint) for x in fallbacks))


def _containers(nodes: Iterable[Node]) -> Iterator[Obstacle]:
    for node in nodes:
        reason = "it gives an output that is not a tensor"
        yield Obstacle(
            node.name, node.op_type, reason, "make the tensors that it holds the outputs"
        )


def _not_emulated(bench: Bench) -> Iterator[Obstacle]:
    """Operators that hold a graph which mspy can only run whole, and so in the model's dtypes."""
    for node, entry in bench.survey.entries.items():
        nested = node.op.subgraphs or getattr(node.op, "has_subgraphs", False)
        whole = entry.place in ("aicpu", "nowhere")
        if nested and whole and not isinstance(node.op, Call | If | Loop):
            reason = "the graph inside it was not emulated"
            yield Obstacle(node.name, node.op_type, reason, "export it as a Loop")


def _overflows(bench: Bench, harmful: set[Node]) -> Iterator[Overflow]:
    for node, entry in bench.survey.entries.items():
        if (seen := entry.reading).overflowed:
            limit = largest_finite(FLOAT16 if entry.dtype is None else entry.dtype)
            peak = overflow_peak(seen, limit)
            yield Overflow(node.name, node.op_type, peak, seen.overflowed, node in harmful)
