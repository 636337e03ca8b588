/* Rounding floats to a device dtype, and counting what that does to them. */
#ifndef MS_VECTOR_ROUNDING_H
#define MS_VECTOR_ROUNDING_H

#include <float.h>

#include "vector/instruction.h"

MS_INLINE float ms_largest(int type) {
    return type == MS_FLOAT16 ? 65504.0f : type == MS_BFLOAT16 ? 0x1.FEp127f : FLT_MAX;
}

MS_INLINE ms_narrowing ms_narrowing_of(const ms_instruction *op) {
    const float largest = ms_largest(op->type);
    const bool bounded = op->mode == MS_RECTIFY && op->real < largest;
    return (ms_narrowing){op->type, op->mode, bounded ? (float)op->real : largest};
}

/* What comes before the bits are dropped. */
MS_INLINE ms_part part_settle(ms_part x, ms_narrowing how) {
    switch (how.mode) {
    case MS_IEEE: return part_canonical(x);
    case MS_SATURATE: return part_saturate(x, ms_largest(how.type));
    case MS_RECTIFY: return part_min(part_max(x, part_splat(0.0f)), part_splat(how.ceiling));
    default: return x;
    }
}

MS_INLINE ms_part part_round(ms_part x, ms_narrowing how) {
    x = part_settle(x, how);
    if (how.type == MS_FLOAT16) return part_round_f16(x);
    return how.type == MS_BFLOAT16 ? part_round_bf16(x) : x;
}

/* Replaces each float16 of a part by the one that `table` has for its bits. Inserting into a
 * register beats both a gather instruction and going by memory. */
MS_INLINE ms_halves part_look_up(const uint16_t *table, const void *halves) {
    ms_halves found = {0};
#pragma GCC unroll 8
    for (int lane = 0; lane < MS_PART_LANES; lane += 2) {
        uint32_t pair;
        memcpy(&pair, (const uint16_t *)halves + lane, sizeof pair);
        found[lane] = table[pair & 0xFFFF], found[lane + 1] = table[pair >> 16];
    }
    return found;
}

/* Calls function(how, ...) with constants for the type and mode, so that each has its own loop. */
#define MS_WITH_MODE(function, type, mode, how, ...) \
    case mode: function((ms_narrowing){type, mode, (how).ceiling}, __VA_ARGS__); break;
#define MS_FOR_MODE(function, type, how, ...)                       \
    switch ((how).mode) {                                           \
        MS_WITH_MODE(function, type, MS_AS_IS, how, __VA_ARGS__)    \
        MS_WITH_MODE(function, type, MS_IEEE, how, __VA_ARGS__)     \
        MS_WITH_MODE(function, type, MS_SATURATE, how, __VA_ARGS__) \
        MS_WITH_MODE(function, type, MS_RECTIFY, how, __VA_ARGS__)  \
    }
#define MS_FOR_FLOAT(function, how, ...)                     \
    if ((how).type == MS_FLOAT16) {                          \
        MS_FOR_MODE(function, MS_FLOAT16, how, __VA_ARGS__)  \
    } else if ((how).type == MS_BFLOAT16) {                  \
        MS_FOR_MODE(function, MS_BFLOAT16, how, __VA_ARGS__) \
    } else {                                                 \
        MS_FOR_MODE(function, MS_FLOAT32, how, __VA_ARGS__)  \
    }

void MS_NAME(ms_round)(ms_narrowing how, size_t n, float *y, const float *x);

/* Add to `counts` what rounding `n` lanes of a register to `type` would do. */
void MS_NAME(ms_count)(int type, size_t n, const float *x, ms_counts *counts);

#endif
