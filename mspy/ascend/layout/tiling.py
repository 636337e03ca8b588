"""Rewrites that change no value, and let more of a graph stay in a blocked format."""

import numpy as np

from mspy.ascend import kinds
from mspy.ascend.graph import VIEW, DeviceGraph, Op, Shape, Tensor, joined_origins
from mspy.ascend.layout.padding import pad_joined_channels, pad_merged_heads, pad_split_heads
from mspy.ascend.layout.rewriter import Rewriter
from mspy.ascend.rewrites import merge_views, reshape, view_op
from mspy.ascend.views import View, swap_last_axes
from mspy.device.formats import TILE
from mspy.ir.dtypes import FLOATS, INT8, INT32, UINT8


def favour_tiles(graph: DeviceGraph) -> DeviceGraph:
    for rule in (
        _pad_in_convolutions,
        _embed_by_columns,
        _skip_bytes,
        _keep_reduced_dims,
        _multiply_in_batches,
        _stay_four_dimensional,
        _list_pixels,
        _scale_before_views,
        _flag_transposes,
        pad_split_heads,
        pad_merged_heads,
        pad_joined_channels,
    ):
        rewriter = Rewriter(graph)
        for op in graph.ops:
            rewriter.rewrite(op, rule)
        if rewriter.changed:
            graph = merge_views(graph.with_ops(rewriter.ops))
    return graph


def _pad_in_convolutions(graph: Rewriter, op: Op) -> bool:
    """The cube adds zeros around an image as it reads it."""
    pad = graph.producers.get(op.inputs[0]) if op.kind == "Conv2D" else None
    if pad is None or pad.kind != "Pad" or pad.takes[0] not in (pad.inputs[0].dtype, op.takes[0]):
        return False
    images, channels, rows, columns = pad.attrs["paddings"]
    if any(images + channels):
        return False
    pads = tuple(map(sum, zip(op.attrs["pad_list"], rows + columns, strict=True)))
    inputs, attrs = [pad.inputs[0], *op.inputs[1:]], op.attrs | {"pad_list": pads}
    graph.add(op.replace(inputs=inputs, attrs=attrs, origins=joined_origins(op, pad)))
    return True


def _embed_by_columns(graph: Rewriter, op: Op) -> bool:
    """Rows taken from a table that is stored as [D / 16, V, 16] come out as FRACTAL_NZ tiles."""
    if op.kind != "Gather" or op.attrs["axis"] != 0:
        return False
    (table, indices), y = op.inputs, op.output
    if table.data is None or table.rank != 2 or table.shape[1] % TILE or indices.shape[-1] % TILE:
        return False
    if y.dtype not in FLOATS or not any(other.kind in kinds.MATMULS for other in graph.given):
        return False
    data = table.data.reshape(table.shape[0], -1, TILE).swapaxes(0, 1)
    inputs = [table.variant(shape=data.shape, data=data, value=None), indices]
    tiles = y.variant(shape=(len(data), *indices.shape, TILE), value=None)
    graph.add(op.replace(inputs=inputs, outputs=[tiles], attrs={"axis": 1}))
    graph.add(view_op(op, View.of((len(data), indices.size, TILE), (1, 0, 2)), tiles, y))
    return True


def _skip_bytes(graph: Rewriter, op: Op) -> bool:
    """A value that is quantised only to be widened again passes as int32, which has C0 = 16."""
    narrowing = graph.producers.get(op.inputs[0]) if op.kind == "Cast" else None
    if narrowing is None or narrowing.kind != "Cast" or narrowing.output.dtype not in (INT8, UINT8):
        return False
    clip, y = graph.producers.get(narrowing.inputs[0]), narrowing.output
    if clip is None or clip.kind != "ClipByValue":
        return False
    limits = np.iinfo(y.dtype)
    bounds = (x.data for x in clip.inputs[1:])
    if not all(b is not None and ((limits.min <= b) & (b <= limits.max)).all() for b in bounds):
        return False
    if y not in graph.stand_ins:
        wide = y.variant(dtype=INT32, model_dtype=INT32)
        graph.stand_ins[y] = graph.add(narrowing.replace(outputs=[wide]))
    if op.output.dtype == INT32:
        graph.add(reshape(op, graph.stand_ins[y], op.output))
    else:
        graph.add(op.replace(inputs=[graph.stand_ins[y]], takes=[INT32]))
    return True


