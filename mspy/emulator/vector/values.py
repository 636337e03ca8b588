"""Expressions over tiles, from which tile programs are assembled."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Final, TypeAlias

from mspy.emulator.vector.opcodes import Mode, Op
from mspy.emulator.vector.views import View
from mspy.ir.dtypes import FLOAT32, INT64, INTEGERS, Array, DType

Term: TypeAlias = "Value | int | float"

_ON_INTEGERS: Final = {op: Op[f"INT_{op.name}"] for op in Op if f"INT_{op.name}" in Op.__members__}
_INTEGERS_ONLY: Final = frozenset(
    {Op.INT_AND, Op.INT_OR, Op.INT_XOR, Op.INT_TRUNCATE_DIV, Op.INT_FLOOR_DIV}
)
_COMPARISONS: Final = frozenset({Op.EQUAL, Op.NOT_EQUAL, Op.LESS, Op.LESS_EQUAL})
_serials = itertools.count()


class Value:
    """One instruction and its result, which is never changed once made.

    `dtype` is what the instruction loads, stores or rounds to. For all others it only tells
    integers, which registers hold as int64, from floats; truth values are the floats 0 and 1.
    """

    __slots__ = ("args", "dtype", "mode", "number", "op", "serial", "table", "view")

    def __init__(
        self,
        op: Op,
        *args: "Value",
        dtype: DType = FLOAT32,
        mode: Mode = Mode.AS_IS,
        number: float = 0,
        view: View | None = None,
        table: Array | None = None,
    ) -> None:
        self.op, self.args, self.dtype, self.mode = op, args, dtype, mode
        self.number, self.view, self.table = number, view, table
        self.serial = next(_serials)

    @property
    def integer(self) -> bool:
        return self.dtype in INTEGERS

    def on(self, *args: "Value") -> "Value":
        """The same instruction on other arguments."""
        return Value(
            self.op,
            *args,
            dtype=self.dtype,
            mode=self.mode,
            number=self.number,
            view=self.view,
            table=self.table,
        )

    def __add__(self, other: Term) -> "Value":
        return apply(Op.ADD, self, other)

    def __sub__(self, other: Term) -> "Value":
        return apply(Op.SUB, self, other)

    def __mul__(self, other: Term) -> "Value":
        return apply(Op.MUL, self, other)

    def __truediv__(self, other: Term) -> "Value":
        return apply(Op.DIV, self, other)

    def __neg__(self) -> "Value":
        return apply(Op.SUB, 0, self) if self.integer else apply(Op.NEG, self)

    def __lt__(self, other: Term) -> "Value":
        return apply(Op.LESS, self, other)

    def __gt__(self, other: Term) -> "Value":
        return apply(Op.LESS, other, self)


def constant(number: float) -> Value:
    return Value(Op.FILL, dtype=INT64 if isinstance(number, int) else FLOAT32, number=number)


def load(view: View) -> Value:
    return Value(Op.LOAD, dtype=view.dtype, view=view)


def store(view: View, value: Value) -> Value:
    """Write a value that has been rounded to the view's dtype."""
    if value.op is not Op.ROUND:
        return Value(Op.STORE, value, dtype=view.dtype, view=view)
    # A store narrows anyway, so it does the rounding too.
    return Value(
        Op.STORE, *value.args, dtype=view.dtype, mode=value.mode, number=value.number, view=view
    )


def as_float(term: Term) -> Value:
    if not isinstance(term, Value):
        return constant(float(term))
    if not term.integer:
        return term
    return constant(float(term.number)) if term.op is Op.FILL else Value(Op.INT_TO_FLOAT, term)


def as_integer(term: Term) -> Value:
    value = term if isinstance(term, Value) else constant(term)
    return value if value.integer else Value(Op.INT_FROM_FLOAT, value, dtype=INT64)


def apply(op: Op, *terms: Term) -> Value:
    """`op` in integers if all terms are integers and it can be, and otherwise in floats."""
    condition = (as_float(terms[0]),) if op is Op.SELECT else ()
    terms = terms[len(condition) :]
    integers = all(term.integer if isinstance(term, Value) else type(term) is int for term in terms)
    if op in _INTEGERS_ONLY or (integers and op in _ON_INTEGERS):
        dtype = FLOAT32 if op in _COMPARISONS else INT64
        return Value(_ON_INTEGERS.get(op, op), *condition, *map(as_integer, terms), dtype=dtype)
    return Value(op, *condition, *map(as_float, terms))


def needed_for(roots: Iterable[Value], beyond: Value | None = None) -> list[Value]:
    """The roots and all that they depend on, arguments first, not looking past `beyond`."""
    found: set[Value] = set()
    pending = list(roots)
    while pending:
        if (value := pending.pop()) not in found:
            found.add(value)
            pending += () if value is beyond else value.args
    return sorted(found, key=lambda value: value.serial)


def rewritten(
    roots: Sequence[Value], replacements: Mapping[Value, Value], beyond: Value | None = None
) -> list[Value]:
    """The roots with some of what they depend on replaced. `beyond` is as for `needed_for`."""
    new = dict(replacements)
    for value in needed_for(roots, beyond):
        if value not in new:
            new[value] = value.on(*(new[arg] for arg in value.args))
    return [new[root] for root in roots]
