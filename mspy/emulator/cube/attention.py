"""The launch that does the work of attention's kernels in one pass (csrc/cube/attention.h)."""

import itertools
import math
from collections.abc import Sequence
from typing import Final, NamedTuple

import numpy as np

from mspy.device import Format
from mspy.emulator.binding import Context, Launch, Operand
from mspy.emulator.cube.blocking import STREAMED_PANELS
from mspy.emulator.cube.geometry import LANES, ceil_div
from mspy.emulator.exports import CONSTANTS, Enumeration, Struct
from mspy.emulator.plan import ALIGNMENT, Binding, round_up
from mspy.emulator.vector.assemble import assemble
from mspy.emulator.vector.expressions import Expression
from mspy.emulator.vector.opcodes import Opcode
from mspy.emulator.vector.params import Operands, Params
from mspy.emulator.vector.space import device_order
from mspy.emulator.vector.sweep import Sweep
from mspy.emulator.vector.views import StridedView, row_major
from mspy.ir.dtypes import FLOAT32, Array
from mspy.tbe import Kernel, Node, Tensor

MOST_DEPTH: Final = 512  # A panel of keys is packed whole.
_ATTENTION, _PIECE, _HEAD, _STAGE, _COPIED = map(
    Struct, ("ms_attention", "ms_piece", "ms_head", "ms_stage", "ms_copied")
)
_CHUNK: Final = 256
# Each block packs all the keys and values, which costs more than scores that leave the cache.
_FEWEST_ROWS: Final = 48
_MOST_ROWS: Final = 96
_TILE_ROWS: Final = 6
_AMPLE_UNITS: Final = 16
_GRAIN_WORK: Final = 12_000


class _OwnOperand(Enumeration, c="ms_attention_operand"):
    """The positions of the routine's tables."""


class Stacked(NamedTuple):
    """The keys or the values, whose matrices have the rows of all the pieces in turn."""

    pieces: tuple[Tensor, ...]
    matrices: tuple[int, ...]  # For each of the product's operand, which of the pieces' it is.


class AttentionStage(NamedTuple):
    """A kernel, all of whose nodes are elementwise but perhaps a product that comes first."""

    kernel: Kernel
    context: Context
    given: Tensor  # The product's result, or else the input that the stage before has computed.


class JoinedAttention(NamedTuple):
    keys: Stacked
    values: Stacked
    estimates: bool
    invalid: float  # What the second product gets in place of a weight that is NaN.


