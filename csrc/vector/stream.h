/* Streams: where each vector of a tile program's space lies in one tensor.
 * mspy/emulator/vector/space.py builds them. Offsets and strides count elements. */
#ifndef MS_VECTOR_STREAM_H
#define MS_VECTOR_STREAM_H

#include "runtime/routine.h"
#include "simd/simd.h"

MS_EXPORT enum { MS_MAX_AXES = 40 };

MS_EXPORT typedef enum {
    MS_BOOL, MS_INT8, MS_UINT8, MS_INT16, MS_UINT16, MS_INT32, MS_UINT32, MS_INT64,
    MS_FLOAT16, MS_BFLOAT16, MS_FLOAT32,
    MS_INT8_AS_FLOAT, MS_UINT8_AS_FLOAT, /* a store truncates and saturates, and NaN gives 0 */
} ms_type;

/* Registers hold these types as int64, and all others, bool too, as float. */
static inline bool ms_is_integer(int64_t type) { return type >= MS_INT8 && type <= MS_INT64; }

MS_INLINE int64_t ms_size_of(int type) {
    switch (type) {
    case MS_BOOL: case MS_INT8: case MS_UINT8: case MS_INT8_AS_FLOAT: case MS_UINT8_AS_FLOAT:
        return 1;
    case MS_INT16: case MS_UINT16: case MS_FLOAT16: case MS_BFLOAT16: return 2;
    case MS_INT64: return 8;
    default: return 4;
    }
}

static inline int64_t ms_min(int64_t a, int64_t b) { return a < b ? a : b; }

MS_EXPORT typedef struct {
    int64_t size;
    int64_t stride, shift, jump; /* index i lies at i * stride + (i >> shift) * jump */
    int64_t valid;               /* indices from here on are padding */
    int64_t last_lanes;          /* the last valid index has only so many lanes, */
    int64_t last_run;            /* and only so many indices along the innermost axis */
} ms_axis;

MS_EXPORT typedef struct {
    int64_t operand, lane_stride, lanes;
    int64_t rank;   /* at least 2 */
    ms_axis axes[]; /* innermost first */
} ms_stream;

/* `groups` times `count` consecutive vectors of the space, each with `lanes` lanes that exist. */
typedef struct {
    int64_t offset, lanes, count, stride, groups, group_stride;
} ms_vector_run;

typedef struct {
    const ms_stream *stream;
    int64_t left, index[MS_MAX_AXES];
} ms_cursor;

MS_INLINE void ms_seek(ms_cursor *cursor, const ms_stream *stream, size_t first, size_t count) {
    cursor->stream = stream;
    cursor->left = (int64_t)count;
    cursor->index[0] = cursor->index[1] = 0;
    for (int64_t d = 0; d < stream->rank; d++) {
        size_t size = (size_t)stream->axes[d].size, above = first < size ? 0 : first / size;
        cursor->index[d] = (int64_t)(first - above * size);
        first = above;
    }
}

/* How many indices from `i` on are evenly spaced and alike in what they lack. */
MS_INLINE int64_t ms_span(const ms_axis *axis, int64_t i) {
    if (i >= axis->valid) return axis->size - i;
    int64_t end = ms_min(axis->valid, ((i >> axis->shift) + 1) << axis->shift);
    bool ragged = axis->last_lanes < MS_LANES || axis->last_run < INT64_MAX;
    return end - i - (ragged && end == axis->valid && end - i > 1);
}

MS_INLINE bool ms_next_run(ms_cursor *cursor, ms_vector_run *run) {
    if (!cursor->left) return false;
    const ms_stream *stream = cursor->stream;
    const ms_axis *axes = stream->axes;
    int64_t *index = cursor->index, inner_end = INT64_MAX;
    *run = (ms_vector_run){0, stream->lanes, 0, axes[0].stride, 1, axes[1].stride};
    for (int64_t d = 0; d < stream->rank; d++) {
        const ms_axis *axis = &axes[d];
        run->offset += index[d] * axis->stride + (index[d] >> axis->shift) * axis->jump;
        if (index[d] + 1 < axis->valid) continue;
        run->lanes = index[d] < axis->valid ? ms_min(run->lanes, axis->last_lanes) : 0;
        inner_end = ms_min(inner_end, axis->last_run);
    }
    run->count = ms_min(ms_span(&axes[0], index[0]), cursor->left);
    if (index[0] < inner_end) {
        run->count = ms_min(run->count, inner_end - index[0]);
    } else {
        run->lanes = 0;
    }
    if (run->count == axes[0].size && cursor->left >= 2 * run->count)
        run->groups = ms_min(ms_span(&axes[1], index[1]), cursor->left / run->count);

    cursor->left -= run->count * run->groups;
    index[0] += run->count;
    index[1] += run->groups - 1;
    for (int64_t d = 0; d + 1 < stream->rank && index[d] == axes[d].size; d++) {
        index[d] = 0;
        index[d + 1]++;
    }
    return true;
}

#endif
