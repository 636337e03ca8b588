#include "cube/multiply.h"

enum { UNROLL = 4, STREAM_AHEAD = 2048 /* bytes */ };

/* Constant wherever a tile is inlined, so that each gets an inner loop of its own. */
typedef struct {
    ms_arithmetic arithmetic;
    bool lanewise, packs;
} variant;

#define EACH_ROW(r) _Pragma("GCC unroll 10") for (int r = 0; r < height; r++)

MS_INLINE ms_part multiply_add(ms_arithmetic arithmetic, ms_part a, ms_part b, ms_part sum) {
    if (arithmetic == MS_WRAPPING) return (ms_part)((ms_bits)a * (ms_bits)b + (ms_bits)sum);
    if (arithmetic == MS_EXACT_PRODUCTS) return a * b + sum;
#if defined(MS_ISA_AVX2)
    /* Given the choice of three forms, GCC moves sums between registers until one spills. */
    __asm__("vfmadd231ps %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
    return sum;
#else
    return part_fma(a, b, sum);
#endif
}

MS_INLINE ms_part add(ms_arithmetic arithmetic, ms_part a, ms_part b) {
    return arithmetic == MS_WRAPPING ? (ms_part)((ms_bits)a + (ms_bits)b) : a + b;
}

/* By its bits, since the value may be an integer. */
MS_INLINE ms_part broadcast(const float *from) {
    uint32_t bits;
    memcpy(&bits, from, sizeof bits);
    return (ms_part)((ms_bits){0} + bits);
}

MS_INLINE void step(variant how, int height, ms_vec *sums, const float *const *a, size_t k,
                    float *packed, const uint16_t *unpacked) {
    const ms_vec b = how.packs ? ms_load_f16(unpacked) : ms_load(packed);
    if (how.packs) ms_store(packed, b);
    EACH_ROW(r) MS_EACH_PART(p) {
        const float *at = a[r] + k;
        const ms_part x = how.lanewise ? part_load(at + p * MS_PART_LANES) : broadcast(at);
        sums[r].part[p] = multiply_add(how.arithmetic, x, b.part[p], sums[r].part[p]);
    }
}

MS_INLINE void tile(variant how, int height, const ms_multiplication *job, const ms_row *rows) {
    ms_vec sums[MS_TILE_ROWS];
    const float *a[MS_TILE_ROWS];
    const uint16_t *unpacked = job->unpacked;
    float *packed = job->packed, *const memory = job->sums;
    EACH_ROW(r) a[r] = job->staged + rows[r].a;
    if (job->resume)
        EACH_ROW(r) sums[r] = ms_load(memory + rows[r].sums);
    else
        EACH_ROW(r) sums[r] = ms_zero();
    for (const ms_run_of_k *run = job->runs, *last = run + job->run_count; run < last; run++) {
        size_t k = run->a;
        const size_t end = k + (how.lanewise ? 1 : run->depth);
        for (; !how.lanewise && k + UNROLL <= end; k += UNROLL) {
            if (how.packs) ms_fetch(unpacked, STREAM_AHEAD), ms_fetch(unpacked, STREAM_AHEAD + MS_CACHE_LINE);
#pragma GCC unroll 4
            for (int i = 0; i < UNROLL; i++, packed += MS_LANES, unpacked += how.packs * MS_LANES)
                step(how, height, sums, a, k + i, packed, unpacked);
        }
#pragma GCC unroll 1
        for (; k < end; k++, packed += MS_LANES, unpacked += how.packs * MS_LANES)
            step(how, height, sums, a, k, packed, unpacked);
    }
    if (job->bias) {
        const ms_vec bias = ms_load(job->bias);
        EACH_ROW(r) MS_EACH_PART(p) {
            sums[r].part[p] = add(how.arithmetic, sums[r].part[p], bias.part[p]);
        }
    }
    EACH_ROW(r) ms_store(memory + rows[r].sums, sums[r]);
}

MS_INLINE void tile_of(variant how, size_t height, const ms_multiplication *job,
                       const ms_row *rows) {
#define HEIGHT(n) \
    case n: tile(how, n, job, rows); break
    switch (height) {
        HEIGHT(1);
        HEIGHT(2);
#if MS_TILE_ROWS > 2
        HEIGHT(3);
        HEIGHT(4);
        HEIGHT(5);
        HEIGHT(6);
#endif
#if MS_TILE_ROWS > 6
        HEIGHT(7);
        HEIGHT(8);
        HEIGHT(9);
        HEIGHT(10);
#endif
    }
}

/* Tiles differ by at most one row, as a short last tile would wait on its own sums. */
MS_INLINE void tiles(ms_arithmetic arithmetic, bool lanewise, const ms_multiplication *job) {
    const size_t count = (job->row_count + MS_TILE_ROWS - 1) / MS_TILE_ROWS;
    const size_t least = job->row_count / count, taller = job->row_count % count;
    const size_t packing = arithmetic != MS_WRAPPING && !lanewise && job->unpacked;
    const size_t fetches = count > packing ? (job->next_count + count - 1) / (count - packing) : 0;
    const ms_row *rows = job->rows;
    for (size_t i = 0; i < count; i++) {
        const size_t height = least + (i < taller);
        if (i < packing) {
            tile_of((variant){arithmetic, false, true}, height, job, rows);
        } else {
            ms_fetch_next(job, (i - packing) * fetches, fetches);
            tile_of((variant){arithmetic, lanewise, false}, height, job, rows);
        }
        rows += height;
    }
}

/* Only the portable set may lack a fused instruction, and so gains by doing without. */
MS_INLINE void float_tiles(bool lanewise, const ms_multiplication *job) {
#if defined(MS_ISA_PORTABLE)
    if (job->arithmetic == MS_EXACT_PRODUCTS) {
        tiles(MS_EXACT_PRODUCTS, lanewise, job);
        return;
    }
#endif
    tiles(MS_FUSED, lanewise, job);
}

void MS_NAME(ms_multiply)(const ms_multiplication *job) {
    if (job->arithmetic == MS_WRAPPING)
        tiles(MS_WRAPPING, false, job);
    else if (job->lanewise)
        float_tiles(true, job);
    else
        float_tiles(false, job);
}
