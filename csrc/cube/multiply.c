#include "cube/multiply.h"

enum { UNROLL = 4, STREAM_AHEAD = 2048 /* bytes */ };

/* Constant wherever a tile is inlined, so that each gets an inner loop of its own. */
typedef struct {
    ms_arithmetic arithmetic;
    bool lanewise, packs;
    int panels;
} variant;

#define EACH_ROW(r) _Pragma("GCC unroll 10") for (int r = 0; r < height; r++)
#define EACH_PANEL(c) _Pragma("GCC unroll 4") for (int c = 0; c < how.panels; c++)

MS_INLINE ms_part multiply_add(ms_arithmetic arithmetic, ms_part a, ms_part b, ms_part sum) {
    if (arithmetic == MS_WRAPPING) return (ms_part)((ms_bits)a * (ms_bits)b + (ms_bits)sum);
    if (arithmetic == MS_EXACT_PRODUCTS) return a * b + sum;
#if defined(MS_ISA_AVX2)
    /* Given the choice of three forms, GCC moves sums between registers until one spills. */
    __asm__("vfmadd231ps %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
    return sum;
#elif defined(MS_ISA_AVX512)
    __asm__("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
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

typedef ms_vec tile_sums[MS_TILE_ROWS][MS_TILE_PANELS];

/* Where the next k of B lies. */
typedef struct {
    float *packed;
    const uint16_t *unpacked;
    size_t unpacked_panel_stride;
} cursor;

MS_INLINE void step(variant how, int height, tile_sums sums, const float *const *a, size_t k,
                    cursor *from) {
    ms_vec b[MS_TILE_PANELS];
    EACH_PANEL(c) {
        float *packed = from->packed + c * MS_LANES;
        b[c] = how.packs ? ms_load_f16(from->unpacked + c * from->unpacked_panel_stride)
                         : ms_load(packed);
        if (how.packs) ms_store(packed, b[c]);
    }
    from->packed += how.panels * MS_LANES;
    if (how.packs) from->unpacked += MS_LANES;
    EACH_ROW(r) MS_EACH_PART(p) {
        const float *at = a[r] + k;
        const ms_part x = how.lanewise ? part_load(at + p * MS_PART_LANES) : broadcast(at);
        EACH_PANEL(c)
        sums[r][c].part[p] = multiply_add(how.arithmetic, x, b[c].part[p], sums[r][c].part[p]);
    }
}

/* Fetches one of `lines` every few k, and moves on by `pace`. A burst would stall the loads of A. */
MS_INLINE void tile(variant how, int height, const ms_multiplication *job, const ms_row *rows,
                    const uintptr_t *lines, size_t pace) {
    tile_sums sums;
    const float *a[MS_TILE_ROWS];
    cursor b = {job->packed, job->unpacked, job->unpacked_panel_stride};
    EACH_ROW(r) a[r] = job->staged + rows[r].a;
    if (job->resume)
        EACH_ROW(r) EACH_PANEL(c)
        sums[r][c] = ms_load(job->sums + rows[r].sums + c * job->sums_panel_stride);
    else
        EACH_ROW(r) EACH_PANEL(c) sums[r][c] = ms_zero();
    for (const ms_run_of_k *run = job->runs, *last = run + job->run_count; run < last; run++) {
        size_t k = run->a;
        const size_t end = k + (how.lanewise ? 1 : run->depth);
        for (; !how.lanewise && k + UNROLL <= end; k += UNROLL) {
            if (how.packs) {
                EACH_PANEL(c) {
                    const uintptr_t at = (uintptr_t)(b.unpacked + c * b.unpacked_panel_stride);
                    ms_fetch(at + STREAM_AHEAD), ms_fetch(at + STREAM_AHEAD + MS_CACHE_LINE);
                }
            } else {
                ms_fetch(*lines), lines += pace;
            }
#pragma GCC unroll 4
            for (int i = 0; i < UNROLL; i++) step(how, height, sums, a, k + i, &b);
        }
#pragma GCC unroll 1
        for (; k < end; k++) step(how, height, sums, a, k, &b);
    }
    if (job->bias) {
        EACH_PANEL(c) {
            const ms_vec bias = ms_load(job->bias + c * MS_LANES);
            EACH_ROW(r) MS_EACH_PART(p) {
                sums[r][c].part[p] = add(how.arithmetic, sums[r][c].part[p], bias.part[p]);
            }
        }
    }
    float *const memory = job->sums;
    const size_t stride = job->sums_panel_stride;
    EACH_ROW(r) {
        float *const to = memory + rows[r].sums;
        EACH_PANEL(c) ms_store(to + c * stride, sums[r][c]);
    }
}

MS_INLINE void tile_of(variant how, size_t height, const ms_multiplication *job, const ms_row *rows,
                       const uintptr_t *lines, size_t pace) {
#define HEIGHT(n)                                                            \
    case n:                                                                  \
        if (n <= MS_TILE_ROWS && n <= MS_ROWS_FOR(how.panels))               \
            tile(how, n, job, rows, lines, pace);                            \
        break
    switch (height) {
        HEIGHT(1);
        HEIGHT(2);
        HEIGHT(3);
        HEIGHT(4);
        HEIGHT(5);
        HEIGHT(6);
        HEIGHT(7);
        HEIGHT(8);
        HEIGHT(9);
        HEIGHT(10);
    }
}

/* Tiles differ by at most one row, as a short last tile would wait on its own sums. */
MS_INLINE void tiles(ms_arithmetic arithmetic, bool lanewise, int panels,
                     const ms_multiplication *job) {
    const size_t count = (job->row_count + MS_ROWS_FOR(panels) - 1) / MS_ROWS_FOR(panels);
    const size_t least = job->row_count / count, taller = job->row_count % count;
    const size_t packing = arithmetic != MS_WRAPPING && !lanewise && job->unpacked;
    /* What the tiles cannot fetch as they go is fetched between them. */
    const size_t within = lanewise ? 0 : job->depth / UNROLL, fetching = count - packing;
    const size_t share = fetching ? (job->upcoming_count + fetching - 1) / fetching : 0;
    const size_t between = share > within ? share - within : 0;
    const uintptr_t *line = job->upcoming, *const end = line + job->upcoming_count;
    const uintptr_t idle = (uintptr_t)job->packed;
    const ms_row *rows = job->rows;
    for (size_t i = 0; i < count; i++) {
        const size_t height = least + (i < taller);
        if (i < packing) {
            tile_of((variant){arithmetic, false, true, panels}, height, job, rows, NULL, 0);
        } else {
            for (size_t j = 0; j < between && line < end; j++) ms_fetch(*line++);
            if (line < end && (size_t)(end - line) < within && job->upcoming_count >= within)
                line = end - within;
            const bool fetches = (size_t)(end - line) >= within;
            tile_of((variant){arithmetic, lanewise, false, panels}, height, job, rows,
                    fetches ? line : &idle, fetches);
            if (fetches) line += within;
        }
        rows += height;
    }
}

/* Only the portable set may lack a fused instruction, and so gains by doing without. */
MS_INLINE void float_tiles(bool lanewise, int panels, const ms_multiplication *job) {
#if defined(MS_ISA_PORTABLE)
    if (job->arithmetic == MS_EXACT_PRODUCTS) {
        tiles(MS_EXACT_PRODUCTS, lanewise, panels, job);
        return;
    }
#endif
    tiles(MS_FUSED, lanewise, panels, job);
}

void MS_NAME(ms_multiply)(const ms_multiplication *job) {
    if (job->arithmetic == MS_WRAPPING) tiles(MS_WRAPPING, false, 1, job);
    else if (job->lanewise) float_tiles(true, 1, job);
#if defined(MS_ISA_AVX512)
    else if (job->panels == 4) float_tiles(false, 4, job);
    else if (job->panels == 3) float_tiles(false, 3, job);
    else if (job->panels == 2) float_tiles(false, 2, job);
#endif
    else float_tiles(false, 1, job);
}
