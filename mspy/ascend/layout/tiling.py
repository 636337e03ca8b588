"""Rewrites that change no value, and let more of a graph stay in a blocked format."""

from typing import Final

import numpy as np

from mspy import kernels as k
from mspy.ascend.editing import (
    Rewrite,
    emit,
    holding,
    in_shape,
    rearranged,
    redo,
    reshaped,
    reshaped_as,
)
from mspy.ascend.graph import (
    DeviceGraph,
    DeviceNode,
    DeviceSite,
    DeviceValue,
    device_value,
    model_type,
    uses_in,
)
from mspy.ascend.layout.padding import pad_joined_channels, pad_merged_heads, pad_split_heads
from mspy.ascend.rewrites import merge_views
from mspy.ascend.views import Rearrange, Reordering, swap_last_axes
from mspy.device.formats import TILE
from mspy.ir.dtypes import FLOATS, INT8, INT32, UINT8
from mspy.kernels.storage import Ints
from mspy.passes.rewriting import Constant, Pattern, Replacement, rule

_VIEW: Final = Pattern(Rearrange, shared=True)


def favour_tiles(graph: DeviceGraph) -> DeviceGraph:
    uses = uses_in(graph)
    for rewrite in _REWRITES:
        version = graph.version
        if rewrite.may_fire(uses) and rewrite(graph).version != version:
            uses = uses_in(merge_views(graph))
    return graph


@rule(Pattern(k.Conv2D, Pattern(k.Pad, "x", name="pad", shared=True)))
def _pad_in_convolutions(at: DeviceSite, pad: DeviceNode, x: DeviceValue) -> Replacement:
    """The cube adds zeros around an image as it reads it."""
    conv, (images, channels, rows, columns) = at.node, pad.op.paddings
    rounds = pad.source.inputs[0].dtype not in (x.dtype, conv.source.inputs[0].dtype)
    if rounds or conv.op.offset_x or any(images + channels):
        return None
    pads = tuple(map(sum, zip(conv.op.pad_list, rows + columns, strict=True)))
    op = conv.op.replace(pad_list=pads)
    return redo(at, conv, [x, *conv.inputs[1:]], op=op, joins=(conv, pad))


@rule(Pattern(k.Gather, Constant("table"), "indices"))
def _embed_by_columns(at: DeviceSite, table: DeviceValue, indices: DeviceValue) -> Replacement:
    """Rows taken from a table that is stored as [D / 16, V, 16] come out as FRACTAL_NZ tiles."""
    y = at.output
    if at.op.axis or table.rank != 2 or table.shape[1] % TILE or indices.shape[-1] % TILE:
        return None
    if y.dtype not in FLOATS or not at.once(_has_products, at.graph):
        return None
    assert table.constant is not None
    data = table.constant.reshape(table.shape[0], -1, TILE).swapaxes(0, 1)
    tiles = in_shape(y, (len(data), *indices.shape, TILE), same_order=False)
    tiles = redo(at, at.node, [holding(table, data), indices], tiles, op=k.Gather(axis=1))
    order = Reordering.of((len(data), indices.size, TILE), (1, 0, 2))
    return rearranged(at, at.node, order, tiles, y)


def _has_products(graph: DeviceGraph) -> bool:
    return any(isinstance(node.op, k.ProductKernel) for node in graph.nodes)


_CLIP: Final = Pattern(k.ClipByValue, "", Constant("low"), Constant("high"), shared=True)


@rule(Pattern(k.Cast, Pattern(k.Cast, _CLIP, name="narrowing", shared=True)))
def _skip_bytes(at: DeviceSite, narrowing: DeviceNode, **bounds: DeviceValue) -> Replacement:
    """A value that is quantised only to be widened again passes as int32, which has C0 = 16."""
    if narrowing.output.dtype not in (INT8, UINT8):
        return None
    limits, arrays = np.iinfo(narrowing.output.dtype), [x.constant for x in bounds.values()]
    if not all(b is not None and ((limits.min <= b) & (b <= limits.max)).all() for b in arrays):
        return None
    wide = at.once(_as_int32, at, narrowing)
    if at.output.dtype == INT32:
        return reshaped_as(at, wide, at.output)
    return emit(at, at.node, at.op, [wide], [at.output])


