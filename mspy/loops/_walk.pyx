# cython: boundscheck=False, wraparound=False, cdivision=True, auto_pickle=False
"""The walk that every elementwise loop shares.

It cuts the broadcast shape into tiles, and hands a kernel each operand's tile as one aligned,
contiguous block: in place where the tile already is one, else through a buffer in L1. So strides,
broadcasting, transposes, misalignment, halves and threads are dealt with here, once.
"""

from cpython.buffer cimport PyBUF_STRIDES, PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer
from libc.stddef cimport ptrdiff_t
from libc.stdlib cimport llabs
from libc.string cimport memcpy

from mspy.loops._runtime cimport for_avx2, in_parallel, isa

import numpy as np

from mspy.ir.dtypes import is_bfloat16

cdef extern from "simd/transpose.h" nogil:
    void prefetch "__builtin_prefetch" (const void* address)
    void ms_transpose_square(char* out, ptrdiff_t out_stride, const char* x, ptrdiff_t, int size)

cdef enum:
    MAX_AXES = 66  # NumPy's 64, and two of size 1 so that a tile always has rows and columns.
    CACHE_LINE = 64
    SQUARE = 32  # The side of a transposed tile.
    LONG_ROW = 256  # From here on a row is worth a kernel call of its own.

cdef struct Axis:
    Py_ssize_t size
    Py_ssize_t tile
    Py_ssize_t strides[MAX_OPERANDS]

cdef struct Operand:
    char* data
    Py_ssize_t itemsize
    Kind kind
    bint widened

cdef struct Tiling:
    const Task* task
    int count
    Operand operands[MAX_OPERANDS]
    int rank
    Axis axes[MAX_AXES]  # Outermost first.
    int row_axis
    int column_axis

cdef struct Tile:
    char* data
    Py_ssize_t rows, columns, row_stride, column_stride

cdef object ndarray = np.ndarray
cdef dict KINDS = {
    np.dtype(code): kind
    for code, kind in {
        "?": BOOL, "u1": UINT8, "u2": UINT16, "u4": UINT32, "u8": UINT64, "i1": INT8, "i2": INT16,
        "i4": INT32, "i8": INT64, "f2": FLOAT16, "f4": FLOAT32, "f8": FLOAT64,
    }.items()
}


cdef Kind kind_of(dtype) except *:
    cdef Kind kind = KINDS.get(dtype, OTHER)
    if kind == OTHER and is_bfloat16(dtype) and dtype.isnative:  # ml_dtypes is slow to import.
        KINDS[dtype] = kind = BFLOAT16
    return kind


cdef object as_array(x):
    return x if type(x) is ndarray else np.asarray(x)


cdef tuple broadcast_shape(tuple arrays):
    cdef tuple shape = (), other
    cdef list merged
    cdef Py_ssize_t axis, offset
    for array in arrays:
        other = array.shape
        if len(other) > len(shape):
            shape, other = other, shape
        if not other or other == shape:
            continue
        merged, offset = list(shape), len(shape) - len(other)
        for axis in range(len(other)):
            if merged[offset + axis] == 1:
                merged[offset + axis] = other[axis]
            elif other[axis] != 1 and other[axis] != merged[offset + axis]:
                raise ValueError(f"shapes {shape} and {other} do not broadcast")
        shape = tuple(merged)
    return shape


cdef char* address_of(array) except? NULL:
    cdef Py_buffer view
    PyObject_GetBuffer(array, &view, PyBUF_STRIDES)
    cdef char* address = <char*>view.buf
    PyBuffer_Release(&view)
    return address


# Moving tiles

cdef void widen(Kind kind, float* out, const char* halves, Py_ssize_t n) noexcept nogil:
    if kind == FLOAT16:
        isa.maps.widen_float16(out, halves, n)
    else:
        isa.maps.widen_bfloat16(out, halves, n)


cdef void narrow(Kind kind, char* halves, const float* x, Py_ssize_t n) noexcept nogil:
    if kind == FLOAT16:
        isa.maps.narrow_float16(halves, x, n)
    else:
        isa.maps.narrow_bfloat16(halves, x, n)


cdef inline void copy_line(char* out, const char* x, Py_ssize_t nbytes) noexcept nogil:
    """memcpy, without the call for short lines. The last move overlaps the one before."""
    cdef Py_ssize_t i
    if 16 <= nbytes <= 256:
        for i in range(0, nbytes - 16, 16):
            memcpy(out + i, x + i, 16)
        memcpy(out + nbytes - 16, x + nbytes - 16, 16)
    else:
        memcpy(out, x, nbytes)


