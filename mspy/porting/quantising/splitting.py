"""Parting the samples into those to calibrate on and those to judge by."""

from collections.abc import Sequence
from typing import Final

import numpy as np

from mspy.checking.metrics import is_real
from mspy.checking.samples import Sample, evenly_spaced

_MOST_CALIBRATED: Final = 256
_MOST_HELD_OUT: Final = 64


def split(samples: Sequence[Sample], is_stream: bool) -> tuple[list[Sample], list[Sample]]:
    """A third is held out: a stream's end, or else every third in the order of their means.

    Samples of one kind have like means. A blind draw may leave a kind out of either part.
    """
    count = min(-(-len(samples) // 3), _MOST_HELD_OUT)
    if is_stream:
        return list(samples[:-count]), list(samples[-count:])
    order = sorted(samples, key=_means)
    held = {order[(2 * k + 1) * len(order) // (2 * count)] for k in range(count)}
    rest = [each for each in samples if each not in held]
    return list(evenly_spaced(rest, _MOST_CALIBRATED)), [each for each in samples if each in held]


def _means(sample: Sample) -> list[float]:
    """Of its inputs, the largest first."""
    arrays = sorted(map(np.asarray, sample.load().values()), key=lambda x: -x.size)
    return [float(x.mean(dtype=float)) for x in arrays if is_real(x) and x.size]
