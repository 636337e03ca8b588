from mspy.ir._types cimport TensorType


cdef class Node
cdef class Graph


cdef class Value:
    cdef public str name
    cdef public object type, declared, source
    cdef public bint trainable
    cdef readonly object constant
    cdef readonly Node producer
    cdef readonly Py_ssize_t index
    cdef readonly Py_ssize_t use_count
    cdef Py_ssize_t reads  # How many inputs of all its users it is.
    cdef Node _user  # Most values never have a second, and so need no dict.
    cdef dict _uses  # User -> how many of its inputs this is, once it has had two at a time.
    cdef Value _default

    cpdef Value clone(self)
    cdef TensorType as_tensor(self)
    cdef list readers(self)
    cdef bint is_read_by(self, Node user) except -1
    cdef void count_reads(self, Node user, Py_ssize_t more) except *
    cpdef void replace_uses(self, Value other) except *


cdef class Node:
    cdef public str name
    cdef public tuple origins
    cdef public object source
    cdef readonly object op
    cdef readonly tuple inputs, outputs
    cdef readonly Graph graph
    cdef Node _previous, _next
    cdef object _mark  # For the one walk that is editing its graph.

    cpdef void set_inputs(self, inputs) except *


cdef class Graph:
    cdef public str name
    cdef public list inputs, output_names
    cdef public object opset, source
    cdef public bint typed
    cdef readonly Node result  # Uses the outputs, and closes the ring of nodes.
    cdef readonly Py_ssize_t version
    cdef Py_ssize_t _count
    cdef object __weakref__

    cpdef Node add(self, op, inputs, Py_ssize_t outputs=*, str name=*, Node before=*)
    cpdef void remove(self, Node node) except *
    cdef list node_list(self)
