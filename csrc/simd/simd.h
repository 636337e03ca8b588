/* A vector of 16 floats, the width of the device's layouts, made of as many parts as the
 * instruction set needs. Every operation gives the same bits on every set, a NaN's own aside.
 * No load or store needs alignment. */
#ifndef MS_SIMD_H
#define MS_SIMD_H

#include "simd/part.h"

#define MS_LANES 16
#define MS_PARTS (MS_LANES / MS_PART_LANES)

typedef struct {
    ms_part part[MS_PARTS];
} ms_vec;

#define MS_EACH_PART(p) _Pragma("GCC unroll 4") for (int p = 0; p < MS_PARTS; p++)

/* The body of a function that gives, for each part `p`, the value of `expression`. */
#define MS_PARTWISE(expression)                   \
    ms_vec result;                                \
    MS_EACH_PART(p) result.part[p] = (expression); \
    return result

/* Where part `p` starts, among items of `size` bytes. */
#define MS_PART_AT(base, p, size) ((char *)(base) + (p) * MS_PART_LANES * (size))

MS_INLINE ms_vec ms_splat(float x) { MS_PARTWISE(part_splat(x)); }
MS_INLINE ms_vec ms_zero(void) { return ms_splat(0.0f); }

MS_INLINE ms_vec ms_load(const void *from) { MS_PARTWISE(part_load(MS_PART_AT(from, p, 4))); }

MS_INLINE ms_vec ms_load_f16(const void *from) {
    MS_PARTWISE(part_load_f16(MS_PART_AT(from, p, 2)));
}

MS_INLINE ms_vec ms_load_bf16(const void *from) {
    MS_PARTWISE(part_load_bf16(MS_PART_AT(from, p, 2)));
}

MS_INLINE void ms_store(void *to, ms_vec x) {
    MS_EACH_PART(p) part_store(MS_PART_AT(to, p, 4), x.part[p]);
}

MS_INLINE ms_vec ms_add(ms_vec a, ms_vec b) { MS_PARTWISE(a.part[p] + b.part[p]); }
MS_INLINE ms_vec ms_sub(ms_vec a, ms_vec b) { MS_PARTWISE(a.part[p] - b.part[p]); }
MS_INLINE ms_vec ms_mul(ms_vec a, ms_vec b) { MS_PARTWISE(a.part[p] * b.part[p]); }
MS_INLINE ms_vec ms_max(ms_vec a, ms_vec b) { MS_PARTWISE(part_max(a.part[p], b.part[p])); }

/* a * b + c, rounded once. */
MS_INLINE ms_vec ms_fma(ms_vec a, ms_vec b, ms_vec c) {
    MS_PARTWISE(part_fma(a.part[p], b.part[p], c.part[p]));
}

/* The first `count` lanes of `a`, then the rest of `b`. */
MS_INLINE ms_vec ms_first(int count, ms_vec a, ms_vec b) {
    MS_PARTWISE(part_select(part_first(count - p * MS_PART_LANES), a.part[p], b.part[p]));
}

#endif
