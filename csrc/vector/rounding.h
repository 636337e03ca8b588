/* Rounding floats to a device dtype, and counting what that does to them. */
#ifndef MS_VECTOR_ROUNDING_H
#define MS_VECTOR_ROUNDING_H

#include <float.h>

#include "vector/instruction.h"

MS_INLINE float ms_largest(int type) {
    return type == MS_FLOAT16 ? 65504.0f : type == MS_BFLOAT16 ? 0x1.FEp127f : FLT_MAX;
}

/* What comes before narrowing to `type`. */
MS_INLINE ms_part part_settle(ms_part x, int type, int mode) {
    if (mode == MS_SATURATE) return part_saturate(x, ms_largest(type));
    return mode == MS_IEEE ? part_canonical(x) : x;
}

/* Runs the macro ACTION(type, mode) with constants for both, so that each pair gets its own loop. */
#define MS_FOR_MODE(ACTION, type, mode) \
    if (mode == MS_SATURATE) {          \
        ACTION(type, MS_SATURATE);      \
    } else if (mode == MS_IEEE) {       \
        ACTION(type, MS_IEEE);          \
    } else {                            \
        ACTION(type, MS_AS_IS);         \
    }
#define MS_FOR_FLOAT(ACTION, type, mode)       \
    if (type == MS_FLOAT16) {                  \
        MS_FOR_MODE(ACTION, MS_FLOAT16, mode)  \
    } else if (type == MS_BFLOAT16) {          \
        MS_FOR_MODE(ACTION, MS_BFLOAT16, mode) \
    } else {                                   \
        MS_FOR_MODE(ACTION, MS_FLOAT32, mode)  \
    }

void MS_NAME(ms_round)(int type, int mode, size_t n, float *y, const float *x);

/* Add to `counts` what rounding `n` lanes of a register to `type` would do. */
void MS_NAME(ms_count)(int type, size_t n, const float *x, ms_counts *counts);

#endif
