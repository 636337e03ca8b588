"""The verdict on a decoder with a cache of fixed length, which whole texts give."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any, Final, NamedTuple

import numpy as np

from mspy.ascend import CompileError, Summary, Target
from mspy.cann.options import AtcOptions
from mspy.checking.metrics import Deviation, Marks, deviation
from mspy.checking.report import Finding, Fix, Output, Report, SampleReport
from mspy.checking.samples import Named, Sample, evenly_spaced
from mspy.ir import Array, Graph
from mspy.passes.weights import release_pages
from mspy.porting.concluding import concluded, new_check
from mspy.porting.decoders.given import GivenDecoder
from mspy.porting.decoders.interface import DecoderPorts
from mspy.porting.decoders.running import Continuation, EmulatedHost, chunk_for, pieces
from mspy.porting.decoders.scoring import Agreement
from mspy.porting.decoders.texts import Passage
from mspy.support.progress import track

_STEPS: Final = 16  # Tokens at the end of a text that are fed one by one, if it has twice as many.
_MOST_RANGED: Final = 8  # Texts that the rescaling goes by.
_ONE_RUN: Final = 10  # How many times a text's mean KL that of a single run may be.


@dataclasses.dataclass(frozen=True, repr=False)
class TextReport(Report):
    """The outputs and the samples are those of whole texts, and the nodes those of single runs."""

    cache_length: int | None = None
    next_token: dict[str, float] | None = None  # The figures over all texts.

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {x: getattr(self, x) for x in ("cache_length", "next_token")}


class Hearing(NamedTuple):
    """The texts on the emulator."""

    outputs: tuple[Output, ...]  # The logits, and the whole cache.
    samples: tuple[SampleReport, ...]
    total: Agreement
    worst_run: Sample
    worst_kl: float  # That run's.
    summary: Summary

    @property
    def accurate(self) -> bool:
        return all(y.passed for y in self.outputs)


class _Heard(NamedTuple):
    """One text. The logits and the cache are at their worst."""

    name: str
    agreement: Agreement
    logits: Deviation
    cache: Deviation
    worst_run: Sample
    worst_kl: float


class TextJudge:
    """The texts give the verdict, and a few single runs on the exact cache find what is wrong."""

    def __init__(self, given: GivenDecoder, ports: DecoderPorts, marks: Marks) -> None:
        """`ports` are those of the models to be judged."""
        self._ports, self._marks, self._seeded = ports, marks, given.seeded
        self._slots, self._chunk = given.slots, chunk_for(given.slots)
        self._texts = given.read_texts()
        self._positions = sum(len(passage.tokens) for passage, _ in self._texts)
        self._most_kl = 2 * marks.max_distance**2
        self._cache_name = re.split(r"\d", ports.caches[0].present)[0] + "*"
        longest = max(self._texts, key=lambda text: len(text[0].tokens))
        last = len(longest[0].tokens) - 1
        self.runs = [self._run(*longest, 0, self._chunk), self._run(*longest, last, 1)]

    @property
    def ranging_runs(self) -> list[Sample]:
        """The start and the end of each text. The first token has by far the largest values."""
        return [
            self._run(passage, exact, start, self._chunk)
            for passage, exact in evenly_spaced(self._texts, _MOST_RANGED)
            for start in sorted({0, max(len(passage.tokens) - self._chunk, 0)})
        ]

    def _run(self, passage: Passage, exact: Continuation, start: int, new: int) -> Sample:
        def load() -> Named:
            fed = self._ports.step(np.resize(passage.tokens[start:], new), start, self._slots)
            for port, rows in zip(self._ports.caches, exact.caches, strict=True):
                fed[port.past] = np.zeros(port.shape(self._slots), port.dtype)
                fed[port.past][:, :, :start] = rows[:, :, :start]
            return fed | {x: passage.context[x] for x in self._ports.context}

        which = "step" if new == 1 else "chunk"
        return Sample(f"{passage.name}, the {which} at token {start}", load)

    def hear(self, model: Graph, target: Target, hasty: bool = False) -> Hearing | None:
        """None if it does not compile. One that is `hasty` stops once the texts cannot pass."""
        try:
            host, found = EmulatedHost(model, target, self._chunk), list[_Heard]()
        except CompileError:
            return None
        allowed = self._most_kl * self._positions if hasty else None
        for text in track(self._texts, "reading the texts"):
            found.append(self._read(host, *text, allowed))
            if allowed is not None and found[-1].agreement.divergence > allowed:
                break
        total = Agreement.total([each.agreement for each in found])
        worst = max(found, key=lambda each: each.agreement.kl)
        return Hearing(
            *self._rows(found, total), total, worst.worst_run, worst.worst_kl, host.program.summary
        )

    def _read(
        self, host: EmulatedHost, passage: Passage, exact: Continuation, allowed: float | None
    ) -> _Heard:
        host.restart(passage.context)
        tokens, limit = passage.tokens, self._marks.max_distance
        parts, apart = dict[tuple[int, int], Agreement](), []
        for piece in pieces(tokens, self._chunk, min(_STEPS, len(tokens) // 2)):
            start, actual = host.filled, host.read(piece)
            expected, following = exact.logits[start : host.filled], tokens[start + 1 :]
            part = Agreement.of(actual, expected, following[: len(piece)], limit)
            parts[start, len(piece)] = part
            apart.append(deviation(actual, expected))
            if allowed is not None and part.divergence > allowed:
                break
        release_pages(exact.logits)
        # Once a run has spoilt the cache, those behind it look as bad.
        worst = max(parts, key=lambda run: min(parts[run].kl, _ONE_RUN * self._most_kl))
        filled = (rows[:, :, : host.filled] for rows in exact.caches)
        return _Heard(
            passage.name,
            Agreement.total(list(parts.values())),
            max(apart, key=self._marks.share),
            max(map(deviation, host.caches, filled), key=self._marks.share),
            self._run(passage, exact, *worst),
            parts[worst].kl,
        )

    def _rows(
        self, found: Sequence[_Heard], total: Agreement
    ) -> tuple[tuple[Output, ...], tuple[SampleReport, ...]]:
        """A row for the logits and one for the whole cache, and one for each text."""
        limit, logits = self._marks.max_distance, self._ports.logits
        rows, samples = [], []
        for name, agreement, scores, cache, *_ in found:
            # A short text has too few tokens for a mean, so it fails only where all together do.
            share, held = min(agreement.share(limit), total.share(limit)), self._marks.share(cache)
            own = Output(logits, *scores, share < 1, "next_token", share, agreement.detail, name)
            kept = Output(self._cache_name, *cache, held < 1, "distance", held, "", name)
            y = kept if own.passed and not kept.passed else own
            samples.append(
                SampleReport(name, y.passed, y.name, y.relative_distance, y.share, y.detail)
            )
            rows.append((own, kept))
        own, kept = (max(each, key=lambda y: y.share) for each in zip(*rows, strict=True))
        share = total.share(limit)
        own = own._replace(share=share, passed=share < 1, detail=total.detail)
        return (own, kept), tuple(samples)

    def verdict(self, target: Target, heard: Hearing) -> TextReport:
        """What the texts say, with no word on why."""
        bare = TextReport(target, self._marks, "", self._seeded, summary=heard.summary)
        return self._with_texts(bare, heard)

    def report(self, model: Graph, options: AtcOptions, heard: Hearing | None) -> TextReport:
        """With the nodes, and the cause of a failure."""
        single = self._single_runs(model, options, heard, False)
        fields = {x.name: getattr(single, x.name) for x in dataclasses.fields(single)}
        fields |= {"seeded": self._seeded, "outputs": self._two_rows(single.outputs)}
        report = TextReport(**fields, cache_length=self._slots)
        if heard is None or report.accurate is None or report.unsupported:
            return dataclasses.replace(report, accurate=False if single.accurate is False else None)
        if heard.accurate and not report.accurate:  # As under a fusion that ATC may not make.
            return dataclasses.replace(report, next_token=heard.total.to_json())
        finding = report.finding
        if not heard.accurate and finding is None:
            message = "single runs are accurate, but the error grows over a text"
            hint = "try a wider --precision_mode, or judge the text of `mspy generate --compare`"
            finding = Finding("drift", "", message, (heard.total.detail,), hint)
        return self._with_texts(dataclasses.replace(report, finding=finding), heard)

    def search(self, model: Graph, options: AtcOptions, heard: Hearing | None) -> Fix | None:
        """A fix that holds on the single runs. Where they pass, a search has nothing to go by."""
        report = self._single_runs(model, options, heard, True)
        return None if report.needs_no_fix else report.fix

    def _with_texts(self, report: TextReport, heard: Hearing) -> TextReport:
        return dataclasses.replace(
            report,
            outputs=heard.outputs,
            samples=heard.samples,
            accurate=heard.accurate,
            cache_length=self._slots,
            next_token=heard.total.to_json(),
        )

    def _single_runs(
        self, model: Graph, options: AtcOptions, heard: Hearing | None, fix: bool
    ) -> Report:
        """Where the texts fail, the run at which they go wrong is held to half its error."""
        limit, allowed, runs = self._marks.max_distance, _ONE_RUN * self._most_kl, self.runs
        if heard and not heard.accurate:
            allowed = min(max(heard.worst_kl / 2, self._most_kl), allowed)
            runs = distinct([*runs, heard.worst_run])

        def next_token(actual: Array, expected: Array) -> float:
            return (
                limit * Agreement.of(actual[0], expected[0], np.zeros(0, int), limit).kl / allowed
            )

        metric: Any = {None: "ignore", self._ports.logits: next_token}
        check = new_check(model, runs, options, metric=metric, marks=self._marks)
        return concluded(check, options, fix).report

    def _two_rows(self, outputs: Sequence[Output]) -> tuple[Output, ...]:
        presents = {port.present for port in self._ports.caches}
        rows = sorted((y for y in outputs if y.name in presents), key=lambda y: y.relative_distance)
        logits = (y for y in outputs if y.name == self._ports.logits)
        return *logits, *(y._replace(name=self._cache_name) for y in rows[-1:])


def distinct(runs: Sequence[Sample]) -> list[Sample]:
    return list({run.name: run for run in runs}.values())
