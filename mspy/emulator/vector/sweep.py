"""The elementwise nodes of a kernel as expressions, in which every node rounds its result."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Final

from mspy.device.formats import Shape
from mspy.emulator.binding import Context
from mspy.emulator.vector.expressions import Expression, as_float, as_integer, constant, load, store
from mspy.emulator.vector.methods import METHODS, Steps
from mspy.emulator.vector.opcodes import Narrowing, Opcode
from mspy.emulator.vector.operators import ANY_NUMBER, OPERATORS, PerChannel, truth
from mspy.emulator.vector.quantisers import QUANTISERS, QuantiserSite
from mspy.emulator.vector.tables import precomputed, with_lookups
from mspy.emulator.vector.views import StridedView, row_major, view_of
from mspy.ir.dtypes import BOOL, FLOAT16, FLOATS, INT64, INTEGERS, DType
from mspy.tbe import Kernel, Node, Tensor

_FEWEST_FOR_TABLES: Final = 2**14


def mode_of(dtype: DType, context: Context) -> Narrowing:
    return Narrowing.SATURATE if context.saturates(dtype) else Narrowing.IEEE


def common_shape(node: Node, shapes: Iterable[Shape]) -> Shape:
    common: Shape = ()
    for shape in shapes:
        rank = max(len(common), len(shape))
        pairs = zip(*((1,) * (rank - len(s)) + s for s in (common, shape)), strict=True)
        sizes = [set(pair) - {1} or {1} for pair in pairs]
        if any(len(size) > 1 for size in sizes):
            raise node.fault(f"the shapes {list(common)} and {list(shape)} do not broadcast")
        common = tuple(size.pop() for size in sizes)
    return common


def leader_of(kernel: Kernel) -> Node:
    """The one node that is not elementwise."""
    return next(node for node in kernel.nodes if node.type not in {*OPERATORS, *QUANTISERS})


def around(kernel: Kernel, leader: Node) -> tuple[list[Node], list[Node]]:
    """The nodes that a kernel's leading node depends on, and the others."""
    wanted, before, after = set(leader.inputs), [], []
    for node in reversed(kernel.nodes):
        if node is leader:
            continue
        if wanted.isdisjoint(filter(None, node.outputs)):
            after.append(node)
        else:
            before.append(node)
            wanted.update(node.inputs)
    return before[::-1], after[::-1]


