/* AVX-512 F, BW, DQ and VL. Included by part.h. */
#include <immintrin.h>

MS_INLINE ms_part part_fma(ms_part a, ms_part b, ms_part c) { return _mm512_fmadd_ps(a, b, c); }
MS_INLINE ms_part part_sqrt(ms_part x) { return _mm512_sqrt_ps(x); }
MS_INLINE ms_part part_min(ms_part a, ms_part b) { return _mm512_min_ps(a, b); }
MS_INLINE ms_part part_max(ms_part a, ms_part b) { return _mm512_max_ps(a, b); }

MS_INLINE ms_part part_rint(ms_part x) {
    return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}

MS_INLINE ms_part part_select(ms_mask mask, ms_part a, ms_part b) {
    return (ms_part)((mask & (ms_mask)a) | (~mask & (ms_mask)b));
}

MS_INLINE ms_part part_load_f16(const void *from) {
    return _mm512_cvtph_ps(_mm256_loadu_si256(from));
}

MS_INLINE void part_store_f16(void *to, ms_part x) {
    _mm256_storeu_si256(to, _mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}

MS_INLINE ms_part part_round_f16(ms_part x) {
    return _mm512_cvtph_ps(_mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}

MS_INLINE ms_bits part_load_u8(const void *from) {
    return (ms_bits)_mm512_cvtepu8_epi32(_mm_loadu_si128(from));
}

MS_INLINE ms_bits part_load_u16(const void *from) {
    return (ms_bits)_mm512_cvtepu16_epi32(_mm256_loadu_si256(from));
}

MS_INLINE void part_store_u16(void *to, ms_bits x) {
    _mm256_storeu_si256(to, _mm512_cvtepi32_epi16((__m512i)x));
}
