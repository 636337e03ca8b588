/* The one instruction that products of bytes need, on each instruction set:
 *
 *   dot(sums, a, b)   adds to each 32-bit lane the products of what a and b hold in that lane
 *
 * A lane holds a whole quad of bytes, or half of one as two int16: MS_QUAD_WORDS is 1 or 2. With
 * MS_DOT_EXTENSION it is an instruction that only some CPUs of the set have. */
#ifndef MS_BYTES_DOT_H
#define MS_BYTES_DOT_H

#include "simd/simd.h"

typedef int16_t ms_pairs __attribute__((vector_size(4 * MS_PART_LANES)));
typedef uint16_t ms_unsigned_pairs __attribute__((vector_size(4 * MS_PART_LANES)));

#if defined(MS_DOT_EXTENSION) && defined(MS_ISA_AVX512)
#define MS_DOT_TARGET __attribute__((target("avx512vnni")))
#define MS_DOT(sums, a, b) _mm512_dpbusd_epi32((__m512i)sums, (__m512i)a, (__m512i)b)
#elif defined(MS_DOT_EXTENSION) && defined(MS_ISA_AVX2)
#define MS_DOT_TARGET __attribute__((target("avxvnni")))
#define MS_DOT(sums, a, b) _mm256_dpbusd_avx_epi32((__m256i)sums, (__m256i)a, (__m256i)b)
#elif defined(MS_DOT_EXTENSION) && defined(MS_ISA_NEON)
#if defined(__clang__)
#define MS_DOT_TARGET __attribute__((target("dotprod")))
#else
#define MS_DOT_TARGET
#if !defined(__ARM_FEATURE_DOTPROD) /* In GCC, that attribute clashes with some builds' flags. */
__asm__(".arch armv8.2-a+dotprod");
#endif
#endif
MS_INLINE MS_DOT_TARGET ms_bits signed_dot(ms_bits sums, ms_bits a, ms_bits b) {
    __asm__("sdot %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(a), "w"(b));
    return sums;
}
#define MS_DOT signed_dot
#elif defined(MS_DOT_SMALL) /* Exact only while two neighbours in `a` sum to at most 256. */
#define MS_DOT_TARGET
#define MS_DOT(sums, a, b)                                                           \
    (sums + (ms_bits)_mm256_madd_epi16(_mm256_maddubs_epi16((__m256i)a, (__m256i)b), \
                                       _mm256_set1_epi16(1)))
#else
#define MS_DOT_TARGET
#endif

#if defined(MS_DOT) || defined(MS_ISA_NEON)
#define MS_QUAD_WORDS 1
#else
#define MS_QUAD_WORDS 2
#endif

/* x86 takes the bytes of `a` as unsigned, so they are staged with 128 added. */
#if defined(MS_DOT) && !defined(MS_ISA_NEON)
#define MS_A_EXCESS 0x80808080u
#else
#define MS_A_EXCESS 0u
#endif

#define MS_DOT_INLINE MS_INLINE MS_DOT_TARGET

MS_DOT_INLINE ms_bits dot(ms_bits sums, ms_bits a, ms_bits b) {
#if defined(MS_DOT)
    return (ms_bits)MS_DOT(sums, a, b);
#elif defined(MS_ISA_AVX512)
    return sums + (ms_bits)_mm512_madd_epi16((__m512i)a, (__m512i)b);
#elif defined(MS_ISA_AVX2)
    ms_bits products; /* Spelled out, as compilers do not keep a tile that takes every register. */
    __asm__ volatile("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0"
                     : "+x"(sums), "=&x"(products)
                     : "x"(a), "x"(b));
    return sums;
#elif defined(MS_ISA_NEON)
    const int8x16_t x = (int8x16_t)a, y = (int8x16_t)b;
    const int32x4_t low = vpaddlq_s16(vmull_s8(vget_low_s8(x), vget_low_s8(y)));
    return sums + (ms_bits)vpaddq_s32(low, vpaddlq_s16(vmull_high_s8(x, y)));
#else
    const ms_bits products = (ms_bits)((ms_pairs)a * (ms_pairs)b); /* Each fits in an int16. */
    return sums + (ms_bits)((ms_mask)(products << 16) >> 16) + (ms_bits)((ms_mask)products >> 16);
#endif
}

/* One of the MS_QUAD_WORDS words that `dot` takes each quad as. */
MS_DOT_INLINE ms_bits word_of(ms_bits quads, int word) {
    if (MS_QUAD_WORDS == 1) return quads;
    return (ms_bits)((word ? (ms_pairs)quads : (ms_pairs)((ms_unsigned_pairs)quads << 8)) >> 8);
}

/* 16 bytes from each of as many places, `stride` apart, as a part has room for. */
MS_DOT_INLINE ms_bits load_pieces(const int8_t *from, size_t stride) {
#define MS_PIECE(i) _mm_loadu_si128((const void *)(from + (i) * stride))
#if defined(MS_ISA_AVX512)
    const __m512i low = _mm512_inserti32x4(_mm512_castsi128_si512(MS_PIECE(0)), MS_PIECE(1), 1);
    return (ms_bits)_mm512_inserti32x4(_mm512_inserti32x4(low, MS_PIECE(2), 2), MS_PIECE(3), 3);
#elif defined(MS_ISA_AVX2)
    return (ms_bits)_mm256_inserti128_si256(_mm256_castsi128_si256(MS_PIECE(0)), MS_PIECE(1), 1);
#else
    (void)stride;
    return (ms_bits)part_load(from);
#endif
}

#endif
