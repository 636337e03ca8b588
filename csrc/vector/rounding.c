#include "vector/rounding.h"

#include <math.h>

MS_INLINE void round_lanes(ms_narrowing how, size_t n, float *y, const float *x) {
    size_t i = 0;
    for (; i + MS_LANES <= n; i += MS_LANES) {
        ms_vec v = ms_load(x + i);
        MS_EACH_PART(p) v.part[p] = part_round(v.part[p], how);
        ms_store(y + i, v);
    }
    for (; i < n; i++) y[i] = part_round(part_splat(x[i]), how)[0];
}

void MS_NAME(ms_round)(ms_narrowing how, size_t n, float *y, const float *x) {
    MS_FOR_FLOAT(round_lanes, how, n, y, x)
}

typedef struct {
    ms_mask overflowed, underflowed, invalid;
    ms_part peak;
} tally;

MS_INLINE void add_to_tally(tally *sum, ms_part x, float too_large, float too_small) {
    ms_part size = part_abs(x);
    sum->overflowed -= size >= too_large;
    sum->underflowed -= (size <= too_small) & (size > 0.0f);
    sum->invalid -= size != size;
    sum->peak = part_max(size, sum->peak);
}

void MS_NAME(ms_count)(int type, size_t n, const float *x, ms_counts *counts) {
    /* The ties next to the largest and the smallest value both round away from them. */
    float too_large = type == MS_FLOAT16 ? 65520.0f : type == MS_BFLOAT16 ? 0x1.FFp127f : INFINITY;
    float too_small = type == MS_FLOAT16 ? 0x1p-25f : type == MS_BFLOAT16 ? 0x1p-134f : 0.0f;
    tally sum = {{0}, {0}, {0}, {0}};
    size_t i = 0;
    for (; i + MS_PART_LANES <= n; i += MS_PART_LANES)
        add_to_tally(&sum, part_load(x + i), too_large, too_small);
    if (i < n) {
        float rest[MS_PART_LANES] = {0};
        memcpy(rest, x + i, (n - i) * sizeof *x);
        add_to_tally(&sum, part_load(rest), too_large, too_small);
    }
    for (int lane = 0; lane < MS_PART_LANES; lane++) {
        counts->overflowed += (uint64_t)sum.overflowed[lane];
        counts->underflowed += (uint64_t)sum.underflowed[lane];
        counts->invalid += (uint64_t)sum.invalid[lane];
        if (sum.peak[lane] > counts->peak) counts->peak = sum.peak[lane];
    }
}
