# cython: boundscheck=False, wraparound=False, cdivision=True
"""Softmax and standardisation, fused so that each row makes one trip from memory."""

from cython cimport floating
from libc.math cimport exp, log1p, sqrt
from libc.stddef cimport ptrdiff_t

from mspy.loops._runtime cimport for_avx2, for_avx512, in_parallel, isa
from mspy.loops._walk cimport BLOCK

import numpy as np

cdef enum:
    LANES = 32  # With 16 or fewer, GCC unrolls a loop over lanes instead of vectorising it.
    QUARTER = LANES // 4

cdef enum RowFunction:
    SOFTMAX, LOG_SOFTMAX, STANDARDIZE, RMS

cdef struct Rows:
    RowFunction op
    bint is_double
    Py_ssize_t length
    double epsilon
    const void* x
    void* out
    void* moments  # Mean and variance of each row.


cdef inline floating largest(const floating* x, Py_ssize_t n) noexcept nogil:
    cdef floating lanes[LANES]
    cdef floating top = x[0], value
    cdef Py_ssize_t i, lane
    for lane in range(LANES):
        lanes[lane] = top
    for i in range(n // LANES):
        for lane in range(LANES):
            value = x[i * LANES + lane]
            lanes[lane] = value if value > lanes[lane] else lanes[lane]
    for lane in range(QUARTER):
        value = max(lanes[lane], lanes[lane + QUARTER])
        top = max(top, max(value, max(lanes[lane + 2 * QUARTER], lanes[lane + 3 * QUARTER])))
    for i in range(n - n % LANES, n):
        top = max(top, x[i])
    return top


cdef void add_up(
    double* total, const floating* x, Py_ssize_t n, floating centre, bint squared
) noexcept nogil:
    """The sum of x - centre, or of its square. Lanes are emptied before their error can grow."""
    cdef floating lanes[LANES]
    cdef floating value
    cdef Py_ssize_t i, lane, groups
    cdef double result = 0
    while n >= LANES:
        groups = min(n, BLOCK) // LANES
        for lane in range(LANES):
            lanes[lane] = 0
        for i in range(groups):
            for lane in range(LANES):
                value = x[i * LANES + lane] - centre
                lanes[lane] += value * value if squared else value
        for lane in range(QUARTER):
            value = lanes[lane] + lanes[lane + QUARTER]
            result += value + (lanes[lane + 2 * QUARTER] + lanes[lane + 3 * QUARTER])
        x, n = x + groups * LANES, n - groups * LANES
    for i in range(n):
        value = x[i] - centre
        result += value * value if squared else value
    total[0] = result


cdef void softmax_row(floating* out, const floating* x, Py_ssize_t n, int op) noexcept nogil:
    cdef floating top = largest(x, n), scale
    cdef double total
    cdef Py_ssize_t i
    if floating is float:
        isa.maps.exp_minus(out, x, n, top)
    else:
        for i in range(n):
            out[i] = exp(x[i] - top)
    if op == LOG_SOFTMAX:
        for i in range(n):  # Leaving out the largest term, 1, keeps the digits of the others.
            if x[i] == top:
                out[i] -= 1
                break
        add_up(&total, out, n, <floating>0, False)
        scale = log1p(total)
        for i in range(n):
            out[i] = x[i] - top - scale
    else:
        add_up(&total, out, n, <floating>0, False)
        scale = total
        for i in range(n):
            out[i] /= scale


cdef void standardize_row(
    const Rows* job, floating* out, const floating* x, floating* moments
) noexcept nogil:
    cdef Py_ssize_t i, n = job.length
    cdef floating mean = 0, scale
    cdef double total
    if job.op == STANDARDIZE:
        add_up(&total, x, n, mean, False)
        mean = total / n
    add_up(&total, x, n, mean, True)
    moments[0], moments[1] = mean, total / n
    scale = 1 / sqrt(total / n + job.epsilon)
    for i in range(n):
        out[i] = (x[i] - mean) * scale


cdef void run_row(const Rows* job, floating* out, Py_ssize_t row) noexcept nogil:
    cdef const floating* x = <const floating*>job.x + row * job.length
    if job.op <= LOG_SOFTMAX:
        softmax_row(out + row * job.length, x, job.length, job.op)
    else:
        standardize_row(job, out + row * job.length, x, <floating*>job.moments + 2 * row)


cdef int run_any_rows(const void* context, ptrdiff_t start, ptrdiff_t stop) noexcept nogil:
    cdef const Rows* job = <const Rows*>context
    cdef Py_ssize_t row
    for row in range(start, stop):
        if job.is_double:
            run_row(job, <double*>job.out, row)
        else:
            run_row(job, <float*>job.out, row)
    return 0


cdef for_avx2 run_rows_avx2(
    const void* context, ptrdiff_t start, ptrdiff_t stop, int* status
) noexcept nogil:
    status[0] = run_any_rows(context, start, stop)


cdef for_avx512 run_rows_avx512(
    const void* job, ptrdiff_t start, ptrdiff_t stop, int* status
) noexcept nogil:
    status[0] = run_any_rows(job, start, stop)


cdef int run_rows(const void* job, ptrdiff_t start, ptrdiff_t stop) noexcept nogil:
    cdef int status
    if isa.lanes == 16:
        run_rows_avx512(job, start, stop, &status)
    elif isa.lanes == 8:
        run_rows_avx2(job, start, stop, &status)
    else:
        status = run_any_rows(job, start, stop)
    return status


cdef int run(
    RowFunction op, const floating[:, ::1] x, floating[:, ::1] out, floating[:, ::1] moments,
    double epsilon,
) except -1:
    cdef Rows job = Rows(
        op, floating is double, x.shape[1], epsilon, &x[0, 0], &out[0, 0], &moments[0, 0]
    )
    return in_parallel(run_rows, &job, x.shape[0], 8 * x.shape[0] * x.shape[1])


cdef tuple over_rows(RowFunction op, x, double epsilon):
    x = np.require(x, requirements="CA")
    out, moments = np.empty_like(x), np.full((*x.shape[:x.ndim - 1], 2), np.nan, x.dtype)
    if x.size:
        rows = x.reshape(-1, x.shape[x.ndim - 1])
        if x.itemsize == 8:
            run[double](op, rows, out.reshape(rows.shape), moments.reshape(-1, 2), epsilon)
        else:
            run[float](op, rows, out.reshape(rows.shape), moments.reshape(-1, 2), epsilon)
    return out, moments[..., 0], moments[..., 1]


def softmax(x, *, bint log=False):
    """Softmax, or its logarithm, along the last axis of a float32 or float64 array."""
    return over_rows(LOG_SOFTMAX if log else SOFTMAX, x, 0)[0]


def standardize(x, double epsilon, *, bint centre=True):
    """(x - mean) / sqrt(variance + epsilon) along the last axis, then the mean and the variance.

    x is float32 or float64. Without `centre` the mean is taken to be 0.
    """
    return over_rows(STANDARDIZE if centre else RMS, x, epsilon)
