#include "vector/update.h"

#include <string.h>

static int64_t index_at(const ms_call *call, int64_t position) {
    const void *indices = call->operands[MS_INDICES];
    switch (((const ms_update *)call->params)->index_bytes) {
    case 1: return ((const int8_t *)indices)[position];
    case 2: return ((const int16_t *)indices)[position];
    case 4: return ((const int32_t *)indices)[position];
    default: return ((const int64_t *)indices)[position];
    }
}

/* The sum of the terms of the indices from `first` on, or -1 after a fault. */
static int64_t start_of(const ms_call *call, int64_t first) {
    const ms_update *update = call->params;
    const int64_t *starts = call->operands[MS_TERM_STARTS], *terms = call->operands[MS_OFFSET_TERMS];
    int64_t sum = 0;
    for (int64_t axis = 0; axis < update->axes; axis++) {
        const int64_t index = index_at(call, first + axis), size = starts[axis + 1] - starts[axis];
        if (index < -size || index >= size) return ms_fail(call, index), -1;
        sum += terms[starts[axis + (index < 0)] + index];
    }
    return sum;
}

static inline __attribute__((always_inline)) void scatter(const ms_call *call, size_t size) {
    const ms_update update = *(const ms_update *)call->params;
    const int64_t *which = call->operands[MS_WHICH], *within = call->operands[MS_WITHIN];
    const char *from = call->operands[MS_ELEMENTS];
    char *const array = call->operands[MS_NEW];
    for (int64_t row = 0; row < update.rows; row++)
        for (int64_t e = 0, start = 0; e < update.length; e++, from += size) {
            if (e == 0 || which[e] != which[e - 1])
                start = start_of(call, (row + which[e]) * update.axes);
            if (start < 0) return;
            memmove(array + (start + within[e]) * size, from, size);
        }
}

/* There is one unit, since the last of several equal indices wins. A fault writes nothing. */
MS_ROUTINE(update) {
    const ms_update *update = call->params;
    (void)begin, (void)end;
    for (int64_t first = 0; first < update->indices; first += update->axes)
        if (start_of(call, first) < 0) return;
    memmove(call->operands[MS_NEW], call->operands[MS_OLD], update->copied_bytes);
    switch (update->element_bytes) {
    case 2: scatter(call, 2); break;
    case 4: scatter(call, 4); break;
    default: scatter(call, update->element_bytes);
    }
}
