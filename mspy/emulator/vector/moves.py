"""Operators that only move elements. Each port may have any layout."""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from mspy.device import from_device
from mspy.emulator.binding import Binder, Context, Launch, binds
from mspy.emulator.vector.nests import (
    Copies,
    CopyLoop,
    Even,
    Offsets,
    Walk,
    all_offsets,
    listed,
    offsets,
)
from mspy.emulator.vector.pictures import interleaving, is_picture
from mspy.emulator.vector.sweep import leader_of
from mspy.emulator.vector.views import StridedAxis, StridedView, axis_of, has_view, view_of
from mspy.emulator.vector.windows import image_sizes, source_positions
from mspy.ir.dtypes import FLOATS, INT32, INT64, Array
from mspy.support.errors import UnsupportedError
from mspy.tbe import Kernel, Node, Tensor

Indices: TypeAlias = range | Array
Mover: TypeAlias = Callable[[Node, Copies, Context], list[Launch] | None]


def moves(*types: str, indices: int | None = None) -> Callable[[Mover], Binder]:
    """Register a function that adds a node's copies, and returns launches if it made its own.

    All ports have one dtype, but for the input at the position `indices`.
    """

    def register(mover: Mover) -> Binder:
        @binds(*types)
        def bind(kernel: Kernel, context: Context) -> list[Launch]:
            node = leader_of(kernel)
            ports = [tensor for tensor in (*node.inputs, *node.outputs) if tensor is not None]
            if len(kernel.nodes) > 1 or not {*kernel.inputs, *kernel.outputs}.issuperset(ports):
                raise node.fault("it cannot be fused, and must write all its outputs")
            dtype = node.input(0).dtype
            data = [x for i, x in enumerate(node.inputs) if i != indices] + list(node.outputs)
            if any(tensor.dtype != dtype for tensor in data if tensor is not None):
                raise node.fault("its inputs and outputs differ in dtype")
            copies = Copies(dtype.itemsize)
            launches = mover(node, copies, context)
            return copies.launch() if launches is None else launches

        return bind

    return register


def _pick(node: Node, copies: Copies, picks: Sequence[Indices], y: Tensor | None = None) -> None:
    """The output is the input at these indices along each axis."""
    x, y = node.input(0), y or node.output()
    target = view_of(y).reshaped([len(indices) for indices in picks], node)
    read = map(offsets, view_of(x).axes, picks)
    copies.add(x, y, list(zip(read, map(offsets, target.axes), strict=True)))


def _whole(tensor: Tensor) -> list[Indices]:
    return [range(size) for size in tensor.ori_shape]


def _counted(size: int) -> Array:
    return listed(Even(0, 1, size))


def _reshaping(node: Node, source: StridedView, target: StridedView) -> list[Walk]:
    """Pair the elements in row-major order, with a walk for each run of axes of equal size."""
    if math.prod(source.shape) != math.prod(target.shape):
        raise node.fault(f"it cannot make {list(target.shape)} of {list(source.shape)}")
    if 0 in source.shape:
        return [(Even(0, 0, 0), Even(0, 0, 0))]
    pending = [[axis for axis in view.axes if axis.size > 1] for view in (source, target)]
    walks = []
    while pending[0]:
        runs = [[pending[0].pop()], [pending[1].pop()]]
        while len(set(sizes := [math.prod(axis.size for axis in run) for run in runs])) > 1:
            smaller = sizes.index(min(sizes))
            runs[smaller].insert(0, pending[smaller].pop())
        walks.append((all_offsets(runs[0]), all_offsets(runs[1])))
    return walks


def _permutation(node: Node, rank: int) -> list[int]:
    order = [axis_of(node, axis, rank) for axis in node.ints("perm", tuple(range(rank))[::-1])]
    if sorted(order) != list(range(rank)):
        raise node.fault(f"`perm` is not a permutation of {rank} axes")
    return order


@moves("TensorMove", "Flatten")
def _move(node: Node, copies: Copies, context: Context) -> None:
    x, y = node.input(0), node.output()
    copies.add(x, y, _reshaping(node, view_of(x), view_of(y)))


