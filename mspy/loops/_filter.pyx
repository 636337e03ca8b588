# cython: boundscheck=False, wraparound=False, cdivision=True
"""The loop of a depthwise convolution, which has too little reuse to repay a matrix product."""

from cython cimport floating

from mspy.loops._walk cimport cloned

import numpy as np

cdef enum:
    LANES = 32


cdef cloned filter_row(
    floating* out, const floating* x, Py_ssize_t n,
    const floating* weights, const Py_ssize_t* offsets, Py_ssize_t taps,
) noexcept nogil:
    cdef floating lanes[LANES]
    cdef const floating* source
    cdef Py_ssize_t group, start, tap, lane
    if n < LANES:
        for tap in range(taps):
            for lane in range(n):
                out[lane] += weights[tap] * x[offsets[tap] + lane]
        return 0
    for group in range((n + LANES - 1) // LANES):
        start = min(group * LANES, n - LANES)  # The last group overlaps the one before.
        for lane in range(LANES):
            lanes[lane] = 0
        for tap in range(taps):
            source = x + start + offsets[tap]
            for lane in range(LANES):
                lanes[lane] += weights[tap] * source[lane]
        for lane in range(LANES):
            out[start + lane] = lanes[lane]
    return 0


cdef int filter_all(
    floating[:, :, ::1] out, const floating[:, :, ::1] x, const floating[:, ::1] weights,
    const Py_ssize_t[::1] offsets, Py_ssize_t n,
) except -1:
    cdef Py_ssize_t image, channel
    with nogil:
        for image in range(x.shape[0]):
            for channel in range(x.shape[1]):
                filter_row(
                    &out[image, channel, 0], &x[image, channel, 0], n,
                    &weights[channel, 0], &offsets[0], offsets.shape[0],
                )
    return 0


def filter_rows(x, weights, offsets):
    """y[n, c, i] is the sum over t of weights[c, t] * x[n, c, i + offsets[t]], in float32 or 64.

    The result has the shape of x, and is 0 where an offset would pass the end of the row.
    """
    x, weights = np.require(x, requirements="CA"), np.require(weights, x.dtype, "CA")
    offsets = np.require(offsets, np.intp, "CA")
    if weights.shape != (x.shape[1], len(offsets)) or offsets.min() < 0:
        raise ValueError("each channel needs one weight for each offset, and none may be negative")
    out = np.zeros(x.shape, x.dtype)
    cdef Py_ssize_t n = x.shape[2] - offsets.max()
    if x.itemsize == 8:
        filter_all[double](out, x, weights, offsets, n)
    else:
        filter_all[float](out, x, weights, offsets, n)
    return out
