#include "vector/copy.h"

#include "runtime/lines.h"
#include "simd/transpose.h"
#include "vector/stream.h"

/* Loop 0 runs in strips, so that the lines it reads stay cached for the next index of loop 1. */
#define STRIP 32

/* The two innermost loops of a unit. */
typedef struct {
    char *to;
    const char *from;
    int64_t columns, first_row, end_row;
    place column_stride, row_stride;
    const place *column_table, *row_table;
} block;

MS_INLINE place place_of(const place *table, place stride, int64_t i) {
    return table ? table[i] : (place){i * stride.from, i * stride.to};
}

/* The last square of a side overlaps the one before it rather than pass the end. */
MS_INLINE bool transpose_block(int64_t item, block b) {
    const int64_t side = 16 / item;
    if (b.column_table || b.row_table || b.column_stride.to != item || b.row_stride.from != item ||
        b.columns < side || b.end_row - b.first_row < side)
        return false;
    /* With so many streams on both sides, the CPU's own prefetcher follows none. */
    const bool fetches = b.columns > STRIP && b.column_stride.from > 4 * MS_CACHE_LINE;
    for (int64_t strip = 0; strip < b.columns; strip += STRIP)
        for (int64_t r = b.first_row; r < b.end_row; r += side)
            for (int64_t c = strip; c < ms_min(strip + STRIP, b.columns); c += side) {
                int64_t row = ms_min(r, b.end_row - side), column = ms_min(c, b.columns - side);
                const int64_t turn = (r - b.first_row) / side % 4, across = (c - strip) / side % 4;
                for (int64_t i = 0; fetches && i < side; i += 4) {
                    ms_fetch((uintptr_t)b.from +
                             (column + i + turn + 2 * STRIP) * b.column_stride.from +
                             (b.end_row - 1) * item);
                    ms_fetch((uintptr_t)b.to + (row + i + across) * b.row_stride.to +
                             (column + 2 * STRIP) * item);
                }
                ms_transpose_square(b.to + row * b.row_stride.to + column * item, b.row_stride.to,
                                    b.from + column * b.column_stride.from + row * item,
                                    b.column_stride.from, (int)item);
            }
    return true;
}

MS_INLINE void copy_evenly(int64_t item, char *to, const char *from, place stride, int64_t count) {
#pragma GCC unroll 4
    for (; count; count--, to += stride.to, from += stride.from) memcpy(to, from, (size_t)item);
}

MS_INLINE void copy_block(int64_t item, block b) {
    if (b.columns == 1 && !b.column_table && !b.row_table) {
        const place row = place_of(NULL, b.row_stride, b.first_row);
        copy_evenly(item, b.to + row.to, b.from + row.from, b.row_stride, b.end_row - b.first_row);
        return;
    }
    for (int64_t strip = 0; strip < b.columns; strip += STRIP) {
        const int64_t end = ms_min(strip + STRIP, b.columns);
        for (int64_t r = b.first_row; r < b.end_row; r++) {
            const place row = place_of(b.row_table, b.row_stride, r);
            if (!b.column_table) {
                const place at = place_of(NULL, b.column_stride, strip);
                copy_evenly(item, b.to + (row.to + at.to), b.from + (row.from + at.from),
                            b.column_stride, end - strip);
                continue;
            }
            for (int64_t c = strip; c < end; c++) {
                const place at = b.column_table[c];
                memcpy(b.to + (row.to + at.to), b.from + (row.from + at.from), (size_t)item);
            }
        }
    }
}

static const place *table_of(const ms_call *call, int64_t table) {
    if (table == MS_GATHERED) return call->scratch;
    return table ? (const place *)((const char *)call->params + table) : NULL;
}

static void copy_unit(const ms_call *call, const nest *n, int64_t unit) {
    const loop *loops = n->loops;
    const int64_t chunks = (loops[1].size + n->chunk - 1) / n->chunk;
    const int64_t first_row = unit % chunks * n->chunk;
    place origin = n->offset;
    unit /= chunks;
    for (int64_t d = 2; d < n->rank; unit /= loops[d++].size) {
        place at = place_of(table_of(call, loops[d].table), loops[d].stride, unit % loops[d].size);
        origin.from += at.from;
        origin.to += at.to;
    }
    const block b = {
        (char *)call->operands[n->operand.to] + origin.to,
        (const char *)call->operands[n->operand.from] + origin.from,
        loops[0].size, first_row, ms_min(first_row + n->chunk, loops[1].size),
        loops[0].stride, loops[1].stride,
        table_of(call, loops[0].table), table_of(call, loops[1].table),
    };
    switch (n->item) {
    case 1: copy_block(1, b); break;
    case 2: if (!transpose_block(2, b)) copy_block(2, b); break;
    case 4: if (!transpose_block(4, b)) copy_block(4, b); break;
    case 8: copy_block(8, b); break;
    case 16: copy_block(16, b); break;
    case 32: copy_block(32, b); break;
    case 64: copy_block(64, b); break;
    default: copy_block(n->item, b);
    }
}

MS_ROUTINE(copy) {
    const copy *params = call->params;
    int64_t first = (int64_t)begin, last = (int64_t)end;
    for (const int64_t *offset = params->nests; last > 0; offset++) {
        const nest *n = (const nest *)((const char *)params + *offset);
        for (int64_t unit = first > 0 ? first : 0; unit < ms_min(last, n->units); unit++)
            copy_unit(call, n, unit);
        first -= n->units;
        last -= n->units;
    }
}

/* Nothing is copied unless every index is in range. A negative one counts from the end. */
MS_ROUTINE(gather) {
    const indices *list = &((const copy *)call->params)->indices;
    const place *where = table_of(call, list->table);
    place *table = call->scratch;
    int64_t *in_range = &table[list->count].from;
    if (!call->warm) {
        *in_range = false;
        for (int64_t i = 0; i < list->count; i++) {
            const void *at = (const char *)call->operands[list->operand] + where[i].from;
            int64_t index = list->bytes == 8 ? *(const int64_t *)at : *(const int32_t *)at;
            if (index < -list->extent || index >= list->extent) {
                ms_fail(call, index);
                return;
            }
            if (index < 0) index += list->extent;
            table[i] =
                (place){index * list->stride + (index >> list->shift) * list->jump, where[i].to};
        }
        *in_range = true;
    }
    if (*in_range) MS_NAME(ms_copy)(call, begin, end);
}
