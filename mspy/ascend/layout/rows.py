"""The formats in which each kernel can run. A row gives one format to each port."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Final, NamedTuple

from mspy.ascend import kinds
from mspy.ascend.graph import HD, HOST, ND, NZ, VIEW, Form, Op, Shape, Tensor
from mspy.ascend.views import stored_view
from mspy.device import Chip, Format
from mspy.device.formats import TILE
from mspy.ir.dtypes import BOOL, FLOAT32, HALVES, INT32, INT64, DTypeSet

# 8-bit blocks are 32 wide, so those tensors are blocked for the cube alone.
_BLOCKABLE: Final = HALVES | DTypeSet(FLOAT32, INT32, BOOL)
_MAX_NZ_NORM: Final = 4096
_MIN_NZ_SOFTMAX_ROWS: Final = 5


class Row(NamedTuple):
    inputs: tuple[Format, ...]
    outputs: tuple[Format, ...]

    def reads(self, op: Op, position: int) -> Form:
        format = self.inputs[position]
        groups = op.attrs["groups"] if format is Format.FRACTAL_Z else 1
        return Form(format, op.takes[position], groups)

    def writes(self, op: Op, position: int) -> Form:
        return Form(self.outputs[position], op.outputs[position].dtype)


def baseline_rows(op: Op, chip: Chip) -> list[Row]:
    """The rows that MindSpore 1.x would choose from, in its order."""
    if row := _only_row(op, chip):
        return [row]
    rows = [_uniform(op, ND)]
    for format in _blocked_formats(op):
        rows += _baseline_rows(op, format)
    return rows


def device_rows(op: Op, chip: Chip) -> list[Row]:
    """The baseline's rows, and others in which the kernel still works on whole tiles."""
    rows = baseline_rows(op, chip)
    if op.kind == "Conv2D":
        x, weight = op.inputs[:2]
        small = x.shape[1] <= 4 and op.attrs["groups"] == 1 and op.takes[0] in HALVES
        if small and weight.data is not None:
            ports = (Format.NC1HWC0_C04, Format.FRACTAL_Z_C04, *rows[0].inputs[2:])
            rows.append(Row(ports, (HD,)))
    elif op.kind == VIEW:
        rows += _view_rows(op)
    elif not _only_row(op, chip):
        for format in _blocked_formats(op):
            rows += _further_rows(op, format)
    return list(dict.fromkeys(rows))


def _only_row(op: Op, chip: Chip) -> Row | None:
    bias = (ND,) * (len(op.inputs) - 2)
    if op.kind in kinds.MATMULS and op.takes[0].name in chip.cube_dtypes:
        return Row((NZ, NZ, *bias), (NZ,))
    if op.kind in kinds.CONVOLUTIONS:
        return Row((HD, Format.FRACTAL_Z, *bias), (HD,))
    if op.kind in kinds.POOLS or op.kind in kinds.RESIZES or op.kind == "BNInfer":
        return _uniform(op, HD)
    return _uniform(op, ND) if op.kind in kinds.MATMULS or op.kind == HOST else None


def _uniform(op: Op, format: Format) -> Row:
    return Row((format,) * len(op.inputs), (format,) * len(op.outputs))


def _first_only(op: Op, format: Format) -> Row:
    """The first input and output in `format`, and parameters and statistics plain."""
    return Row((format, *[ND] * (len(op.inputs) - 1)), (format, *[ND] * (len(op.outputs) - 1)))


def _formats_of(tensor: Tensor) -> tuple[Format, ...]:
    return (HD, NZ) if tensor.rank == 4 else (NZ,) if tensor.rank >= 2 else ()


def _blocked_formats(op: Op) -> tuple[Format, ...]:
    dtypes = {*op.takes, op.output.dtype}
    if op.kind == "Gather" and op.takes[0] != INT64:
        dtypes.discard(INT64)
    return _formats_of(op.output) if all(dtype in _BLOCKABLE for dtype in dtypes) else ()


def _tiled_axes(format: Format, rank: int) -> tuple[int, ...]:
    return (1,) if format is HD else (rank - 2, rank - 1)


def _aligned(tensor: Tensor, format: Format) -> bool:
    """Whether the tensor fits the format with no padding."""
    return format in _formats_of(tensor) and not any(
        tensor.shape[axis] % TILE for axis in _tiled_axes(format, tensor.rank)
    )


def _is_scalar(tensor: Tensor) -> bool:
    return tensor.shape in ((), (1,))


def _cuts_tiles_whole(parts: Sequence[Tensor], axis: int, format: Format) -> bool:
    """Whether a tensor that is made of these parts has its seams between tiles."""
    tiled = axis in _tiled_axes(format, parts[0].rank)
    return not tiled or not any(part.shape[axis] % TILE for part in parts[:-1])