def _as_int32(at: DeviceSite, cast: DeviceNode) -> DeviceValue:
    y = cast.output
    return redo(at, cast, cast.inputs, device_value(y.name, model_type(y.shape, INT32)))


@rule(Pattern(k.ReductionKernel, "x"))
def _keep_reduced_dims(at: DeviceSite, x: DeviceValue) -> Replacement:
    """A reduction can run on a blocked array only if it keeps the rank."""
    if at.op.keep_dims:
        return None
    shape = tuple(1 if axis in at.op.axis else n for axis, n in enumerate(x.shape))
    return _redo_in_shape(at, at.op.replace(keep_dims=True), [x], shape)


def _redo_in_shape(
    at: DeviceSite, op: k.KernelOp, inputs: list[DeviceValue], shape: Ints
) -> DeviceValue:
    """The node with a result of another shape, and a reshape to the old one."""
    return reshaped_as(at, redo(at, at.node, inputs, in_shape(at.output, shape), op=op), at.output)


def _before_reshape(x: DeviceValue) -> DeviceValue | None:
    view = x.producer
    is_reshape = view and isinstance(view.op, Rearrange) and view.op.order.is_reshape
    return view.inputs[0] if view and is_reshape else None


@rule(Pattern(k.MatMul, "x"))
def _multiply_in_batches(at: DeviceSite, x: DeviceValue) -> Replacement:
    """A dense layer spelled as Reshape, MatMul, Reshape is one BatchMatMul."""
    y, views = at.output, at.output.users
    if at.op.transpose_x1 or y.is_output or not all(isinstance(v.op, Rearrange) for v in views):
        return None
    # Either reshape may have merged with a transpose, and then the other tells the batch.
    after = views[0].output if views[0].op.order.is_reshape else None
    for flat, whole in (x, _before_reshape(x)), (y, after):
        if whole and whole.rank > 2 and whole.shape[-1] == flat.shape[-1]:
            batch = whole.shape[:-1]
            inputs = [reshaped(at, x, (*batch, x.shape[-1])), *at.node.inputs[1:]]
            op = k.BatchMatMul(transpose_x1=False, transpose_x2=at.op.transpose_x2)
            return _redo_in_shape(at, op, inputs, (*batch, y.shape[-1]))
    return None


@rule(Pattern((k.ElementwiseKernel, k.ReductionKernel), among=_VIEW))
def _stay_four_dimensional(at: DeviceSite) -> Replacement:
    """1-D convolutions run as [N, C, 1, L]. So does the work on [N, C, L] that follows them."""
    op, inputs, y = at.op, at.node.inputs, at.output
    if y.rank != 3 or isinstance(op, k.ChannelKernel):
        return None

    def lifted(x: DeviceValue) -> Ints:
        *leading, length = (1,) * (3 - x.rank) + x.shape
        return (*leading, 1, length)

    sources = [(x, source) for x in inputs if (source := _before_reshape(x)) and source.rank == 4]
    if not any(x.rank == 3 and source.shape == lifted(x) for x, source in sources):
        return None
    if isinstance(op, k.ReductionKernel):
        op = op.replace(axis=tuple(axis + (axis == 2) for axis in op.axis))
    images = [x if x.size == 1 else reshaped(at, x, lifted(x)) for x in inputs]
    return _redo_in_shape(at, op, images, lifted(y))


