"""Rewrites that every lowered graph gets: views merge, and products take in their bias."""

from typing import Any

from mspy.ascend import kinds
from mspy.ascend.graph import VIEW, DeviceGraph, Op, Tensor, joined_origins
from mspy.ascend.views import View
from mspy.ir.dtypes import INTEGERS


def standard_rewrites(graph: DeviceGraph) -> DeviceGraph:
    return _narrow_views(_absorb_biases(merge_views(_share_integer_work(graph))))


def view_op(like: Op, view: View, x: Tensor, y: Tensor) -> Op:
    """A view under the name of `like`. It reads `x` in the dtype of `y`."""
    return Op(
        VIEW, like.name, [x], [y], {"view": view, "confusion": False}, like.origins, [y.dtype]
    )


def reshape(like: Op, x: Tensor, y: Tensor) -> Op:
    return view_op(like, View.of(x.shape), x, y)


def merge_views(graph: DeviceGraph) -> DeviceGraph:
    """Make each chain of views one, and drop those that do nothing."""
    readers = graph.readers()
    views: dict[Tensor, Op] = {}
    replaced: dict[Tensor, Tensor] = {}
    ops = []
    for op in graph.ops:
        shared = op.kind == VIEW and len(readers[op.inputs[0]]) > 1
        if not replaced.keys().isdisjoint(op.inputs):
            op = op.replace(inputs=[replaced.get(x, x) for x in op.inputs])
        if op.kind == VIEW:
            if earlier := views.get(op.inputs[0]):
                op = _composed(earlier, op, shared) or op
            x, y = op.inputs[0], op.output
            same = (x.shape, x.dtype, x.model_dtype) == (y.shape, y.dtype, y.model_dtype)
            if same and op.attrs["view"].is_reshape:
                replaced[y] = x
                continue
            views[y] = op
        ops.append(op)
    outputs = {name: replaced.get(y, y) for name, y in graph.outputs.items()}
    return graph._replace(outputs=outputs).with_ops(ops)


def _composed(first: Op, second: Op, shared: bool) -> Op | None:
    before: View = first.attrs["view"]
    after: View = second.attrs["view"]
    both = before.then(after)
    rounds = first.output.dtype not in (first.inputs[0].dtype, second.output.dtype)
    if both is None or rounds or (shared and not before.is_reshape and not both.is_reshape):
        return None
    # MindSpore makes a Reshape and a Transpose one kernel, ConfusionTransposeD, which has NZ rows.
    confusion = before.is_reshape != after.is_reshape
    return second.replace(
        name=first.name if after.is_reshape and confusion else second.name,
        inputs=first.inputs,
        attrs={"view": both, "confusion": confusion},
        origins=joined_origins(first, second),
    )


def _share_integer_work(graph: DeviceGraph) -> DeviceGraph:
    """Nodes that prepare one input alike, as products shift their bytes, do so once."""

    def identity(x: Tensor) -> Any:
        return x if x.data is None or x.size > 1 else (x.shape, x.dtype, x.data.item())

    done: dict[tuple[Any, ...], Tensor] = {}
    replaced: dict[Tensor, Tensor] = {}
    ops = []
    for op in graph.ops:
        if not replaced.keys().isdisjoint(op.inputs):
            op = op.replace(inputs=[replaced.get(x, x) for x in op.inputs])
        inner = op.kind in kinds.ELEMENTWISE and op.output.value is None
        if inner and all(dtype in INTEGERS for dtype in (*op.takes, op.output.dtype)):
            key = (op.kind, op.output.dtype, *op.attrs.items(), *map(identity, op.inputs))
            if (earlier := done.setdefault(key, op.output)) is not op.output:
                replaced[op.output] = earlier
                continue
        ops.append(op)
    outputs = {name: replaced.get(y, y) for name, y in graph.outputs.items()}
    return DeviceGraph(graph.inputs, ops, outputs)


def _narrow_views(graph: DeviceGraph) -> DeviceGraph:
    """A view moves the dtype that its readers want, if that is narrower than what it is given.

    So a value passes through float16 on its way between two float32 operators only if one of them
    asks for it. This edits the views in place.
    """
    readers = graph.readers()
    for op in reversed(graph.ops):
        if op.kind == VIEW:
            y = op.output
            wanted = {reader.takes[i] if reader else y.model_dtype for reader, i in readers[y]}
            if len(wanted) == 1 and (dtype := wanted.pop()).itemsize < y.dtype.itemsize:
                y.dtype, op.takes = dtype, (dtype,)
    return graph


def _absorb_biases(graph: DeviceGraph) -> DeviceGraph:
    """A product and the vector added to it become one kernel, if they agree on precision."""
    readers, producers = graph.readers(), graph.producers()
    ops = []
    for op in graph.ops:
        if op.kind in ("Add", "BiasAdd"):
            for x, bias in (op.inputs, op.inputs[::-1]):
                product = producers.get(x)
                if product and len(readers[x]) == 1 and _is_bias(product, op, bias):
                    op = product.replace(
                        inputs=(*product.inputs, bias),
                        takes=(*product.takes, x.dtype),
                        outputs=op.outputs,
                        origins=joined_origins(product, op),
                    )
                    break
        ops.append(op)
    return graph.with_ops(ops)


def _is_bias(product: Op, add: Op, bias: Tensor) -> bool:
    y = product.output
    if product.kind in kinds.MATMULS:
        fits = add.kind == "Add" and bias.shape == y.shape[-1:]
    else:
        fits = product.kind == "Conv2D" and add.kind == "BiasAdd" and bias is add.inputs[1]
    return fits and len(product.inputs) == 2 and y.dtype == add.output.dtype
