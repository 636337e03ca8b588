"""The table that `mspy run --profile` prints."""

import collections
from collections.abc import Sequence
from typing import Final

from mspy.cli import console
from mspy.emulator.executable import StepProfile
from mspy.emulator.manifest import KernelStep

_LONGEST_LABEL: Final = 48


def show_profile(steps: Sequence[StepProfile]) -> None:
    """A row for each distinct kernel, the costliest first."""
    by_kernel = collections.defaultdict(list)
    for profile in steps:
        step = profile.step
        by_kernel[step.kernel if isinstance(step, KernelStep) else step.key].append(profile)
    total = _seconds(steps)
    rows = [
        _row(_label(launches[0]), launches, total, launches[0].step.name)
        for launches in sorted(by_kernel.values(), key=_seconds, reverse=True)
    ]
    console.table(
        [*rows, _row("all", steps, total, "")],
        ["kernel", "launches", "ms", "share", "GFLOP/s", "GB/s", "first at"],
        right=range(1, 6),
    )


def _seconds(steps: Sequence[StepProfile]) -> float:
    return max(sum(step.seconds for step in steps), 1e-9)


def _label(profile: StepProfile) -> str:
    label = "+".join(profile.operators) or "AI CPU"
    return label if len(label) <= _LONGEST_LABEL else label[: _LONGEST_LABEL - 3] + "..."


def _row(label: str, steps: Sequence[StepProfile], total: float, node: str) -> list[object]:
    seconds = _seconds(steps)
    work = sum(step.flops for step in steps), sum(step.nbytes for step in steps)
    rates = (f"{amount / seconds / 1e9:.1f}" for amount in work)
    return [label, len(steps), f"{1e3 * seconds:.3f}", f"{seconds / total:.1%}", *rates, node]
