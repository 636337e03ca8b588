cdef class Type:
    pass


cdef class TensorType(Type):
    cdef readonly object dtype
    cdef readonly str format
    cdef readonly tuple items
    cdef tuple _shape
    cdef Py_hash_t _hash
