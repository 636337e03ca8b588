/* AVX2 with FMA and F16C. Included by part.h. */
#include <immintrin.h>

MS_INLINE ms_part part_fma(ms_part a, ms_part b, ms_part c) { return _mm256_fmadd_ps(a, b, c); }
MS_INLINE ms_part part_sqrt(ms_part x) { return _mm256_sqrt_ps(x); }
MS_INLINE ms_part part_min(ms_part a, ms_part b) { return _mm256_min_ps(a, b); }
MS_INLINE ms_part part_max(ms_part a, ms_part b) { return _mm256_max_ps(a, b); }

MS_INLINE ms_part part_rint(ms_part x) {
    return _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}

MS_INLINE ms_part part_select(ms_mask mask, ms_part a, ms_part b) {
    return _mm256_blendv_ps(b, a, (ms_part)mask);
}

MS_INLINE ms_part part_load_f16(const void *from) { return _mm256_cvtph_ps(_mm_loadu_si128(from)); }

MS_INLINE void part_store_f16(void *to, ms_part x) {
    _mm_storeu_si128(to, _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}

MS_INLINE ms_part part_round_f16(ms_part x) {
    return _mm256_cvtph_ps(_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}

MS_INLINE ms_bits part_load_u8(const void *from) {
    return (ms_bits)_mm256_cvtepu8_epi32(_mm_loadl_epi64(from));
}

MS_INLINE ms_bits part_load_u16(const void *from) {
    return (ms_bits)_mm256_cvtepu16_epi32(_mm_loadu_si128(from));
}

MS_INLINE void part_store_u16(void *to, ms_bits x) {
    __m128i low = _mm256_castsi256_si128((__m256i)x),
            high = _mm256_extracti128_si256((__m256i)x, 1);
    _mm_storeu_si128(to, _mm_packus_epi32(low, high));
}
