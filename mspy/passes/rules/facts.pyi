"""What rules ask about values. Each answers None or False where it cannot tell."""

from typing import Any

from mspy.ir import Array, Node, Shape, Value

def shape_of(value: Value | None) -> Shape | None:
    """The shape of a tensor whose axes mean what they say, as those of a tiled format do not."""

def same_shape(first: Value, second: Value) -> bool: ...
def items_of(value: Value | None) -> tuple[Any, ...] | None:
    """The elements of a small tensor, which may be symbolic."""

def numbers_of(value: Value | None) -> tuple[Any, ...] | None:
    """The elements of a small tensor, if all are plain numbers."""

def is_float(value: Value | None) -> bool: ...
def may_be_float(value: Value | None) -> bool: ...
def op_of(node: Node) -> Any:
    """The operator of a node whose kind a pattern has checked."""

def operand(node: Node, position: int) -> Value | None:
    """An optional input."""

def operands(node: Node) -> list[Value]:
    """The inputs that are present."""

def sole_producer(value: Value, kinds: Any) -> Node | None:
    """The node that gives the value, if it is of such a kind and has only one reader."""

def region_above(last: Node, kinds: Any, most: int) -> tuple[list[Node], dict[Value, int]]:
    """The nodes of these kinds and of its shape that only `last` needs, in order, up to `last`.

    Also the other values that they read, each with how many of them do.
    """

def only_first_output_used(node: Node) -> bool: ...
def fill_of(value: Value | None) -> Array | None:
    """The one number that all of a tensor's elements are, bit for bit, as a scalar."""

def is_filled_with(value: Value | None, number: float) -> bool: ...
