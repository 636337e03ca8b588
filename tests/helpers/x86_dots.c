/* Serves x86_dots.py: the product of bytes, with the instructions that this CPU may lack spelled
 * out lane by lane, as Intel's manual defines them. Its sums go straight to the result. */
#include <immintrin.h>
#include <stdint.h>
#include <string.h>

#define LANEWISE(vector, name, a_item, b_item)                                       \
    static vector name(vector sums, vector a, vector b) {                            \
        enum { LANES = sizeof(vector) / 4, DEPTH = 4 / sizeof(a_item) };             \
        uint32_t y[LANES];                                                           \
        a_item left[LANES][DEPTH];                                                   \
        b_item right[LANES][DEPTH];                                                  \
        memcpy(y, &sums, sizeof y), memcpy(left, &a, sizeof a), memcpy(right, &b, sizeof b); \
        for (int lane = 0; lane < LANES; lane++)                                     \
            for (int k = 0; k < DEPTH; k++) y[lane] += left[lane][k] * right[lane][k]; \
        memcpy(&sums, y, sizeof y);                                                  \
        return sums;                                                                 \
    }

LANEWISE(__m256i, quads_of_256, uint8_t, int8_t)
LANEWISE(__m512i, quads_of_512, uint8_t, int8_t)
LANEWISE(__m512i, pairs_of_512, int16_t, int16_t)

static __m512i with_piece(__m512i whole, __m128i piece, int place) {
    memcpy((char *)&whole + 16 * place, &piece, 16);
    return whole;
}

#undef _mm512_inserti32x4
#define _mm512_inserti32x4 with_piece
#define _mm512_castsi128_si512(piece) with_piece((__m512i){0}, piece, 0)
#define _mm512_madd_epi16(a, b) pairs_of_512((__m512i){0}, a, b)
#define _mm512_dpbusd_epi32 quads_of_512
#define _mm256_dpbusd_avx_epi32 quads_of_256
#define target(extension) unused

#include "bytes/units.h"

void MS_NAME(ms_tile_run)(const ms_tile_program *program, void *const *operands, ms_counts *counts,
                          size_t first, size_t count, const void *in, void *out) {
    memcpy((int32_t *)operands[0] + first * MS_LANES, in, count * MS_LANES * sizeof(int32_t));
}

void run(const void *params, void *const *operands, void *scratch, size_t units) {
    run_units(&(ms_call){.params = params, .operands = operands, .scratch = scratch}, 0, units);
}
