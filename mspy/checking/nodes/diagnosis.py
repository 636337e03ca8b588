"""Putting into words why a model fails."""

import math
from collections.abc import Mapping, Sequence
from typing import Final

from mspy.checking.metrics import FLOAT16_LEAST_NORMAL, Marks, largest_finite, number, percent
from mspy.checking.nodes._placement import Placement
from mspy.checking.nodes._readings import Reading
from mspy.checking.report import Finding
from mspy.device import Chip
from mspy.ir import Node, Value
from mspy.ir.dtypes import FLOAT16, FLOATS, HALVES, INT32
from mspy.primitives.math.arithmetic import RealDiv
from mspy.primitives.math.unary import Erf

_JUMP: Final = 4  # An error that grows this much at one node did not merely build up.
_ROUNDING: Final = 0.002  # More than a node's own rounding to float16 can add.
_LISTED: Final = 4
_JUST_BEFORE: Final = 3  # Nodes.


def overflow_peak(reading: Reading, limit: float) -> float:
    """How large the values really are. After an earlier overflow the device's may be smaller."""
    true = max(reading.magnitude, reading.largest_input[0])
    return true if true > limit and (math.isfinite(true) or not reading.peak) else reading.peak


class Diagnosis:
    def __init__(
        self, readings: Mapping[Node, Reading], placement: Placement, chip: Chip, marks: Marks
    ):
        self.readings, self.placement, self.chip, self.marks = readings, placement, chip, marks

    def loss_behind(self, value: Value) -> Finding | None:
        """The place where a value's error sets in."""
        node = self._onset(value)
        return node and self._loss(node)

    def overflow(self, node: Node) -> Finding:
        reading, dtype = self.readings[node], self.placement.dtypes.get(node, FLOAT16)
        limit, (largest, name) = largest_finite(dtype), reading.largest_input
        peak, what = overflow_peak(reading, limit), f"input `{name}`" if name else "a constant"
        if largest > limit:
            cause = f"{what} reaches {number(largest)}, which exceeds {number(limit)}"
        else:
            part = "its result" if reading.magnitude > limit else "a value within it"
            lead = f"{what} reaches {number(largest)}, and " if largest else ""
            cause = f"{lead}{part}, {number(peak)}, exceeds {number(limit)}"
        count = f"{reading.overflowed:,} of {max(reading.size, reading.overflowed):,} values"
        verb = "is taken to saturate" if "overflow" in self.chip.unverified else "saturates"
        effect = (
            f"this chip {verb}: {count} become {number(limit)} and no Inf appears"
            if self.chip.saturates
            else f"{count} become Inf, which later nodes may turn into NaN or 0"
        )
        message = f"{node.label} overflows {dtype} on {self.chip.name}"
        return Finding(
            "fp16-overflow",
            node.name,
            message,
            (cause, effect),
            self._hint(node, self._readers(node, limit)),
        )

    def _readers(self, node: Node, limit: float) -> list[Node]:
        """The nodes that the oversized values pass through before they are back in range."""
        found, pending = dict[Node, None](), [node]
        while pending and len(found) <= _LISTED:
            current = pending.pop(0)
            if self.readings[current].magnitude > limit:
                users = [user for y in current.outputs for user in y.users if user not in found]
                found.update(dict.fromkeys(users))
                pending += users
        return list(found)

    def _error(self, node: Node) -> float:
        reading = self.readings[node]
        return reading.inputs_error if reading.error_in_range is None else reading.error_in_range

    def _onset(self, output: Value) -> Node | None:
        node, seen = output.producer, None
        while node is not None:
            seen = node if self.readings[node].error is not None else seen
            worst = max(_producers(node), key=self._error, default=None)
            measured = self.readings[node].error is not None
            floor = min(self.marks.max_distance, self._error(node) / _JUMP)
            if worst is None or (measured and self._error(worst) < floor):
                break
            node = worst
        return seen

    def _loss(self, onset: Node) -> Finding:
        node = onset
        reading, dtype = self.readings[node], self.placement.dtypes.get(node, FLOAT16)
        error, before = self._error(node), max(map(self._error, _producers(node)), default=0.0)
        growth = f"its inputs are off by {percent(before)}, and its result by {percent(error)}"
        if (reading.own_error or 0) > error / _JUMP and (
            other := self._other_formula(node, growth)
        ):
            return other
        if reading.invalid:
            code, verb = "fp16-invalid", f"gives NaN in {dtype}"
            fate = "this chip turns them into 0" if self.chip.saturates else "they spread"
            cause, helpers = f"{reading.invalid:,} values are NaN, and {fate}", _producers(node)
        elif source := self._underflow_behind(node, error):
            node, reading = source, self.readings[source]
            code, verb = "fp16-underflow", f"underflows {dtype}"
            growth = (
                growth if source is onset else f"`{onset.name}` is then off by {percent(error)}"
            )
            vanished = f", and {reading.underflowed:,} become 0" if reading.underflowed else ""
            cause = f"values below {number(FLOAT16_LEAST_NORMAL)} lose digits{vanished}"
            helpers = [user for y in node.outputs for user in y.users]
        elif error < self.marks.max_distance / _JUMP:
            code, verb = "fp16-rounding", f"starts a chain of {dtype} roundings that adds up"
            cause, helpers = "no single node is at fault", []
        elif _cancels(node, reading):
            code, verb = "fp16-cancellation", f"cancels the digits that {dtype} holds"
            given, left = number(reading.largest_input[0]), number(reading.magnitude)
            cause = f"inputs of up to {given} leave a result of at most {left}"
            helpers = _producers(node)
        else:
            code, verb = "fp16-rounding", f"magnifies {dtype} rounding"
            cause, helpers = (
                "a small change in its inputs changes its result a lot",
                _producers(node),
            )
        message = f"{node.label} {verb} on {self.chip.name}"
        return Finding(code, node.name, message, (cause, growth), self._hint(node, helpers))

    def _other_formula(self, node: Node, growth: str) -> Finding | None:
        """Where the kernel computes another function than the model's, which no dtype mends."""
        message, parts = (
            f"{node.label} is computed otherwise on {self.chip.name}",
            self._parts(node),
        )
        if isinstance(node.op, RealDiv) and node.output.dtype == INT32:
            cause = "the kernel divides in float32 and rounds down, and ONNX rounds to zero"
            hint = "divide in int64, as `mspy prepare` makes it, or keep the operands in 0 to 2^24"
            return Finding("integer-division", node.name, message, (cause, growth), hint)
        beyond_rounding = (self.readings[node].own_error or 0) > _ROUNDING
        if beyond_rounding and any(isinstance(part.op, Erf) for part in parts):
            cause = "it ends a GELU, and the fused kernel only approximates erf"
            hint = (
                "multiply by 0.70710678 where the model divides by 1.41421, which ATC does not fuse"
            )
            return Finding("gelu-approximation", node.name, message, (cause, growth), hint)
        return None

    def _parts(self, last: Node) -> list[Node]:
        return next((parts for parts in self.placement.patterns if parts[-1] is last), [])

    def _underflow_behind(self, node: Node, error: float) -> Node | None:
        """The node itself, or one just before it where enough values vanish to explain the error.

        Tiny values beside large ones add nothing to a distance, until a later node scales them up.
        """
        reading = self.readings[node]
        tiny = reading.underflowed or 0 < reading.magnitude < FLOAT16_LEAST_NORMAL
        if tiny and (reading.own_error or 0) > error / _JUMP:
            return node
        if error < self.marks.max_distance or _cancels(node, reading):
            return None
        earlier = [node]
        for _ in range(_JUST_BEFORE):
            earlier = [source for each in earlier for source in _producers(each)]
            for source in earlier:
                seen = self.readings[source]
                if seen.size and math.sqrt(seen.underflowed / seen.size) > min(error, 1) / _JUMP:
                    return source
        return None

    def _hint(self, node: Node, helpers: Sequence[Node]) -> str:
        if getattr(node.output.type, "dtype", None) in HALVES:
            return (
                f"the file itself has {node.output.dtype} here, which keep_dtype cannot widen: "
                "check the float32 export, or try `--precision_mode force_fp32`"
            )
        names = [f"`{other.name}`" for other in helpers if self.placement.places[other] != "folded"]
        listed = ", ".join(names[:_LISTED]) + (" and more" if len(names) > _LISTED else "")
        together = f", together with {listed}" if names else ""
        return f"keep this node in float32{together}; `mspy check --fix` finds all to keep"


def _cancels(node: Node, reading: Reading) -> bool:
    gives_floats = getattr(node.output.type, "dtype", None) in FLOATS
    return gives_floats and reading.largest_input[0] > 10 * reading.magnitude


def _producers(node: Node) -> list[Node]:
    return [x.producer for x in node.inputs if x is not None and x.producer is not None]
