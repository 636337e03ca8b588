from mspy.ir._graph cimport Node, Value


cdef class FlatGraph:
    cdef readonly list launches, graphs
    cdef readonly dict regions
    cdef dict _owners

    cpdef Value owner(self, Value x)
    cdef object _add(self, graph)
    cdef object _connected(self, Node node)
    cdef dict last_uses(self)
