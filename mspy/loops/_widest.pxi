# Defines `compute` as the including module's fused `compute_block`, built for the chosen
# instruction set. AVX-512 would not repay its compile time, since memory is the limit here.

from mspy.loops._runtime cimport for_avx2, isa


cdef for_avx2 compute_avx2(
    const Task* task, number** blocks, Py_ssize_t n, int* status
) noexcept nogil:
    status[0] = compute_block(task, blocks, n)


cdef inline int compute(const Task* task, number** blocks, Py_ssize_t n) noexcept nogil:
    cdef int status
    if isa.lanes < 8:
        return compute_block(task, blocks, n)
    compute_avx2(task, blocks, n, &status)
    return status
