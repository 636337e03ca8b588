"""Guards for norms whose rows differ too much in size for any one exponent.

A norm forgets its input's scale. So each row is first brought down to a fixed peak, unless it is
so faint that the epsilon counts. That holds for every input, and leaves the norm itself as ATC's
fusions expect it.
"""

import math
from typing import Final

import numpy as np

from mspy.ir import Node, Value
from mspy.passes.rules.facts import operands
from mspy.porting.rescaling.bounds.table import count
from mspy.porting.rescaling.needs import Needs
from mspy.porting.rescaling.norms import Norm
from mspy.porting.rescaling.ports import is_scalable
from mspy.primitives.builder import Builder
from mspy.primitives.contract.build import constant
from mspy.primitives.math.arithmetic import Maximum, Mul, RealDiv, Sub
from mspy.primitives.math.reduce import ReduceMax, ReduceMean
from mspy.primitives.math.unary import Abs

_PEAK: Final = 128.0  # Its square leaves two doublings of room.
_TOLERANCE: Final = 8e-6  # The most that the epsilon may weigh in a row that was brought down.
_FINE_TOLERANCE: Final = 5e-7  # Where faint rows have the room. It is lost in float32's rounding.
_SPARE: Final = 2  # The doublings that the faintest rows' squares then keep.
_LEAST_EPSILON: Final = 2.0**-20  # A quarter of it is still not 0 in float16.
_LEAST_FLOOR: Final = 2.0**-40
_LEAST_PLAY: Final = 16  # The doublings that one exponent must leave around the samples' squares.


def norms_to_guard(needs: Needs, real: bool) -> list[Norm]:
    """Once one needs it, all that are not proven: the next layer may need it on other inputs."""
    rooms = {
        norm: needs.of_norm(norm)
        for norm in needs.norms
        if 0 < count(norm.x, norm.axes) < math.inf and is_scalable(norm.x)
        if norm.nodes[0] in needs.spans.reached
    }
    strained = [norm for norm, room in rooms.items() if room.strain(0, needs.margins)]
    # Made-up samples say little about how the rows will differ.
    if not any(not real or rooms[norm].seen - rooms[norm].least < _LEAST_PLAY for norm in strained):
        return []
    return [norm for norm, room in rooms.items() if norm in strained or room.proven < 0]


def guard(norm: Norm, lift: float = math.inf) -> None:
    """Put the scaling of its rows before the norm, in place.

    `lift` is the doublings that the squares of its faintest rows need, where real samples tell.
    """
    first, x, axes, length = norm.nodes[0], norm.x, list(norm.axes), count(norm.x, norm.axes)
    assert first.graph is not None
    centres_inside = getattr(first.op, "centred", False)
    # Centring a row again may double its peak, for all that a proof can tell.
    peak = (
        _PEAK
        / (math.sqrt(length) if norm.sums else 1)
        / (2 if centres_inside or norm.centring else 1)
    )
    peak = 2.0 ** math.floor(math.log2(peak))
    least = peak**2 / (1 if norm.sums else length)  # The least mean square of a row at that peak.
    most = _TOLERANCE * least
    low, fine = (
        math.ceil(math.log2(max(math.sqrt(norm.epsilon / scaled), _LEAST_FLOOR)))
        for scaled in (most, min(max(_FINE_TOLERANCE * least, _LEAST_EPSILON), most))
    )
    # A higher floor is truer to the epsilon, and a lower one lifts faint rows further.
    floor = 2.0 ** math.floor(min(max(-(lift + _SPARE) / 2, low), fine))

    def centred(value: Value) -> Value:
        return Sub()(value, ReduceMean()(value, axes))

    with Builder(first.graph, first, f"{first.name}/guard"):
        rows = centred(x) if centres_inside else x
        size = Mul()(ReduceMax()(Abs()(rows), axes), constant(1 / peak, x.dtype))
        rows = RealDiv()(rows, Maximum()(size, constant(floor, x.dtype)))
        if norm.centring:
            rows = centred(rows)  # It changes nothing, but ATC's LayerNorm pattern begins so.
    if norm.is_spelled:
        for reader in first, norm.nodes[-1]:
            reader.set_inputs([rows if each is x else each for each in reader.inputs])
    else:
        first.set_inputs([rows, *first.inputs[1:]])
    if norm.holder is not None:
        _set_epsilon(norm.holder, norm.epsilon / floor**2)


def _set_epsilon(holder: Node, epsilon: float) -> None:
    if hasattr(holder.op, "epsilon"):
        holder.set_op(holder.op.replace(epsilon=epsilon))
    else:
        holder.set_inputs(
            y if y.constant is None else Value.of(np.full_like(y.constant, epsilon))
            for y in operands(holder)
        )
