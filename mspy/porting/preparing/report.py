"""What `prepare` did, beside what the check of its result found."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from mspy.cann.changes import Change
from mspy.cann.shapes import case_text
from mspy.checking.report import Report, Section
from mspy.checking.reports.wording import figure
from mspy.porting.preparing.comparing import Difference, Padding
from mspy.porting.preparing.profiles import Case
from mspy.porting.quantising.report import Quantisation
from mspy.support.text import counted, duration


class Repair(NamedTuple):
    """One way to run the model on the chip, in the order in which they were tried."""

    name: str
    passed: bool
    relative_distance: float  # At the worst output.
    forecast_us: float | None
    chosen: bool = False


@dataclass(frozen=True, repr=False)
class Preparation(Report):
    """The fields of a check are about the model that was written, under its keep_dtype file."""

    changes: tuple[Change, ...] = ()
    profiles: tuple[Case, ...] = ()
    padding: Padding | None = None
    difference: Difference | None = None  # None if the model cannot be run.
    repairs: tuple[Repair, ...] = ()
    tail: str | None = None  # The file that the host runs behind the model.
    # By name, for each node with floats: whether no input can make it the first to overflow.
    proven: Mapping[str, bool] = field(default_factory=dict)
    cache_length: int | None = None
    next_token: dict[str, float] | None = None  # A decoder's figures, over all texts.
    int8: Quantisation | None = None

    @property
    def keep_dtype(self) -> list[str]:
        return list(self.target.keep_dtype)

    @property
    def precision_mode(self) -> str:
        return self.target.mode

    @property
    def int8_share(self) -> float | None:
        """Of the multiply-adds by weights, if `prepare` has quantised."""
        return self.int8.share if self.int8 else None

    def to_json(self) -> dict[str, Any]:
        data = super().to_json()
        return data | {
            "nodes": [each | {"proven": self.proven.get(each["node"])} for each in data["nodes"]],
            "changes": [each._asdict() | {"nodes": list(each.nodes)} for each in self.changes],
            "keep_dtype": self.keep_dtype,
            "profiles": [{x: list(shape) for x, shape in each.items()} for each in self.profiles],
            "padding": self.padding and self.padding._asdict(),
            "float32_difference": self.difference and self.difference._asdict(),
            "repairs": [each._asdict() for each in self.repairs],
            "tail": self.tail,
            "cache_length": self.cache_length,
            "next_token": self.next_token,
            "int8_share": self.int8_share,
            "int8": self.int8 and self.int8.to_json(),
        }

    @property
    def sections(self) -> Iterator[Section]:
        rows = [(x.rule, f"{len(x.nodes):,}" if x.nodes else "", x.message) for x in self.changes]
        yield Section(
            counted(len(rows), "change"), ("change", "nodes", "why"), rows, self._equality
        )
        if self.cache_length:
            uses = zip(("a step", "a chunk of the prompt"), self.profiles, strict=True)
            sizes = [(use, counted(case["input_ids"][1], "token")) for use, case in uses]
            yield Section("2 profiles", (), sizes)
        elif len(self.profiles) > 1 or self.padding:
            shapes = [(case_text(each),) for each in self.profiles]
            yield Section(counted(len(shapes), "profile"), (), shapes, self._padding)
        if self.repairs:
            header = "tried", "distance", "likely time on the chip", ""
            yield Section("repairs", header, list(map(_repair_row, self.repairs)))
        yield from self.int8.sections if self.int8 else ()
        if self.proven:
            count = sum(self.proven.values())
            title = f"{count:,} of {counted(len(self.proven), 'node')} with floats are proven"
            notes = ["no input can make a proven node the first to overflow float16"]
            notes += ["the others have only their headroom on the samples"] * (
                count < len(self.proven)
            )
            yield Section(title, (), (), notes)

    @property
    def _equality(self) -> tuple[str, ...]:
        if self.difference is None or not self.difference.equal:
            return ()
        distance = figure(self.difference.distance)
        model = "the model, before it was quantised, is" if self.int8 else "the written model is"
        return (f"in float32 {model} within {distance} of the given one",)

    @property
    def _padding(self) -> tuple[str, ...]:
        if (padding := self.padding) is None:
            return ()
        same = "read the same" if padding.metric == "ctc" else f"still pass by {padding.metric}"
        return (
            f"to pad, {padding.how}",
            f"{counted(padding.samples, 'sample')} padded, for {padding.added_work:.0%} more work: "
            f"{padding.unchanged:,} of them {same}",
            "outputs that have grown were cut back to their own sizes, and near ties are forgiven",
        )


def _repair_row(repair: Repair) -> tuple[str, ...]:
    time = "" if repair.forecast_us is None else duration(repair.forecast_us)
    status = ("passes" if repair.passed else "fails") + ", chosen" * repair.chosen
    return repair.name, figure(repair.relative_distance), time, status