@moves("TransData")
def _trans_data(node: Node, copies: Copies, context: Context) -> list[Launch]:
    x, y = node.input(0), node.output()
    if is_picture(x, y):
        return [interleaving(x, y)]
    zero = np.zeros((), y.dtype)
    if has_view(x) and has_view(y):
        target = view_of(y)
        copies.add(x, y, _reshaping(node, view_of(x), target))
        if math.prod(axis.room for axis in target.axes) == y.size:
            rooms = [range(axis.room) for axis in target.axes]
            _fill_around(copies, zero, y, target.axes, [range(n) for n in target.shape], rooms)
            return copies.launch()
    else:
        read, written = _scattered(x), _scattered(y)
        if read.size != written.size:
            raise node.fault(f"it cannot make {list(y.ori_shape)} of {list(x.ori_shape)}")
        copies.add(x, y, [(read, written)])
    # Padding that lies along no logical axis: clear everything first.
    clearing = Copies(y.dtype.itemsize)
    clearing.fill(zero, y, [Even(0, 1, y.size)])
    return clearing.launch() + copies.launch()


def _scattered(tensor: Tensor) -> Offsets:
    """Where each element lies, for the layouts that pack weights."""
    if has_view(tensor):
        return all_offsets(view_of(tensor).axes)
    if tensor.dtype.itemsize == 1:
        raise UnsupportedError(
            f"TransData cannot make or read {tensor.format} of {tensor.dtype}",
            hint="make the weight a constant, which is laid out at compile time",
        )
    places = _counted(tensor.size).reshape(tensor.shape)
    return from_device(
        places, tensor.format, tensor.ori_shape, tensor.groups, reshape_type=tensor.reshape_type
    ).ravel()


def _fill_around(
    copies: Copies,
    value: Array,
    y: Tensor,
    axes: Sequence[StridedAxis],
    inside: Sequence[range],
    whole: Sequence[range],
) -> None:
    for i, (inner, outer) in enumerate(zip(inside, whole, strict=True)):
        for margin in (outer[: inner.start], outer[inner.stop :]):
            if margin:
                box = [*inside[:i], margin, *whole[i + 1 :]]
                copies.fill(value, y, list(map(offsets, axes, box)))


@moves("Transpose")
def _transpose(node: Node, copies: Copies, context: Context) -> None:
    x, y = node.input(0), node.output()
    source = view_of(x).permuted(_permutation(node, len(x.ori_shape)))
    copies.add(x, y, _reshaping(node, source, view_of(y).reshaped(source.shape, node)))


@moves("ConfusionTransposeD")
def _confusion_transpose(node: Node, copies: Copies, context: Context) -> None:
    """A Transpose and a Reshape to `shape`, in either order."""
    x, y = node.input(0), node.output()
    source, target, shape = view_of(x), view_of(y), node.ints("shape")
    if node.attr("transpose_first", bool):
        source = source.permuted(_permutation(node, len(x.ori_shape)))
    else:
        order = _permutation(node, len(y.ori_shape))
        target = target.permuted([order.index(axis) for axis in range(len(order))])
    if len(shape) != len(target.shape) or any(
        n not in (-1, m) for n, m in zip(shape, target.shape, strict=True)
    ):
        raise node.fault(f"`shape` should be {list(target.shape)}")
    copies.add(x, y, _reshaping(node, source, target))


def _parts(node: Node, whole: Tensor, parts: Sequence[Tensor], axis: int) -> list[list[Walk]]:
    """For each of the parts that make up a tensor, its walks in the whole and in itself."""
    axis, axes, start, result = (
        axis_of(node, axis, len(whole.ori_shape)),
        view_of(whole).axes,
        0,
        [],
    )
    for part in parts:
        size = part.ori_shape[axis] if len(part.ori_shape) == len(axes) else -1
        if size < 0 or part.ori_shape != (
            *whole.ori_shape[:axis],
            size,
            *whole.ori_shape[axis + 1 :],
        ):
            raise node.fault(f"{list(part.ori_shape)} is no part of {list(whole.ori_shape)}")
        box = _whole(whole)
        box[axis], start = range(start, start + size), start + size
        own = map(offsets, view_of(part).axes)
        result.append(list(zip(map(offsets, axes, box), own, strict=True)))
    if start != whole.ori_shape[axis]:
        raise node.fault(
            f"its parts add up to {start} along axis {axis}, not {whole.ori_shape[axis]}"
        )
    return result


