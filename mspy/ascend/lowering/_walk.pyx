"""What lowering does at every node, around its rule. The stub beside this file documents it."""

from cpython.exc cimport PyErr_CheckSignals

from mspy.ascend._nodes cimport NodeSection, device_value
from mspy.ascend.lowering.builder cimport Emitter
from mspy.ir._graph cimport Graph, Node, Value
from mspy.ir._types cimport TensorType

import numpy as np

from mspy.ascend.host import Declined
from mspy.ir import run_node
from mspy.ir.dtypes import NATIVE
from mspy.kernels.storage import device_type

cdef frozenset COMMON_DTYPES = NATIVE.members


cpdef bint is_plannable(kind) except -1:
    if not isinstance(kind, TensorType) or not kind.is_static:
        return False
    return (<TensorType>kind).dtype in COMMON_DTYPES or kind.dtype in NATIVE


cpdef object type_of(Value value):
    cdef TensorType kind = value.as_tensor()
    return device_type(kind.static_shape, kind.dtype, kind.dtype)


cpdef Value fetch(dict tensors, Value value):
    cdef Value tensor = tensors.get(value)
    if tensor is None:
        tensor = tensors[value] = device_value(value.name, type_of(value), value.constant)
        tensor.source = value.name
    return tensor


cpdef dict lower_by(rule, Emitter b, Node node, dict tensors):
    cdef Value value
    cdef list inputs = [None if value is None else fetch(tensors, value) for value in node.inputs]
    cdef list shapes = [value.shape for value in node.outputs if is_plannable(value.type)]
    results = folded(node, inputs) if len(shapes) == len(node.outputs) else None
    if results is None:
        b.shapes = shapes
        given = rule(b, node.op, *inputs)
        results = (given,) if type(given) is Value else list(given)
    cdef dict found = {}
    for value in node.outputs:
        if value.index < len(results):
            found[value] = results[value.index]
        elif value.use_count:
            raise Declined("its kernel lacks one of the outputs that the model reads")
    return found


cdef list folded(Node node, list inputs):
    """The outputs as constants, whatever their size, if no run can change them."""
    cdef Value x, y
    cdef bint told = all([is_told(y.type) for y in node.outputs])
    if not told and any([x is not None and x.constant is None for x in inputs]):
        return None
    if not node.op.pure:
        return None
    if told:
        arrays = [
            np.zeros(y.shape, y.dtype) if 0 in y.shape else y.type.to_array() for y in node.outputs
        ]
    else:
        with np.errstate(all="ignore"):
            arrays = run_node(node, [x and x.constant for x in inputs])
    return [
        device_value(y.name or node.name, type_of(y), np.asarray(array))
        for y, array in zip(node.outputs, arrays)
    ]


cdef bint is_told(TensorType kind) except -1:
    """Whether the type says what the elements are."""
    return 0 in kind._shape or (kind.items is not None and kind.concrete is not None)


cdef class LoweringWalk:
    cdef readonly Graph graph
    cdef readonly object fusions
    cdef readonly set fused
    cdef readonly dict tensors
    cdef readonly list sections

    def __init__(self, Graph graph not None, fusions):
        self.graph, self.fusions = graph, fusions
        self.fused, self.tensors, self.sections = set(), {}, []

    def walk(self, Graph model not None, dict rules not None, set special not None):
        cdef Node node
        for node in model.node_list():
            if node in special or not has_buffers(node):
                self.add_special(node)
            else:
                self.add(node, rules[node.op])
            PyErr_CheckSignals()

    cpdef void add(self, Node node, rule) except *:
        cdef Emitter b = Emitter(self.graph, node, self.fusions)
        try:
            self.close(b, lower_by(rule, b, node, self.tensors))
        except Declined as declined:
            for each in reversed(b.added):
                self.graph.remove(each)
            self.add_to_host(node, declined)

    cpdef void close(self, Emitter b, dict results) except *:
        cdef Value value, y
        for value, y in results.items():
            if y.producer in b.added:
                y.name, y.source = value.name or y.name, value.name
            self.tensors[value] = y
        if b.fused:
            self.fused |= b.fused
        if b.added:
            self.sections.append(NodeSection.of(b.node, b.added, b.wide, self.tensors))


cpdef bint has_buffers(Node node) except -1:
    cdef Value value
    for value in node.inputs:
        if value is not None and not is_plannable(value.type):
            return False
    for value in node.outputs:
        if value.use_count and not is_plannable(value.type):
            return False
    return True
