"""Expressions over tiles, from which tile programs are assembled."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Final, TypeAlias

import numpy as np

from mspy.emulator.vector.opcodes import Narrowing, Opcode
from mspy.emulator.vector.views import StridedView
from mspy.ir.dtypes import FLOAT32, INT8, INT32, INT64, INTEGERS, Array, DType

Term: TypeAlias = "Expression | int | float"

_ON_INTEGERS: Final = {
    op: Opcode[f"INT_{op.name}"] for op in Opcode if f"INT_{op.name}" in Opcode.__members__
}
_INTEGERS_ONLY: Final = frozenset(
    {Opcode.INT_AND, Opcode.INT_OR, Opcode.INT_XOR, Opcode.INT_TRUNCATE_DIV, Opcode.INT_FLOOR_DIV}
)
_COMPARISONS: Final = frozenset({Opcode.EQUAL, Opcode.NOT_EQUAL, Opcode.LESS, Opcode.LESS_EQUAL})
_serials = itertools.count()


class Expression:
    """One instruction and its result, which is never changed once made.

    `dtype` is what the instruction loads, stores or rounds to. For all others it only tells
    integers, which registers hold as int64, from floats; truth values are the floats 0 and 1.
    """

    __slots__ = ("args", "dtype", "mode", "number", "op", "serial", "table", "view")

    def __init__(
        self,
        op: Opcode,
        *args: "Expression",
        dtype: DType = FLOAT32,
        mode: Narrowing = Narrowing.AS_IS,
        number: float = 0,
        view: StridedView | None = None,
        table: Array | None = None,
    ) -> None:
        self.op, self.args, self.dtype, self.mode = op, args, dtype, mode
        self.number, self.view, self.table = number, view, table
        self.serial = next(_serials)

    @property
    def integer(self) -> bool:
        return self.dtype in INTEGERS

    def on(self, *args: "Expression") -> "Expression":
        """The same instruction on other arguments."""
        return Expression(
            self.op,
            *args,
            dtype=self.dtype,
            mode=self.mode,
            number=self.number,
            view=self.view,
            table=self.table,
        )

    def __add__(self, other: Term) -> "Expression":
        return apply(Opcode.ADD, self, other)

    def __sub__(self, other: Term) -> "Expression":
        return apply(Opcode.SUB, self, other)

    def __mul__(self, other: Term) -> "Expression":
        return apply(Opcode.MUL, self, other)

    def __truediv__(self, other: Term) -> "Expression":
        return apply(Opcode.DIV, self, other)

    def __neg__(self) -> "Expression":
        return apply(Opcode.SUB, 0, self) if self.integer else apply(Opcode.NEG, self)

    def __lt__(self, other: Term) -> "Expression":
        return apply(Opcode.LESS, self, other)

    def __gt__(self, other: Term) -> "Expression":
        return apply(Opcode.LESS, other, self)


def constant(number: float) -> Expression:
    return Expression(
        Opcode.FILL, dtype=INT64 if isinstance(number, int) else FLOAT32, number=number
    )


def load(view: StridedView) -> Expression:
    return Expression(Opcode.LOAD, dtype=view.dtype, view=view)


def store(view: StridedView, value: Expression) -> Expression:
    """Write a value that has been rounded to the view's dtype."""
    if value.op is not Opcode.ROUND:
        return Expression(Opcode.STORE, value, dtype=view.dtype, view=view)
    # A store narrows anyway, so it does the rounding too.
    return Expression(
        Opcode.STORE, *value.args, dtype=view.dtype, mode=value.mode, number=value.number, view=view
    )


def as_float(term: Term) -> Expression:
    if not isinstance(term, Expression):
        return constant(float(term))
    if not term.integer:
        return term
    steps = [term]
    while len(steps) < 3 and steps[-1].args:
        steps.append(steps[-1].args[0])
    ops = [step.op for step in steps]
    if ops == [Opcode.INT_WRAP, Opcode.INT_WIDEN, Opcode.INPUT] and term.dtype == INT32:
        return Expression(Opcode.FROM_INT32, steps[2])
    if ops[:2] == [Opcode.INT_SATURATE, Opcode.INT_FROM_FLOAT]:
        if ops[2] is Opcode.QUANTISE and term.dtype == INT8:
            return steps[2]
        limits = np.iinfo(term.dtype)
        return apply(Opcode.TRUNCATE, steps[2], limits.min, limits.max)
    return (
        constant(float(term.number))
        if term.op is Opcode.FILL
        else Expression(Opcode.INT_TO_FLOAT, term)
    )


def as_integer(term: Term) -> Expression:
    value = term if isinstance(term, Expression) else constant(term)
    return value if value.integer else Expression(Opcode.INT_FROM_FLOAT, value, dtype=INT64)


def apply(op: Opcode, *terms: Term) -> Expression:
    """`op` in integers if all terms are integers and it can be, and otherwise in floats."""
    condition = (as_float(terms[0]),) if op is Opcode.SELECT else ()
    terms = terms[len(condition) :]
    integers = all(
        term.integer if isinstance(term, Expression) else type(term) is int for term in terms
    )
    if op in _INTEGERS_ONLY or (integers and op in _ON_INTEGERS):
        dtype = FLOAT32 if op in _COMPARISONS else INT64
        return Expression(
            _ON_INTEGERS.get(op, op), *condition, *map(as_integer, terms), dtype=dtype
        )
    return Expression(op, *condition, *map(as_float, terms))


def needed_for(roots: Iterable[Expression], beyond: Expression | None = None) -> list[Expression]:
    """The roots and all that they depend on, arguments first, not looking past `beyond`."""
    found: set[Expression] = set()
    pending = list(roots)
    while pending:
        if (value := pending.pop()) not in found:
            found.add(value)
            pending += () if value is beyond else value.args
    return sorted(found, key=lambda value: value.serial)


def rewritten(
    roots: Sequence[Expression],
    replacements: Mapping[Expression, Expression],
    beyond: Expression | None = None,
) -> list[Expression]:
    """The roots with some of what they depend on replaced. `beyond` is as for `needed_for`."""
    new = dict(replacements)
    for value in needed_for(roots, beyond):
        if value not in new:
            new[value] = value.on(*(new[arg] for arg in value.args))
    return [new[root] for root in roots]