@moves("ConcatD")
def _concat(node: Node, copies: Copies, context: Context) -> None:
    y, parts = node.output(), [node.input(i) for i in range(len(node.inputs))]
    for x, walks in zip(parts, _parts(node, y, parts, node.attr("axis", int)), strict=True):
        copies.add(x, y, [(own, place) for place, own in walks])


@moves("Split", "SplitV")
def _split(node: Node, copies: Copies, context: Context) -> None:
    x, parts = node.input(0), [node.output(i) for i in range(len(node.outputs))]
    axis = node.attr("axis" if node.type == "Split" else "split_dim", int)
    for y, walks in zip(parts, _parts(node, x, parts, axis), strict=True):
        copies.add(x, y, walks)


@moves("Slice")
def _slice(node: Node, copies: Copies, context: Context) -> None:
    shape = node.input(0).ori_shape
    begins, sizes = (node.ints(name, length=len(shape)) for name in ("begin", "size"))
    picks = []
    for begin, size, whole in zip(begins, sizes, shape, strict=True):
        end = whole if size == -1 else begin + size
        if not 0 <= begin <= end <= whole:
            raise node.fault(f"it takes {begin} to {end} of an axis of size {whole}")
        picks.append(range(begin, end))
    _pick(node, copies, picks)


@moves("StridedSlice")
def _strided_slice(node: Node, copies: Copies, context: Context) -> None:
    picks, begins = _whole(node.input(0)), node.ints("begin")
    ends, steps = (node.ints(name, length=len(begins)) for name in ("end", "strides"))
    masks = ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
    open_begin, open_end, ellipsis, new, shrink = (node.attr(f"{m}_mask", int, 0) for m in masks)
    entries = [i for i in range(len(begins)) if ellipsis >> i & 1 or not new >> i & 1]
    axis = 0
    for i in entries:
        if ellipsis >> i & 1:
            axis += len(picks) - len(entries) + 1
            continue
        if not 0 <= axis < len(picks) or steps[i] == 0:
            raise node.fault("it has more slices than axes, or a stride of 0")
        begin, end = (
            (None if open_begin >> i & 1 else begins[i]),
            (None if open_end >> i & 1 else ends[i]),
        )
        picks[axis] = (
            picks[axis][begins[i] :][:1] if shrink >> i & 1 else picks[axis][begin : end : steps[i]]
        )
        axis += 1
    _pick(node, copies, picks)


@moves("ReverseV2")
def _reverse(node: Node, copies: Copies, context: Context) -> None:
    picks = _whole(node.input(0))
    for axis in {axis_of(node, axis, len(picks)) for axis in node.ints("axis")}:
        picks[axis] = picks[axis][::-1]
    _pick(node, copies, picks)


@moves("Tile", "BroadcastTo")
def _repeat(node: Node, copies: Copies, context: Context) -> None:
    x, y = node.input(0), node.output()
    if len(x.ori_shape) > len(y.ori_shape):
        raise node.fault(f"it cannot make {list(y.ori_shape)} of {list(x.ori_shape)}")
    walks: list[Walk] = []
    for source, target in zip(
        view_of(x).with_rank(len(y.ori_shape)).axes, view_of(y).axes, strict=True
    ):
        if source.size == 1:
            walks.append((Even(0, 0, target.size), offsets(target)))
        elif source.size == target.size:
            walks.append((offsets(source), offsets(target)))
        elif node.type == "Tile" and source.size and target.size % source.size == 0:
            walks.append((offsets(source, _counted(target.size) % source.size), offsets(target)))
        else:
            raise node.fault(f"it cannot make {list(y.ori_shape)} of {list(x.ori_shape)}")
    copies.add(x, y, walks)