@rule(Pattern((k.BatchMatMul, k.LayerNorm, k.ElementwiseKernel)))
def _list_pixels(at: DeviceSite) -> Replacement:
    """Work on the channels of [N, H, W, C] runs on [N, H * W, C].

    In FRACTAL_NZ that has less padding, and where it has none, the bytes of an NC1HWC0 image.
    """
    node, op, y = at.node, at.op, at.output
    if y.rank != 4:
        return None
    arrays = [x for x in node.inputs if x.shape[:-1] == y.shape[:-1]]
    others = [x for x in node.inputs if x not in arrays]
    listed: set[DeviceValue] = at.once(set)  # What was computed as a list.
    if not any(x in listed or _is_channels_last(x) for x in arrays):
        return None
    if isinstance(op, k.BatchMatMul):
        fits = arrays == [node.inputs[0]] and others[0].rank == 2 and not op.transpose_x1
    elif isinstance(op, k.LayerNorm):
        fits = op.begin_norm_axis == 3 and not any(each.use_count for each in node.outputs[1:])
        op = op.replace(begin_norm_axis=2, begin_params_axis=2)
    else:
        fits = not isinstance(op, k.ChannelKernel) and all(x.rank <= 1 for x in others)
    if not fits:
        return None
    pixels = y.shape[0], y.shape[1] * y.shape[2]
    inputs = [reshaped(at, x, (*pixels, x.shape[-1])) if x in arrays else x for x in node.inputs]
    outputs = [in_shape(each, (*pixels, each.shape[-1])) for each in node.outputs]
    listed.add(result := reshaped_as(at, redo(at, node, inputs, *outputs, op=op), y))
    return result


def _is_channels_last(x: DeviceValue) -> bool:
    view, (n, height, width, channels) = x.producer, x.shape
    image = (n, channels, height, width)
    if view is None or not isinstance(view.op, Rearrange) or view.inputs[0].shape != image:
        return False
    return view.op.order == Reordering.of(image, (0, 2, 3, 1))


@rule(Pattern(k.ElementwiseKernel, among=Pattern(Rearrange)))
def _scale_before_views(at: DeviceSite) -> Replacement:
    """Work on single elements passes a view, as attention's scalings pass the head split.

    It can then join the kernel before the view, and the view can reach the product after it.
    """
    node, y = at.node, at.output
    arrays = {x for x in node.inputs if x.constant is None or x.size > 1}
    if isinstance(node.op, k.Cast | k.ChannelKernel) or len(arrays) != 1:
        return None
    view = (x := arrays.pop()).producer
    if not view or not isinstance(view.op, Rearrange) or x.use_count > 1:
        return None
    if (x.shape, x.dtype) != (y.shape, y.dtype):
        return None
    source, order = view.inputs[0], view.op.order
    inputs = [source if other is x else reshaped(at, other, ()) for other in node.inputs]
    result = redo(at, node, inputs, in_shape(y, source.shape, same_order=order.is_reshape))
    return rearranged(at, view, order, result, y)


@rule(Pattern(k.ProductKernel, among=_VIEW))
def _flag_transposes(at: DeviceSite) -> Replacement:
    """The cube reads either operand transposed, which spares a view that would break up tiles."""
    op, inputs = at.op, list(at.node.inputs)
    for position, flag in enumerate(("transpose_x1", "transpose_x2")):
        if flipped := _flipped(at, inputs[position]):
            inputs[position], op = flipped, op.replace(**{flag: not getattr(op, flag)})
    return None if op is at.op else redo(at, at.node, inputs, op=op)


def _flipped(at: DeviceSite, x: DeviceValue) -> DeviceValue | None:
    """`x` with its last axes swapped, if a view made it and would then keep its rows whole."""
    view, done = x.producer, at.once(set)
    if view is None or not isinstance(view.op, Rearrange) or x in done:
        return None
    order, source = view.op.order, view.inputs[0]
    swapped = order.then(swap_last_axes(x.shape))
    row_as_column = order.is_reshape and x.shape[-1] == 1 and source.shape[-1:] > (1,)
    if swapped is None or (swapped.run <= order.run and not row_as_column):
        return None
    like = in_shape(x, (*x.shape[:-2], x.shape[-1], x.shape[-2]), same_order=False)
    done.add(flipped := rearranged(at, view, swapped, source, like))
    return flipped


_REWRITES: Final = (
    Rewrite(_pad_in_convolutions),
    Rewrite(_embed_by_columns),
    Rewrite(_skip_bytes),
    Rewrite(_keep_reduced_dims),
    Rewrite(_multiply_in_batches),
    Rewrite(_stay_four_dimensional, where=lambda use: use.outputs[0].rank == 3),
    Rewrite(_list_pixels, where=lambda use: use.outputs[0].rank == 4),
    Rewrite(_scale_before_views),
    Rewrite(_flag_transposes),
    Rewrite(pad_split_heads),
    Rewrite(pad_merged_heads),
    Rewrite(pad_joined_channels),
)