def bind_attention(attention: JoinedAttention, stages: Sequence[AttentionStage]) -> Binding:
    """A product leads the first stage and the last, and the softmax comes before the last.

    The ports are those of each stage's kernel, and then the pieces. Each kernel has been bound
    alone, which checks its shapes.
    """
    keys, values = attention.keys, attention.values
    first, second = stages[0].kernel.nodes[0], stages[-1].kernel.nodes[0]
    queries, pieces = first.input(0), (*keys.pieces, *values.pieces)
    groups = [*(x.kernel.inputs + x.kernel.outputs for x in stages), *([x] for x in pieces)]
    ports = [_marked(x, group) for group, tensors in enumerate(groups) for x in tensors]
    operands: list[Operand] = [_marked(queries, 0), *ports[-len(pieces) :]]
    params, programs, firsts = Params(_ATTENTION.nbytes), [], []
    for group, stage in enumerate(stages):
        program, own = _program(stage, stores=stage is stages[-1])
        programs.append(params.append(program))
        firsts.append(len(_OwnOperand) + len(operands))
        operands += [_marked(x, group) if isinstance(x, Tensor) else x for x in own]

    heads = _HEAD.table(
        queries=_matrices(queries, first),
        keys=np.take(keys.matrices, _matrices(first.input(1), first)),
        values=np.take(values.matrices, _matrices(second.input(1), second)),
    )
    rows, depth = queries.ori_shape[-2:]
    count, width = first.output().ori_shape[-1], second.output().ori_shape[-1]
    sharing = _sharing(heads)
    block = _block(sharing * rows, len(heads) // sharing)
    pitch, deep, wide = (round_up(size, LANES) for size in (count, depth, width))
    starts, scratch = _scratch(block, pitch, deep, wide)
    head = _ATTENTION.pack(
        queries=_piece(queries, len(_OwnOperand)),
        keys=count,
        width=width,
        key_pieces=len(keys.pieces),
        value_pieces=len(values.pieces),
        stages=len(stages) - 1,
        keys_turned=not first.attr("transpose_x2", bool),
        sharing=sharing,
        block=block,
        chunk=_CHUNK,
        estimates=attention.estimates,
        invalid=attention.invalid,
        **starts,
    )
    placed = b"".join(_piece(x, at) for at, x in enumerate(pieces, len(_OwnOperand) + 1))
    tables = {
        _OwnOperand.HEADS: heads,
        _OwnOperand.PIECES: np.frombuffer(placed, np.int64).copy(),
        _OwnOperand.STAGES: _STAGE.table(program=programs, operands=firsts),
    }
    launch = Launch(
        "attention",
        params.after(head),
        (*(tables[position] for position in sorted(tables)), *operands),
        units=len(heads) // sharing * ceil_div(sharing * rows, block),
        grain=ceil_div(_GRAIN_WORK, (block + 4) * pitch * (deep + wide) // LANES),
        scratch=scratch,
        flops=2 * len(heads) * rows * count * (depth + width),
    )
    return Binding([launch], ports)


def _marked(tensor: Tensor, group: int) -> Tensor:
    """Names are unique only within a kernel."""
    return tensor._replace(name=f"{group}:{tensor.name}")


def _program(stage: AttentionStage, *, stores: bool) -> tuple[bytes, Sequence[Operand]]:
    """It goes row by row, and either stores the kernel's outputs or gives the only one."""
    kernel, context, given = stage
    operands, shape = Operands(), given.ori_shape
    sweep = Sweep(kernel, context, shape)
    sweep.define(kernel.nodes[0], given, Expression(Opcode.INPUT))
    sweep.add([node for node in kernel.nodes if given not in node.outputs])
    space = device_order(StridedView(None, FLOAT32, row_major(shape)))
    if stores:
        program = assemble(space, operands, sweep.finish()[0], looks_ahead=False)
    else:
        (out,) = sweep.finish(sweep.value(kernel.outputs[0], kernel.nodes[-1]))[1]
        program = assemble(space, operands, [], out, looks_ahead=False)
    return program, operands.all()


def _scratch(block: int, keys: int, depth: int, width: int) -> tuple[dict[str, int], int]:
    """Where each part of scratch begins, and the size of all."""
    packed_rows = STREAMED_PANELS * max(depth, _CHUNK)
    sizes = {
        "rows_at": 16 * block,
        "upcoming_at": 8 * (packed_rows // 2 + CONSTANTS["MS_LINE_BATCH"]),
        "packed_at": 4 * packed_rows * LANES,
        "staged_at": 4 * block * depth,
        "sums_at": 4 * block * width,
        "scores_at": 4 * block * keys,
        "keys_at": 2 * keys * depth,
        "values_at": 2 * keys * width,
    }
    parts = _COPIED.nbytes, *sizes.values()
    *starts, total = itertools.accumulate(round_up(size, ALIGNMENT) for size in parts)
    return dict(zip(sizes, starts, strict=True)), total


def broadcast_matrices(source: Sequence[int], target: Sequence[int]) -> Array:
    """For each matrix of a batch of the shape `target`, which of `source` is broadcast to it."""
    numbers = np.arange(math.prod(source[:-2])).reshape(source[:-2])
    return np.broadcast_to(numbers, tuple(target[:-2])).ravel()


def _matrices(operand: Tensor, product: Node) -> Array:
    return broadcast_matrices(operand.ori_shape, product.output().ori_shape)


def _piece(tensor: Tensor, operand: int) -> bytes:
    (rows, columns), tiled = tensor.ori_shape[-2:], tensor.format is Format.FRACTAL_NZ
    return _PIECE.pack(
        operand=operand,
        rows=rows,
        columns=columns,
        row_stride=LANES if tiled else columns,
        panel_stride=math.prod(tensor.shape[-3:]) if tiled else LANES,
        matrix_stride=math.prod(tensor.shape[-4:]) if tiled else rows * columns,
    )


def _sharing(heads: Array) -> int:
    """How many neighbouring heads always have the same keys and values."""
    differs = (np.diff(heads["keys"]) != 0) | (np.diff(heads["values"]) != 0)
    return math.gcd(len(heads), *(np.flatnonzero(differs) + 1).tolist())


def _block(rows: int, groups: int) -> int:
    """How many of a group's rows a unit takes, in whole tiles."""
    wanted = min(_MOST_ROWS, ceil_div(rows * groups, _AMPLE_UNITS))
    even = ceil_div(rows, ceil_div(rows, max(wanted, _FEWEST_ROWS)))
    return min(rows, round_up(even, _TILE_ROWS))
