# Picks the specialisation of the including module's fused `compute` for a kind of element.

from mspy.loops._walk cimport (
    BOOL, FLOAT64, INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64,
)
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t


cdef int kernel(const Task* task, char** blocks, Py_ssize_t n) noexcept nogil:
    if task.kind == BOOL or task.kind == UINT8:
        return compute(task, <uint8_t**>blocks, n)
    elif task.kind == UINT16:
        return compute(task, <uint16_t**>blocks, n)
    elif task.kind == UINT32:
        return compute(task, <uint32_t**>blocks, n)
    elif task.kind == UINT64:
        return compute(task, <uint64_t**>blocks, n)
    elif task.kind == INT8:
        return compute(task, <int8_t**>blocks, n)
    elif task.kind == INT16:
        return compute(task, <int16_t**>blocks, n)
    elif task.kind == INT32:
        return compute(task, <int32_t**>blocks, n)
    elif task.kind == INT64:
        return compute(task, <int64_t**>blocks, n)
    elif task.kind == FLOAT64:
        return compute(task, <double**>blocks, n)
    return compute(task, <float**>blocks, n)