def _keep_reduced_dims(graph: Rewriter, op: Op) -> bool:
    """A reduction can run on a blocked tensor only if it keeps the rank."""
    if op.kind not in kinds.REDUCTIONS or op.attrs["keep_dims"]:
        return False
    shape = [1 if axis in op.attrs["axis"] else n for axis, n in enumerate(op.inputs[0].shape)]
    graph.add_in_shape(op.replace(attrs=op.attrs | {"keep_dims": True}), tuple(shape))
    return True


def _multiply_in_batches(graph: Rewriter, op: Op) -> bool:
    """A dense layer spelled as Reshape, MatMul, Reshape is one BatchMatMul."""
    if op.kind != "MatMul" or op.attrs["transpose_x1"]:
        return False
    x, y = op.inputs[0], op.output
    views = [reader for reader, _ in graph.readers[y] if reader and reader.kind == VIEW]
    if len(views) < len(graph.readers[y]):
        return False
    # Either reshape may have merged with a transpose, and then the other tells the batch.
    after = views[0].output if views[0].attrs["view"].is_reshape else None
    for flat, whole in (x, graph.before_reshape(x)), (y, after):
        if whole and whole.rank > 2 and whole.shape[-1] == flat.shape[-1]:
            batch = whole.shape[:-1]
            inputs = [graph.reshaped(x, (*batch, x.shape[-1]), op), *op.inputs[1:]]
            graph.add_in_shape(op.replace(kind="BatchMatMul", inputs=inputs), (*batch, y.shape[-1]))
            return True
    return False


def _stay_four_dimensional(graph: Rewriter, op: Op) -> bool:
    """1-D convolutions run as [N, C, 1, L]. So does the work on [N, C, L] that follows them."""
    y = op.output if op.outputs else None
    elementwise = op.kind in kinds.ELEMENTWISE and op.kind not in kinds.PER_CHANNEL
    if y is None or y.rank != 3 or not (elementwise or op.kind in kinds.REDUCTIONS):
        return False

    def lifted(x: Tensor) -> Shape:
        *leading, length = (1,) * (3 - x.rank) + x.shape
        return (*leading, 1, length)

    sources = ((x, graph.before_reshape(x)) for x in op.inputs)
    if not any(x.rank == 3 and source and source.shape == lifted(x) for x, source in sources):
        return False
    inputs = [x if x.size == 1 else graph.reshaped(x, lifted(x), op) for x in op.inputs]
    attrs = op.attrs
    if not elementwise:
        attrs = attrs | {"axis": tuple(axis + (axis == 2) for axis in attrs["axis"])}
    graph.add_in_shape(op.replace(inputs=inputs, attrs=attrs), lifted(y))
    return True


