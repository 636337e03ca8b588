"""Heads and channels that 16 does not divide get whole tiles, by zeros in the weights."""

from typing import Final

import numpy as np

from mspy.ascend import kinds
from mspy.ascend.graph import VIEW, Op, Tensor
from mspy.ascend.layout.rewriter import Rewriter
from mspy.ascend.rewrites import view_op
from mspy.ascend.views import View, whole_tiles
from mspy.device.formats import TILE
from mspy.ir.dtypes import HALVES

_SMALLEST_PART: Final = TILE // 2  # The padding at most doubles the work.


def pad_split_heads(graph: Rewriter, op: Op) -> bool:
    """A projection writes padded heads, and a Slice that moves nothing drops the padding."""
    if op.kind != VIEW or not (view := _padded_view(op, op.inputs[0], op.output)):
        return False
    y, size = op.output, op.output.shape[-1]
    chain = _projection(graph, op.inputs[0])
    if not chain or not any(
        reader and reader.kind in kinds.MATMULS for reader, _ in graph.readers[y]
    ):
        return False
    product, *scalings = chain
    x, weight, *bias = product.inputs
    weight = _spread(weight, 0 if product.attrs["transpose_x2"] else 1, size)
    inputs = [x, weight, *(_spread(vector, 0, size) for vector in bias)]
    wide = graph.add(product.replace(inputs=inputs, outputs=[_grown(product.output, size)]))
    for each in scalings:
        inputs = [wide if x.data is None else x for x in each.inputs]
        wide = graph.add(each.replace(inputs=inputs, outputs=[_grown(each.output, size)]))
    heads = graph.add(view_op(op, view, wide, _grown(y, size)))
    attrs = {"begin": (0,) * y.rank, "size": y.shape}
    graph.add(Op("Slice", op.name, [heads], [y], attrs, op.origins))
    return True


def pad_merged_heads(graph: Rewriter, op: Op) -> bool:
    """Heads are padded with zeros before they merge, and so are the rows of the next weight."""
    merge = graph.producers.get(op.inputs[0]) if _is_dense(op) else None
    if merge is None or merge.kind != VIEW or op.attrs["transpose_x1"]:
        return False
    (heads,), x = merge.inputs, merge.output
    source, view = graph.producers.get(heads), _padded_view(merge, x, heads)
    if view is None or source is None or source.kind not in kinds.MATMULS:
        return False
    size = heads.shape[-1]
    attrs = {"paddings": (*[(0, 0)] * (heads.rank - 1), (0, -size % TILE))}
    padded = graph.add(Op("Pad", merge.name, [heads], [_grown(heads, size)], attrs, merge.origins))
    weight = _spread(op.inputs[1], 1 if op.attrs["transpose_x2"] else 0, size)
    wide = graph.add(view_op(merge, view, padded, _grown(x, size)))
    graph.add(op.replace(inputs=[wide, weight, *op.inputs[2:]]))
    return True


def pad_joined_channels(graph: Rewriter, op: Op) -> bool:
    """Images are padded before they are joined for a 1 x 1 convolution, and so is its filter.

    A larger window would sum its products in another order.
    """
    join = graph.producers.get(op.inputs[0]) if op.kind == "Conv2D" else None
    if join is None or join.kind != "Concat" or join.attrs["axis"] != 1:
        return False
    x, weight, *bias = op.inputs
    counts = [part.shape[1] for part in join.inputs]
    if weight.data is None or weight.shape[1:] != (x.shape[1], 1, 1) or len(graph.readers[x]) > 1:
        return False
    if min(counts[:-1]) < _SMALLEST_PART or not any(count % TILE for count in counts[:-1]):
        return False
    parts, filters = list(join.inputs), np.split(weight.data, np.cumsum(counts[:-1]), 1)
    for index, part in enumerate(parts[:-1]):
        if missing := -counts[index] % TILE:
            widths = ((0, 0), (0, missing), (0, 0), (0, 0))
            filters[index] = np.pad(filters[index], widths)
            padded = _with_channels(x, counts[index] + missing)
            pad = join.replace(kind="Pad", inputs=[part], outputs=[padded], takes=[x.dtype])
            parts[index] = graph.add(pad.replace(attrs={"paddings": widths}))
    data = np.concatenate(filters, 1)
    wide = graph.add(join.replace(inputs=parts, outputs=[_with_channels(x, data.shape[1])]))
    graph.add(op.replace(inputs=[wide, weight.variant(shape=data.shape, data=data), *bias]))
    return True


def _with_channels(image: Tensor, count: int) -> Tensor:
    return image.variant(shape=(image.shape[0], count, *image.shape[2:]), value=None)


def _padded_view(op: Op, whole: Tensor, heads: Tensor) -> View | None:
    """The view over padded heads, if it goes between rows and heads that cut their tiles."""
    if whole.rank < 2 or heads.rank < 3:
        return None
    width, size = whole.shape[-1], heads.shape[-1]
    if size < _SMALLEST_PART or size % TILE == 0 or width == size or width % size:
        return None
    view: View = op.attrs["view"]
    return view.padded(size, whole_tiles(size))


def _is_dense(op: Op) -> bool:
    if op.kind not in kinds.MATMULS or op.takes[0] not in HALVES:
        return False
    return op.inputs[1].rank == 2 and all(x.data is not None for x in op.inputs[1:])


def _projection(graph: Rewriter, x: Tensor) -> list[Op]:
    """The dense layer and the work on single elements that make `x`, if nothing else reads them."""
    chain: list[Op] = []
    while (op := graph.producers.get(x)) and len(graph.readers.get(x, ())) == 1:
        chain.insert(0, op)
        if _is_dense(op):
            return chain
        arrays = [other for other in op.inputs if other.data is None or other.size > 1]
        if op.kind not in kinds.ELEMENTWISE or [other.shape for other in arrays] != [x.shape]:
            break
        x = arrays[0]
    return []


def _grown(x: Tensor, size: int) -> Tensor:
    return x.variant(shape=(*x.shape[:-1], x.shape[-1] // size * whole_tiles(size)), value=None)


def _spread(constant: Tensor, axis: int, size: int) -> Tensor:
    """The constant with zeros after each run of `size` along the axis."""
    assert constant.data is not None
    before, after = constant.shape[:axis], constant.shape[axis + 1 :]
    widths = [(0, -size % TILE * (k == axis + 1)) for k in range(constant.rank + 1)]
    data = np.pad(constant.data.reshape(*before, -1, size, *after), widths)
    data = data.reshape(*before, -1, *after)
    return constant.variant(shape=data.shape, data=data, value=None)
