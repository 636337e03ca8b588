"""Laying out a plot of error against time, for the page to draw."""

import math
from collections.abc import Sequence
from typing import Final, NamedTuple

from mspy.checking.report import Point
from mspy.checking.reports.wording import figure
from mspy.support.text import duration

WIDTH, HEIGHT = 640, 260
LEFT, RIGHT, TOP, BOTTOM = 64, 600, 22, 216
_TICKS: Final = 4
_TONES: Final = {True: "good", False: "bad", None: "quiet"}


class Dot(NamedTuple):
    x: float
    y: float
    label: str
    classes: str
    tip: str


class Plot(NamedTuple):
    dots: list[Dot]
    times: list[tuple[float, str]]  # Ticks, by position.
    distances: list[tuple[float, str]]


def plot(points: Sequence[Point]) -> Plot | None:
    """The distances are on a logarithmic scale. Those that it cannot show are left out."""
    shown = [point for point in points if 0 < point.distance < math.inf]
    if len(shown) < 2:
        return None
    times, logs = [x.microseconds for x in shown], [math.log10(x.distance) for x in shown]
    start, span = min(times), max(times) - min(times) or 1
    low, high = math.floor(min(logs)), math.floor(max(logs)) + 1

    def across(time: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * (0.04 + 0.92 * (time - start) / span), 1)

    def up(log: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * (log - low) / (high - low), 1)

    dots = [
        Dot(
            across(x.microseconds),
            up(log),
            x.label,
            _TONES[x.passed] + " chosen" * x.chosen,
            f"{x.label}: {figure(x.distance)} in {duration(x.microseconds)}",
        )
        for x, log in zip(shown, logs, strict=True)
    ]
    ticks = [start + span * k / _TICKS for k in range(_TICKS + 1)]
    powers = [(up(k), f"{10.0**k:g}") for k in range(low, high + 1)]
    return Plot(dots, [(across(time), duration(time)) for time in ticks], powers)
