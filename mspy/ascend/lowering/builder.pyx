"""What a lowering rule emits kernels with. The stub beside this file documents it."""

cimport cython

from mspy.ascend._nodes cimport add_node, device_value, use_of
from mspy.ir._graph cimport Graph, Node, Value
from mspy.ir._types cimport TensorType

import contextlib
import functools

import numpy as np

from mspy import kernels as k
from mspy import loops
from mspy.ascend.graph import PortRounding, model_type
from mspy.ascend.host import Declined
from mspy.ascend.views import Rearrange, Reordering
from mspy.ir.dtypes import BOOL, FLOAT32, FLOATS, HALVES, INT8, INT32, INT64, UINT8, DTypeSet
from mspy.kernels.storage import device_type

cdef object DEVICE_DTYPES = HALVES | DTypeSet(FLOAT32, INT32, INT64, INT8, UINT8, BOOL)
cdef frozenset COMMON_DTYPES = DEVICE_DTYPES.members
cdef object broadcast = functools.lru_cache(maxsize=1024)(np.broadcast_shapes)


def known(Value x not None, what):
    if x.constant is None:
        raise Declined(f"its {what} is known only at run time", "export it as a constant")
    return x.constant


def integers(x, what):
    return tuple(known(x, what).ravel().tolist())


def finite(attribute):
    if not abs(attribute) < 3.4e38:
        raise Declined(f"it has the attribute value {attribute}")
    return attribute


def require_floats(x):
    if x.dtype not in FLOATS:
        raise Declined(f"the AI Core has it only for floats, not for {x.dtype}")


cdef void require_storable(dtype) except *:
    if dtype not in COMMON_DTYPES and dtype not in DEVICE_DTYPES:
        mend = "float32" if dtype in FLOATS else "float32 or int32"
        raise Declined(f"the AI Core has no {dtype}", f"export the model in {mend}")


@cython.final
cdef class Emitter:
    def __init__(self, Graph graph not None, Node node not None, fusions=()):
        self.graph, self.node, self.fusions = graph, node, fusions
        self.fused, self.wide, self.added = set(), set(), []

    @property
    def shape(self):
        return self.shapes[0]

    @contextlib.contextmanager
    def widened(self):
        before, self._widened = self._widened, True
        try:
            yield
        finally:
            self._widened = before

    def rounded(self, Value y not None):
        if self._widened or y.constant is not None:
            return y
        return self.add(PortRounding(), [y], [y.type])[0]

    cpdef Value constant(self, data, dtype):
        array = np.asarray(data)
        array = array if array.dtype == dtype else loops.cast(array, dtype)
        return device_value(f"{self.node.name}/constant", model_type(array.shape, dtype), array)

    def apply(self, op, *operands):
        cdef list inputs = [x for x in operands if type(x) is Value]
        cdef tuple shape = (), other
        cdef Value value
        dtype = (<Value?>inputs[-1]).as_tensor().dtype
        if len(inputs) < len(operands):
            literal = FLOAT32 if dtype in HALVES else dtype
            inputs = [x if type(x) is Value else self.constant(x, literal) for x in operands]
        for value in inputs:
            other = value.as_tensor()._shape
            if other and other != shape:
                shape = broadcast(shape, other) if shape else other
        return self.emit_as(op, inputs, (shape,), BOOL if op.predicate else dtype)

    def emit(self, op, inputs, *shapes, dtype=None):
        return self.emit_as(op, inputs, shapes, inputs[0].dtype if dtype is None else dtype)

    cdef Value emit_as(self, op, inputs, tuple shapes, dtype):
        cdef bint empty = False
        cdef TensorType kind
        for x in inputs:
            kind = x.type
            require_storable(kind.dtype)
            empty |= 0 in kind._shape
        require_storable(dtype)
        if empty:
            raise Declined("one of its inputs is empty")
        return self.add(op, inputs, [device_type(tuple(each), dtype, dtype) for each in shapes])[0]

    def emit_many(self, op, x, *shapes):
        return self.emit_as(op, [x], shapes, x.dtype).producer.outputs

    def cast(self, Value x not None, dtype):
        if x.dtype == dtype:
            return x
        if x.constant is not None:
            return self.constant(x.constant, dtype)
        require_storable(x.dtype)
        require_storable(dtype)
        return self.add(k.Cast(), [x], [model_type(x.shape, dtype)])[0]

    cpdef Value view(self, Value x, split, perm, tuple shape):
        if x.constant is not None:
            data = x.constant.reshape(split).transpose(perm).reshape(shape)
            return device_value(x.name, x.type.with_shape(shape), data)
        order = Reordering.of(split, perm)
        if not order.is_reshape:
            require_storable(x.dtype)
        elif x.shape == shape:
            return x
        return self.add(Rearrange.of(order), [x], [x.type.with_shape(shape)])[0]

    def reshape(self, Value x not None, shape):
        return self.view(x, x.shape, tuple(range(x.rank)), tuple(shape))

    def transpose(self, Value x not None, perm):
        cdef tuple shape = x.shape
        return self.view(x, shape, perm, tuple([shape[axis] for axis in perm]))

    cpdef tuple add(self, op, inputs, outputs):
        cdef str name = self.node.name
        cdef Value y
        cdef Node node = add_node(
            self.graph, use_of(op, inputs, outputs), inputs, name, self.node.origins
        )
        for y in node.outputs:
            y.name = f"{name}:{len(self.added)}"
        self.added.append(node)
        if self._widened:
            self.wide.add(node)
        return node.outputs