cdef inline void pack_transposed(word* block, Tile tile) noexcept nogil:
    """In squares; those at the far edges overlap their neighbours."""
    cdef Py_ssize_t side = 16 // sizeof(word), i, j, row, column
    cdef const char* line
    for j in range((tile.columns + side - 1) // side):
        column = min(j * side, tile.columns - side)
        line = tile.data + column * tile.column_stride
        for i in range(side):  # These lines usually make up the next tile.
            prefetch(line + (tile.columns + i) * tile.column_stride)
            prefetch(line + (tile.columns + i) * tile.column_stride + CACHE_LINE)
        for i in range((tile.rows + side - 1) // side):
            row = min(i * side, tile.rows - side)
            ms_transpose_square(
                <char*>(block + row * tile.columns + column), tile.columns * sizeof(word),
                line + row * sizeof(word), tile.column_stride, sizeof(word),
            )


cdef void pack_words(word* block, Tile tile) noexcept nogil:
    cdef Py_ssize_t row, column
    cdef const char* line
    cdef word value
    if tile.column_stride == 0:
        for row in range(tile.rows):
            memcpy(&value, tile.data + row * tile.row_stride, sizeof(word))
            for column in range(tile.columns):
                block[row * tile.columns + column] = value
    elif tile.column_stride == sizeof(word) and tile.columns >= 8:
        for row in range(tile.rows):
            line = tile.data + row * tile.row_stride
            prefetch(line + 2 * CACHE_LINE)  # Too many rows for the CPU to follow by itself.
            copy_line(<char*>(block + row * tile.columns), line, tile.columns * sizeof(word))
    elif tile.row_stride == sizeof(word) and min(tile.rows, tile.columns) * sizeof(word) >= 16:
        pack_transposed(block, tile)
    elif tile.columns < min(tile.rows, 8):
        for column in range(tile.columns):
            line = tile.data + column * tile.column_stride
            for row in range(tile.rows):
                memcpy(&value, line + row * tile.row_stride, sizeof(word))
                block[row * tile.columns + column] = value
    else:
        for row in range(tile.rows):
            line = tile.data + row * tile.row_stride
            for column in range(tile.columns):
                memcpy(&value, line + column * tile.column_stride, sizeof(word))
                block[row * tile.columns + column] = value


cdef void unpack_words(Tile tile, const word* block) noexcept nogil:
    cdef Py_ssize_t row, column
    cdef char* line
    for row in range(tile.rows):
        line = tile.data + row * tile.row_stride
        if tile.column_stride == sizeof(word):
            prefetch(line + 2 * tile.columns * sizeof(word))
            prefetch(line + 2 * tile.columns * sizeof(word) + CACHE_LINE)
            copy_line(line, <const char*>block, tile.columns * sizeof(word))
        else:
            for column in range(tile.columns):
                memcpy(line + column * tile.column_stride, block + column, sizeof(word))
        block += tile.columns


cdef int pack_any(char* block, Tile tile, Py_ssize_t itemsize) noexcept nogil:
    if itemsize == 1:
        pack_words(<uint8_t*>block, tile)
    elif itemsize == 2:
        pack_words(<uint16_t*>block, tile)
    elif itemsize == 4:
        pack_words(<uint32_t*>block, tile)
    else:
        pack_words(<uint64_t*>block, tile)
    return 0


cdef for_avx2 pack_avx2(char* block, Tile tile, Py_ssize_t itemsize, int* status) noexcept nogil:
    status[0] = pack_any(block, tile, itemsize)


cdef inline int pack(char* block, Tile tile, Py_ssize_t itemsize) noexcept nogil:
    cdef int status
    if isa.lanes < 8:
        return pack_any(block, tile, itemsize)
    pack_avx2(block, tile, itemsize, &status)
    return status


cdef void unpack(Tile tile, char* block, Py_ssize_t itemsize) noexcept nogil:
    if itemsize == 1:
        unpack_words(tile, <uint8_t*>block)
    elif itemsize == 2:
        unpack_words(tile, <uint16_t*>block)
    elif itemsize == 4:
        unpack_words(tile, <uint32_t*>block)
    else:
        unpack_words(tile, <uint64_t*>block)


cdef inline bint is_dense(Tile tile, Py_ssize_t itemsize) noexcept nogil:
    return (tile.columns == 1 or tile.column_stride == itemsize) and (
        tile.rows == 1 or tile.row_stride == tile.columns * itemsize
    )


cdef inline bint is_block(Tile tile, const Operand* operand) noexcept nogil:
    """Whether a kernel can work on the tile where it lies."""
    cdef bint aligned = <size_t>tile.data & (operand.itemsize - 1) == 0
    return aligned and not operand.widened and is_dense(tile, operand.itemsize)


cdef void load(char* block, Tile tile, const Operand* operand) noexcept nogil:
    cdef uint16_t halves[BLOCK]
    if not operand.widened:
        pack(block, tile, operand.itemsize)
    elif is_dense(tile, 2):
        widen(operand.kind, <float*>block, tile.data, tile.rows * tile.columns)
    else:
        pack(<char*>halves, tile, 2)
        widen(operand.kind, <float*>block, <char*>halves, tile.rows * tile.columns)


cdef void store(Tile tile, char* block, const Operand* operand) noexcept nogil:
    cdef uint16_t halves[BLOCK]
    if not operand.widened:
        unpack(tile, block, operand.itemsize)
    elif is_dense(tile, 2):
        narrow(operand.kind, tile.data, <float*>block, tile.rows * tile.columns)
    else:
        narrow(operand.kind, <char*>halves, <float*>block, tile.rows * tile.columns)
        unpack(tile, <char*>halves, 2)


cdef int walk_tiles(const void* context, ptrdiff_t start, ptrdiff_t stop) noexcept nogil:
    cdef const Tiling* tiling = <const Tiling*>context
    cdef const Axis* rows = &tiling.axes[tiling.row_axis]
    cdef const Axis* columns = &tiling.axes[tiling.column_axis]
    cdef double buffers[MAX_OPERANDS][BLOCK]
    cdef char* blocks[MAX_OPERANDS]
    cdef Tile tiles[MAX_OPERANDS]
    cdef Tile tile
    cdef Py_ssize_t position[MAX_AXES]
    cdef Py_ssize_t rest = start
    cdef int axis, k, failed = 0

    for axis in reversed(range(tiling.rank)):
        position[axis] = rest % tile_count(&tiling.axes[axis]) * tiling.axes[axis].tile
        rest //= tile_count(&tiling.axes[axis])
    for k in range(tiling.count):
        tiles[k].rows = 0

    for _ in range(start, stop):
        tile.rows = min(rows.tile, rows.size - position[tiling.row_axis])
        tile.columns = min(columns.tile, columns.size - position[tiling.column_axis])
        for k in range(tiling.count):
            tile.data = tiling.operands[k].data
            for axis in range(tiling.rank):
                tile.data += position[axis] * tiling.axes[axis].strides[k]
            tile.row_stride, tile.column_stride = rows.strides[k], columns.strides[k]
            if is_block(tile, &tiling.operands[k]):
                blocks[k] = tile.data
            else:
                blocks[k] = <char*>buffers[k]
                if k > 0 and not is_same(tile, tiles[k]):  # A scalar or a bias is loaded once.
                    load(blocks[k], tile, &tiling.operands[k])
            tiles[k] = tile
        failed |= tiling.task.kernel(tiling.task, blocks, tile.rows * tile.columns)
        if blocks[0] != tiles[0].data:
            store(tiles[0], blocks[0], &tiling.operands[0])

        for axis in reversed(range(tiling.rank)):
            position[axis] += tiling.axes[axis].tile
            if position[axis] < tiling.axes[axis].size:
                break
            position[axis] = 0
    return failed


cdef inline bint is_same(Tile a, Tile b) noexcept nogil:
    return a.rows == b.rows and a.columns == b.columns and a.data == b.data


cdef inline Py_ssize_t tile_count(const Axis* axis) noexcept nogil:
    return (axis.size + axis.tile - 1) // axis.tile


# Planning

cdef int describe(Tiling* tiling, int k, array) except -1:
    """Enter operand k. The result, operand 0, gives the shape."""
    cdef Py_buffer view
    cdef int axis, own
    cdef Operand* operand = &tiling.operands[k]
    operand.kind = kind_of(array.dtype)
    operand.widened = tiling.task.widens and is_half(operand.kind)
    # A typed memoryview would not do: it fixes the rank, and NumPy has no format for bfloat16.
    PyObject_GetBuffer(array, &view, PyBUF_STRIDES | (0 if k else PyBUF_WRITABLE))
    operand.data, operand.itemsize = <char*>view.buf, view.itemsize
    if k == 0:
        tiling.rank = view.ndim
        for axis in range(view.ndim):
            tiling.axes[axis].size, tiling.axes[axis].tile = view.shape[axis], 1
    for axis in range(tiling.rank):
        own = axis - (tiling.rank - view.ndim)
        tiling.axes[axis].strides[k] = view.strides[own] if own >= 0 and view.shape[own] > 1 else 0
    PyBuffer_Release(&view)
    return 0


cdef void sort_axes(Tiling* tiling, int k) noexcept nogil:
    """Order the axes as operand k lies in memory, keeping track of the tile's two."""
    cdef int end, i
    for end in range(1, tiling.rank):
        for i in reversed(range(end)):
            if llabs(tiling.axes[i].strides[k]) >= llabs(tiling.axes[i + 1].strides[k]):
                break
            tiling.axes[i], tiling.axes[i + 1] = tiling.axes[i + 1], tiling.axes[i]
            tiling.row_axis = after_swap(tiling.row_axis, i)
            tiling.column_axis = after_swap(tiling.column_axis, i)


cdef inline int after_swap(int axis, int i) noexcept nogil:
    return i + 1 if axis == i else i if axis == i + 1 else axis


cdef void merge_axes(Tiling* tiling) noexcept nogil:
    """Drop axes of size 1 and join neighbours that step as one. Leave at least two."""
    cdef int axis, k, kept = 0
    cdef Axis current
    cdef bint joins
    for axis in range(tiling.rank):
        current = tiling.axes[axis]
        if current.size == 1:
            continue
        joins = kept > 0
        for k in range(tiling.count):
            joins = joins and tiling.axes[kept - 1].strides[k] == current.strides[k] * current.size
        if joins:
            kept -= 1
            current.size *= tiling.axes[kept].size
        tiling.axes[kept] = current
        kept += 1
    current.size = current.tile = 1
    for k in range(tiling.count):
        current.strides[k] = 0
    if kept < 2:
        tiling.axes[1] = tiling.axes[0] if kept else current
        tiling.axes[0] = current
    tiling.rank = max(kept, 2)


cdef void choose_tile(Tiling* tiling) noexcept nogil:
    """Columns run along the result. Rows run along an input that is transposed, if one is."""
    cdef Axis* columns = &tiling.axes[tiling.rank - 1]
    cdef bint transposed = False
    cdef int axis, k
    tiling.row_axis, tiling.column_axis = tiling.rank - 2, tiling.rank - 1
    for k in range(1, tiling.count):
        for axis in range(tiling.rank - 1):
            itemsize = tiling.operands[k].itemsize
            if tiling.axes[axis].strides[k] == itemsize < llabs(columns.strides[k]):
                tiling.row_axis, transposed = axis, True
    cdef Axis* rows = &tiling.axes[tiling.row_axis]
    columns.tile = min(columns.size, BLOCK // min(rows.size, SQUARE) if transposed else BLOCK)
    if transposed or columns.tile < LONG_ROW:
        rows.tile = BLOCK // columns.tile
        if tiling.count == 2 and rows.strides[0] == columns.tile * columns.strides[0]:
            sort_axes(tiling, 1)  # Each tile is written in one piece, so only reads want order.


cdef int walk(const Task* task, tuple arrays) except -1:
    """Fill arrays[0] from the others, which broadcast to it. Return whether the kernel failed."""
    cdef Tiling tiling
    cdef Py_ssize_t size = 1, tiles = 1
    cdef int k, axis
    tiling.task, tiling.count, tiling.row_axis, tiling.column_axis = task, len(arrays), 0, 0
    for k in range(tiling.count):
        describe(&tiling, k, arrays[k])
    for axis in range(tiling.rank):
        size *= tiling.axes[axis].size
    if size == 0:
        return 0
    sort_axes(&tiling, 0)
    merge_axes(&tiling)
    choose_tile(&tiling)
    for axis in range(tiling.rank):
        tiles *= tile_count(&tiling.axes[axis])
    return in_parallel(walk_tiles, &tiling, tiles, size * tiling.count)