def _list_pixels(graph: Rewriter, op: Op) -> bool:
    """Work on the channels of [N, H, W, C] runs on [N, H * W, C].

    In FRACTAL_NZ that has less padding, and where it has none, the bytes of an NC1HWC0 image.
    """
    y = op.output if op.outputs else None
    if y is None or y.rank != 4:
        return False
    (n, height, width, _), attrs = y.shape, op.attrs
    arrays = [x for x in op.inputs if x.shape[:-1] == y.shape[:-1]]
    others = [x for x in op.inputs if x not in arrays]
    if op.kind == "BatchMatMul":
        fits = arrays == [op.inputs[0]] and others[0].rank == 2 and not attrs["transpose_x1"]
    elif op.kind == "LayerNorm":
        fits = attrs["begin_norm_axis"] == 3 and not any(map(graph.readers.get, op.outputs[1:]))
        attrs = attrs | {"begin_norm_axis": 2, "begin_params_axis": 2}
    else:
        elementwise = op.kind in kinds.ELEMENTWISE and op.kind not in kinds.PER_CHANNEL
        fits = elementwise and all(x.rank <= 1 for x in others)
    if not fits or not any(_is_channels_last(graph, x) for x in arrays):
        return False

    def listed(x: Tensor) -> Shape:
        return (n, height * width, x.shape[-1])

    inputs = [graph.reshaped(x, listed(x), op) if x in arrays else x for x in op.inputs]
    outputs = [each.variant(shape=listed(each)) for each in op.outputs]
    graph.add(reshape(op, graph.add(op.replace(inputs=inputs, outputs=outputs, attrs=attrs)), y))
    graph.stand_ins[y] = outputs[0]
    return True


def _is_channels_last(graph: Rewriter, x: Tensor) -> bool:
    """Whether `x` is an image with its channels moved last, or was computed from one as a list."""
    op = graph.producers.get(x)
    if x in graph.stand_ins or op is None or op.kind != VIEW:
        return x in graph.stand_ins
    n, height, width, channels = x.shape
    image = (n, channels, height, width)
    return op.inputs[0].shape == image and op.attrs["view"] == View.of(image, (0, 2, 3, 1))


def _scale_before_views(graph: Rewriter, op: Op) -> bool:
    """Work on single elements passes a view, as attention's scalings pass the head split.

    It can then join the kernel before the view, and the view can reach the product after it.
    """
    arrays = {x for x in op.inputs if x.data is None or x.size > 1}
    if op.kind not in kinds.ELEMENTWISE or op.kind == "Cast" or len(arrays) != 1:
        return False
    x, y = arrays.pop(), op.output
    view = graph.producers.get(x)
    if not view or view.kind != VIEW or (x.shape, x.dtype) != (y.shape, y.dtype):
        return False
    if op.kind in kinds.PER_CHANNEL or any(reader is not op for reader, _ in graph.readers[x]):
        return False
    source, order = view.inputs[0], view.attrs["view"]
    inputs = [source if other is x else graph.reshaped(other, (), op) for other in op.inputs]
    result = y.variant(shape=source.shape, value=y.value if order.is_reshape else None)
    graph.add(op.replace(inputs=inputs, outputs=[result]))
    graph.add(view_op(view, order, result, y))
    return True


def _flag_transposes(graph: Rewriter, op: Op) -> bool:
    """The cube reads either operand transposed, which spares a view that would break up tiles."""
    if op.kind not in kinds.MATMULS:
        return False
    inputs, attrs = list(op.inputs), dict(op.attrs)
    for position, flag in enumerate(("transpose_x1", "transpose_x2")):
        if (flipped := _flipped(graph, inputs[position])) is not None:
            inputs[position], attrs[flag] = flipped, not attrs[flag]
    if attrs == op.attrs:
        return False
    graph.add(op.replace(inputs=inputs, attrs=attrs))
    return True


def _flipped(graph: Rewriter, x: Tensor) -> Tensor | None:
    """`x` with its last axes swapped, if a view made it and would then keep its rows whole."""
    op = graph.producers.get(x)
    if op is None or op.kind != VIEW:
        return None
    view: View = op.attrs["view"]
    swapped = view.then(swap_last_axes(x.shape))
    row_as_column = view.is_reshape and x.shape[-1] == 1 and op.inputs[0].shape[-1:] > (1,)
    if swapped is None or (swapped.run <= view.run and not row_as_column):
        return None
    flipped = x.variant(shape=(*x.shape[:-2], x.shape[-1], x.shape[-2]), value=None)
    return graph.add(view_op(op, swapped, op.inputs[0], flipped))
