"""Writing a model and checking the file, and the repairs that are tried in turn where it fails."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Final, NamedTuple

from mspy.cann.changes import Change
from mspy.cann.dialect import in_dialect
from mspy.cann.objections import PREPARE, UNCERTAIN, Objection, merged
from mspy.cann.options import AtcOptions
from mspy.cann.parser import examine
from mspy.cann.shapes import Shapes
from mspy.cann.toolkit import toolkit
from mspy.checking.checker import Check, Checked
from mspy.checking.report import Fix, Output, Report
from mspy.checking.samples import Feeder, Sample, evenly_spaced
from mspy.checking.subject import Subject, all_nodes
from mspy.device import chip_named
from mspy.ir import Array, Graph
from mspy.porting.concluding import conclusion, fix_after, new_check
from mspy.porting.preparing.comparing import Difference
from mspy.porting.preparing.folder import MODEL, TAIL, command_line, finish, written
from mspy.porting.preparing.report import Preparation, Repair
from mspy.porting.preparing.tail import joined
from mspy.porting.rescaling import rescale
from mspy.porting.rescaling.input_ranges import InputRanges
from mspy.porting.rescaling.proof import proven_nodes
from mspy.support.files import StrPath
from mspy.support.folders import OpenFolder
from mspy.support.text import counted

_MOST_RANGED: Final = 12  # Samples whose ranges the rescaling goes by. The rest then test it.


class Trial(NamedTuple):
    graph: Graph  # What was written as the model.
    options: AtcOptions
    report: Report
    changes: tuple[Change, ...] = ()

    @property
    def fails(self) -> bool:
        return self.report.accurate is False and not self.report.unsupported

    @property
    def share(self) -> float:
        return max((y.share for y in self.report.outputs), default=0.0)


class Workbench:
    """One folder, in which one model after another is written and checked."""

    def __init__(
        self,
        folder: OpenFolder,
        given: Graph,
        tail: Graph | None,
        samples: Sequence[Sample],
        seeded: bool,
        judging: Mapping[str, Any],
    ) -> None:
        """`judging` holds the keywords of a check that say how the samples are run and judged."""
        self._folder, self._given, self._samples = folder, given, samples
        self._seeded, self.judging = seeded, judging
        self._tail = None if tail is None else written(folder, TAIL, tail)
        self._on_host = () if tail is None else tuple(n.name for n in all_nodes(self._tail or tail))
        self._written: tuple[Graph, Graph] | None = None  # A graph, and its file as read.
        self._failed: tuple[Graph, Check, Checked] | None = None  # The latest trial, if it failed.

    def held_to(self, reference: Graph) -> None:
        """Judge by this model from now on, unless the user has named one."""
        own = self.judging["reference"]
        self.judging = {**self.judging, "reference": reference if own is None else own}

    def file_of(self, graph: Graph) -> Graph:
        if self._written is None or self._written[0] is not graph:
            self._written = graph, written(self._folder, MODEL, graph)
        return self._written[1]

    def whole(self, graph: Graph) -> Graph:
        """The written model, with the host's tail behind it."""
        return self.joined(self.file_of(graph))

    def joined(self, graph: Graph) -> Graph:
        return joined(graph, self._tail, self._given.output_names) if self._tail else graph

    def as_run(self, options: AtcOptions) -> AtcOptions:
        """For the joined model. The host computes in the model's dtypes, and takes any shape."""
        if self._tail is None:
            return options
        return options._replace(keep_dtype=options.keep_dtype + self._on_host, shapes=Shapes())

    def settled(
        self, graph: Graph, options: AtcOptions, input_range: InputRanges
    ) -> tuple[Trial, list[Repair]]:
        """The model as it is, or else repaired."""
        trial = self.tried(graph, options)
        return self.repaired(trial, input_range) if trial.fails else (trial, [])

    def finish(
        self,
        output: StrPath,
        trial: Trial,
        apart: Difference | None,
        input_range: InputRanges,
        changes: Sequence[Change],
        **fields: Any,
    ) -> Preparation:
        """Leave this trial in the folder. `changes` are those before it."""
        model, chip = self.file_of(trial.graph), trial.report.target.chip
        report = dataclasses.replace(
            preparation(trial, apart),
            changes=(*changes, *trial.changes),
            proven=proven_nodes(model, input_range, chip),
            **fields,
        )
        finish(self._folder, output, trial.options, report)
        return report

    def tried(self, graph: Graph, options: AtcOptions) -> Trial:
        return self.tried_on(self._samples, graph, options)

    def tried_on(self, samples: Sequence[Sample], graph: Graph, options: AtcOptions) -> Trial:
        self._failed = None
        inputs, as_run = None if self._seeded and not self._tail else samples, self.as_run(options)
        check = new_check(self.whole(graph), inputs, as_run, **self.judging)
        checked = check.run(remembers=True)
        report = conclusion(check, checked.report, as_run).report
        report = self._of_the_device(report, graph, options) if self._tail else report
        if (trial := Trial(graph, options, report)).fails:
            self._failed = graph, check, checked
        return trial

    def fix_for(self, trial: Trial) -> Fix | None:
        """The search goes on from the trial's check, unless a later one has taken its memory."""
        if self._failed is None or self._failed[0] is not trial.graph:
            self.tried(trial.graph, trial.options)
        assert self._failed is not None
        fix, host = fix_after(*self._failed[1:]), set(self._on_host)
        return fix._replace(keep_dtype=tuple(name for name in fix.keep_dtype if name not in host))

    def _of_the_device(self, report: Report, graph: Graph, options: AtcOptions) -> Report:
        host, target = set(self._on_host), report.target._replace(keep_dtype=options.keep_dtype)
        own = examine(self.file_of(graph), toolkit(options.cann_home), target.chip, target.mode)

        def on_device(objections: Sequence[Objection]) -> Iterator[Objection]:
            for each in objections:
                if nodes := tuple(name for name in each.nodes if name not in host):
                    yield each._replace(nodes=nodes)

        return dataclasses.replace(
            report,
            target=target,
            seeded=self._seeded,
            input_shape=options.shapes.text,
            refusals=merged([*own.refusals, *on_device(report.refusals)]),
            hazards=merged([*own.hazards, *on_device(report.hazards)]),
            aicpu=tuple(each for each in report.aicpu if each.node not in host),
        )

    def repaired(self, first: Trial, input_range: InputRanges) -> tuple[Trial, list[Repair]]:
        """The first that passes: rescaled, with nodes kept in float32, or in a wider mode."""
        best, rows = first, [repair_of("as it is", first.report)]
        if (rescaled := self._rescaled(first, input_range)) is not None:
            rows.append(repair_of("rescaled", rescaled.report))
            best = rescaled if rescaled.share <= first.share else first
        chosen = int(best is not first)
        if best.fails and (fix := self.fix_for(best)):
            options, change = None, None
            if fix.passed:
                kept = counted(len(fix.keep_dtype), "node")
                rows.append(Repair(f"{kept} kept", True, _worst(fix.outputs), fix.forecast_us))
                options, chosen = best.options._replace(keep_dtype=fix.keep_dtype), len(rows) - 1
                change = Change("keep_dtype", fix.keep_dtype, f"they lack digits; {fix.basis}")
            for mode in fix.modes:
                chip, name = mode.soc_version, mode.precision_mode
                here = chip == best.options.soc_version
                label = name if here else f"{name} on {chip}"
                rows.append(Repair(label, mode.passed, mode.relative_distance, mode.forecast_us))
                if options is None and mode.passed and here:
                    chosen = len(rows) - 1
                    options = best.options._replace(precision_mode=name, modify_mixlist=None)
                    change = Change("precision_mode", (), f"no kept nodes suffice: took {name}")
            if options is not None and change is not None:
                best = self.tried(best.graph, options)._replace(changes=(*best.changes, change))
        rows[chosen] = rows[chosen]._replace(chosen=True)
        return best, rows

    def _rescaled(self, trial: Trial, input_range: InputRanges) -> Trial | None:
        options, samples = trial.options, self._samples
        if not self.judging["feedback"]:
            worst = trial.report.worst_sample
            spread = evenly_spaced(samples, _MOST_RANGED)
            samples = [x for x in samples if x in spread or (worst and x.name == worst.file)]
        chip, inputs = (
            chip_named(options.soc_version),
            functools.partial(self._inputs, options, samples),
        )
        graph, changes = rescale(
            trial.graph, inputs, chip, input_range=input_range, real=not self._seeded
        )
        if not changes:
            return None
        graph = in_dialect(graph, chip, toolkit(options.cann_home)).graph
        return self.tried(graph, options)._replace(changes=tuple(changes))

    def _inputs(self, options: AtcOptions, samples: Sequence[Sample]) -> Iterator[list[Array]]:
        """Those that the rescaling goes by."""
        return self.feeds(options, samples)

    def feeds(self, options: AtcOptions, samples: Sequence[Sample]) -> Iterator[list[Array]]:
        """In a stream, each step has the state that the exact run has reached."""
        feedback = self.judging["feedback"]
        feeder = Feeder(self._given, options._replace(shapes=Shapes()), feedback=feedback)
        subject, state = Subject(self._given) if feedback else None, dict[str, Any]()
        for sample in samples:
            yield (inputs := feeder.feed(sample, state, {}).inputs)
            state = feeder.state(subject.run(inputs)[1]) if subject else {}


