from mspy.ir._graph cimport Graph, Node, Value


cdef class Emitter:
    cdef readonly Graph graph
    cdef readonly Node node
    cdef readonly object fusions
    cdef readonly list added, shapes
    cdef public set fused
    cdef set wide
    cdef bint _widened

    cpdef Value constant(self, data, dtype)
    cpdef Value view(self, Value x, split, perm, tuple shape)
    cpdef tuple add(self, op, inputs, outputs)
    cdef Value emit_as(self, op, inputs, tuple shapes, dtype)
