"""Neighbouring instructions that one can stand for, with the same bits."""

from collections import Counter
from collections.abc import Sequence
from typing import Final

from mspy.emulator.vector.expressions import Expression, needed_for
from mspy.emulator.vector.opcodes import Narrowing, Opcode
from mspy.ir.dtypes import FLOAT16, FLOAT32, INT8, UINT8

_CAN_ROUND: Final = frozenset({Opcode.ADD, Opcode.SUB, Opcode.MUL, Opcode.DIV, Opcode.FMA})
_BYTES: Final = INT8, UINT8


def combined(roots: Sequence[Expression]) -> list[Expression]:
    values = needed_for(roots)
    readers = Counter([*roots, *(arg for value in values for arg in value.args)])
    new: dict[Expression, Expression] = {}
    for value in values:
        new[value] = value.on(*(new[arg] for arg in value.args))
        if len(value.args) == 1:
            new[value] = _with_its_argument(new[value], alone=readers[value.args[0]] == 1)
    return [new[root] for root in roots]


def _with_its_argument(value: Expression, *, alone: bool) -> Expression:
    """`alone` if nothing else reads the argument."""
    (x,) = value.args
    if value.op is Opcode.ROUND and value.dtype == FLOAT16 and alone:
        if x.op in _CAN_ROUND and x.mode is Narrowing.AS_IS:
            return Expression(x.op, *x.args, dtype=FLOAT16, mode=value.mode, number=value.number)
    elif value.op is Opcode.INT_TO_FLOAT:
        if x.op is Opcode.LOAD and x.dtype in _BYTES:
            return Expression(Opcode.LOAD, dtype=FLOAT32, view=x.view)
    elif value.op is Opcode.STORE:
        if (
            x.op is Opcode.LOOKUP
            and alone
            and (value.dtype, value.mode) == (FLOAT16, Narrowing.AS_IS)
        ):
            return Expression(
                Opcode.STORE_LOOKUP,
                *x.args,
                dtype=FLOAT16,
                view=value.view,
                table=x.table,
            )
        saturated = x.op is Opcode.INT_SATURATE and x.dtype == value.dtype and x.dtype in _BYTES
        if saturated and x.args[0].op is Opcode.INT_FROM_FLOAT:
            return Expression(Opcode.STORE, *x.args[0].args, dtype=FLOAT32, view=value.view)
    return value
