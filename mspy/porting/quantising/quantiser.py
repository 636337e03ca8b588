"""How a layer's input becomes bytes."""

from typing import Final, NamedTuple

import numpy as np

from mspy import loops
from mspy.cann.dialect.quantised import LEAST_SCALE
from mspy.ir import Array
from mspy.ir.dtypes import FLOAT16, FLOAT32

_LARGEST_SHARED_STEP: Final = 64  # Leaves room in float16 for a channel before its shift.


class Quantiser(NamedTuple):
    """round((x * factors + shifts) * scale + offset). Float16 holds each constant exactly."""

    axis: int
    scale: float
    offset: int
    factors: Array | None = None  # By channel, as are the shifts.
    shifts: Array | None = None

    @staticmethod
    def of(axis: int, steps: Array, offset: int, anchors: Array | None = None) -> "Quantiser":
        """The nearest to these steps, with each channel's anchor at the level `offset`."""
        if anchors is None and steps.min() == steps.max():
            return Quantiser(axis, float(_in_half(1 / steps[0])), offset)
        # From the middle, no channel is scaled far up or down.
        middle = min(np.sqrt(steps.min() * steps.max()), _LARGEST_SHARED_STEP)
        scale = float(_in_half(1 / middle))
        factors = _in_half(1 / (scale * steps))
        shifts = None if anchors is None else (-anchors * factors).astype(FLOAT16).astype(FLOAT32)
        return Quantiser(axis, scale, offset, factors, shifts)

    @property
    def steps(self) -> Array:
        """What one level is worth: one number, or one for each channel."""
        return np.atleast_1d(1 / (self.scale * (1.0 if self.factors is None else self.factors)))

    def levels(self, x: Array) -> Array:
        """As floats. Each step rounds to float16, as on the device."""
        y = loops.cast(x, FLOAT16, saturate=True)
        steps = [("mul", self.factors), ("add", self.shifts)]
        for name, operand in (*steps, ("mul", self.scale), ("add", self.offset)):
            if operand is not None:
                y = loops.binary(name, y, along(np.array(operand, FLOAT16), self.axis))
        ends = np.array(-128, FLOAT32), np.array(127, FLOAT32)
        return loops.clip(loops.unary("round", loops.cast(y, FLOAT32)), *ends)


def along(vector: Array, axis: int) -> Array:
    """Ready to broadcast along an axis that is counted from the end."""
    return vector.reshape(-1, *[1] * (-1 - axis))


def _in_half(x: Array | float) -> Array:
    return np.asarray(np.clip(x, LEAST_SCALE, 1 / LEAST_SCALE), FLOAT16).astype(FLOAT32)
