"""A check, and the search for a fix where it fails."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from mspy.cann.options import AtcOptions
from mspy.checking.checker import Check, Checked
from mspy.checking.measures.judge import Metrics
from mspy.checking.metrics import Marks
from mspy.checking.report import Fix, Report
from mspy.checking.samples import Samples
from mspy.ir import Graph
from mspy.porting.atc import target_of
from mspy.porting.covering import for_each_case, require_fit_for_profiles, with_shapes_of_run
from mspy.porting.keeping.fixing import Fixer
from mspy.support.files import StrPath


class Concluded(NamedTuple):
    report: Report
    options: AtcOptions  # With the shapes that were checked, and the mode by its plain name.


def new_check(
    graph: Graph,
    inputs: Samples | None,
    options: AtcOptions,
    bind: Mapping[str, Any] | None = None,
    feedback: Mapping[str, str] | None = None,
    metric: Metrics | None = None,
    reference: Graph | StrPath | None = None,
    marks: Marks | None = None,
) -> Check:
    """Not yet run."""
    target = target_of(options.verified())
    made = Check(
        graph, inputs, target, marks or Marks(), options, bind, feedback, metric, reference
    )
    require_fit_for_profiles(made.feeder)
    if inputs is not None:
        made.samples = for_each_case(made.samples, made.feeder)
    return made


def concluded(
    check: Check,
    options: AtcOptions,
    fix: bool = False,
    proven: Callable[[Fix], object] = lambda _: None,
) -> Concluded:
    checked = check.run(remembers=fix)
    report = checked.report
    if fix:
        report = dataclasses.replace(report, fix=fix_after(check, checked, proven))
    return conclusion(check, report, options)


def conclusion(check: Check, report: Report, options: AtcOptions) -> Concluded:
    for sample in () if report.samples else check.samples:  # ATC may take what mspy cannot run.
        check.feeder.feed(sample, {}, {})
    options = with_shapes_of_run(options, check.feeder)._replace(precision_mode=report.target.mode)
    return Concluded(dataclasses.replace(report, input_shape=options.shapes.text), options)


def fix_of_nothing(report: Report) -> Fix:
    """The outcome where there is no search: it passes if the model does."""
    if not (report.needs_no_fix and (summary := report.summary)):
        return Fix(passed=False)
    kept, forecast = report.target.keep_dtype, summary.forecast_us
    return Fix(True, kept, report.outputs, summary.estimated_us, forecast_us=forecast)


def fix_after(
    check: Check, checked: Checked, proven: Callable[[Fix], object] = lambda _: None
) -> Fix:
    """`proven` hears of each fix that holds on all samples, while a better one is sought."""
    report, bench, outcomes = checked
    if report.accurate is False and not report.unsupported:
        return Fixer(bench, check.samples, outcomes, report.target, report.seeded).run(proven)
    return fix_of_nothing(report)
