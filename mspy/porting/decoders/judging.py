"""The trials of a prepared decoder, which are judged on whole texts."""

import dataclasses
import re
from collections.abc import Iterator, Sequence
from typing import Final, NamedTuple

import numpy as np

from mspy.cann.changes import Change
from mspy.cann.options import AtcOptions
from mspy.checking.metrics import Deviation, Marks, deviation
from mspy.checking.report import Finding, Output, Report, SampleReport
from mspy.checking.samples import Named, Sample, evenly_spaced
from mspy.ir import Array, Graph
from mspy.passes.weights import release_pages
from mspy.porting.concluding import check_with
from mspy.porting.decoders.interface import DecoderPorts
from mspy.porting.decoders.running import Continuation, EmulatedHost, pieces
from mspy.porting.decoders.scoring import Agreement
from mspy.porting.decoders.texts import Passage
from mspy.porting.preparing.report import Repair
from mspy.porting.preparing.trials import Trial, Workbench, repair_of
from mspy.porting.rescaling.input_ranges import InputRanges
from mspy.support.folders import OpenFolder
from mspy.support.progress import track

_STEPS: Final = 16  # Tokens at the end of a text that are fed one by one, if it has twice as many.
_MOST_RANGED: Final = 8  # Texts that the rescaling goes by.
_WIDER: Final = "allow_fp32_to_fp16"
_WIDEST: Final = "force_fp32", "must_keep_origin_dtype"
_ONE_STEP: Final = 10  # How many times a text's mean KL that of a single run may be.


class _Heard(NamedTuple):
    """A text on the emulator. The logits and the cache are at their worst."""

    name: str
    agreement: Agreement
    logits: Deviation
    cache: Deviation
    worst_run: Sample