def renamed(entries: Sequence[str], given: Graph, graph: Graph) -> tuple[str, ...]:
    """A keep_dtype file's names, as those of the nodes that now do their work."""
    known = {node.name for node in all_nodes(given)}.intersection(entries)
    heirs = (n.name for n in all_nodes(graph) if not known.isdisjoint((n.name, *n.origins)))
    return tuple(dict.fromkeys([*(entry for entry in entries if entry not in known), *heirs]))


def _unmended(objection: Objection) -> Objection:
    if not objection.hint.startswith(PREPARE):
        return objection
    return objection._replace(hint="mspy has no rewrite for this form: export the model without it")


def preparation(trial: Trial, apart: Difference | None) -> Preparation:
    report, cases = trial.report, trial.options.shapes.cases
    refusals, hazards = (list(map(_unmended, x)) for x in (report.refusals, report.hazards))
    if apart is not None and not apart.equal:
        message = (
            f"in float32 the written model's `{apart.output}` is {apart.distance:.3g} from the "
            f"given one's, on `{apart.sample}`"
        )
        refusals.append(Objection("not_equal", (), message, "this is a bug in mspy: report it"))
    if empty := [x for x, shape in cases[0].items() if 0 in shape]:
        message = f"the model is compiled for an empty `{empty[0]}`, as the samples have it"
        hint = "give --input_shape, or samples of the sizes that it will run on"
        hazards.append(Objection("empty_input", (), message, hint, certainty=UNCERTAIN))
    fields = {field.name: getattr(report, field.name) for field in dataclasses.fields(report)}
    fields |= {"refusals": tuple(refusals), "hazards": tuple(hazards)}
    fields["atc"] = None if refusals else command_line(trial.options)
    return Preparation(**fields, profiles=tuple(cases), difference=apart)


def repair_of(name: str, report: Report) -> Repair:
    time = report.summary.forecast_us if report.summary else None
    return Repair(name, bool(report.accurate), _worst(report.outputs), time)


def _worst(outputs: Sequence[Output]) -> float:
    return max((y.relative_distance for y in outputs if y.metric != "ignore"), default=0.0)
