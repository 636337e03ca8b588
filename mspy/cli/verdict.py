"""A check's report, as text."""

from collections.abc import Sequence
from pathlib import Path

from mspy.cli import console
from mspy.precision.diagnosis import number
from mspy.precision.report import Fix, Obstacle, Output, Overflow, Report
from mspy.support.text import counted, duration

_LISTED = 5


def show(report: Report, name: str, fix_path: Path | None) -> None:
    if finding := report.finding:
        console.say(f"error[{finding.code}]: {finding.message}", fg="red", bold=True)
        for line in finding.details:
            console.say(f"  {line}")
        console.say(f"\nhint: {finding.hint}\n" if report.fix is None else "")
    where = f"{name} on {report.target.chip.name}, {report.target.mode}"
    verdict = f"{'PASS' if report.passed else 'FAIL'}: {where}"
    console.say(verdict, fg="green" if report.passed else "red", bold=True)
    _show_outputs(report.outputs)
    _show_overflows("harmful overflow", [each for each in report.overflows if each.harmful])
    _show_overflows("harmless overflow", [each for each in report.overflows if not each.harmful])
    _show_obstacles("cannot be compiled", report.unsupported)
    _show_obstacles("on the AI CPU, which is slow", report.aicpu)
    if report.fix is not None and not report.unsupported:
        _show_fix(report, report.fix, fix_path)


def _show_outputs(outputs: Sequence[Output]) -> None:
    def row(output: Output) -> tuple[str, ...]:
        if output.nonfinite:
            return output.name, "-", "-", f"fails: {output.nonfinite:,} values are Inf or NaN"
        figures = f"{output.cosine:.5f}", number(output.relative_distance)
        return output.name, *figures, "passes" if output.passed else "fails"

    if outputs:
        console.table(map(row, outputs), ("output", "cosine", "distance", ""), right=(1, 2))


def _show_overflows(kind: str, overflows: Sequence[Overflow]) -> None:
    if overflows:
        console.say(f"\n{counted(len(overflows), kind)}")
        rows = (
            (each.node, each.operator, number(each.peak), f"{each.values:,}")
            for each in overflows[:_LISTED]
        )
        console.table(rows, ("node", "operator", "peak", "values"), right=(2, 3))
    if len(overflows) > _LISTED:
        console.say(
            f"  and {len(overflows) - _LISTED} more: --json and --html list them all", dim=True
        )


def _show_obstacles(kind: str, obstacles: Sequence[Obstacle]) -> None:
    if obstacles:
        console.say(f"\n{counted(len(obstacles), 'node')} {kind}")
    for hint in dict.fromkeys(each.hint for each in obstacles):
        console.table(
            (each.node, each.operator, each.reason) for each in obstacles if each.hint == hint
        )
        console.say(f"  hint: {hint or 'if they take long, export the model without them'}")


def _show_fix(report: Report, fix: Fix, path: Path | None) -> None:
    console.say()
    if report.passed:
        console.say(f"nothing to fix, so {path} lists no further nodes")
    elif not fix.passed:
        console.say("NO FIX: no set of nodes kept in float32 passes", fg="red", bold=True)
        for options in fix.alternatives:
            console.say(f"  it passes with {options}")
        if not fix.alternatives:
            console.say(
                "  nor does any mode or chip: is the model random, or are the marks too strict?"
            )
    else:
        kept = f"{len(fix.keep_dtype):,} of {counted(len(report.nodes), 'node')}"
        console.say(f"FIXED: {path} keeps {kept} in float32", fg="green", bold=True)
        _show_outputs(fix.outputs)
        if report.summary and fix.estimated_us is not None:
            before, after = report.summary.estimated_us, fix.estimated_us
            change = f" ({after / before - 1:+.1%})" if before else ""
            times = f"{duration(before)} before, {duration(after)} after"
            console.say(f"  estimated time on the chip: {times}{change}")
        if fix.aicpu:
            console.say(
                f"  now on the AI CPU, for want of a float32 kernel: {', '.join(fix.aicpu)}"
            )
