/* Storing only some lanes of a part, side by side. */
#ifndef MS_SIMD_COMPRESS_H
#define MS_SIMD_COMPRESS_H

#include "simd/part.h"

#if defined(MS_ISA_AVX2)
/* For each mask, the numbers of its set bits, a byte each. */
#define MS_KEPT(m, i) \
    ((uint64_t)(((m) >> i & 1) * i) << 8 * __builtin_popcount((m) & ((1 << i) - 1)))
#define MS_ORDER(m)                                                                \
    MS_KEPT(m, 1) | MS_KEPT(m, 2) | MS_KEPT(m, 3) | MS_KEPT(m, 4) | MS_KEPT(m, 5) | \
        MS_KEPT(m, 6) | MS_KEPT(m, 7)
#define MS_ORDERS_4(m) MS_ORDER(m), MS_ORDER(m + 1), MS_ORDER(m + 2), MS_ORDER(m + 3)
#define MS_ORDERS_16(m) MS_ORDERS_4(m), MS_ORDERS_4(m + 4), MS_ORDERS_4(m + 8), MS_ORDERS_4(m + 12)
#define MS_ORDERS_64(m) \
    MS_ORDERS_16(m), MS_ORDERS_16(m + 16), MS_ORDERS_16(m + 32), MS_ORDERS_16(m + 48)
static const uint64_t ms_kept_lanes[256] = {MS_ORDERS_64(0), MS_ORDERS_64(64), MS_ORDERS_64(128),
                                            MS_ORDERS_64(192)};
#endif

/* Gives how many lanes it kept. It may write a whole part. */
MS_INLINE size_t part_store_kept(uint32_t *to, ms_mask keep, ms_bits x) {
#if defined(MS_ISA_AVX512)
    const __mmask16 mask = _mm512_movepi32_mask((__m512i)keep);
    _mm512_storeu_si512(to, _mm512_maskz_compress_epi32(mask, (__m512i)x));
    return (size_t)__builtin_popcount(mask);
#elif defined(MS_ISA_AVX2)
    const unsigned mask = (unsigned)_mm256_movemask_ps((ms_part)keep);
    const ms_bits order = part_load_u8(ms_kept_lanes + mask);
    part_store(to, _mm256_permutevar8x32_ps((ms_part)x, (__m256i)order));
    return (size_t)__builtin_popcount(mask);
#else
    size_t count = 0;
    for (int lane = 0; lane < MS_PART_LANES; lane++) {
        to[count] = x[lane];
        count += keep[lane] & 1;
    }
    return count;
#endif
}

#endif
