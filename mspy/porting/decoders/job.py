"""`prepare` for a decoder with a cache."""

import functools
from collections.abc import Iterator, Sequence
from typing import Final

from mspy.cann.changes import Change
from mspy.cann.dialect import in_dialect
from mspy.cann.options import AtcOptions
from mspy.cann.toolkit import toolkit
from mspy.checking.measures.judge import Judge
from mspy.checking.metrics import Marks
from mspy.checking.report import Fix
from mspy.checking.samples import Sample, Samples
from mspy.ir import Array, Graph
from mspy.passes.simplify import simplify
from mspy.porting.atc import target_of
from mspy.porting.decoders.given import GivenDecoder
from mspy.porting.decoders.interface import recognised
from mspy.porting.decoders.judging import Hearing, TextJudge, distinct
from mspy.porting.decoders.running import with_profiles
from mspy.porting.decoders.texts import TextOptions, unfit_for_texts
from mspy.porting.preparing import folder as files
from mspy.porting.preparing.report import Preparation, Repair
from mspy.porting.preparing.trials import Trial, Workbench, renamed, repair_of
from mspy.porting.rescaling.input_ranges import InputRanges
from mspy.support.files import StrPath
from mspy.support.folders import OpenFolder

_WIDER: Final = "allow_fp32_to_fp16"
_WIDEST: Final = "force_fp32", "must_keep_origin_dtype"


class DecoderJob:
    """A decoder and its texts, not yet prepared."""

    def __init__(
        self,
        graph: Graph,
        options: AtcOptions,
        inputs: Samples | None,
        wishes: TextOptions,
        marks: Marks,
    ) -> None:
        wishes.exclude(**unfit_for_texts(options))
        self._target, self._options, self._marks = target_of(options.verified()), options, marks
        Judge((), None, marks)  # Refuses wrong marks before any work.
        self._given = GivenDecoder(graph, inputs, wishes, self._target.chip)
        self.samples = self._given.samples

    def run(self, output: StrPath) -> Preparation:
        files.PREPARED.require_writable(output)
        given, chip = self._given, self._target.chip
        static, changes = given.static(functools.partial(simplify, inline_functions=True))
        ports = recognised(static)
        graph, more = in_dialect(static, chip, toolkit(self._options.cann_home))
        options = with_profiles(self._options, ports, given.slots)._replace(
            precision_mode=self._target.mode,
            keep_dtype=renamed(self._options.keep_dtype, given.graph, graph),
        )
        judge = TextJudge(given, ports, self._marks)
        with files.PREPARED.writing(output) as folder:
            if given.cross is not None:
                files.written(folder, files.CROSS, given.cross)
                message = f"cross-attention's keys and values are computed once, by {files.CROSS}"
                changes.append(Change("cross", (), message))
            bench = TextBench(folder, static, judge, given.seeded)
            trial, repairs = bench.settled(graph, options, {})
            apart = given.difference(bench.file_of(trial.graph))
            return bench.finish(output, trial, apart, {}, [*changes, *more], repairs=tuple(repairs))


class TextBench(Workbench):
    """Its trials are judged on whole texts. Of those that fail, only the chosen is diagnosed."""

    def __init__(self, folder: OpenFolder, given: Graph, judge: TextJudge, seeded: bool) -> None:
        super().__init__(folder, given, None, judge.runs, seeded, {"feedback": None})
        self._judge = judge
        self._heard: dict[Graph, Hearing | None] = {}  # The latest of each.

    def _inputs(self, options: AtcOptions, samples: Sequence[Sample]) -> Iterator[list[Array]]:
        worst = [heard.worst_run for heard in self._heard.values() if heard]
        return super()._inputs(options, distinct([*samples, *worst, *self._judge.ranging_runs]))

    def fix_for(self, trial: Trial) -> Fix | None:
        return self._judge.search(
            self.file_of(trial.graph), trial.options, self._heard[trial.graph]
        )

    def tried(self, graph: Graph, options: AtcOptions) -> Trial:
        model, target = self.file_of(graph), target_of(options)
        self._heard[graph] = heard = self._judge.hear(model, target, hasty=True)
        if heard and not heard.accurate:
            return Trial(graph, options, self._judge.verdict(target, heard))
        return Trial(graph, options, self._judge.report(model, options, heard))

    def repaired(self, first: Trial, input_range: InputRanges) -> tuple[Trial, list[Repair]]:
        """The search goes by single runs. Only what the texts have judged is listed."""
        best, rows = super().repaired(first, input_range)
        last = next(k for k, row in enumerate(rows) if row.chosen)
        listed = [row for row in rows[:last] if row.name in ("as it is", "rescaled")]
        listed.append(repair_of(rows[last].name, best.report))
        chosen = len(listed) - 1
        listed += [row for row in rows[last + 1 :] if row.name == "rescaled"]
        if best.fails and best.options.precision_mode not in (_WIDER, *_WIDEST):
            options = best.options._replace(
                precision_mode=_WIDER, modify_mixlist=None, keep_dtype=first.options.keep_dtype
            )
            wider = self.tried(best.graph, options)
            listed.append(repair_of(_WIDER, wider.report))
            if wider.report.needs_no_fix:
                kept = (x for x in best.changes if x.rule not in ("keep_dtype", "precision_mode"))
                change = Change("precision_mode", (), f"the texts need more digits: took {_WIDER}")
                best, chosen = wider._replace(changes=(*kept, change)), len(listed) - 1
        if not best.report.nodes:
            model = self.file_of(best.graph)
            heard = self._judge.hear(model, best.report.target)
            best = best._replace(report=self._judge.report(model, best.options, heard))
        return best, [row._replace(chosen=k == chosen) for k, row in enumerate(listed)]
