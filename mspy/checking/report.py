"""What a check found."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from mspy.ascend import Summary, Target
from mspy.cann.objections import Objection
from mspy.checking.metrics import Marks
from mspy.support.errors import UsageError
from mspy.support.files import StrPath, replace_file


class Output(NamedTuple):
    """An output at its worst sample. The cosine and the distance are those of the whole tensor."""

    name: str
    cosine: float
    relative_distance: float
    nonfinite: int
    passed: bool
    metric: str = "distance"  # The measure that judged it.
    share: float = 0.0  # How much of what the measure allows is used. It passes below 1.
    detail: str = ""  # What the measure saw, where the distance does not tell it.
    sample: str = ""


class SampleReport(NamedTuple):
    """A sample at its worst output."""

    file: str
    accurate: bool | None  # None where the reference cannot judge it.
    output: str
    relative_distance: float
    share: float
    detail: str


def worst_sample_first(sample: SampleReport) -> tuple[int, float]:
    """A key that sorts those that fail, then those with no verdict, then those that pass."""
    share = math.inf if math.isnan(sample.share) else sample.share
    return {False: 0, None: 1, True: 2}[sample.accurate], -share


class NodeReport(NamedTuple):
    """Ranges are the exact run's. Errors are relative distances, None where none can be seen."""

    node: str
    operator: str
    # "core", "aicpu", "folded", "free", "nowhere" without a kernel, or "unreached" by any sample.
    place: str
    dtype: str | None
    low: float | None
    high: float | None
    overflowed: int
    underflowed: int
    error: float | None
    own_error: float | None
    headroom: float | None = None  # Doublings until its inputs or its result overflow its dtype.
    reads: tuple[int, ...] = ()  # The nodes that give its inputs, by position in the report.
    within: str = ""  # The branches that hold it, as in "outer/then_branch/inner/else_branch".
    atc_name: str = ""  # As in a keep_dtype file. In a branch ATC puts a prefix before `node`.


class Divergence(NamedTuple):
    """A branch, a trip count, a size or an index that the device decides otherwise."""

    node: str
    operator: str
    detail: str
    sample: str


class Overflow(NamedTuple):
    node: str
    operator: str
    peak: float
    values: int
    harmful: bool


class Obstacle(NamedTuple):
    """A node that the AI Core cannot run."""

    node: str
    operator: str
    reason: str
    hint: str


class Finding(NamedTuple):
    code: str
    node: str
    message: str
    details: tuple[str, ...]
    hint: str


class Mode(NamedTuple):
    """What another precision mode gives, with no node kept."""

    soc_version: str
    precision_mode: str
    passed: bool
    relative_distance: float  # At the worst output.
    estimated_us: float
    aicpu: int  # How many nodes run on the AI CPU.
    forecast_us: float | None = None

    @property
    def options(self) -> str:
        """As on the command line."""
        return f"--soc_version {self.soc_version} --precision_mode {self.precision_mode}"


class Fix(NamedTuple):
    """The outcome of the search."""

    passed: bool
    keep_dtype: tuple[str, ...] = ()
    outputs: tuple[Output, ...] = ()
    estimated_us: float | None = None
    aicpu: tuple[str, ...] = ()  # Kept nodes that the AI Core has no float32 kernel for.
    modes: tuple[Mode, ...] = ()  # The target's chip first, and the quickest first.
    basis: str = ""  # The samples that it was found on, and those that it was tried on.
    forecast_us: float | None = None

    @property
    def alternatives(self) -> tuple[str, ...]:
        return tuple(mode.options for mode in self.modes if mode.passed)


class Point(NamedTuple):
    """In a plot of error against time."""

    microseconds: float
    distance: float
    label: str
    passed: bool | None
    chosen: bool


