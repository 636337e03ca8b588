from mspy.ir._graph cimport Node


cdef class Pattern:
    cdef readonly object kinds
    cdef readonly tuple operands
    cdef readonly Pattern among
    cdef readonly str name
    cdef readonly bint shared, commutes

    cdef object apply(self, Node node, function, site)
