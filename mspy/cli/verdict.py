"""A check's report, as text. Every list is grouped and capped, so any model's fits a screen."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from mspy.cann.objections import Objection
from mspy.checking.report import (
    Divergence,
    Fix,
    Obstacle,
    Output,
    Overflow,
    Report,
    worst_sample_first,
)
from mspy.checking.reports import grouping, wording
from mspy.checking.reports.wording import figure, some
from mspy.cli import console
from mspy.support.text import counted, printable

_OUTPUTS, _SAMPLES, _MODES, _ROWS = 5, 4, 5, 3
_CELL, _MESSAGE = 120, 300  # Characters.
_CHANGES = 12
_COLOURS = {"PASS": "green", "FAIL": "red", "NO VERDICT": "yellow"}


def show(report: Report, name: str, fix_path: Path | None) -> None:
    verdict, judged = report.verdict, report.accurate is not None
    for section in report.sections:
        _line(section.title)
        if rows := section.rows:
            _table(rows[:_CHANGES], section.header, left_out=len(rows[_CHANGES:]), cell=_MESSAGE)
        for note in section.notes:
            _line(f"  {note}")
        console.say()
    if finding := report.finding:
        _line(f"error[{finding.code}]: {finding.message}", fg="red", bold=True)
        for line in finding.details[: _ROWS + 1]:
            _line(f"  {line}")
        console.say()
        if finding.hint and (report.fix is None or not judged):
            _line(f"hint: {finding.hint}")
            console.say()
    where = f"{name} on {report.target.chip.name}, {report.target.mode}"
    _line(f"{verdict}: {where}", fg=_COLOURS[verdict], bold=True)
    _show_outputs(report.outputs, _OUTPUTS, judged)
    _show_samples(report)
    _show_divergences(report.divergences)
    _show_harm([each for each in report.overflows if each.harmful])
    _show_objections(wording.refused(report), report.refusals, "red")
    _show_objections(wording.hazards(report), report.hazards, "yellow")
    _show_obstacles("cannot be compiled", report.unsupported)
    _show_obstacles("on the AI CPU, which is slow", report.aicpu)
    notes = _harmless(report), wording.headroom(report), wording.unreached(report)
    if any(notes):
        console.say()
    for note in filter(None, notes):
        _line(note)
    if fix_path is not None:
        console.say()
        _show_fix(report, fix_path)
    if report.prepare_command:
        _heading(f"hint: {wording.referral(report)}:")
        _line(report.prepare_command, bold=True)


def _line(text: str, **style: Any) -> None:
    """One line, even if a name in it holds a line break."""
    console.say(printable(text), **style)


def _heading(text: str) -> None:
    console.say()
    _line(text)


def _table(
    rows: Sequence[Sequence[str]],
    header: Sequence[str] = (),
    right: Collection[int] = (),
    left_out: int = 0,
    cell: int = _CELL,
) -> None:
    console.table(([_clipped(text, cell) for text in row] for row in rows), header, right)
    _left_out(left_out)


def _left_out(left_out: int) -> None:
    if left_out > 0:
        console.say(f"  and {left_out:,} more: the JSON and HTML reports list them all", dim=True)


def _clipped(text: str, room: int = _CELL) -> str:
    return text if len(text) <= room else f"{text[: room // 2]}...{text[3 - room // 2 :]}"


def _show_outputs(outputs: Sequence[Output], room: int, judged: bool = True) -> None:
    groups = grouping.output_rows(outputs, room)
    rows = [
        (
            name,
            y.metric,
            wording.cosine(y),
            figure(y.relative_distance),
            wording.output_status(y, judged),
        )
        for name, y, _ in groups
    ]
    if rows:
        left_out = sum(count for _, _, count in groups[room:])
        _table(rows[:room], ("output", "metric", "cosine", "distance", ""), (2, 3), left_out)


def _show_samples(report: Report) -> None:
    if len(report.samples) < 2:
        return
    _heading(wording.pass_rate(report))
    folders = {"".join(each.file.rpartition("/")[:2]) for each in report.samples}
    shared = folders.pop() if len(folders) == 1 else ""  # The heading has it.
    rows = [
        (
            each.file.removeprefix(shared),
            each.output,
            figure(each.relative_distance),
            wording.sample_status(each),
        )
        for each in sorted(report.samples, key=worst_sample_first)[:_SAMPLES]
    ]
    _table(rows, ("sample", "worst output", "distance", ""), (2,), len(report.samples) - _SAMPLES)


def _show_divergences(divergences: Sequence[Divergence]) -> None:
    if not divergences:
        return
    count = len({each.node for each in divergences})
    _heading(f"{counted(count, 'node')} where the device decides otherwise")
    groups = grouping.grouped(divergences, lambda each: (grouping.family(each.node), each.operator))
    names = [list(dict.fromkeys(each.node for each in group)) for group in groups]
    rows = [
        (
            grouping.family_name(nodes),
            group[0].operator,
            group[0].detail,
            some((each.sample for each in group), 1),
        )
        for nodes, group in zip(names, groups[:_ROWS], strict=False)
    ]
    _table(rows, left_out=sum(map(len, names[_ROWS:])))


def _show_harm(overflows: Sequence[Overflow]) -> None:
    if not overflows:
        return
    _heading(counted(len(overflows), "harmful overflow"))
    groups = grouping.overflow_groups(overflows)
    rows = [
        (
            grouping.family_name([each.node for each in group]),
            group[0].operator,
            figure(max(each.peak for each in group)),
            f"{sum(each.values for each in group):,}",
        )
        for group in groups[:_ROWS]
    ]
    _table(rows, ("node", "operator", "peak", "values"), (2, 3), sum(map(len, groups[_ROWS:])))


def _harmless(report: Report) -> str:
    overflows = [each for each in report.overflows if not each.harmful]
    if not overflows:
        return ""
    kind = "overflow" if report.accurate is None else "harmless overflow"  # Harm needs a verdict.
    names = some((f"`{each.node}` ({each.operator})" for each in overflows), 1)
    return f"{counted(len(overflows), kind)}: {names}"


def _show_objections(heading: str, objections: Sequence[Objection], colour: str) -> None:
    """Every rule is named, since ATC would tell only of the first."""
    if not objections:
        return
    console.say()
    _line(heading, fg=colour, bold=True)
    shares_hint = len({each.hint for each in objections}) == 1
    for group in grouping.grouped(objections, lambda each: each.rule):
        for each in group[:_ROWS]:
            message = each.message
            if len(message) > _MESSAGE:
                message = f"{message[:_MESSAGE].rsplit(' ', 1)[0]} ..."
            _line(f"  {wording.rule(each)}: {message}")
            if each.nodes:
                _line(f"    at {some((f'`{_clipped(name)}`' for name in each.nodes), 2)}")
        _left_out(len(group) - _ROWS)
        for hint in () if shares_hint else dict.fromkeys(each.hint for each in group[:_ROWS]):
            _line(f"    hint: {hint}")
    if shares_hint:
        _line(f"  hint: {objections[0].hint}")


def _show_obstacles(kind: str, obstacles: Sequence[Obstacle]) -> None:
    if not obstacles:
        return
    _heading(f"{counted(len({each.node for each in obstacles}), 'node')} {kind}")
    groups = grouping.obstacle_groups(obstacles)
    rows = [
        (some((x.node for x in group), 1), some(x.operator for x in group), group[0].reason)
        for group in groups[:_ROWS]
    ]
    _table(rows, left_out=sum(map(len, groups[_ROWS:])))
    by_hint = grouping.grouped((x for group in groups[:_ROWS] for x in group), lambda x: x.hint)
    for group in filter(lambda group: group[0].hint, by_hint):
        whose = f"for {some(x.operator for x in group)}, " if by_hint[1:] else ""
        _line(f"  hint: {whose}{group[0].hint}")


def _show_fix(report: Report, path: Path) -> None:
    fix = report.fix
    untouched = f"{path} is left as it was" if path.exists() else f"{path} is not written"
    if report.needs_no_fix:
        what = "kept nodes mend no refusal" if report.refused else "nothing to fix"
        _line(f"{what}, so no node is added to {path}")
    elif report.unsupported or report.accurate is None or fix is None:
        lack = "a model that compiles" if report.unsupported else "a verdict"
        _line(f"a fix needs {lack}, so {untouched}")
    elif fix.passed:
        _show_found(report, fix, path)
        _show_modes(report, "or else, with no node kept")
    else:
        message = f"NO FIX: no set of nodes kept in float32 passes, so {untouched}"
        _line(message, fg="red", bold=True)
        if fix.basis:
            _line(f"  {fix.basis}")
        _show_modes(report, "with no node kept")
        if not fix.alternatives:
            console.say("  no wider mode passes: is --metric right, or are the marks too strict?")


def _show_found(report: Report, fix: Fix, path: Path) -> None:
    kept = f"{len(fix.keep_dtype):,} of {counted(len(report.nodes), 'node')}"
    found = f"{path} keeps {kept} in float32"
    if report.refused:
        _line(f"ACCURATE, BUT STILL REFUSED: {found}", fg="yellow", bold=True)
    else:
        _line(f"FIXED: {found}", fg="green", bold=True)
    _show_outputs(fix.outputs, _ROWS)
    if fix.basis:
        _line(f"  {fix.basis}")
    if fix.forecast_us is not None:
        console.say(f"  likely time on the chip: {wording.cost(report, fix.forecast_us)}")
    if fix.aicpu:
        _line(f"  moved to the AI CPU, for want of a float32 kernel: {some(fix.aicpu)}")


def _show_modes(report: Report, heading: str) -> None:
    modes = wording.mode_rows(report)
    if len(modes) > _MODES:
        modes.sort(key=lambda row: not row[-1])
    rows = [(*row, "passes" if passed else "fails") for *row, passed in modes[:_MODES]]
    if rows:
        console.say()
        _table(rows, (heading, "distance", "time", "on AI CPU", ""), (1, 2, 3), len(modes) - _MODES)
