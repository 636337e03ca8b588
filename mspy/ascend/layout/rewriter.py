"""Rebuilding a device graph, one operator at a time."""

from collections.abc import Callable

from mspy.ascend.graph import VIEW, DeviceGraph, Op, Shape, Tensor
from mspy.ascend.rewrites import reshape


class Rewriter:
    """Rebuilds a graph. A rule adds the operators that stand for one, or declines by False."""

    def __init__(self, graph: DeviceGraph) -> None:
        self.given, self.readers = graph.ops, graph.readers()
        self.producers: dict[Tensor, Op] = {}
        self.stand_ins: dict[Tensor, Tensor] = {}  # What a rule has made, for other readers.
        self.ops: list[Op] = []
        self.changed = False

    def rewrite(self, op: Op, rule: Callable[["Rewriter", Op], bool]) -> None:
        if rule(self, op):
            self.changed = True
        else:
            self.add(op)

    def add(self, op: Op) -> Tensor:
        self.ops.append(op)
        self.producers.update(dict.fromkeys(op.outputs, op))
        return op.output

    def reshaped(self, x: Tensor, shape: Shape, like: Op) -> Tensor:
        if x.data is not None:
            return x.variant(shape=shape, data=x.data.reshape(shape))
        return self.add(reshape(like, x, x.variant(shape=shape)))

    def add_in_shape(self, op: Op, shape: Shape) -> None:
        """Add the operator with an output of another shape, and a reshape to the old one."""
        result = self.add(op.replace(outputs=[op.output.variant(shape=shape)]))
        self.add(reshape(op, result, op.output))

    def before_reshape(self, x: Tensor) -> Tensor | None:
        op = self.producers.get(x)
        return op.inputs[0] if op and op.kind == VIEW and op.attrs["view"].is_reshape else None