class Section(NamedTuple):
    """A table that a report shows above its verdict."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()
    plot: Sequence[Point] = ()


@dataclass(frozen=True, repr=False)
class Report:
    """The verdict and the findings describe the model as given, whether or not there is a fix."""

    target: Target
    marks: Marks
    input_shape: str
    seeded: bool
    outputs: tuple[Output, ...] = ()
    nodes: tuple[NodeReport, ...] = ()
    overflows: tuple[Overflow, ...] = ()
    finding: Finding | None = None
    unsupported: tuple[Obstacle, ...] = ()
    aicpu: tuple[Obstacle, ...] = ()
    summary: Summary | None = None
    fix: Fix | None = None
    accurate: bool | None = None  # None if there are no numbers, or the samples cannot tell.
    samples: tuple[SampleReport, ...] = ()
    divergences: tuple[Divergence, ...] = ()
    refusals: tuple[Objection, ...] = ()  # Why ATC would not compile it.
    hazards: tuple[Objection, ...] = ()  # What ATC may compile wrongly. They fail no model.
    atc: str | None = None  # The command to run next, where the model is a file.
    prepare_command: str | None = None  # Likewise, where `mspy prepare` may mend what was found.

    @property
    def sections(self) -> Iterable[Section]:
        return ()

    @property
    def refused(self) -> bool:
        return bool(self.refusals)

    @property
    def needs_no_fix(self) -> bool:
        """Whether its numbers are good, whatever ATC makes of the model."""
        return bool(self.accurate) and not self.unsupported

    @property
    def passed(self) -> bool:
        return self.needs_no_fix and not self.refused

    @property
    def verdict(self) -> str:
        """PASS, FAIL, or NO VERDICT where the samples cannot tell; `finding` then says why."""
        if self.accurate is None and not (self.unsupported or self.refused):
            return "NO VERDICT"
        return "PASS" if self.passed else "FAIL"

    @property
    def worst_sample(self) -> SampleReport | None:
        return min(self.samples, key=worst_sample_first, default=None)

    @property
    def pass_rate(self) -> float | None:
        passes = [bool(sample.accurate) for sample in self.samples]
        return sum(passes) / len(passes) if passes else None

    @property
    def keep_dtype(self) -> list[str] | None:
        return None if self.fix is None else list(self.fix.keep_dtype)

    @property
    def passed_with_fix(self) -> bool | None:
        """Whether the fix makes the model accurate and adds no refusal. It removes none."""
        return None if self.fix is None else self.fix.passed

    def to_json(self) -> dict[str, Any]:
        data: dict[str, Any] = {
            "passed": self.passed,
            "verdict": self.verdict,
            "accurate": self.accurate,
            "pass_rate": self.pass_rate,
            "worst_sample": self.worst_sample and self.worst_sample.file,
            "soc_version": self.target.chip.name,
            "precision_mode": self.target.mode,
            "input_shape": self.input_shape,
            "seeded_inputs": self.seeded,
            **self.marks._asdict(),
            "finding": self.finding and self.finding._asdict(),
            "estimated_us": self.summary and self.summary.estimated_us,
            "forecast_us": self.summary and self.summary.forecast_us,
            "atc": None if self.refused else self.atc,
            "prepare_command": self.prepare_command,
        }
        for field in "refusals", "hazards":
            data[field] = [x._asdict() | {"nodes": list(x.nodes)} for x in getattr(self, field)]
        lists = "outputs", "samples", "overflows", "divergences", "unsupported", "aicpu", "nodes"
        for field in lists:
            data[field] = [entry._asdict() for entry in getattr(self, field)]
        if self.fix is not None:
            data |= {
                "keep_dtype": self.keep_dtype,
                "passed_with_fix": self.fix.passed,
                "outputs_with_fix": [output._asdict() for output in self.fix.outputs],
                "estimated_us_with_fix": self.fix.estimated_us,
                "forecast_us_with_fix": self.fix.forecast_us,
                "aicpu_with_fix": list(self.fix.aicpu),
                "alternatives": list(self.fix.alternatives),
                "modes": [{"options": mode.options, **mode._asdict()} for mode in self.fix.modes],
                "fix_basis": self.fix.basis,
            }
        return data

    def save_fix(self, path: StrPath) -> None:
        """Write the fix in the format of ATC's `--keep_dtype`."""
        if self.fix is None or not self.fix.passed:
            raise UsageError("the report holds no fix", hint="check with `fix=True`")
        write_keep_dtype(path, self.fix.keep_dtype)

    def save_html(self, path: StrPath, title: str = "model", command: str | None = None) -> None:
        """Write one page that works offline."""
        from mspy.checking.reports.page import render

        command = None if self.refused else command or self.atc
        with replace_file(path) as file:
            file.write(render(self, title, command).encode(errors="backslashreplace"))

    def save_junit(self, path: StrPath, title: str = "model") -> None:
        """Write JUnit XML, with a case for compiling and one for each sample."""
        from mspy.checking.reports.junit import render

        with replace_file(path) as file:
            file.write(render(self, title))

    def save_node_data(self, folder: StrPath) -> None:
        """Write a file of Model Explorer's node data for each figure. Other files stay."""
        from mspy.checking.reports.node_data import save

        save(self, folder)

    def __repr__(self) -> str:
        cause = f": {self.finding.message}" if self.finding else ""
        if self.refused and not cause:
            cause = f": refused by {', '.join(dict.fromkeys(x.rule for x in self.refusals))}"
        state = {"PASS": "passed", "FAIL": "failed"}.get(self.verdict, "no verdict")
        return f"<Report, {state}{cause}>"


def write_keep_dtype(path: StrPath, names: Iterable[str]) -> None:
    """Write node names in the format of ATC's `--keep_dtype`: one a line, as they are."""
    lines = []
    for name in names:
        # A reader splits at line ends, trims blanks and drops a byte order mark.
        if re.search(r"[\n\r\0\ud800-\udfff]|^[ \t\ufeff]|[ \t]$|^$", name):
            raise UsageError(
                f"the node name {name!r} cannot stand on a line of a keep_dtype file",
                hint="rename the node in the model",
            )
        lines.append(f"{name}\n")
    with replace_file(path) as file:
        file.write("".join(lines).encode())
