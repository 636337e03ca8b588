"""How far an array is from the one that it should be."""

import math
from typing import Any, Final, NamedTuple

import numpy as np

from mspy import loops
from mspy.ir import Array, DType
from mspy.ir.dtypes import BOOLS, FLOAT16, FLOAT32, FLOATS, REALS

FLOAT16_MAX: Final = 65504.0
FLOAT16_LEAST_NORMAL: Final = 2.0**-14


class Deviation(NamedTuple):
    cosine: float
    distance: float  # Euclidean, relative to the norm of the expected array.
    nonfinite: int = 0  # Infs and NaNs that should not be there. They leave the others undefined.


class Marks(NamedTuple):
    """What an output must reach. The defaults are those of Huawei's comparison tool."""

    min_cosine: float = 0.99
    max_distance: float = 0.05

    def share(self, deviation: Deviation) -> float:
        """How much of the allowance is used: an output passes below 1."""
        if deviation.nonfinite:
            return math.inf
        # The angle grows as the distance does, which 1 - cosine does not.
        turned = math.sqrt(max(1 - deviation.cosine, 0) / (1 - self.min_cosine))
        return max(turned, deviation.distance / self.max_distance)


def number(value: float) -> str:
    return f"{value:.0f}" if 1e4 <= abs(value) < 1e6 else f"{value:.4g}"


def percent(error: float) -> str:
    return f"{100 * error:.3g}%" if error < 10 else "far more than 100%"


def is_float(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype in FLOATS


def is_real(value: Any) -> bool:
    return isinstance(value, np.ndarray) and (value.dtype in REALS or value.dtype in BOOLS)


def largest_finite(dtype: DType) -> float:
    return FLOAT16_MAX if dtype == FLOAT16 else float(np.finfo(FLOAT32).max)


def magnitude(array: Array) -> float:
    return max(map(abs, loops.value_range(array)))


def deviation(actual: Array, expected: Array) -> Deviation:
    if actual.size != expected.size:
        return Deviation(0.0, math.inf)
    if expected.dtype.kind == "c":
        actual, expected = (np.stack([x.real, x.imag]) for x in (actual, expected))
    ours, theirs, apart, strays = loops.gaps(actual, expected)[2]
    if strays:
        return Deviation(math.nan, math.inf, strays)
    if not ours or not theirs:
        return Deviation(float(ours == theirs), 1.0 if theirs else math.inf if ours else 0.0)
    cosine = (ours + theirs - apart) / (2 * math.sqrt(ours) * math.sqrt(theirs))
    return Deviation(min(max(cosine, -1.0), 1.0), math.sqrt(apart / theirs))


def as_the_chip_holds(array: Array, dtype: DType, saturates: bool) -> Array:
    """The array after overflow alone, with no rounding. The same object if nothing overflows."""
    limit = largest_finite(dtype)
    if not is_float(array) or magnitude(array) <= limit:
        return array
    held = np.where(
        np.abs(array) > limit, np.copysign(limit if saturates else np.inf, array), array
    )
    return np.asarray(np.nan_to_num(held) if saturates else held, array.dtype)
