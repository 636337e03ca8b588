# cython: boundscheck=False, wraparound=False, cdivision=True, auto_pickle=False
"""An array's range, and how far others are from it, in one trip from memory."""

from cython cimport floating
from libc.math cimport INFINITY, NAN, fabs, isfinite
from libc.stddef cimport ptrdiff_t
from libc.stdint cimport uintptr_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy, memset

from mspy.loops._runtime cimport for_avx2, in_parallel, isa
from mspy.loops._walk cimport (
    BLOCK, FLOAT64, INT32, INT64, UINT32, UINT64, Kind, address_of, is_float, is_half,
    kind_of, widen,
)

import numpy as np

from mspy.loops._cast import cast, copy
from mspy.loops._reduce import reduce

cdef enum:
    LANES = 32  # With 16 or fewer, GCC unrolls a loop over lanes instead of vectorising it.
    SEGMENT = 16 * BLOCK  # Each has sums of its own, so threads do not change their order.

ctypedef fused total:
    float
    double

cdef struct Gap:
    double ours, theirs, apart  # The squared norms of two arrays, and of their difference.
    Py_ssize_t strays  # Pairs that are not finite, and disagree.

cdef struct Figures:
    double low, high
    Gap whole, held, own

cdef struct Source:
    const char* data  # NULL where there is no such array.
    Kind kind

cdef struct Measuring:
    Source expected, actual, ideal
    Py_ssize_t size
    double limit
    Figures* segments


cdef inline void extend(Figures* figures, double low, double high) noexcept nogil:
    """A NaN stays."""
    if low < figures.low or low != low:
        figures.low = low
    if high > figures.high or high != high:
        figures.high = high


cdef inline void add(Gap* gap, const Gap* more) noexcept nogil:
    gap.ours += more.ours
    gap.theirs += more.theirs
    gap.apart += more.apart
    gap.strays += more.strays