class TextBench(Workbench):
    """A few single runs on the exact cache find what is wrong, and the texts give the verdict."""

    def __init__(
        self,
        folder: OpenFolder,
        given: Graph,
        decoder: DecoderPorts,
        slots: int,
        chunk: int,
        texts: Sequence[tuple[Passage, Continuation]],
        seeded: bool,
        marks: Marks,
    ) -> None:
        self._decoder, self._slots, self._chunk = decoder, slots, chunk
        self._texts, self._marks = texts, marks
        self.agreements: dict[tuple[Output, ...], Agreement] = {}  # By a trial's outputs.

        def next_token(actual: Array, expected: Array) -> float:
            kl = Agreement.of(actual[0], expected[0], np.zeros(0, int), marks.max_distance).kl
            return kl / (2 * _ONE_STEP * marks.max_distance)

        metric = {None: "ignore", decoder.logits: next_token}
        longest = max(texts, key=lambda text: len(text[0].tokens))
        last = len(longest[0].tokens) - 1
        runs = self._run(*longest, 0, chunk), self._run(*longest, last, 1)
        judging = {"feedback": None, "metric": metric, "marks": marks}
        super().__init__(folder, given, None, runs, seeded, judging)

    def _run(self, passage: Passage, exact: Continuation, start: int, new: int) -> Sample:
        def load() -> Named:
            fed = self._decoder.step(np.resize(passage.tokens[start:], new), start, self._slots)
            for port, rows in zip(self._decoder.caches, exact.caches, strict=True):
                fed[port.past] = np.zeros(port.shape(self._slots), port.dtype)
                fed[port.past][:, :, :start] = rows[:, :, :start]
            return fed | {x: passage.context[x] for x in self._decoder.context}

        return Sample(f"{passage.name}, at token {start}", load)

    def _inputs(self, options: AtcOptions, samples: Sequence[Sample]) -> Iterator[list[Array]]:
        """The start and the end of each text. The first token has by far the largest values."""
        runs = [
            self._run(passage, exact, start, self._chunk)
            for passage, exact in evenly_spaced(self._texts, _MOST_RANGED)
            for start in sorted({0, max(len(passage.tokens) - self._chunk, 0)})
        ]
        return super()._inputs(options, [*samples, *runs])

    def tried(self, graph: Graph, options: AtcOptions, fix: bool = False) -> Trial:
        report = self._checked(graph, options, fix)
        if fix or report.accurate is None or report.unsupported:
            return Trial(graph, options, report)
        host = EmulatedHost(self.file_of(graph), report.target, self._chunk)
        found = [self._read(host, *text) for text in track(self._texts, "reading the texts")]
        del host
        total = Agreement.total([each.agreement for each in found])
        outputs, samples = self._rows(found, total)
        accurate = all(y.passed for y in outputs)
        if accurate and not report.accurate:  # As under a fusion that ATC may or may not make.
            return Trial(graph, options, report)
        if report.accurate and not accurate:
            worst = max(found, key=lambda each: each.agreement.kl).worst_run
            self._samples = [*self._samples, worst]
            report = self._checked(graph, options, False)
        finding = report.finding
        if not accurate and finding is None:
            message = "single runs are accurate, but the error grows over a text"
            hint = "try a wider --precision_mode, or judge the text of `mspy generate --compare`"
            finding = Finding("drift", "", message, (total.detail,), hint)
        self.agreements[outputs] = total
        report = dataclasses.replace(
            report, outputs=outputs, samples=samples, accurate=accurate, finding=finding
        )
        return Trial(graph, options, report)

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
        return best, [row._replace(chosen=k == chosen) for k, row in enumerate(listed)]

    def _checked(self, graph: Graph, options: AtcOptions, fix: bool) -> Report:
        """The single runs. Where they pass, a search has nothing to go by."""
        report = check_with(self.file_of(graph), self._samples, options, fix=fix, **self._judging)
        found = None if report.needs_no_fix else report.fix
        return dataclasses.replace(report, seeded=self._seeded, fix=found)

    def _read(self, host: EmulatedHost, passage: Passage, exact: Continuation) -> _Heard:
        host.restart(passage.context)
        tokens, limit = passage.tokens, self._marks.max_distance
        parts, apart = dict[tuple[int, int], Agreement](), []
        for piece in pieces(tokens, self._chunk, min(_STEPS, len(tokens) // 2)):
            start, actual = host.filled, host.read(piece)
            expected, following = exact.logits[start : host.filled], tokens[start + 1 :]
            parts[start, len(piece)] = Agreement.of(
                actual, expected, following[: len(piece)], limit
            )
            apart.append(deviation(actual, expected))
        release_pages(exact.logits)
        # Once a run has spoilt the cache, those behind it look as bad.
        worst = max(parts, key=lambda run: min(parts[run].kl, 2 * _ONE_STEP * limit**2))
        return _Heard(
            passage.name,
            Agreement.total(list(parts.values())),
            max(apart, key=self._marks.share),
            max(map(deviation, host.caches, exact.caches), key=self._marks.share),
            self._run(passage, exact, *worst),
        )

    def _rows(
        self, found: Sequence[_Heard], total: Agreement
    ) -> tuple[tuple[Output, ...], tuple[SampleReport, ...]]:
        """A row for the logits and one for the whole cache, and one for each text."""
        limit, logits = self._marks.max_distance, self._decoder.logits
        caches = re.split(r"\d", self._decoder.caches[0].present)[0] + "*"
        rows, samples = [], []
        for name, agreement, scores, cache, _ in found:
            # A short text has too few tokens for a mean, so it fails only where all together do.
            share, held = min(agreement.share(limit), total.share(limit)), self._marks.share(cache)
            own = Output(logits, *scores, share < 1, "next_token", share, agreement.detail, name)
            kept = Output(caches, *cache, held < 1, "distance", held, "", name)
            y = kept if own.passed and not kept.passed else own
            samples.append(
                SampleReport(name, y.passed, y.name, y.relative_distance, y.share, y.detail)
            )
            rows.append((own, kept))
        own, kept = (max(each, key=lambda y: y.share) for each in zip(*rows, strict=True))
        share = total.share(limit)
        own = own._replace(share=share, passed=share < 1, detail=total.detail)
        return (own, kept), tuple(samples)
