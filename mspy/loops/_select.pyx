# cython: boundscheck=False, wraparound=False, cdivision=True
"""Loops that pick elements without looking at them: where, gather and concat."""

from libc.stddef cimport ptrdiff_t
from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy

from mspy.loops._runtime cimport for_avx2, in_parallel, isa
from mspy.loops._walk cimport (
    BOOL, OTHER, Task, address_of, as_array, broadcast_shape, kind_of, walk, word,
)

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from mspy.loops._cast import cast

cdef object empty = np.empty, int64 = np.dtype(np.int64)

cdef struct Gather:
    char* out
    const char* table
    const int64_t* indices
    Py_ssize_t count, size, row_bytes


cdef int choose(word** blocks, Py_ssize_t n) noexcept nogil:
    cdef word* out = blocks[0]
    cdef const uint8_t* condition = <uint8_t*>blocks[1]
    cdef const word* a = blocks[2]
    cdef const word* b = blocks[3]
    cdef word mask
    cdef Py_ssize_t i
    for i in range(n):
        mask = -<word>(condition[i] != 0)
        out[i] = a[i] & mask | b[i] & ~mask
    return 0


cdef int choose_any(const Task* task, char** blocks, Py_ssize_t n) noexcept nogil:
    if task.op == 1:
        return choose(<uint8_t**>blocks, n)
    if task.op == 2:
        return choose(<uint16_t**>blocks, n)
    if task.op == 4:
        return choose(<uint32_t**>blocks, n)
    return choose(<uint64_t**>blocks, n)


cdef for_avx2 choose_avx2(
    const Task* task, char** blocks, Py_ssize_t n, int* status
) noexcept nogil:
    status[0] = choose_any(task, blocks, n)


cdef int choose_block(const Task* task, char** blocks, Py_ssize_t n) noexcept nogil:
    cdef int status
    if isa.lanes < 8:
        return choose_any(task, blocks, n)
    choose_avx2(task, blocks, n, &status)
    return status


def where(condition, a, b):
    """`a` where the condition holds and `b` elsewhere, with broadcasting."""
    condition, a, b = as_array(condition), as_array(a), as_array(b)
    if kind_of(condition.dtype) != BOOL or a.dtype != b.dtype:
        raise TypeError(
            f"where needs bool and one dtype twice, not {condition.dtype}, {a.dtype} and {b.dtype}"
        )
    if kind_of(a.dtype) == OTHER:
        return np.asarray(np.where(condition, a, b), order="C")
    cdef Task task = Task(kernel=choose_block, op=a.itemsize, kind=OTHER, widens=False)
    out = empty(broadcast_shape((condition, a, b)), a.dtype)
    walk(&task, (out, condition, a, b))
    return out


cdef inline void copy_rows(
    Gather job, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t row_bytes
) noexcept nogil:
    cdef const char* table = job.table + start // job.count * job.size * row_bytes
    cdef Py_ssize_t row, index, i = start % job.count
    for row in range(start, stop):
        index = job.indices[i] + (job.size if job.indices[i] < 0 else 0)
        memcpy(job.out + row * row_bytes, table + index * row_bytes, row_bytes)
        i += 1
        if i == job.count:
            i, table = 0, table + job.size * row_bytes


cdef int gather_rows(const void* context, ptrdiff_t start, ptrdiff_t stop) noexcept nogil:
    cdef Gather job = (<const Gather*>context)[0]
    # With a constant size, memcpy is one move rather than a call.
    if job.row_bytes == 1:
        copy_rows(job, start, stop, 1)
    elif job.row_bytes == 2:
        copy_rows(job, start, stop, 2)
    elif job.row_bytes == 4:
        copy_rows(job, start, stop, 4)
    elif job.row_bytes == 8:
        copy_rows(job, start, stop, 8)
    else:
        copy_rows(job, start, stop, job.row_bytes)
    return 0


cdef Py_ssize_t first_outside(const int64_t* indices, Py_ssize_t n, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        if not -size <= indices[i] < size:
            return i
    return -1


def gather(x, indices, axis):
    """Take `indices` along an axis. Negative ones count from the end."""
    x, indices = as_array(x), as_array(indices)
    if indices.dtype.kind not in "iu":
        raise TypeError(f"indices must be integers, not {indices.dtype}")
    axis = normalize_axis_index(axis, x.ndim)
    cdef tuple shape = x.shape
    cdef Py_ssize_t size = shape[axis], bad, rows, work
    checked = indices if indices.dtype == int64 and indices.flags.aligned else cast(
        indices, int64, saturate=True
    )
    checked = checked.ravel()
    cdef const int64_t* flat = <const int64_t*>address_of(checked)
    bad = first_outside(flat, checked.size, size)
    if bad >= 0:
        raise IndexError(f"index {indices.flat[bad]} is out of range for an axis of size {size}")
    out_shape = shape[:axis] + indices.shape + shape[axis + 1:]
    if x.dtype.hasobject or not x.flags.c_contiguous:
        # Indexing reads only the rows it needs: a large, transposed table is never copied whole.
        picked = x[(slice(None),) * axis + (checked,)]
        return np.ascontiguousarray(picked).reshape(out_shape)
    out = empty(out_shape, x.dtype)
    work = out.size
    if work == 0:
        return out
    cdef Gather job = Gather(address_of(out), address_of(x), flat, checked.size, size, x.itemsize)
    for dim in shape[axis + 1:]:
        job.row_bytes *= dim
    rows = out.nbytes // job.row_bytes
    in_parallel(gather_rows, &job, rows, 2 * work)
    return out


def concat(arrays, axis):
    """Join arrays of one dtype along an axis."""
    cdef list parts = [as_array(array) for array in arrays]
    if not parts:
        raise ValueError("there is nothing to concatenate")
    dtype = parts[0].dtype
    cdef tuple first = parts[0].shape, shape
    cdef Py_ssize_t along = normalize_axis_index(axis, len(first)), total = 0, start = 0, stop
    cdef tuple before = first[:along], after = first[along + 1:]
    for part in parts:
        shape = part.shape
        if len(shape) != len(first) or shape[:along] != before or shape[along + 1:] != after:
            raise ValueError(f"shapes {first} and {shape} differ off axis {along}")
        if part.dtype != dtype:
            raise TypeError(f"cannot concatenate {dtype} and {part.dtype}")
        total += shape[along]
    out = empty(before + (total,) + after, dtype)
    leading = (slice(None),) * along
    for part in parts:
        stop = start + part.shape[along]
        cast(part, dtype, out=out[leading + (slice(start, stop),)])
        start = stop
    return out