@moves("ResizeNearestNeighbor")
def _nearest(node: Node, copies: Copies, context: Context) -> None:
    picks = _whole(node.input(0))[:2]
    rounds = node.attr("align_corners", bool, False) or node.attr("half_pixel_centers", bool, False)
    for inputs, outputs in image_sizes(node):
        positions, unit = source_positions(node, inputs, outputs)
        picks.append(((positions + rounds * unit // 2) // unit).clip(0, inputs - 1))
    _pick(node, copies, picks)


@moves("PadD")
def _pad(node: Node, copies: Copies, context: Context) -> None:
    x, y = node.input(0), node.output()
    margins = node.attr("paddings", tuple)
    if len(margins) != len(x.ori_shape) or not all(
        type(pair) is tuple and [type(width) for width in pair] == [int, int] for pair in margins
    ):
        raise node.fault("`paddings` should hold two integers for each axis")
    if y.ori_shape != tuple(
        n + sum(pair) for n, pair in zip(x.ori_shape, margins, strict=True)
    ) or any(
        abs(before) > n + m
        for (before, _), n, m in zip(margins, x.ori_shape, y.ori_shape, strict=True)
    ):
        raise node.fault(f"`paddings` does not make {list(y.ori_shape)} of {list(x.ori_shape)}")
    axes = list(zip((before for before, _ in margins), x.ori_shape, y.ori_shape, strict=True))
    if (mode := node.attr("mode", str, "constant")) != "constant":
        _pick(node, copies, [_extended(node, mode, *axis) for axis in axes])
        return
    source, target, whole = view_of(x).axes, view_of(y).axes, [range(size) for size in y.ori_shape]
    inside = [range(m)[max(before, 0) : max(before + n, 0)] for before, n, m in axes]
    kept = [
        range(r.start - axis[0], r.stop - axis[0]) for r, axis in zip(inside, axes, strict=True)
    ]
    copies.add(
        x, y, list(zip(map(offsets, source, kept), map(offsets, target, inside), strict=True))
    )
    _fill_around(copies, _filler(node, context), y, target, inside, whole)


def _extended(node: Node, mode: str, before: int, inputs: int, outputs: int) -> Indices:
    if before == 0 and inputs == outputs:
        return range(inputs)
    if inputs == 0 or mode not in ("edge", "wrap", "reflect"):
        raise node.fault(f"it cannot pad an axis of size {inputs} in the mode `{mode}`")
    index: Array = _counted(outputs) - before
    if mode == "edge" or inputs == 1:
        return index.clip(0, inputs - 1)
    return (
        index % inputs
        if mode == "wrap"
        else inputs - 1 - abs(index % (2 * inputs - 2) - inputs + 1)
    )


def _filler(node: Node, context: Context) -> Array:
    dtype = node.output().dtype
    with np.errstate(all="ignore"):
        value = np.array(node.attr("value", float, 0.0)).astype(dtype)
    if dtype in FLOATS and context.saturates(dtype) and np.isinf(value):
        return np.asarray(np.nextafter(value, np.zeros_like(value)))
    return value


@moves("GatherV2", indices=1)
def _gather(node: Node, copies: Copies, context: Context) -> list[Launch]:
    x, indices, y = node.input(0), node.input(1), node.output()
    if indices.dtype not in (INT32, INT64):
        raise node.fault(f"its indices are {indices.dtype}, not int32 or int64")
    axis, rank = axis_of(node, node.attr("axis", int), len(x.ori_shape)), len(indices.ori_shape)
    shape = (*x.ori_shape[:axis], *indices.ori_shape, *x.ori_shape[axis + 1 :])
    source, target = list(view_of(x).axes), list(view_of(y).reshaped(shape, node).axes)
    if 0 in shape:
        return []
    selected, slices = source.pop(axis), all_offsets(target[axis : axis + rank])
    del target[axis : axis + rank]
    spacing = int(np.ptp(listed(slices))) // slices.size + 1
    walks = list(zip(map(offsets, source), map(offsets, target), strict=True))
    copies.add(x, y, walks, CopyLoop(slices.size, selected.stride, spacing, gathered=True))
    places = all_offsets(view_of(indices).axes), slices
    return copies.launch_gather(indices, indices.dtype.itemsize, places, selected)
