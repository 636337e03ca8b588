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
from mspy.emulator.vector.opcodes import Mode, Op
from mspy.emulator.vector.params import Operands
from mspy.emulator.vector.space import best_order
from mspy.emulator.vector.values import Value, load, needed_for, rewritten, store
from mspy.emulator.vector.views import View, row_major
from mspy.ir.dtypes import FLOAT16, FLOAT32, Array
from mspy.tbe import Tensor

_HALVES: Final = 2**16
_LOOKUP_CYCLES: Final = 30
_tables: weakref.WeakValueDictionary[tuple[str, bytes], Array] = weakref.WeakValueDictionary()


def cycles(value: Value) -> int:
    """Roughly what an instruction takes for one vector."""
    if Op.POW <= value.op < Op.INT_COPY:
        return 400
    if Op.EXP <= value.op <= Op.ERF or value.op >= Op.INT_COPY or value.op is Op.LOOKUP:
        return 25
    return 6 if value.op in (Op.ROUND, Op.STORE, Op.DIV, Op.SQRT) else 2


def with_lookups(roots: Sequence[Value], context: Context) -> list[Value]:
    """The same values, with costly functions of one float16 as tables of all 65,536 results."""
    values = needed_for(roots)
    keys = _keys(values)
    replaced: dict[Value, Value] = {}
    tabled: set[Value] = set()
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
            index, mode = replaced[keys[value]], Mode.AS_IS
            if index.op is Op.ROUND and index.mode is not Mode.RECTIFY:
                index, mode = index.args[0], index.mode  # The lookup narrows anyway.
            table = _table(value, keys[value], context)
            replaced[value] = Value(Op.LOOKUP, index, dtype=FLOAT16, mode=mode, table=table)
        else:
            replaced[value] = value.on(*(replaced[arg] for arg in value.args))
    return [replaced[root] for root in roots]


def _is_half(value: Value) -> bool:
    return value.dtype == FLOAT16 and value.op in (Op.LOAD, Op.ROUND)


def _keys(values: Sequence[Value]) -> dict[Value, Value]:
    """For float16 values, the earliest other one that they are a function of."""
    # What every path from a value back to a tensor passes through. Constants have no entry.
    through: dict[Value, frozenset[Value]] = {}
    keys = {}
    for value in values:
        paths = [through[arg] for arg in value.args if arg in through]
        if paths or value.op in (Op.LOAD, Op.INPUT):
            common = frozenset.intersection(*paths) if paths else frozenset()
            through[value] = common | {value} if _is_half(value) else common
            if common and _is_half(value):
                keys[value] = min(common, key=lambda key: key.serial)
    return keys


def _table(value: Value, key: Value, context: Context) -> Array:
    halves, table = np.arange(_HALVES, dtype=np.uint16), np.empty(_HALVES, np.uint16)
    source = View(halves, FLOAT16, row_major([_HALVES]))
    (result,) = rewritten([value], {key: load(source)}, beyond=key)
    launch = _evaluation(result, source._replace(operand=table))
    if (known := _tables.get((context.isa, launch.params))) is not None:
        return known
    context.run(launch)
    _tables[context.isa, launch.params] = table
    return table


def precomputed(value: Value, context: Context) -> Value:
    """A float32 value as a load from an array, if it depends on weights alone."""
    loads = {}
    for step in needed_for([value]):
        if step.op is Op.INPUT:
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
    target = View(np.empty(math.prod(shape), FLOAT32), FLOAT32, row_major(shape))
    context.run(_evaluation(rewritten([value], loads)[0], target))
    return load(target)


def _evaluation(value: Value, target: View) -> Launch:
    effects, operands = [store(target, value)], Operands()
    space = best_order(target.shape, views_of(effects))
    return Launch("elementwise", assemble(space, operands, effects), operands.all(), space.vectors)
