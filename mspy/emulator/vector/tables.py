"""Work that is done once, when a kernel is bound, and then only looked up.

Every table is computed by the instructions that it replaces, so the bits are the same.
"""

import math
import weakref
from collections.abc import Sequence
from typing import Final

import numpy as np

from mspy.emulator.binding import Context, Launch
from mspy.emulator.vector.assemble import assemble, views_of
from mspy.emulator.vector.expressions import Expression, load, needed_for, rewritten, store
from mspy.emulator.vector.opcodes import Opcode
from mspy.emulator.vector.params import Operands
from mspy.emulator.vector.space import best_order
from mspy.emulator.vector.views import StridedView, row_major
from mspy.ir.dtypes import FLOAT16, FLOAT32, Array
from mspy.tbe import Tensor

_HALVES: Final = 2**16
_LOOKUP_CYCLES: Final = 18
_ROOTS: Final = Opcode.SQRT, Opcode.RECIPROCAL_ESTIMATE, Opcode.RSQRT_ESTIMATE
_tables: weakref.WeakValueDictionary[tuple[str, bytes], Array] = weakref.WeakValueDictionary()


def cycles(value: Expression) -> int:
    """Roughly what an instruction takes for one vector."""
    if Opcode.POW <= value.op < Opcode.INT_COPY:
        return 400
    if (
        Opcode.EXP <= value.op <= Opcode.ERF
        or value.op >= Opcode.INT_COPY
        or value.op is Opcode.LOOKUP
    ):
        return 25
    return 6 if value.op in (Opcode.ROUND, Opcode.STORE, Opcode.DIV, *_ROOTS) else 2


def with_lookups(roots: Sequence[Expression], context: Context) -> list[Expression]:
    """The same values, with costly functions of one float16 as tables of all 65,536 results."""
    values = needed_for(roots)
    keys = _keys(values)
    replaced: dict[Expression, Expression] = {}
    tabled: set[Expression] = set()
    wanted = set(roots)
    for value in reversed(values):
        if value in wanted:
            key = keys.get(value)
            if key is not None and sum(map(cycles, needed_for([value], key))) > _LOOKUP_CYCLES + 6:
                tabled.add(value)
                wanted.add(key)
            else:
                wanted.update(value.args)
    for value in filter(wanted.__contains__, values):
        if value in tabled:
            index = replaced[keys[value]]
            if index.op is Opcode.ROUND:  # The lookup rounds, and its table does the rest.
                (index,) = index.args
            table = _table(value, keys[value], context)
            replaced[value] = Expression(Opcode.LOOKUP, index, dtype=FLOAT16, table=table)
        else:
            replaced[value] = value.on(*(replaced[arg] for arg in value.args))
    return [replaced[root] for root in roots]


def _is_half(value: Expression) -> bool:
    return value.dtype == FLOAT16 and value.op in (Opcode.LOAD, Opcode.ROUND)


def _keys(values: Sequence[Expression]) -> dict[Expression, Expression]:
    """For float16 values, the earliest other one that they are a function of."""
    # What every path from a value back to a tensor passes through. Constants have no entry.
    through: dict[Expression, frozenset[Expression]] = {}
    keys = {}
    for value in values:
        paths = [through[arg] for arg in value.args if arg in through]
        if paths or value.op in (Opcode.LOAD, Opcode.INPUT):
            common = frozenset.intersection(*paths) if paths else frozenset()
            through[value] = common | {value} if _is_half(value) else common
            if common and _is_half(value):
                keys[value] = min(common, key=lambda key: key.serial)
    return keys


def _table(value: Expression, key: Expression, context: Context) -> Array:
    halves, table = np.arange(_HALVES, dtype=np.uint16), np.empty(_HALVES, np.uint16)
    source = StridedView(halves, FLOAT16, row_major([_HALVES]))
    # Saturating and rectifying commute with rounding, so they can follow it.
    index = key.on(load(source)) if key.op is Opcode.ROUND else load(source)
    (result,) = rewritten([value], {key: index}, beyond=key)
    launch = _evaluation(result, source._replace(operand=table))
    if (known := _tables.get((context.isa, launch.params))) is not None:
        return known
    context.run(launch)
    _tables[context.isa, launch.params] = table
    return table


def precomputed(value: Expression, context: Context) -> Expression:
    """A float32 value as a load from an array, if it depends on weights alone."""
    loads = {}
    for step in needed_for([value]):
        if step.op is Opcode.INPUT:
            return value
        if step.view is not None:
            tensor = step.view.operand
            if not isinstance(tensor, Tensor) or (array := context.constant(tensor)) is None:
                return value
            loads[step] = load(step.view._replace(operand=array))
    shapes = [step.view.shape for step in loads if step.view is not None]
    if not shapes:
        return value
    shape = tuple(map(max, zip(*shapes, strict=True)))
    target = StridedView(np.empty(math.prod(shape), FLOAT32), FLOAT32, row_major(shape))
    context.run(_evaluation(rewritten([value], loads)[0], target))
    return load(target)


def _evaluation(value: Expression, target: StridedView) -> Launch:
    effects, operands = [store(target, value)], Operands()
    space = best_order(target.shape, views_of(effects))
    return Launch("elementwise", assemble(space, operands, effects), operands.all(), space.vectors)
