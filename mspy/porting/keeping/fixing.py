"""Finding a fix on the hardest samples, and trying it on others."""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Final

from mspy.ascend import Summary, Target
from mspy.ascend.precision.policy import can_be_kept
from mspy.checking.bench import Bench
from mspy.checking.findings import unreached
from mspy.checking.outcome import Outcome, worst_outputs
from mspy.checking.report import Fix, Mode
from mspy.checking.samples import Sample
from mspy.checking.seeding import VARIATIONS, varied
from mspy.device import chip_named
from mspy.porting.keeping.search import Search
from mspy.support.errors import Error
from mspy.support.progress import track
from mspy.support.text import counted

_WIDER_MODES: Final = (
    "allow_mix_precision",
    "allow_fp32_to_fp16",
    "force_fp32",
    "must_keep_origin_dtype",
)
_WIDER_CHIP: Final = "Ascend910B2"
_ROUNDS: Final = 4  # Each takes one more sample into the search.
_HOLDS: Final = "it holds on every sample given"

Run = tuple[Sample, ...]  # One sample, or all the steps of a stream.


class Fixer:
    def __init__(
        self,
        bench: Bench,
        samples: Sequence[Sample],
        outcomes: Sequence[Outcome],
        target: Target,
        seeded: bool,
    ) -> None:
        self._bench, self._target, self._seeded = bench, target, seeded
        hardest = sorted(range(len(samples)), key=lambda k: -outcomes[k].share)
        stream = bool(bench.feeder.feedback)
        self._given: list[Run] = [tuple(samples)] if stream else [(samples[k],) for k in hardest]
        self._searched = self._given[:1]
        given = itertools.cycle(self._given)
        self._varied = [
            tuple(varied(x, bench.feeder, k) for x in next(given)) for k in range(VARIATIONS)
        ]
        self._known: dict[tuple[Target, Run], list[Outcome]] = {}
        self._first = bench.flat_graph(samples[0])  # The estimates are all for its shapes.
        self._compiled = {self._first}  # Holding a flat graph keeps its compiler.

    def run(self, proven: Callable[[Fix], object]) -> Fix:
        fix = self._found(proven) or Fix(passed=False)
        modes = sorted(self._modes(self._target.chip.name), key=_likely_us)
        if not fix.passed and not any(mode.passed for mode in modes):
            elsewhere = sorted(self._modes(_WIDER_CHIP), key=_likely_us)
            modes += [mode for mode in elsewhere if mode.passed][:1]
        return fix._replace(modes=tuple(modes))

    def _found(self, proven: Callable[[Fix], object]) -> Fix | None:
        """Each round first proves a large fix, to fall back on, and then tries a small one."""
        fallback = None
        for _ in range(_ROUNDS):
            search = self._search()
            if (large := search.reachable()) is None:
                break
            lost = None
            if fallback is None:
                fallback, lost = self._proved(large, proven)
            if lost is None:
                small, lost = self._proved(search.smallest(), proven)
                if small and (lost := self._refuting_variation(small, large)) is None:
                    return small._replace(basis=self._basis()) if small.passed else small
                if small and fallback and fallback.passed:
                    proven(fallback)  # The small one is refuted.
            if lost is None or not self._take_in(lost):
                break
        return fallback

    def _search(self) -> Search:
        entries = list(self._bench.survey.entries.values())
        barred = [entry for entry in entries if not can_be_kept(entry.node, self._target)]
        return Search(entries, self._share, barred, "float32" not in self._target.chip.cube_dtypes)

    def _proved(
        self, names: list[str], proven: Callable[[Fix], object]
    ) -> tuple[Fix, None] | tuple[None, Run]:
        """The fix if it holds on all that was given, or else the run that it fails on."""
        outcomes, lost = self._tried(names, self._given)
        if lost is not None:
            return None, lost
        if (fix := self._fix(names, outcomes)).passed:
            proven(fix)
        return fix, None

    def _share(self, names: list[str], lost: float) -> float:
        """The samples that refuted a fix last come first, and it stops once the trial is lost."""
        share, target = 0.0, self._keeping(names)
        for run in reversed(self._searched):
            self._bench.expect_trials(run[0])
            outcomes = []
            for step in self._bench.steps(run, target, lost=lost):
                self._compiled.add(step.unfolded)
                outcomes.append(step.outcome)
                if (share := max(share, step.outcome.share)) >= 1 or share > lost:
                    return share
            self._known[target, run] = outcomes
        return share

    def _tried(self, names: Iterable[str], runs: Sequence[Run]) -> tuple[list[Outcome], Run | None]:
        return self._outcomes(self._keeping(names), runs)

    def _outcomes(self, target: Target, runs: Sequence[Run]) -> tuple[list[Outcome], Run | None]:
        """Up to the first run that fails, and that run."""
        outcomes: list[Outcome] = []
        for run in track(runs, "trying other samples"):
            known = self._known.get((target, run))
            outcomes += known or (step.outcome for step in self._bench.steps(run, target))
            if any(outcome.accurate is False for outcome in outcomes[-len(run) :]):
                return outcomes, run
        return outcomes, None

    def _take_in(self, run: Run) -> bool:
        """Let the search learn from a run that its fix failed on."""
        if run in self._searched:
            return False
        self._searched.append(run)
        self._bench.revisit(run, len(run) - 1, self._target)
        return True

    def _refuting_variation(self, fix: Fix, large: list[str]) -> Run | None:
        """A made-up sample may be one that the model cannot take, or that nothing would mend.

        Such a one is dropped.
        """
        for run in list(self._varied):
            if not self._holds(fix.keep_dtype, run):
                if self._holds(large, run):
                    return run
                self._varied.remove(run)
        return None

    def _holds(self, names: Iterable[str], run: Run) -> bool:
        with contextlib.suppress(Error):
            return all(outcome.accurate for outcome in self._tried(names, [run])[0])
        return False

    def _keeping(self, names: Iterable[str]) -> Target:
        kept = tuple(dict.fromkeys((*self._target.keep_dtype, *names)))
        return self._target._replace(keep_dtype=kept)

    def _summary(self, target: Target) -> Summary:
        return self._bench.device.prepared(self._first).compiler.summary(target)

    def _fix(self, names: list[str], outcomes: Sequence[Outcome]) -> Fix:
        target = self._keeping(names)
        summary, kept = self._summary(target), set(names)
        moved = tuple(dict.fromkeys(name for name in summary.aicpu if name in kept))
        outputs = worst_outputs(outcomes)
        fix = Fix(True, target.keep_dtype, outputs, summary.estimated_us, moved)
        fix = fix._replace(basis=_HOLDS, forecast_us=summary.forecast_us)
        if added := set(summary.kernelless) - set(self._summary(self._target).kernelless):
            basis = f"what would mend it has no kernel: {min(each.reason for each in added)}"
            return fix._replace(passed=False, basis=basis)
        if blind := next((each.name for each in outcomes if each.accurate is None), None):
            basis = (
                f"the rest can be mended, but the reference cannot judge `{blind}`: leave it out"
            )
            return fix._replace(passed=False, basis=basis)
        if gaps := self._bench.reach.gaps():
            gap = unreached(gaps)
            basis = f"the rest can be mended, but {gap.message}: {gap.hint}"
            return fix._replace(passed=False, basis=basis)
        return fix

    def _basis(self) -> str:
        trials = self._varied
        noun = "stream" if self._bench.feeder.feedback else "sample"
        given, made = (
            [r for r in runs if r not in self._searched] for runs in (self._given, trials)
        )
        found = f"{len(self._given) - len(given)} {'seeded' if self._seeded else 'given'}"
        found += f" and {len(trials) - len(made)} varied" * (len(made) < len(trials))
        tried = [counted(len(given), f"other given {noun}")] * bool(given)
        tried += [counted(len(made), f"varied {noun}")] * bool(made)
        plural = "s" * (len(self._searched) > 1)
        return f"found on {found} {noun}{plural}, and " + (
            f"it holds on {' and '.join(tried)}" if tried else "tried on no other"
        )

    def _modes(self, chip: str) -> Iterator[Mode]:
        for mode in _WIDER_MODES:
            if (chip, mode) == (self._target.chip.name, self._target.mode):
                continue
            with contextlib.suppress(Error):  # The chip may lack the memory for float32 weights.
                target = self._target._replace(
                    chip=chip_named(chip), mode=mode, keep_dtype=(), mix_edits=frozenset()
                )
                if (summary := self._summary(target)).refusals:
                    continue
                outcomes = self._outcomes(target, self._given)[0]
                judged = (y for y in worst_outputs(outcomes) if y.metric != "ignore")
                yield Mode(
                    chip,
                    mode,
                    all(outcome.accurate for outcome in outcomes),
                    max(y.relative_distance for y in judged),
                    summary.estimated_us,
                    len(set(summary.aicpu)),
                    summary.forecast_us,
                )


def _likely_us(mode: Mode) -> float:
    return mode.forecast_us or 0.0
