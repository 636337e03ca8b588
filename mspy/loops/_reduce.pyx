# cython: boundscheck=False, wraparound=False, cdivision=True
"""Reductions. Sums are pairwise along every axis, in an order that threads do not change."""

from libc.stddef cimport ptrdiff_t
from libc.string cimport memcpy

from mspy.loops._runtime cimport for_avx2, in_parallel, isa
from mspy.loops._walk cimport (
    BLOCK, OTHER, Kind, Task, address_of, as_array, is_float, is_half,
    kind_of, number, widen,
)

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from mspy.loops._binary import binary
from mspy.loops._cast import cast, copy

include "_specialise.pxi"

cdef enum Fold:
    SUM, PROD, MAX, MIN

cdef enum:
    LANES = 32  # Independent partial results along a run: enough to hide the latency of a sum.
    LEAF_ROWS = 32  # Rows that are combined one after another; more are halved first.
    SEGMENT = 1 << 16  # Long runs are cut to this length, to give threads something to share.

# Reduces the middle axis of a contiguous (outer, length, inner) array.
cdef struct Reduction:
    Task task  # First, so that the kernel can find the rest.
    char* out
    const char* x
    Py_ssize_t itemsize, out_itemsize, length, inner

cdef dict OPS = {"sum": SUM, "mean": SUM, "prod": PROD, "max": MAX, "min": MIN}
cdef dict ON_BOOL = {SUM: MAX, PROD: MIN, MAX: MAX, MIN: MIN}
cdef object empty = np.empty, float32 = np.dtype(np.float32)


cdef int fold_any_rows(
    int op, number* total, const number* x, Py_ssize_t rows, Py_ssize_t n
) noexcept nogil:
    """Combine each of the contiguous rows of x into `total`."""
    cdef Py_ssize_t i
    for _ in range(rows):
        if op == SUM:
            for i in range(n):
                total[i] = total[i] + x[i]
        elif op == PROD:
            for i in range(n):
                total[i] = total[i] * x[i]
        elif op == MAX:
            for i in range(n):
                total[i] = x[i] if (x[i] > total[i]) | (x[i] != x[i]) else total[i]
        else:
            for i in range(n):
                total[i] = x[i] if (x[i] < total[i]) | (x[i] != x[i]) else total[i]
        x += n
    return 0


cdef inline number combine(int op, number a, number b) noexcept nogil:
    if op == SUM:
        return a + b
    if op == PROD:
        return a * b
    if op == MAX:
        return b if (b > a) | (b != b) else a
    return b if (b < a) | (b != b) else a


