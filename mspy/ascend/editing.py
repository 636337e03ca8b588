"""What rules over the device graph emit nodes with, and how the rewriting walk is run on it."""

import functools
from collections.abc import Callable, Collection, Iterable, Sequence

from mspy.ascend.graph import (
    DeviceGraph,
    DeviceNode,
    DeviceSite,
    DeviceValue,
    add_node,
    device_value,
    use_of,
    uses_in,
)
from mspy.ascend.views import Rearrange, Reordering
from mspy.ir import Array, DType
from mspy.kernels import DeviceOp
from mspy.kernels.storage import Ints
from mspy.kernels.use import Use
from mspy.passes.rewriting import Rule, Rules, Site


class Rewrite(Rules):
    """Rules as a stage of compiling. None fires unless `where` holds for its root.

    Nothing is folded: lowering has done that, and equal weights are merged once converted.
    """

    def __init__(self, *members: Rule, where: Callable[[Use], bool] = lambda use: True) -> None:
        super().__init__(*members)
        self._where = where
        self.rooted_at = functools.cache(self.rooted_at)  # type: ignore[method-assign, assignment]

    def __call__(self, graph: DeviceGraph, *_: object) -> DeviceGraph:
        if self.may_fire(uses_in(graph)):
            Site(graph, self, None).run()
        return graph

    def may_fire(self, uses: Collection[Use]) -> bool:
        """A graph has few distinct uses, so asking them spares most walks over its nodes."""
        kinds = {type(use.op) for use in uses}
        roots = {kind for kind in kinds if any(p.may_occur(kinds) for p, _ in self.rooted_at(kind))}
        return any(type(use.op) in roots and self._where(use) for use in uses)


def pruned(graph: DeviceGraph) -> DeviceGraph:
    """Without the nodes that nothing needs. Rewrites leave none."""
    Site(graph, Rules(), None).prune()
    return graph


def emit(
    at: DeviceSite,
    like: DeviceNode,
    op: DeviceOp,
    inputs: Sequence[DeviceValue],
    outputs: Sequence[DeviceValue],
    takes: Iterable[DType] | None = None,
    joins: Sequence[DeviceNode] = (),
) -> DeviceValue:
    """A node under the name of `like`, with outputs like these. It stands for `joins` too."""
    use = use_of(op, inputs, [y.type for y in outputs], takes)
    origins = tuple(dict.fromkeys(name for node in joins or [like] for name in node.origins))
    return add_node(at.graph, use, inputs, like.name, origins, outputs, at.node).output


def redo(
    at: DeviceSite,
    node: DeviceNode,
    inputs: Sequence[DeviceValue],
    *outputs: DeviceValue,
    op: DeviceOp | None = None,
    joins: Sequence[DeviceNode] = (),
) -> DeviceValue:
    """The node again, reading these inputs in the dtypes in which it read its own."""
    takes = [x.dtype for x in node.source.inputs]
    return emit(at, node, op or node.op, inputs, outputs or node.outputs, takes, joins)


def rearranged(
    at: DeviceSite, like: DeviceNode, order: Reordering, x: DeviceValue, y: DeviceValue
) -> DeviceValue:
    """A value like `y`, which is `x` read in that dtype and in this order."""
    return emit(at, like, Rearrange.of(order), [x], [y], [y.dtype])


def reshaped(at: DeviceSite, x: DeviceValue, shape: Ints) -> DeviceValue:
    if x.constant is not None:
        return holding(x, x.constant.reshape(shape))
    return reshaped_as(at, x, in_shape(x, shape))


def reshaped_as(at: DeviceSite, x: DeviceValue, y: DeviceValue) -> DeviceValue:
    return rearranged(at, at.node, Reordering.of(x.shape), x, y)


def in_shape(x: DeviceValue, shape: Iterable[int], *, same_order: bool = True) -> DeviceValue:
    """What an output is to be like: `x` in another shape."""
    like = device_value(x.name, x.type.with_shape(shape))
    like.source = x.source if same_order else None
    return like


def holding(constant: DeviceValue, data: Array) -> DeviceValue:
    return device_value(constant.name, constant.type.with_shape(data.shape), data)
