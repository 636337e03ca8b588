"""The reader's short cut for most of a model's nodes. The stub beside this file documents it."""

cimport cython
from cpython.exc cimport PyErr_CheckSignals

from mspy.ir._graph cimport Graph, Node, Value

from mspy.formats.onnx.schema import NODE, NodeSource

SMALL_ATTRIBUTES = 512  # Bytes, up to which equal nodes are worth recognising.
cdef object new_tuple = tuple.__new__  # Spares a NamedTuple's constructor, which is Python.


@cython.final
cdef class Repeats:
    cdef Graph graph
    cdef dict values, readings
    cdef object messages, opset

    def __init__(self, scope, dict readings):
        self.graph, self.values, self.readings = scope.graph, scope.values, readings
        self.messages, self.opset = scope.messages, scope.opsets.get("")

    def add_from(self, Py_ssize_t start, Py_ssize_t number, set added not None):
        cdef Py_ssize_t count = 0
        while start + count < len(self.messages) and start + count not in added:
            if not self.add(self.messages[start + count], number + count):
                break
            count += 1
            PyErr_CheckSignals()
        return count

    cdef bint add(self, message, Py_ssize_t number) except -1:
        cdef dict proto = NODE.decode(message)
        cdef list outputs = proto.get("output")
        if outputs is None or len(outputs) != 1 or outputs[0] in self.values or proto.get("domain"):
            return False
        op_type = proto.get("op_type")
        key = (op_type, "", 1, self.opset)
        if "attribute" in proto:
            if sum([len(attribute) for attribute in proto["attribute"]]) > SMALL_ATTRIBUTES:
                return False
            key += tuple([bytes(attribute) for attribute in proto["attribute"]])
        cdef tuple reading = self.readings.get(key)
        cdef list inputs = [self.values.get(name) for name in proto.get("input", ())]
        if reading is None or reading[1] or None in inputs:
            return False
        name = proto.get("name")
        cdef Node node = self.graph.add(reading[0], inputs, 1, name or f"{op_type}_{number}")
        node.source = new_tuple(NodeSource, (op_type, message, len(inputs), bool(name)))
        cdef Value value = node.outputs[0]
        value.name = outputs[0]
        self.values[value.name] = value
        return True