def _baseline_rows(op: Op, format: Format) -> Iterator[Row]:
    x, kind = op.inputs[0], op.kind
    if kind in kinds.PER_CHANNEL:
        if kind == "BiasAdd" and format is HD and _aligned(x, HD):
            yield _first_only(op, HD)
    elif kind in kinds.ELEMENTWISE:
        yield from _baseline_broadcasts(op, format)
    elif kind == "LayerNorm":
        *_, rows, width = x.shape
        fits = op.inputs[1].rank == 1 and rows % TILE == 0 and width < _MAX_NZ_NORM
        last_alone = op.attrs["begin_norm_axis"] == x.rank - 1
        if format is NZ and fits and (width % TILE == 0 or last_alone):
            yield _first_only(op, NZ)
    elif _baseline_allows(op, format):
        yield _uniform(op, format)


def _baseline_allows(op: Op, format: Format) -> bool:
    x = op.inputs[0]
    if op.kind in kinds.REDUCTIONS:
        untouched = set(op.attrs["axis"]).isdisjoint(_tiled_axes(format, x.rank))
        return untouched and (op.attrs["keep_dims"] if format is HD else x.rank >= 3)
    if op.kind == "Softmax":
        if format is NZ and x.rank == 2:
            return op.takes[0] in HALVES and x.shape[0] > 1
        return format is HD or x.shape[-2] >= _MIN_NZ_SOFTMAX_ROWS
    if op.kind == "Concat":
        return _cuts_tiles_whole(op.inputs, op.attrs["axis"], format)
    if op.kind == VIEW and op.attrs["confusion"]:
        return (
            format is NZ
            and _aligned(x, NZ)
            and _aligned(op.output, NZ)
            and bool(stored_view(op.attrs["view"], x.shape, NZ, op.output.shape, NZ))
        )
    return False


def _baseline_broadcasts(op: Op, format: Format) -> Iterator[Row]:
    arrays = [x for x in op.inputs if not _is_scalar(x)]
    if len(arrays) < len(op.inputs):
        legal = all(_aligned(x, format) for x in arrays)
    else:
        legal = all(format in _formats_of(x) for x in arrays) and (
            len({tuple(x.shape[a] for a in _tiled_axes(format, x.rank)) for x in arrays}) == 1
        )
    if legal:
        yield Row(tuple(ND if _is_scalar(x) else format for x in op.inputs), (format,))
    elif format is NZ and op.kind in ("Add", "Mul", "RealDiv"):
        ports = tuple(NZ if _aligned(x, NZ) else ND for x in op.inputs)
        if ports.count(NZ) == 1:
            yield Row(ports, (NZ,))


def _further_rows(op: Op, format: Format) -> Iterator[Row]:
    x, kind = op.inputs[0], op.kind
    if kind in kinds.PER_CHANNEL:
        if format is HD:
            yield _first_only(op, HD)
    elif kind in kinds.ELEMENTWISE:
        options = (_operand_formats(operand, op.output, format) for operand in op.inputs)
        yield from (Row(ports, (format,)) for ports in itertools.product(*options))
    elif kind == "LayerNorm":
        if format is NZ and op.attrs["begin_norm_axis"] == x.rank - 1:
            yield _first_only(op, NZ)
    elif kind == "Gather":
        if op.inputs[1].rank == 1 and op.attrs["axis"] not in _tiled_axes(format, x.rank):
            yield _first_only(op, format)
    elif x.rank == op.output.rank and _keeps_tiles(op, format):
        yield _uniform(op, format)


def _operand_formats(x: Tensor, result: Tensor, format: Format) -> list[Format]:
    """An operand may stay plain only if it is a vector that is spread over each tile."""
    shape = (1,) * (result.rank - x.rank) + x.shape
    sides = ((1,), (2, 3)) if format is HD else ((-2,), (-1,))
    flat = [side for side in sides if all(shape[axis] == 1 for axis in side)]
    spread = any(result.shape[axis] > 1 for side in flat for axis in side)
    if x.size == 1 or (flat and x.data is not None):
        return [ND]
    return [format] * (format in _formats_of(x)) + [ND] * spread


def _keeps_tiles(op: Op, format: Format) -> bool:
    x, attrs = op.inputs[0], op.attrs
    axes = _tiled_axes(format, x.rank)
    match op.kind:
        case "Split" | "SplitV":
            axis = attrs["axis" if op.kind == "Split" else "split_dim"]
            return _cuts_tiles_whole(op.outputs, axis, format)
        case "Slice" | "StridedSlice":
            steps = attrs.get("strides", (1,) * x.rank)
            return all(attrs["begin"][axis] % TILE == 0 and steps[axis] == 1 for axis in axes)
        case "Pad":
            return all(attrs["paddings"][axis][0] % TILE == 0 for axis in axes)
        case "Tile" | "BroadcastTo":
            return all(x.shape[axis] == op.output.shape[axis] for axis in axes)
    return op.kind in kinds.REDUCTIONS or op.kind in kinds.SOFTMAXES


def _view_rows(op: Op) -> Iterator[Row]:
    before: Shape = op.inputs[0].shape
    blockable = op.output.dtype in _BLOCKABLE
    sides = ((ND, *_formats_of(x)) if blockable else () for x in (op.inputs[0], op.output))
    for source, target in itertools.product(*sides):
        stored = stored_view(op.attrs["view"], before, source, op.output.shape, target)
        if stored and (stored.is_reshape or stored.run % (TILE * TILE) == 0):
            yield Row((source,), (target,))