class Sweep:
    """Nodes whose tensors all broadcast to `shape`, and so can be computed in one pass.

    `place` turns a view of that shape's rank into one of the rank of the pass.
    """

    def __init__(
        self,
        kernel: Kernel,
        context: Context,
        shape: Shape,
        place: Callable[[StridedView], StridedView] = lambda view: view,
    ) -> None:
        self._kernel, self._context, self._shape, self._place = kernel, context, shape, place
        self._values: dict[Tensor, Expression] = {}
        self._outputs: list[Tensor] = []
        self._counts: list[Expression] = []

    def domain(self, shape: Shape, node: Node) -> StridedView:
        return self.aligned(StridedView(None, BOOL, row_major(shape)), node)

    def aligned(self, view: StridedView, node: Node) -> StridedView:
        if _trimmed(common_shape(node, [self._shape, view.shape])) != _trimmed(self._shape):
            raise node.fault(
                f"it cannot take {list(view.shape)} in a pass over {list(self._shape)}"
            )
        return self._place(view.with_rank(len(self._shape)))

    def value(self, tensor: Tensor, node: Node, shape: Shape | None = None) -> Expression:
        """The value of an input of `node`. `shape` adds axes of size 1 to it."""
        if tensor in self._values and (shape is None or math.prod(shape) == 1):
            return self._values[tensor]
        if tensor not in self._kernel.inputs:
            raise node.fault(f"it cannot be fused with the node that computes `{tensor.name}`")
        view = view_of(tensor)
        value = load(self.aligned(view if shape is None else view.reshaped(shape, node), node))
        if tensor.size == 1 and (known := self._context.constant(tensor)) is not None:
            number = known.item()
            value = constant(number if tensor.dtype in INTEGERS else float(number))
        if shape is None:
            self._values[tensor] = value
        return value

    def add(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            if node.type in QUANTISERS:
                self._add_quantiser(node)
                continue
            arity, formula = OPERATORS[node.type]
            count = max(1, len(node.inputs)) if arity == ANY_NUMBER else arity
            x, *others = (node.input(i) for i in range(count))
            shapes = [self._shape_within(node, x, other) for other in others]
            given = [shape or other.ori_shape for shape, other in zip(shapes, others, strict=True)]
            expected = common_shape(node, [x.ori_shape, *given])
            if _trimmed(node.output().ori_shape) != _trimmed(expected):
                raise node.fault(f"its result should have the shape {list(expected)}")
            args = map(self.value, [x, *others], [node] * count, [None, *shapes])
            if method := METHODS.get((node.type, self._context.method(node))):
                exact = method(Steps(x.dtype, self.as_half), *args)
            else:
                exact = formula(node, *args)
            per_channel = isinstance(OPERATORS[node.type], PerChannel)
            if per_channel and exact.op is Opcode.FMA and 0 not in self._shape:
                centred, factor, offset = exact.args
                exact = exact.on(centred, precomputed(factor, self._context), offset)
            self.define(node, node.output(), exact)

    def _add_quantiser(self, node: Node) -> None:
        x, y = node.input(0), node.output()
        shapes = (x.ori_shape, common_shape(node, (t.ori_shape for t in node.inputs if t)))
        if any(_trimmed(shape) != _trimmed(y.ori_shape) for shape in shapes):
            raise node.fault(f"its inputs do not give the shape {list(y.ori_shape)}")

        def narrow(exact: Expression) -> Expression:
            self._count(node, exact, FLOAT16, self.domain(y.ori_shape, node))
            return self.as_half(exact)

        site = QuantiserSite(node, self._context, narrow, lambda view: self.aligned(view, node))
        self.define(node, y, QUANTISERS[node.type](site, self.value(x, node)))

    def _count(self, node: Node, exact: Expression, dtype: DType, domain: StridedView) -> None:
        if self._context.counting:
            position = next(i for i, other in enumerate(self._kernel.nodes) if other is node)
            count = Expression(Opcode.COUNT, exact, dtype=dtype, number=position, view=domain)
            self._counts.append(count)

    @staticmethod
    def _shape_within(node: Node, x: Tensor, other: Tensor) -> Shape | None:
        """The shape under which a per-channel vector broadcasts against `x`."""
        if not isinstance(OPERATORS[node.type], PerChannel) or node.attrs.get("format") == "NHWC":
            return None
        trailing = len(x.ori_shape) - 2
        if len(other.ori_shape) != 1 or trailing < 1:
            return None
        return (*other.ori_shape, *[1] * trailing)

    def define(
        self, node: Node, tensor: Tensor, exact: Expression, *, counted: bool = True
    ) -> None:
        """`tensor` is what `exact` becomes in its dtype."""
        domain = self.domain(tensor.ori_shape, node)
        if tensor.dtype in FLOATS:
            exact = as_float(exact)
            if counted:
                self._count(node, exact, tensor.dtype, domain)
            value = self._round(exact, tensor.dtype)
        elif tensor.dtype == BOOL:
            value = exact if Opcode.EQUAL <= exact.op <= Opcode.LESS_EQUAL else truth(exact)
        else:
            saturates = node.type in ("Cast", "AscendQuant") and node.input(0).dtype in FLOATS
            narrow = Opcode.INT_SATURATE if saturates else Opcode.INT_WRAP
            value = as_integer(exact)
            value = (
                value if tensor.dtype == INT64 else Expression(narrow, value, dtype=tensor.dtype)
            )
        self._values[tensor] = value
        if tensor in self._kernel.outputs:
            self._outputs.append(tensor)

    def rounded(self, node: Node, exact: Expression, dtype: DType) -> Expression:
        """A step within `node`, over the whole pass, whose rounding counts as the node's."""
        self._count(node, exact, dtype, self.domain(self._shape, node))
        return self._round(exact, dtype)

    def as_half(self, exact: Expression) -> Expression:
        """A step within a kernel that stays in float16."""
        return self._round(exact, FLOAT16)

    def _round(self, exact: Expression, dtype: DType) -> Expression:
        if exact.op is Opcode.ROUND and exact.dtype == dtype:
            return exact
        mode = mode_of(dtype, self._context)
        bounded = exact.op is Opcode.MIN and _is_bound(exact.args[1], dtype)
        relu = exact.args[0] if bounded else exact
        if relu.op is not Opcode.RELU or mode is not Narrowing.SATURATE:
            return Expression(Opcode.ROUND, exact, dtype=dtype, mode=mode)
        # Clamping to [0, c] commutes with rounding, so the two roundings around it are one.
        (x,) = relu.args
        if (x.op, x.dtype, x.mode) == (Opcode.ROUND, dtype, mode):
            (x,) = x.args
        ceiling = float(exact.args[1].number) if bounded else math.inf
        return Expression(Opcode.ROUND, x, dtype=dtype, mode=Narrowing.RECTIFY, number=ceiling)

    def finish(self, *wanted: Expression) -> tuple[list[Expression], list[Expression]]:
        """The stores and counts of the sweep, and the `wanted` values as they compute them."""
        values = [*(self._values[tensor] for tensor in self._outputs), *wanted]
        if not self._context.counting and math.prod(self._shape) >= _FEWEST_FOR_TABLES:
            values = with_lookups(values, self._context)
        rank = len(self._shape)
        stores = [
            store(self._place(view_of(tensor).with_rank(rank)), value)
            for tensor, value in zip(self._outputs, values, strict=False)
        ]
        return [*stores, *self._counts], values[len(stores) :]


def _is_bound(value: Expression, dtype: DType) -> bool:
    """Whether the value is a positive constant that `dtype` holds exactly."""
    number = value.number
    return value.op is Opcode.FILL and 0 < number <= 2**15 and float(dtype.type(number)) == number


def _trimmed(shape: Shape) -> Shape:
    return tuple(itertools.dropwhile(lambda size: size == 1, shape))
