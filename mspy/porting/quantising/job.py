"""From a float model that has been prepared to the one in int8."""

import bisect
import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Final

import numpy as np

from mspy.ascend import Target
from mspy.cann.changes import Change
from mspy.cann.objections import UNCERTAIN, Objection
from mspy.cann.toolkit import ONNX_DOMAIN, toolkit
from mspy.checking.report import Finding, Report
from mspy.checking.samples import Sample, evenly_spaced
from mspy.ir import Array
from mspy.porting.preparing.trials import Trial, Workbench
from mspy.porting.quantising.auditing import Auditor
from mspy.porting.quantising.calibration import Calibration
from mspy.porting.quantising.pricing import Forecaster
from mspy.porting.quantising.report import LayerReport, Quantisation, TradeOff
from mspy.porting.quantising.sensitivity import sensitivities
from mspy.porting.quantising.splitting import split
from mspy.porting.quantising.writing import LayerPlan, with_plans
from mspy.primitives.nn.ascend_int8 import AscendProduct
from mspy.support.errors import UsageError
from mspy.support.text import counted

MODES: Final = "auto", "all"
_ENOUGH: Final = 12  # Samples.
_RANKED_ON: Final = {"all": 1, "auto": 4}  # Samples, each of which costs half a run for each layer.
_ESTIMATES: Final = 4
_LEAST_GAIN: Final = 0.01  # Of the float model's time. Less is not worth any error.


def require_quantisable(mode: str, target: Target, samples: int) -> None:
    """Before any long work. `samples` counts those that the user gave."""
    if mode not in MODES:
        raise UsageError(f"`{mode}` is no choice for --int8", hint="give `auto` or `all`")
    if samples < 2:
        raise UsageError(
            f"--int8 needs real samples to calibrate on and others to judge by, and has {samples}",
            hint=f"give --inputs with {_ENOUGH} or more, like those that the model will meet",
        )
    cann = toolkit(target.cann_home)
    for name, dtype in ("AscendQuant", "float16"), ("AscendDequant", "int32"):
        runs = target.kernels.knows(name) and target.kernels.place([name], dtype) in ("core", None)
        if not (runs and cann.opsets(ONNX_DOMAIN, name) and "int8" in target.chip.cube_dtypes):
            raise UsageError(
                f"{target.chip.name} has no {name} in {cann.release}, so it cannot run int8",
                hint="leave out --int8, or name another chip or toolkit",
            )