cdef int fold_any_block(int op, number* total, const number* x, Py_ssize_t n) noexcept nogil:
    cdef number lanes[LANES]
    cdef Py_ssize_t i, lane, width = LANES, whole = n - n % LANES
    if n < LANES:
        lanes[0], whole = x[0], 1
    else:
        memcpy(lanes, x, sizeof(lanes))
        # With the operator and the width constant in each loop, the lanes stay in registers.
        if op == SUM:
            for i in range(1, n // LANES):
                for lane in range(LANES):
                    lanes[lane] = combine(SUM, lanes[lane], x[i * LANES + lane])
        else:
            fold_any_rows(op, &lanes[0], x + LANES, n // LANES - 1, LANES)
        while width > 1:
            width //= 2
            for lane in range(width):
                lanes[lane] = combine(op, lanes[lane], lanes[lane + width])
    for i in range(whole, n):
        lanes[0] = combine(op, lanes[0], x[i])
    total[0] = lanes[0]
    return 0


cdef for_avx2 fold_rows_avx2(
    int op, number* total, const number* x, Py_ssize_t rows, Py_ssize_t n, int* status
) noexcept nogil:
    status[0] = fold_any_rows(op, total, x, rows, n)


cdef inline int fold_rows(
    int op, number* total, const number* x, Py_ssize_t rows, Py_ssize_t n
) noexcept nogil:
    cdef int status
    if isa.lanes < 8:
        return fold_any_rows(op, total, x, rows, n)
    fold_rows_avx2(op, total, x, rows, n, &status)
    return status


cdef for_avx2 fold_block_avx2(
    int op, number* total, const number* x, Py_ssize_t n, int* status
) noexcept nogil:
    status[0] = fold_any_block(op, total, x, n)


cdef inline int fold_block(int op, number* total, const number* x, Py_ssize_t n) noexcept nogil:
    cdef int status
    if isa.lanes < 8:
        return fold_any_block(op, total, x, n)
    fold_block_avx2(op, total, x, n, &status)
    return status


cdef inline const number* fetch(
    const Reduction* job, number* buffer, const char* x, Py_ssize_t n
) noexcept nogil:
    """n elements as aligned numbers: where they lie if possible, else in the buffer."""
    if number is float and is_half(job.task.kind):
        widen(job.task.kind, <float*>buffer, x, n)
    elif <size_t>x % sizeof(number):
        memcpy(buffer, x, n * sizeof(number))
    else:
        return <const number*>x
    return buffer


cdef void reduce_run(
    const Reduction* job, number* total, const char* x, Py_ssize_t n, number* buffer
) noexcept nogil:
    cdef Py_ssize_t half = (n // BLOCK + 1) // 2 * BLOCK
    cdef number other
    if n <= BLOCK:
        fold_block(job.task.op, total, fetch(job, buffer, x, n), n)
    else:
        reduce_run(job, total, x, half, buffer)
        reduce_run(job, &other, x + half * job.itemsize, n - half, buffer)
        total[0] = combine(job.task.op, total[0], other)


cdef void reduce_columns(
    const Reduction* job, number* total, const char* x, Py_ssize_t rows, Py_ssize_t n
) noexcept nogil:
    cdef Py_ssize_t row, half = rows // 2, stride = job.inner * job.itemsize
    cdef number buffer[BLOCK]
    if rows > LEAF_ROWS:
        reduce_columns(job, total, x, half, n)
        reduce_columns(job, &buffer[0], x + half * stride, rows - half, n)
        fold_rows(job.task.op, total, &buffer[0], 1, n)
        return
    memcpy(total, fetch(job, &buffer[0], x, n), n * sizeof(number))
    if n == job.inner and 0 < (rows - 1) * n <= BLOCK:  # Narrow rows go in one call.
        fold_rows(
            job.task.op, total, fetch(job, &buffer[0], x + stride, (rows - 1) * n), rows - 1, n
        )
        return
    for row in range(1, rows):
        fold_rows(job.task.op, total, fetch(job, &buffer[0], x + row * stride, n), 1, n)


cdef int compute(const Task* task, number** blocks, Py_ssize_t n) noexcept nogil:
    """Make n neighbouring results, at blocks[0], from the input at blocks[1]."""
    cdef const Reduction* job = <const Reduction*>task
    cdef const char* x = <const char*>blocks[1]
    cdef number buffer[BLOCK]
    cdef Py_ssize_t i
    if job.inner > 1:
        reduce_columns(job, blocks[0], x, job.length, n)
    else:
        for i in range(n):
            reduce_run(job, blocks[0] + i, x + i * job.length * job.itemsize, job.length, buffer)
    return 0


cdef int reduce_items(const void* context, ptrdiff_t start, ptrdiff_t stop) noexcept nogil:
    """An item is a run, or up to BLOCK columns."""
    cdef const Reduction* job = <const Reduction*>context
    cdef Py_ssize_t outer, column, item = start, per_outer = (job.inner + BLOCK - 1) // BLOCK
    cdef char* blocks[2]
    while item < stop:
        outer, column = item // per_outer, item % per_outer * BLOCK
        blocks[0] = job.out + (outer * job.inner + column) * job.out_itemsize
        blocks[1] = <char*>job.x + (outer * job.length * job.inner + column) * job.itemsize
        if job.inner == 1:
            return kernel(&job.task, blocks, stop - start)
        kernel(&job.task, blocks, min(BLOCK, job.inner - column))
        item += 1
    return 0


cdef object reduce_middle(Fold op, x, Py_ssize_t length, Py_ssize_t inner):
    """Reduce contiguous x, seen as (outer, length, inner). Halves give float32."""
    cdef Kind kind = kind_of(x.dtype)
    cdef Py_ssize_t size = x.size, outer = size // (length * inner)
    cdef Py_ssize_t whole = length - length % SEGMENT
    if outer == inner == 1 and length > 4 * SEGMENT:
        x = x.reshape(-1)
        parts = [reduce_middle(op, x[:whole], SEGMENT, 1)]
        if whole < length:
            parts.append(reduce_middle(op, x[whole:], length - whole, 1))
        x = np.concatenate(parts)
        return reduce_middle(op, x, x.size, 1)
    out = empty(outer * inner, float32 if is_half(kind) else x.dtype)
    cdef Reduction job = Reduction(
        Task(kernel=kernel, op=op, kind=kind, widens=True),
        address_of(out), address_of(x), x.itemsize, out.itemsize, length, inner,
    )
    in_parallel(reduce_items, &job, outer * ((inner + BLOCK - 1) // BLOCK), size)
    return out


cdef object reduce_axes(Fold op, x, set axes):
    """Reduce each group of neighbouring axes, innermost first. The result's shape is arbitrary."""
    cdef tuple shape = x.shape
    cdef Py_ssize_t axis, size, length = 1, inner = 1
    if not x.flags.c_contiguous:
        strides = x.strides
        order = sorted([(-abs(strides[axis]), axis) for axis in range(len(shape))])
        order = [axis for _, axis in order]
        x = x.transpose(order)
        x = x if x.flags.c_contiguous else copy(x)
        out = reduce_axes(op, x, {order.index(axis) for axis in axes})
        out = out.reshape([1 if axis in axes else shape[axis] for axis in order])
        return copy(out.transpose(np.argsort(order)))
    for axis in reversed(range(len(shape))):
        size = shape[axis]
        if axis in axes:
            length *= size
        elif size > 1:
            if length > 1:
                x, length = reduce_middle(op, x, length, inner), 1
            inner *= size
    return reduce_middle(op, x, length, inner) if length > 1 else x


cdef object of_nothing(str name, dtype, Kind kind):
    if name == "sum" or name == "prod":
        return name == "prod"
    if is_float(kind) or kind == OTHER:
        return np.nan if name == "mean" else np.inf if name == "min" else -np.inf
    if kind == BOOL or name == "mean":
        return name == "min"
    return np.iinfo(dtype).max if name == "min" else np.iinfo(dtype).min


def reduce(str name, x, axes, bint keepdims):
    """Reduce over `axes` (None: all; empty: none), keeping the dtype. Integer means truncate."""
    cdef Fold op = OPS[name]
    x = as_array(x)
    dtype = x.dtype
    cdef Kind kind = kind_of(dtype)
    cdef tuple shape = x.shape
    cdef Py_ssize_t axis, rank = len(shape), count = 1
    cdef set reduced = {
        normalize_axis_index(given, rank) for given in (range(rank) if axes is None else axes)
    }
    cdef list out_shape = []
    for axis in range(rank):
        if axis not in reduced:
            out_shape.append(shape[axis])
            continue
        count *= shape[axis]
        if keepdims:
            out_shape.append(1)
    if x.size == 0:
        return np.full(out_shape, of_nothing(name, dtype, kind), dtype)
    if count == 1:
        return copy(x).reshape(out_shape)
    if kind == OTHER:
        with np.errstate(all="ignore"):
            return np.array(getattr(np, name)(x, tuple(reduced)), dtype).reshape(out_shape)
    if name == "mean" and not is_float(kind):
        x, kind = cast(x, np.uint64 if kind == UINT64 else np.int64), INT64
    out = reduce_axes(ON_BOOL[op] if kind == BOOL else op, x, reduced)
    if name == "mean":
        out = binary("div", out, np.array(count, out.dtype))
    return (out if out.dtype == dtype else cast(out, dtype)).reshape(out_shape)
