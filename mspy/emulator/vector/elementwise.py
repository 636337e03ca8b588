"""Elementwise operators: alone, in groups, and after a cube operator."""

import math
from typing import Final

from mspy.emulator.binding import Context, Launch, Operand, binds
from mspy.emulator.vector.assemble import assemble, views_of
from mspy.emulator.vector.expressions import Expression, needed_for
from mspy.emulator.vector.opcodes import Opcode
from mspy.emulator.vector.operators import OPERATORS
from mspy.emulator.vector.params import Operands
from mspy.emulator.vector.quantisers import QUANTISERS
from mspy.emulator.vector.space import VectorSpace, best_order, device_order
from mspy.emulator.vector.sweep import Sweep, around, common_shape
from mspy.emulator.vector.tables import cycles
from mspy.emulator.vector.views import view_of
from mspy.ir.dtypes import INT32, INT64, INTEGERS
from mspy.tbe import Kernel, Node

_CYCLES_WORTH_A_THREAD: Final = 8000


@binds(*OPERATORS, *QUANTISERS, elementwise=True)
def bind_elementwise(kernel: Kernel, context: Context) -> list[Launch]:
    shape = common_shape(kernel.nodes[-1], (node.output().ori_shape for node in kernel.nodes))
    sweep = Sweep(kernel, context, shape)
    sweep.add(kernel.nodes)
    effects, _ = sweep.finish()
    if 0 in shape:
        return []
    space, operands = best_order(shape, views_of(effects)), Operands()
    tight = space._replace(loops=tuple(space.loop(loop.axis) for loop in space.loops))
    if 2 * tight.vectors <= space.vectors:  # Passing through a little padding makes runs longer.
        space = tight
    program = assemble(space, operands, effects)
    grain = _CYCLES_WORTH_A_THREAD // (1 + sum(map(cycles, needed_for(effects))))
    flops = math.prod(shape) * len(kernel.nodes)
    return [
        Launch("elementwise", program, operands.all(), space.vectors, max(1, grain), flops=flops)
    ]


def epilogue(
    kernel: Kernel,
    head: Node,
    context: Context,
    *,
    looks_ahead: bool,
    space: VectorSpace | None = None,
) -> tuple[bytes, tuple[Operand, ...]]:
    """The tile program that rounds the accumulators of `head`, runs the kernel's other nodes on
    them and stores its outputs; and the operands of that program.

    By default its space is the result of `head` in device order, with plain rows padded to whole
    vectors.
    """
    before, after = around(kernel, head)
    if before:
        raise head.fault(f"it cannot be fused with the {before[0].type} before it")
    y = head.output()
    exact = Expression(Opcode.INPUT)
    if y.dtype in INTEGERS:
        exact = Expression(Opcode.INT_WIDEN, Expression(Opcode.INPUT, dtype=INT32), dtype=INT64)
    sweep = Sweep(kernel, context, y.ori_shape)
    sweep.define(head, y, exact)
    sweep.add(after)
    operands = Operands()
    effects, _ = sweep.finish()
    program = assemble(
        space or device_order(view_of(y)), operands, effects, looks_ahead=looks_ahead
    )
    return program, operands.all()