cdef inline bint add_range(
    Figures* figures, const floating* x, Py_ssize_t n, double limit
) noexcept nogil:
    """Tell whether all are within the limit."""
    cdef floating lows[LANES]
    cdef floating highs[LANES]
    cdef int nans[LANES]
    cdef floating low = x[0], high = x[0], value
    cdef int has_nan = 0
    cdef Py_ssize_t i, lane
    for lane in range(LANES):
        lows[lane], highs[lane], nans[lane] = low, high, 0
    for i in range(n // LANES):
        for lane in range(LANES):
            value = x[i * LANES + lane]
            lows[lane] = value if value < lows[lane] else lows[lane]
            highs[lane] = value if value > highs[lane] else highs[lane]
            nans[lane] |= value != value
    for lane in range(LANES):
        low, high, has_nan = min(low, lows[lane]), max(high, highs[lane]), has_nan | nans[lane]
    for i in range(n - n % LANES, n):
        low, high, has_nan = min(low, x[i]), max(high, x[i]), has_nan | (x[i] != x[i])
    if has_nan:
        low = high = NAN
    extend(figures, low, high)
    return -limit <= low and high <= limit


cdef inline Gap gap_in_lanes(
    const floating* a, const floating* b, Py_ssize_t n, total zero
) noexcept nogil:
    cdef total ours[LANES]
    cdef total theirs[LANES]
    cdef total apart[LANES]
    cdef total x, y
    cdef Gap gap = Gap(0, 0, 0, 0)
    cdef Py_ssize_t i, lane
    for lane in range(LANES):
        ours[lane] = theirs[lane] = apart[lane] = zero
    for i in range(n // LANES):
        for lane in range(LANES):
            x, y = <total>a[i * LANES + lane], <total>b[i * LANES + lane]
            ours[lane] += x * x
            theirs[lane] += y * y
            apart[lane] += (x - y) * (x - y)
    for lane in range(n % LANES):
        x, y = <total>a[n - 1 - lane], <total>b[n - 1 - lane]
        ours[lane] += x * x
        theirs[lane] += y * y
        apart[lane] += (x - y) * (x - y)
    for lane in range(0, LANES, 4):
        gap.ours += (ours[lane] + ours[lane + 1]) + (ours[lane + 2] + ours[lane + 3])
        gap.theirs += (theirs[lane] + theirs[lane + 1]) + (theirs[lane + 2] + theirs[lane + 3])
        gap.apart += (apart[lane] + apart[lane + 1]) + (apart[lane + 2] + apart[lane + 3])
    return gap


cdef Gap gap_one_by_one(
    const floating* a, const floating* b, Py_ssize_t n, double limit
) noexcept nogil:
    """Over the finite pairs. With a finite limit, only where `b` is within it."""
    cdef Gap gap = Gap(0, 0, 0, 0)
    cdef double x, y
    cdef Py_ssize_t i
    for i in range(n):
        x, y = a[i], b[i]
        if limit < INFINITY and not fabs(y) <= limit:
            continue
        if isfinite(x) and isfinite(y):
            gap.ours += x * x
            gap.theirs += y * y
            gap.apart += (x - y) * (x - y)
        else:
            gap.strays += not (x == y or (x != x and y != y))
    return gap


cdef inline Gap gap_of(const floating* a, const floating* b, Py_ssize_t n) noexcept nogil:
    """In float32 where its range suffices for the squares."""
    cdef Gap gap
    if floating is float:
        gap = gap_in_lanes(a, b, n, <float>0)
        if 1e-25 < gap.ours < 1e35 and 1e-25 < gap.theirs < 1e35:
            return gap
    gap = gap_in_lanes(a, b, n, <double>0)
    return gap if isfinite(gap.ours + gap.theirs) else gap_one_by_one(a, b, n, INFINITY)


cdef inline const floating* block_of(
    Source source, Py_ssize_t start, Py_ssize_t n, floating* buffer
) noexcept nogil:
    if floating is float:
        if is_half(source.kind):
            widen(source.kind, buffer, source.data + 2 * start, n)
            return buffer
    if <uintptr_t>source.data % sizeof(floating):
        memcpy(buffer, source.data + start * sizeof(floating), n * sizeof(floating))
        return buffer
    return <const floating*>source.data + start


cdef inline void measure_block(
    const Measuring* job, Figures* figures, Py_ssize_t start, floating* buffers
) noexcept nogil:
    cdef Py_ssize_t n = min(BLOCK, job.size - start)
    cdef const floating* expected = block_of(job.expected, start, n, buffers)
    cdef bint within = add_range(figures, expected, n, job.limit)
    if job.actual.data == NULL:
        return
    cdef const floating* actual = block_of(job.actual, start, n, buffers + BLOCK)
    cdef Gap gap = gap_of(actual, expected, n)
    add(&figures.whole, &gap)
    if not within and job.limit < INFINITY:
        gap = gap_one_by_one(actual, expected, n, job.limit)
    add(&figures.held, &gap)
    if job.ideal.data != NULL:
        gap = gap_of(actual, block_of(job.ideal, start, n, buffers), n)
        add(&figures.own, &gap)


cdef inline int measure_any(const Measuring* job, ptrdiff_t start, ptrdiff_t stop) noexcept nogil:
    cdef float singles[2 * BLOCK]
    cdef double doubles[2 * BLOCK]
    cdef Figures figures
    cdef Py_ssize_t segment, at
    for segment in range(start, stop):
        memset(&figures, 0, sizeof(figures))
        figures.low, figures.high = INFINITY, -INFINITY
        at = segment * SEGMENT
        while at < min((segment + 1) * SEGMENT, job.size):
            if job.expected.kind == FLOAT64:
                measure_block(job, &figures, at, &doubles[0])
            else:
                measure_block(job, &figures, at, &singles[0])
            at += BLOCK
        job.segments[segment] = figures
    return 0


cdef for_avx2 measure_avx2(
    const Measuring* job, ptrdiff_t start, ptrdiff_t stop, int* status
) noexcept nogil:
    status[0] = measure_any(job, start, stop)


cdef int measure_segments(const void* job, ptrdiff_t start, ptrdiff_t stop) noexcept nogil:
    cdef int status
    if isa.lanes < 8:
        return measure_any(<const Measuring*>job, start, stop)
    measure_avx2(<const Measuring*>job, start, stop, &status)
    return status


cdef object dense(x, bint doubled):
    """Contiguous, and in float64 or else in a narrower float."""
    cdef Kind kind = kind_of(x.dtype)
    if kind != FLOAT64 if doubled else not is_float(kind):
        return cast(x, np.float64 if doubled else np.float32)
    return x if x.flags.c_contiguous else copy(x)


cdef Figures measured(tuple arrays, double limit) except *:
    """`arrays` has the expected one, and then perhaps the actual and the ideal one."""
    cdef Measuring job
    cdef Figures figures
    memset(&job, 0, sizeof(job))
    memset(&figures, 0, sizeof(figures))
    job.size, job.limit = arrays[0].size, limit
    cdef bint doubled = False
    for x in arrays:
        doubled |= kind_of(x.dtype) in (FLOAT64, INT32, INT64, UINT32, UINT64)
        if x.size != job.size:
            raise ValueError(f"shapes {arrays[0].shape} and {x.shape} do not pair")
    if not job.size:
        return figures
    cdef list held = [dense(x, doubled) for x in arrays]
    cdef Source* sources[3]
    sources[:] = [&job.expected, &job.actual, &job.ideal]
    cdef Py_ssize_t k, count = (job.size + SEGMENT - 1) // SEGMENT
    for k in range(len(held)):
        sources[k][0] = Source(address_of(held[k]), kind_of(held[k].dtype))
    job.segments = <Figures*>malloc(count * sizeof(Figures))
    if job.segments == NULL:
        raise MemoryError
    try:
        in_parallel(measure_segments, &job, count, job.size * len(held) // 2)
        figures = job.segments[0]
        for k in range(1, count):
            extend(&figures, job.segments[k].low, job.segments[k].high)
            add(&figures.whole, &job.segments[k].whole)
            add(&figures.held, &job.segments[k].held)
            add(&figures.own, &job.segments[k].own)
    finally:
        free(job.segments)
    return figures


cdef tuple listed(Gap gap):
    return gap.ours, gap.theirs, gap.apart, gap.strays


def value_range(x):
    """The least and the largest value of a real array: NaN if it has one, and 0 if it is empty."""
    cdef Kind kind
    if x.size > SEGMENT:  # Too large to copy.
        kind = kind_of(x.dtype)
        if not x.flags.c_contiguous:  # A transposed view is dense in the order of its strides.
            x = x.transpose(np.argsort(x.strides)[::-1])
        if not (x.flags.c_contiguous and is_float(kind)):
            axes = tuple(range(x.ndim))
            return float(reduce("min", x, axes, False)), float(reduce("max", x, axes, False))
    cdef Figures figures = measured((x,), INFINITY)
    return figures.low, figures.high


def gaps(actual, expected, ideal=None, double limit=INFINITY):
    """The range of `expected`, and three gaps of `actual`: from that, from those of its values
    that are within the limit, and from `ideal`. The arrays are real, and of one size.

    A gap is the squared norms of the two sides and of their difference, over the finite pairs, and
    the number of other pairs that disagree.
    """
    cdef tuple arrays = (expected, actual) if ideal is None else (expected, actual, ideal)
    cdef Figures figures = measured(arrays, limit)
    own = listed(figures.whole if ideal is None else figures.own)
    return figures.low, figures.high, listed(figures.whole), listed(figures.held), own
