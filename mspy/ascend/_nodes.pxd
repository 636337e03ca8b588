from mspy.ir._graph cimport Graph, Node, Value


cdef class NodeSection:
    cdef readonly Node node
    cdef readonly list nodes
    cdef readonly object wide
    cdef dict tensors, hosted

    @staticmethod
    cdef NodeSection of(Node node, list nodes, wide, dict tensors)


cpdef Value storage(Value x)
cpdef Value device_value(str name, kind, data=*)
cpdef object use_of(op, inputs, outputs, takes=*)
cpdef Node add_node(
    Graph graph, use, inputs, str name, tuple origins, like=*, Node before=*
)
cpdef void settle(Node node, use) except *
cdef tuple types_of(values)
