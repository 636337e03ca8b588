/* Turning 16 rows of 8 two-byte items into 8 rows of 16. */
#ifndef MS_CUBE_TRANSPOSE_H
#define MS_CUBE_TRANSPOSE_H

#include "simd/simd.h"

enum { MS_TRANSPOSED_ROWS = 8 };

/* Interleaving works within 128 bits, so a wider register turns two 8 x 8 squares at once. */
#if defined(MS_ISA_AVX2) || defined(MS_ISA_AVX512)
typedef __m256i squares;
#define zip_low _mm256_unpacklo_epi16
#define zip_high _mm256_unpackhi_epi16

MS_INLINE squares load_squares(const char *row, size_t stride) {
    const __m128i first = _mm_loadu_si128((const void *)row);
    const __m128i second = _mm_loadu_si128((const void *)(row + 8 * stride));
    return _mm256_inserti128_si256(_mm256_castsi128_si256(first), second, 1);
}
#else
typedef uint16_t squares __attribute__((vector_size(16)));
#define zip_low(a, b) MS_SHUFFLE(squares, a, b, 0, 8, 1, 9, 2, 10, 3, 11)
#define zip_high(a, b) MS_SHUFFLE(squares, a, b, 4, 12, 5, 13, 6, 14, 7, 15)

MS_INLINE squares load_squares(const char *row, size_t stride) {
    (void)stride;
    squares items;
    memcpy(&items, row, sizeof items);
    return items;
}
#endif

typedef squares unaligned_squares __attribute__((aligned(2), may_alias));

#define EACH(i, count) _Pragma("GCC unroll 8") for (size_t i = 0; i < (count); i++)

MS_INLINE void riffle(const squares from[8], squares to[8]) {
    EACH(i, 4) {
        to[2 * i] = zip_low(from[i], from[i + 4]);
        to[2 * i + 1] = zip_high(from[i], from[i + 4]);
    }
}

/* Three perfect shuffles transpose a square of side 8. */
MS_INLINE void transpose_halves(const char *from, size_t stride, uint16_t *to) {
    for (size_t lane = 0; lane < MS_LANES; lane += sizeof(squares) / 2) {
        squares even[8], odd[8];
        EACH(i, 8) even[i] = load_squares(from + (lane + i) * stride, stride);
        riffle(even, odd);
        riffle(odd, even);
        riffle(even, odd);
        EACH(i, 8) *(unaligned_squares *)(to + i * MS_LANES + lane) = odd[i];
    }
}

/* The first `rows` rows, at least, of the transpose of 16 x 16 items that lie together. */
MS_INLINE void transpose_tile(const uint16_t *from, size_t rows, uint16_t *to) {
#if defined(MS_ISA_AVX512)
    /* Three perfect shuffles move pairs of items, and a last one parts the pairs. */
    static const uint16_t parted[32] = {0, 16, 2, 18, 4, 20, 6, 22, 8, 24, 10, 26, 12, 28, 14, 30,
                                        1, 17, 3, 19, 5, 21, 7, 23, 9, 25, 11, 27, 13, 29, 15, 31};
    const __m512i low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 8, 24, 9, 25, 10, 26, 11, 27);
    const __m512i high = _mm512_add_epi32(low, _mm512_set1_epi32(4));
    __m512i pairs[8], mixed[8];
    EACH(i, 8) pairs[i] = _mm512_loadu_si512(from + 2 * i * MS_LANES);
    EACH(round, 3) {
        EACH(i, 4) {
            mixed[2 * i] = _mm512_permutex2var_epi32(pairs[i], low, pairs[i + 4]);
            mixed[2 * i + 1] = _mm512_permutex2var_epi32(pairs[i], high, pairs[i + 4]);
        }
        EACH(i, 8) pairs[i] = mixed[i];
    }
    EACH(i, 8)
    _mm512_storeu_si512(to + 2 * i * MS_LANES,
                        _mm512_permutexvar_epi16(_mm512_loadu_si512(parted), pairs[i]));
    (void)rows;
#else
    for (size_t k = 0; k < rows; k += MS_TRANSPOSED_ROWS)
        transpose_halves((const char *)(from + k), 2 * MS_LANES, to + k * MS_LANES);
#endif
}

#endif
