"""Phrases that the text, the page and the JUnit file share. Names in them are not yet escaped."""

import math
from collections.abc import Iterable
from itertools import islice

from mspy.cann.objections import Objection
from mspy.checking.metrics import number
from mspy.checking.report import Output, Report, SampleReport, worst_sample_first
from mspy.checking.reports.grouping import tightest
from mspy.support.text import counted, duration

_STATUS = {True: "passes", False: "fails", None: "no verdict"}


def figure(value: float | None) -> str:
    return number(value) if value is not None and math.isfinite(value) else "-"


def cosine(output: Output) -> str:
    return f"{output.cosine:.5f}" if math.isfinite(output.cosine) else "-"


def some(names: Iterable[str], room: int = 3) -> str:
    """The first few distinct names, and how many more there are."""
    distinct = dict.fromkeys(names)
    more = f" and {len(distinct) - room:,} more" if len(distinct) > room else ""
    return ", ".join(islice(distinct, room)) + more


def rule(objection: Objection) -> str:
    """With ATC's code for a refusal, or with how well a hazard is known."""
    note = objection.error or objection.certainty
    return f"{objection.rule} ({note})" if note else objection.rule


def refused(report: Report) -> str:
    rules = {each.rule for each in report.refusals}
    numbers = ", though its numbers are good" if report.accurate else ""
    return f"ATC would refuse the model by {counted(len(rules), 'rule')}{numbers}"


def hazards(report: Report) -> str:
    count = counted(len({each.rule for each in report.hazards}), "hazard")
    return f"{count} that the numbers do not show: the device may compute something else"


def referral(report: Report) -> str:
    """What `prepare` would do about the findings."""
    aims = ["rewrite the model for ATC"] * bool(report.refusals or report.hazards)
    if report.accurate is False:
        aims.append("repair its numbers" if aims else "repair the model itself")
    return f"to {' and '.join(aims)}, run"


def output_status(output: Output, judged: bool = True) -> str:
    """Without a reference to judge by, an output neither passes nor fails."""
    status = "ignored" if output.metric == "ignore" else _STATUS[output.passed if judged else None]
    detail = output.detail
    if output.nonfinite and not (detail or output.passed):
        detail = f"{output.nonfinite:,} values are Inf or NaN"
    return f"{status}: {detail}" if detail and detail != status else status


def sample_status(sample: SampleReport) -> str:
    return _STATUS[sample.accurate] + (f": {sample.detail}" if sample.detail else "")


def pass_rate(report: Report) -> str:
    verdicts = [sample.accurate for sample in report.samples]
    passes, total = verdicts.count(True), len(verdicts)
    percent = 100 * passes // total  # Rounded down, so that 100% means all.
    unjudged = f", {verdicts.count(None):,} without a verdict" if None in verdicts else ""
    worst = min(report.samples, key=worst_sample_first).file
    return f"{passes:,} of {total:,} samples pass ({percent}%){unjudged}; the worst is {worst}"


def unreached(report: Report) -> str:
    nodes = [node.node for node in report.nodes if node.place == "unreached"]
    if not nodes:
        return ""
    return (
        f"the verdict does not cover {len(nodes):,} of {counted(len(report.nodes), 'node')}, "
        f"which no sample reached: {some((f'`{name}`' for name in nodes), 1)}"
    )


def headroom(report: Report) -> str:
    if (node := tightest(report)) is None or node.headroom is None:
        return ""
    among = " where values fit" if report.overflows else ""
    return f"least headroom{among}: 2^{node.headroom:.1f}, at `{node.node}` ({node.operator})" + (
        f" in {node.dtype}" if node.dtype else ""
    )


def cost(report: Report, microseconds: float | None) -> str:
    """A forecast time, and how it compares with that of the model as given."""
    if microseconds is None or not math.isfinite(microseconds):
        return "-"
    before = report.summary and report.summary.forecast_us
    return duration(microseconds) + (f" ({microseconds / before - 1:+.1%})" if before else "")


def mode_rows(report: Report) -> list[tuple[str, str, str, str, bool]]:
    """For each wider mode: its options, distance, cost, nodes on the AI CPU, and if it passes."""
    return [
        (
            m.options.removeprefix(f"--soc_version {report.target.chip.name} "),
            figure(m.relative_distance),
            cost(report, m.forecast_us),
            f"{m.aicpu:,}",
            m.passed,
        )
        for m in (report.fix.modes if report.fix else ())
    ]
