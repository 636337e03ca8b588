cimport cython


@cython.final
@cython.no_gc
cdef class Reading:
    cdef public object low, high, error, own_error, error_in_range, inner_damage
    cdef public tuple largest_input
    cdef public Py_ssize_t size, overflowed, underflowed, invalid
    cdef public double peak, inputs_error

    cdef double extent(self) except -1
    cpdef void extend(self, low, high) except *
    cpdef void absorb(self, Reading other, bint again=*) except *
