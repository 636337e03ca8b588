"""What rules ask about values, at nearly every node. The stub beside this file documents it."""

from mspy.ir._graph cimport Node, Value

from mspy.ir import DEFAULT_FORMAT, TensorType
from mspy.ir.dtypes import FLOATS, NATIVE
from mspy.passes.weights import release_pages
from mspy.primitives.tensor.generate import ConstantOfShape
from mspy.primitives.tensor.shape import BroadcastTo

cdef tuple PLAIN_FORMATS = (DEFAULT_FORMAT, "NCHW", "NHWC", "ND")


cdef object tensor_type(Value value):
    return value.type if value is not None and isinstance(value.type, TensorType) else None


cpdef tuple shape_of(Value value):
    kind = tensor_type(value)
    return kind.shape if kind is not None and kind.ranked and kind.format in PLAIN_FORMATS else None


def same_shape(Value first, Value second):
    shape = shape_of(first)
    return shape is not None and shape == shape_of(second)


cpdef tuple items_of(Value value):
    kind = tensor_type(value)
    return None if kind is None else kind.items


cpdef tuple numbers_of(Value value):
    kind = tensor_type(value)
    return None if kind is None else kind.concrete


def is_float(Value value):
    kind = tensor_type(value)
    return kind is not None and kind.dtype in FLOATS


def may_be_float(Value value):
    kind = tensor_type(value)
    return kind is None or kind.dtype in FLOATS


def op_of(Node node not None):
    return node.op


def operand(Node node not None, Py_ssize_t position):
    return node.inputs[position] if position < len(node.inputs) else None


def operands(Node node not None):
    return [value for value in node.inputs if value is not None]


def sole_producer(Value value not None, kinds):
    node = value.producer
    alone = node is not None and value.use_count == 1
    return node if alone and isinstance(node.op, kinds) else None


def region_above(Node last not None, kinds, Py_ssize_t most):
    cdef Node node
    cdef Value value
    cdef list region = [last]
    cdef dict readers = {}
    shape = shape_of(last.outputs[0])
    for node in region:  # A node is reached after all its users.
        for position, value in enumerate(node.inputs):
            if value is None or node.inputs.index(value) < position:
                continue
            count = readers[value] = readers.get(value, 0) + 1
            if count < value.use_count or value.producer is None or len(region) == most:
                continue
            if isinstance(value.producer.op, kinds) and shape_of(value) == shape:
                region.append(value.producer)
                del readers[value]
    return region[::-1], readers


def only_first_output_used(Node node not None):
    return not any([(<Value>value).use_count for value in node.outputs[1:]])


cpdef object fill_of(Value value):
    if value is None:
        return None
    array, node = value.constant, value.producer
    if node is not None and isinstance(node.op, ConstantOfShape):
        array = node.op.value
    elif node is not None and isinstance(node.op, BroadcastTo):
        array = node.inputs[0].constant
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


def is_filled_with(Value value, number):
    items = items_of(value)
    if items and items[0] != number:
        return False
    fill = fill_of(value)
    return fill is not None and fill.item() == number
