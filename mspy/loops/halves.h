/* float16 and bfloat16 to and from float32. Halves may be misaligned; ties round to even. */
#ifndef MSPY_LOOPS_HALVES_H
#define MSPY_LOOPS_HALVES_H

#include "elementary.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

typedef uint16_t ms_half __attribute__((aligned(1), may_alias));

MS_INLINE float ms_from_float16(uint16_t half) {
    uint32_t sign = (uint32_t)(half & 0x8000) << 16, magnitude = half & 0x7fff;
    uint32_t subnormal = ms_bits((float)(int32_t)magnitude * 0x1p-24f);
    uint32_t normal = (magnitude << 13) + (magnitude >= 0x7c00 ? 224u << 23 : 112u << 23);
    return ms_float(sign | (magnitude < 0x400 ? subnormal : normal));
}

MS_INLINE uint16_t ms_to_float16(float x) {
    uint32_t magnitude = ms_bits(fabsf(x));
    /* Floats just above 0.5 are 2^-24 apart, as float16's subnormals are: the sum rounds. */
    uint32_t subnormal = ms_bits(fabsf(x) + 0.5f) - ms_bits(0.5f);
    uint32_t normal = (magnitude - (112u << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
    uint32_t half = fabsf(x) < 0x1p-14f ? subnormal : normal > 0x7c00 ? 0x7c00 : normal;
    if (x != x) half = 0x7e00 | (magnitude >> 13 & 0x3ff);
    return (uint16_t)(half | (ms_bits(x) >> 16 & 0x8000));
}

#if defined(__x86_64__)
/* Each returns how many values it converted: a multiple of 8. */
__attribute__((target("f16c"))) static inline ptrdiff_t
ms_widen_f16c(float *out, const ms_half *x, ptrdiff_t n) {
    ptrdiff_t i = 0;
    for (; i + 8 <= n; i += 8)
        _mm256_storeu_ps(out + i, _mm256_cvtph_ps(_mm_loadu_si128((const void *)(x + i))));
    return i;
}

__attribute__((target("f16c"))) static inline ptrdiff_t
ms_narrow_f16c(ms_half *out, const float *x, ptrdiff_t n) {
    ptrdiff_t i = 0;
    for (; i + 8 <= n; i += 8)
        _mm_storeu_si128((void *)(out + i),
                         _mm256_cvtps_ph(_mm256_loadu_ps(x + i), _MM_FROUND_TO_NEAREST_INT));
    return i;
}
#endif

static inline void ms_widen_float16(float *out, const ms_half *x, ptrdiff_t n) {
    ptrdiff_t i = 0;
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx2")) i = ms_widen_f16c(out, x, n); /* AVX2 implies F16C. */
#endif
    for (; i < n; i++) out[i] = ms_from_float16(x[i]);
}

static inline void ms_narrow_float16(ms_half *out, const float *x, ptrdiff_t n) {
    ptrdiff_t i = 0;
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx2")) i = ms_narrow_f16c(out, x, n);
#endif
    for (; i < n; i++) out[i] = ms_to_float16(x[i]);
}

MS_CLONED static void ms_widen_bfloat16(float *out, const ms_half *x, ptrdiff_t n) {
    for (ptrdiff_t i = 0; i < n; i++) out[i] = ms_float((uint32_t)x[i] << 16);
}

MS_CLONED static void ms_narrow_bfloat16(ms_half *out, const float *x, ptrdiff_t n) {
    for (ptrdiff_t i = 0; i < n; i++) {
        uint32_t bits = ms_bits(x[i]);
        uint32_t rounded = x[i] != x[i] ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1);
        out[i] = (uint16_t)(rounded >> 16);
    }
}

#endif