class Int8Job:
    def __init__(self, bench: Workbench, floats: Trial, samples: Sequence[Sample]) -> None:
        """The bench is held to a float model."""
        self._bench, self._floats, self._samples = bench, floats, samples
        self._is_stream = bool(bench.judging["feedback"])
        self._seen, self._held_out = split(samples, self._is_stream)
        target = floats.report.target
        self._calibration = Calibration(floats.graph, target, lambda: self._feeds(self._seen))
        self._graph = self._calibration.graph
        self._forecaster = Forecaster(self._graph, next(self._feeds(samples[:1])), target)
        self._given_in_int8 = [
            node.name
            for node in self._calibration.subject.nodes
            if isinstance(node.op, AscendProduct)
        ]
        self._auditor = Auditor(bench, floats)
        self._left = dict(self._calibration.left)
        self._trade_offs: dict[int, TradeOff] = {}  # By how many layers of the order are in int8.

    def run(self, mode: str) -> tuple[Trial, Quantisation]:
        calibration = self._calibration
        drafts = list(map(calibration.drafts, calibration.layers))
        if mode == "all":
            gains = [(x[0], calibration.share(x[0].layer.names)) for x in drafts]
        else:
            gains = self._forecaster.paying(drafts)
            paying = {draft.layer.name for draft, _ in gains}
            slow = (name for x in calibration.layers if x.name not in paying for name in x.names)
            self._left |= dict.fromkeys(slow, "by the forecast int8 would not be faster")
        plans = calibration.finished([draft for draft, _ in gains])
        self._harm = self._sensitivities(plans, _RANKED_ON[mode])
        prices = [self._harm[x.layer.name] ** 2 / (gain or 1e-12) for x, gain in gains]
        self._order = [plans[k] for k in np.argsort(prices, kind="stable")]
        self._note(0, self._floats.report)
        count, trial = self._everything() if mode == "all" else self._most_that_passes()
        changes = *self._floats.changes, *self._changes(count)
        report = self._explained(trial.report, count)
        return trial._replace(report=report, changes=changes), self._quantisation(mode, count)

    def _feeds(self, wanted: Sequence[Sample]) -> Iterator[list[Array]]:
        """A stream is run from its start."""
        steps = wanted
        if self._is_stream:
            steps = self._samples[: self._samples.index(wanted[-1]) + 1]
        among, feeds = set(wanted), self._bench.feeds(self._floats.options, steps)
        return (inputs for step, inputs in zip(steps, feeds, strict=True) if step in among)

    def _sensitivities(self, plans: Sequence[LayerPlan], samples: int) -> dict[str, float]:
        ignored = [y.name for y in self._floats.report.outputs if y.metric == "ignore"]
        feeds = self._feeds(evenly_spaced(self._held_out, samples)) if plans else ()
        return sensitivities(self._calibration.subject, plans, feeds, ignored)

    def _tried(self, count: int) -> Trial:
        """The report is about the held-out samples, unless they would hide a failure."""
        if not count:
            return self._floats
        graph, options = with_plans(self._graph, self._order[:count]), self._floats.options
        if not self._is_stream:
            trial = self._bench.tried_on(self._held_out, graph, options)
            others = [each for each in self._samples if each not in self._held_out]
            if trial.fails or (trial.report.accurate and not self._auditor.failing(graph, others)):
                return trial
        return self._bench.tried(graph, options)

    def _everything(self) -> tuple[int, Trial]:
        trial = self._tried(count := len(self._order))
        self._note(count, trial.report)
        whole, least = (self._trade_offs[k].relative_distance for k in (count, 0))
        squares = np.cumsum([0, *(self._harm[plan.layer.name] ** 2 for plan in self._order)])
        for k in {count * part // _ESTIMATES for part in range(_ESTIMATES)} - {0}:
            added = max(whole**2 - least**2, 0) * squares[k] / (squares[-1] or 1)
            self._record(k, math.sqrt(least**2 + added), None)
        return count, trial

    def _most_that_passes(self) -> tuple[int, Trial]:
        judged = set(self._held_out)

        def fails(count: int) -> bool:
            graph = with_plans(self._graph, self._order[:count])
            passed, distance = self._auditor.audit(graph, self._samples, judged)
            self._record(count, distance, passed)
            return not passed

        most = len(self._order) if self._floats.report.accurate else 0
        while True:
            if most and fails(most):
                most = bisect.bisect_left(range(1, most), True, key=fails)
            times = {
                k: x.forecast_us for k, x in self._trade_offs.items() if k <= most and x.passed
            }
            times[0] = (1 - _LEAST_GAIN) * self._trade_offs[0].forecast_us
            count = min(times, key=times.__getitem__)
            if (trial := self._tried(count)).report.accurate or not count:
                return count, trial
            # Whichever samples it fails on must now pass with the margin too.
            self._trade_offs[count] = self._trade_offs[count]._replace(passed=False)
            failed = {each.file for each in trial.report.samples if not each.accurate}
            judged.update(each for each in self._samples if each.name in failed)
            most = count - 1

    def _note(self, count: int, report: Report) -> None:
        names = {sample.name for sample in self._held_out}
        held_out = [each for each in report.samples if each.file in names]
        distance = max((each.relative_distance for each in held_out), default=math.inf)
        self._record(count, distance, bool(report.accurate))

    def _record(self, count: int, distance: float, passed: bool | None) -> None:
        time = self._forecaster.microseconds(self._order[:count])
        self._trade_offs[count] = TradeOff(self._share(count), time, distance, passed)

    def _share(self, count: int) -> float:
        return self._calibration.share([*self._given_in_int8, *_names(self._order[:count])])

    def _changes(self, count: int) -> Iterator[Change]:
        plans = self._order[:count]
        scaled = [plan for plan in plans if plan.quantiser.factors is not None]
        kinds = {
            "int8": (plans, f"quantised, on {counted(len(self._seen), 'sample')}"),
            "int8_equalised": (
                [plan for plan in scaled if plan.absorbers],
                "their inputs' channels differ in range: evened out in the constants before them",
            ),
            "int8_smoothed": (
                [plan for plan in scaled if plan.needs_mul or plan.needs_add],
                "no constant can even out their inputs' channels: a Mul or an Add does it",
            ),
        }
        yield from (Change(rule, _names(x), why) for rule, (x, why) in kinds.items() if x)
        why = "the model needs their digits, or would gain too little time"
        left = self._left | dict.fromkeys(_names(self._order[count:]), why)
        for why in dict.fromkeys(left.values()):
            names = tuple(name for name in left if left[name] == why)
            yield Change("int8_left", names, f"{why}: left in floats")

    def _explained(self, report: Report, count: int) -> Report:
        if count and len(self._samples) < _ENOUGH:
            message = (
                f"int8 is calibrated on {counted(len(self._seen), 'sample')} and judged on "
                f"{len(self._held_out)} more, so other inputs may be clipped"
            )
            hint = f"give {_ENOUGH} samples or more"
            hazard = Objection("few_samples", (), message, hint, certainty=UNCERTAIN)
            report = dataclasses.replace(report, hazards=(*report.hazards, hazard))
        if report.accurate is False and self._floats.report.accurate:
            name = max(self._harm, key=self._harm.__getitem__)
            finding = Finding(
                "int8-rounding",
                name,
                "the model passes in floats, and not with every product in int8",
                (f"`{name}` alone moves the outputs by {self._harm[name]:.3g}",),
                "`--int8 auto` leaves the most sensitive layers in floats",
            )
            report = dataclasses.replace(report, finding=finding)
        return report

    def _quantisation(self, mode: str, count: int) -> Quantisation:
        layers = (
            LayerReport(x.names, self._harm[x.name], self._calibration.share(x.names), k < count)
            for k, x in enumerate(plan.layer for plan in self._order)
        )
        return Quantisation(
            mode,
            self._share(count),
            len(self._seen),
            tuple(sample.name for sample in self._held_out),
            tuple(x._replace(chosen=k == count) for k, x in sorted(self._trade_offs.items())),
            tuple(sorted(layers, key=lambda layer: -layer.sensitivity)),
        )


def _names(plans: Sequence[LayerPlan]) -> tuple[str, ...]:
    return tuple(name for plan in plans for name in plan.layer.names)
