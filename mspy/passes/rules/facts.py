"""What rules ask about values. Each answers None or False where it cannot tell."""

from typing import Any

from mspy.ir import DEFAULT_FORMAT, Array, Node, Shape, TensorType, Value
from mspy.ir.dtypes import NATIVE
from mspy.passes.weights import release_pages
from mspy.primitives.generate import ConstantOfShape
from mspy.primitives.shape import BroadcastTo


def shape_of(value: Value | None) -> Shape | None:
    """The shape of a tensor whose axes mean what they say, as those of a tiled format do not."""
    kind = value and value.type
    if isinstance(kind, TensorType) and kind.ranked and kind.format in _PLAIN_FORMATS:
        return kind.shape
    return None


_PLAIN_FORMATS = (DEFAULT_FORMAT, "NCHW", "NHWC", "ND")


def same_shape(first: Value, second: Value) -> bool:
    shape = shape_of(first)
    return shape is not None and shape == shape_of(second)


def items_of(value: Value | None) -> tuple[Any, ...] | None:
    """The elements of a small tensor, which may be symbolic."""
    return getattr(value and value.type, "items", None)


def numbers_of(value: Value | None) -> tuple[Any, ...] | None:
    """The elements of a small tensor, if all are plain numbers."""
    return getattr(value and value.type, "concrete", None)


def op_of(node: Node) -> Any:
    """The operator of a node whose kind a pattern has checked."""
    return node.op


def operand(node: Node, position: int) -> Value | None:
    """An optional input."""
    return node.inputs[position] if position < len(node.inputs) else None


def operands(node: Node) -> list[Value]:
    """The inputs that are present."""
    return [value for value in node.inputs if value is not None]


def sole_producer(value: Value, kinds: Any) -> Node | None:
    """The node that gives the value, if it is of such a kind and has only one reader."""
    node = value.producer
    return node if node and value.use_count == 1 and isinstance(node.op, kinds) else None


def only_first_output_used(node: Node) -> bool:
    return not any(value.use_count for value in node.outputs[1:])


def fill_of(value: Value | None) -> Array | None:
    """The one number that all of a tensor's elements are, bit for bit, as a scalar."""
    array, node = value and value.constant, value and value.producer
    if node and isinstance(node.op, ConstantOfShape):
        array = node.op.value
    elif node and isinstance(node.op, BroadcastTo):
        array = operands(node)[0].constant
    if array is None or not array.size or array.dtype not in NATIVE or array.itemsize > 8:
        return None
    if array.size > 1:
        bits = array.view(f"u{array.itemsize}")
        first = bits.flat[0]
        # Weights differ at once, and so stay unread.
        if bits.flat[-1] != first or bits.flat[1] != first or bits.flat[bits.size // 2] != first:
            return None
        uniform = bits.min() == bits.max()
        release_pages(array)
        if not uniform:
            return None
    return array.flat[:1].reshape(())


def is_filled_with(value: Value | None, number: float) -> bool:
    fill = fill_of(value)
    return fill is not None and fill.item() == number
