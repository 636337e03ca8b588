# cython: auto_pickle=False
"""The memory that a run's arrays come from."""

cdef extern from "recycling.h":
    size_t ms_bytes_limit
    object ms_new_handler()
    object PyDataMem_SetHandler(handler)

cdef object handler = ms_new_handler()


cdef class RecycledMemory:
    """Inside `with`, this thread's arrays reuse the memory of dead ones.

    An array that would take all such arrays together past `limit` bytes raises MemoryError.
    """

    cdef size_t limit
    cdef object previous

    def __init__(self, size_t limit):
        self.limit = limit

    def __enter__(self):
        global ms_bytes_limit
        ms_bytes_limit = self.limit
        self.previous = PyDataMem_SetHandler(handler)

    def __exit__(self, *exception):
        PyDataMem_SetHandler(self.previous)
