"""Moving integer arithmetic into a dtype that the chip gets right, if it can on the AI Core."""

from collections.abc import Sequence
from typing import Final, NamedTuple

from mspy.cann.dialect.dtypes import cast
from mspy.cann.dialect.ranges import Ranges, fits, is_whole
from mspy.cann.kernels import kernel_table
from mspy.cann.node_types import parsed_types
from mspy.cann.toolkit import Toolkit
from mspy.device import Chip
from mspy.ir import DType, Node, Value
from mspy.ir.dtypes import BOOL, INT32, INT64
from mspy.primitives.contract.op import Op
from mspy.primitives.math.arithmetic import (
    Add,
    ClipByValue,
    Maximum,
    Minimum,
    Mul,
    RealDiv,
    Sub,
)
from mspy.primitives.math.cast import Cast
from mspy.primitives.math.logic import Comparison, Select
from mspy.primitives.math.reduce import ArgReduction, CumSum, ReduceMax, ReduceMin, ReduceSum
from mspy.primitives.math.unary import Abs, Neg, Sign
from mspy.primitives.tensor.generate import Range

_EXACT: Final = 2**24
_ALL: Final = slice(None)
# The inputs that hold what each operator computes with.
_OPERANDS: Final[dict[type, slice]] = {
    **dict.fromkeys((Abs, Add, ClipByValue, Comparison, Maximum, Minimum), _ALL),
    **dict.fromkeys((Mul, Neg, Range, RealDiv, Sign, Sub), _ALL),
    **dict.fromkeys((ArgReduction, CumSum, ReduceMax, ReduceMin, ReduceSum), slice(1)),
    Select: slice(1, None),
}


class DtypeChange(NamedTuple):
    dtype: DType
    rule: str
    reason: str


_WIDE_DIVISION: Final = DtypeChange(
    INT64,
    "integer_division",
    "the AI Core divides int32 in float32, and rounds down: cast to int64",
)


class CoreDtypes:
    """Nodes are to be asked about in the order in which they run.

    No float will do: ATC may lower it to float16.
    """

    def __init__(self, toolkit: Toolkit, chip: Chip) -> None:
        self._toolkit, self._chip, self._ranges = toolkit, chip, Ranges()

    def move(self, node: Node) -> DtypeChange | None:
        span, operands = self._ranges.note(node), _operands(node)
        if not operands or not all(map(is_whole, (*operands, node.output))):
            return None
        if node.output.tensor.items is not None:  # ATC works out shapes on the host.
            return None
        spans, own = list(map(self._ranges.of, operands)), operands[0].dtype
        if isinstance(node.op, RealDiv) and not all(0 <= a <= b <= _EXACT for a, b in spans):
            return _WIDE_DIVISION if own == INT32 else None
        if not isinstance(node.op, Comparison | ArgReduction):
            if span is None or not fits(span, own):
                return None
            spans.append(span)
        types, table = parsed_types(node), kernel_table(self._toolkit, self._chip.series)
        now = table.place(types, own.name)
        for dtype in () if now == "core" or own == BOOL else (INT32, INT64):
            then = table.place(types, dtype.name)
            # Where code decides a kernel's dtypes, int32 is among them on every chip.
            gains = then == "core" or (now is then is None and (own, dtype) == (INT64, INT32))
            if gains and all(fits(each, dtype) for each in spans):
                why = f"the AI Core has a kernel in {dtype}, which holds every value: cast to that"
                return DtypeChange(dtype, "ai_cpu", why)
        return None

    def in_dtype(self, node: Node, dtype: DType) -> Sequence[Value]:
        """Emit the node between casts."""
        assert isinstance(node.op, Op)
        inputs, where = list(node.inputs), _where(node)
        inputs[where] = [x and self._as(dtype, x) for x in inputs[where]]
        return [cast(node.op(*inputs), node.output.dtype)]

    def _as(self, dtype: DType, x: Value) -> Value:
        """Neighbours that both move hand over their values with no cast between them."""
        if x.constant is not None:
            return Value.of(x.constant.astype(dtype))
        before = x.producer.inputs[0] if x.producer and isinstance(x.producer.op, Cast) else None
        if before is not None and is_whole(before) and fits(self._ranges.of(before), x.dtype):
            x = before
        return cast(x, dtype)


def _where(node: Node) -> slice:
    return next((_OPERANDS[kind] for kind in type(node.op).__mro__ if kind in _OPERANDS), slice(0))


def _operands(node: Node) -> list[Value]:
    return [x for x in node.inputs[_where(node)] if x is not None]
