"""Rewrites that every graph gets: views merge, and products take in their bias."""

from typing import Final

from mspy import kernels as k
from mspy.ascend.editing import Rewrite, emit, holding
from mspy.ascend.graph import (
    DeviceGraph,
    DeviceNode,
    DeviceSite,
    DeviceValue,
    nodes_of,
    read_as,
    settle,
    use_of,
)
from mspy.ascend.views import Rearrange
from mspy.ir.dtypes import INTEGERS
from mspy.passes.rewriting import Pattern, Replacement, rule


@rule(Pattern(k.ElementwiseKernel))
def _share_integer_work(at: DeviceSite) -> Replacement:
    """Nodes that prepare one input alike, as products shift their bytes, do so once."""
    node, y = at.node, at.output
    if y.source is not None or not all(x.dtype in INTEGERS for x in (y.type, *node.source.inputs)):
        return None
    read = (
        x if x.constant is None or x.size > 1 else (x.type, x.constant.item()) for x in node.inputs
    )
    done: dict[object, DeviceValue] = at.once(dict)
    earlier = done.setdefault((node.op, y.dtype, *read), y)
    return None if earlier is y else earlier


@rule(Pattern(Rearrange, Pattern(Rearrange, "x", name="first", shared=True)))
def _compose_views(at: DeviceSite, first: DeviceNode, x: DeviceValue) -> Replacement:
    second = at.node
    before, after = first.op.order, second.op.order
    both = before.then(after)
    if both is None or first.output.dtype not in (x.dtype, second.output.dtype):
        return None
    if first.output.use_count > 1 and not before.is_reshape and not both.is_reshape:
        return None
    # MindSpore makes a Reshape and a Transpose one kernel, ConfusionTransposeD, which has NZ rows.
    op = Rearrange.of(both, confusion=before.is_reshape != after.is_reshape)
    like = first if after.is_reshape and op.confusion else second
    return emit(at, like, op, [x], second.outputs, [second.output.dtype], (first, second))


@rule(Pattern(Rearrange, "x"))
def _drop_idle_view(at: DeviceSite, x: DeviceValue) -> Replacement:
    return x if x.type is at.output.type and at.op.order.is_reshape else None


@rule(
    Pattern(k.Add, Pattern(k.ProductKernel, name="product"), "bias", commutes=True),
    Pattern(k.BiasAdd, Pattern(k.Conv2D, name="product"), "bias"),
)
def _absorb_bias(at: DeviceSite, product: DeviceNode, bias: DeviceValue) -> Replacement:
    """A product and the vector added to it become one kernel, if they agree on precision."""
    y = product.output
    fits = isinstance(at.op, k.BiasAdd) or bias.shape == y.shape[-1:]
    if not fits or y.dtype != at.output.dtype:
        return None
    for first in product.inputs[2:]:
        if y.dtype not in INTEGERS or first.constant is None or bias.constant is None:
            return None
        bias = holding(bias, first.constant + bias.constant)  # Integers add in any order.
    takes = [x.dtype for x in (*product.source.inputs[:2], y.type)]
    inputs = (*product.inputs[:2], bias)
    return emit(at, product, product.op, inputs, [at.output], takes, (product, at.node))


share_integer_work: Final = Rewrite(
    _share_integer_work, where=lambda use: use.outputs[0].dtype in INTEGERS
)
merge_views: Final = Rewrite(_compose_views, _drop_idle_view)
absorb_biases: Final = Rewrite(_absorb_bias)


def narrow_views(graph: DeviceGraph, *_: object) -> DeviceGraph:
    """A view moves the dtype that its readers want, if that is narrower than what it is given.

    So a value passes through float16 on its way between two float32 operators only if one of them
    asks for it.
    """
    for node in reversed(nodes_of(graph, Rearrange)):
        y = node.output
        dtype, *others = {kind.dtype for kind in read_as(graph, y)}
        if not others and dtype.itemsize < y.dtype.itemsize:
            settle(node, use_of(node.op, node.inputs, [y.type.with_dtype(dtype)], [dtype]))
    return graph
