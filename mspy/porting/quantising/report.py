"""What `prepare --int8` tells of its work."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from mspy.checking.report import Point, Section
from mspy.checking.reports.wording import figure, some
from mspy.support.text import counted, duration

_STATUS = {True: "passes", False: "fails", None: "estimated"}


class TradeOff(NamedTuple):
    """The model with some layers in int8. The first has none."""

    int8_share: float
    forecast_us: float
    relative_distance: float  # At the worst output of the held-out samples.
    passed: bool | None  # None if it was not run, and its distance is from the sensitivities.
    chosen: bool = False


class LayerReport(NamedTuple):
    nodes: tuple[str, ...]  # The products that read one tensor.
    sensitivity: float  # The outputs' relative distance with only these in int8.
    share: float  # Of the multiply-adds by weights.
    in_int8: bool


class Quantisation(NamedTuple):
    mode: str
    share: float
    calibrated: int  # Samples.
    held_out: tuple[str, ...]
    trade_offs: tuple[TradeOff, ...]
    layers: tuple[LayerReport, ...]  # The most sensitive first.

    def to_json(self) -> dict[str, Any]:
        return self._asdict() | {
            "held_out": list(self.held_out),
            "trade_offs": [each._asdict() for each in self.trade_offs],
            "layers": [each._asdict() | {"nodes": list(each.nodes)} for each in self.layers],
        }

    @property
    def sections(self) -> Iterator[Section]:
        notes = [
            f"calibrated on {counted(self.calibrated, 'sample')}; these distances are the worst "
            f"on {len(self.held_out):,} held out"
        ]
        if self.mode == "auto":
            notes.append("to pass here, a model must leave a margin for unseen samples")
        yield Section(
            f"{self.share:.1%} of the multiply-adds by weights are in int8",
            ("in int8", "distance", "likely time on the chip", ""),
            list(map(_row, self.trade_offs)),
            notes,
            list(map(_point, self.trade_offs)),
        )
        if self.layers:
            rows = [
                (some(x.nodes, 1), figure(x.sensitivity), f"{x.share:.1%}", _dtype(x.in_int8))
                for x in self.layers
            ]
            header = "products", "distance, if it alone is in int8", "multiply-adds", "in"
            yield Section("layers by sensitivity", header, rows)


def _dtype(in_int8: bool) -> str:
    return "int8" if in_int8 else "floats"


def _row(x: TradeOff) -> tuple[str, ...]:
    status = _STATUS[x.passed] + ", chosen" * x.chosen
    return f"{x.int8_share:.1%}", figure(x.relative_distance), duration(x.forecast_us), status


def _point(x: TradeOff) -> Point:
    return Point(x.forecast_us, x.relative_distance, f"{x.int8_share:.0%}", x.passed, x.chosen)
