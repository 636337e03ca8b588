#include "cube/multiply.h"

enum { UNROLL = MS_DEPTH_PER_FETCH, MOST_PACE = 2 * UNROLL, STREAM_AHEAD = 2048 /* bytes */ };

/* Constant wherever a tile is inlined, so that each gets an inner loop of its own. */
typedef struct {
    ms_arithmetic arithmetic;
    bool lanewise, packs;
    int panels;
} variant;

#define EACH_ROW(r) _Pragma("GCC unroll 8") for (int r = 0; r < height; r++)
#define EACH_PANEL(c) _Pragma("GCC unroll 4") for (int c = 0; c < how.panels; c++)

MS_INLINE ms_part multiply_add(ms_arithmetic arithmetic, ms_part a, ms_part b, ms_part sum) {
    if (arithmetic == MS_WRAPPING) return (ms_part)((ms_bits)a * (ms_bits)b + (ms_bits)sum);
#if defined(MS_ISA_PORTABLE)
    if (arithmetic != MS_FUSED) return a * b + sum;
#endif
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

MS_INLINE ms_vec add(ms_arithmetic arithmetic, ms_vec a, ms_vec b) {
    if (arithmetic != MS_WRAPPING && arithmetic != MS_SMALL_INTEGERS) return ms_add(a, b);
    MS_PARTWISE((ms_part)((ms_bits)a.part[p] + (ms_bits)b.part[p]));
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

MS_INLINE void accumulate(variant how, int height, tile_sums sums, const ms_multiplication *job,
                          const ms_row *rows, const uintptr_t *lines, size_t pace) {
    const float *a[MS_TILE_ROWS];
    cursor b = {job->packed, job->unpacked, job->unpacked_panel_stride};
    EACH_ROW(r) a[r] = job->staged + rows[r].a;
    for (const ms_run_of_k *run = job->runs, *last = run + job->run_count; run < last; run++) {
        size_t k = run->a;
        const size_t end = k + (how.lanewise ? 1 : run->depth);
        for (; !how.lanewise && k + UNROLL <= end; k += UNROLL) {
            /* Else the compiler keeps several counters, and spills. */
            if (MS_TILES_FETCH) __asm__("" : "+r"(k));
            if (MS_TILES_FETCH) {
                ms_fetch(*lines++); /* A few at a time: a burst would stall the loads of A. */
                if (__builtin_expect(pace > 1, 0))
                    _Pragma("GCC unroll 1") for (size_t i = 1; i < pace; i++) ms_fetch(*lines++);
            } else if (how.packs) {
                const uintptr_t ahead = (uintptr_t)b.unpacked + STREAM_AHEAD;
                ms_fetch(ahead), ms_fetch(ahead + MS_CACHE_LINE);
            }
#pragma GCC unroll 4
            for (int i = 0; i < UNROLL; i++) step(how, height, sums, a, k + i, &b);
        }
#pragma GCC unroll 1
        for (; k < end; k++) step(how, height, sums, a, k, &b);
    }
}

MS_INLINE void tile(variant how, int height, const ms_multiplication *job, const ms_row *rows,
                    const uintptr_t *lines, size_t pace) {
    tile_sums sums;
    const bool in_floats = how.arithmetic == MS_SMALL_INTEGERS;
    if (job->resume && !in_floats)
        EACH_ROW(r) EACH_PANEL(c)
            sums[r][c] = ms_load(job->sums + rows[r].sums + c * job->sums_panel_stride);
    else
        EACH_ROW(r) EACH_PANEL(c) sums[r][c] = ms_zero();
    accumulate(how, height, sums, job, rows, lines, pace);
    __asm__("" : "+r"(job), "+r"(rows)); /* Reading these again is cheaper than keeping them. */
    float *const memory = job->sums;
    const size_t stride = job->sums_panel_stride;
    if (in_floats) {
        EACH_ROW(r) EACH_PANEL(c) MS_EACH_PART(p) {
            sums[r][c].part[p] = (ms_part)__builtin_convertvector(sums[r][c].part[p], ms_mask);
        }
        if (job->resume) EACH_ROW(r) EACH_PANEL(c) {
            const ms_vec earlier = ms_load(memory + rows[r].sums + c * stride);
            sums[r][c] = add(how.arithmetic, sums[r][c], earlier);
        }
    }
    if (job->bias) {
        EACH_PANEL(c) {
            const ms_vec bias = ms_load(job->bias + c * MS_LANES);
            EACH_ROW(r) sums[r][c] = add(how.arithmetic, sums[r][c], bias);
        }
    }
    EACH_ROW(r) {
        float *const to = memory + rows[r].sums;
        EACH_PANEL(c) ms_store(to + c * stride, sums[r][c]);
    }
}

MS_INLINE void tile_of(variant how, size_t height, const ms_multiplication *job, const ms_row *rows,
                       const uintptr_t *lines, size_t pace) {
#define HEIGHT(n)                                              \
    case n:                                                    \
        if (n <= MS_TILE_ROWS && n <= MS_ROWS_FOR(how.panels)) \
            tile(how, n, job, rows, lines, pace);              \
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
    }
}

/* Each variant is a function, so that the loop over tiles takes none of its registers. */
typedef void tile_function(size_t height, const ms_multiplication *job, const ms_row *rows,
                           const uintptr_t *lines, size_t pace);

#define TILE(name, ...)                                                               \
    static void name(size_t height, const ms_multiplication *job, const ms_row *rows, \
                     const uintptr_t *lines, size_t pace) {                           \
        tile_of((variant){__VA_ARGS__}, height, job, rows, lines, pace);              \
    }
#if defined(MS_ISA_AVX512)
#define TILES(name, ...)                                                          \
    TILE(name##_1, __VA_ARGS__, 1) TILE(name##_2, __VA_ARGS__, 2)                 \
    TILE(name##_3, __VA_ARGS__, 3) TILE(name##_4, __VA_ARGS__, 4)                 \
    static tile_function *const name[] = {name##_1, name##_2, name##_3, name##_4};
#else
#define TILES(name, ...) \
    TILE(name##_1, __VA_ARGS__, 1) static tile_function *const name[] = {name##_1};
#endif

/* Only the portable set may lack a fused instruction, and so gains by doing without. */
#if defined(MS_ISA_PORTABLE)
#define FOR_HALVES MS_EXACT_PRODUCTS
TILE(lanewise_halves, FOR_HALVES, true, false, 1)
TILE(packed_halves, FOR_HALVES, false, false, 1)
#else
#define FOR_HALVES MS_FUSED
#endif
TILES(packing_halves, FOR_HALVES, false, true)
TILES(packed_floats, MS_FUSED, false, false)
TILES(packed_bytes, MS_SMALL_INTEGERS, false, false)
TILE(packed_integers, MS_WRAPPING, false, false, 1)
TILE(lanewise_floats, MS_FUSED, true, false, 1)

static tile_function *choose_tile(const ms_multiplication *job) {
    if (job->arithmetic == MS_WRAPPING) return packed_integers;
    if (job->arithmetic == MS_SMALL_INTEGERS) return packed_bytes[job->panels - 1];
#if defined(MS_ISA_PORTABLE)
    if (job->arithmetic == MS_EXACT_PRODUCTS)
        return job->lanewise ? lanewise_halves : packed_halves;
#endif
    return job->lanewise ? lanewise_floats : packed_floats[job->panels - 1];
}

static size_t ceil_div(size_t a, size_t b) { return b ? (a + b - 1) / b : 0; }

/* Tiles differ by at most one row, as a short last tile would wait on its own sums. */
void MS_NAME(ms_multiply)(const ms_multiplication *job) {
    tile_function *const multiply = choose_tile(job);
    const size_t count = ceil_div(job->row_count, MS_ROWS_FOR(job->panels));
    const size_t least = job->row_count / count, taller = job->row_count % count;
    /* Narrow tiles that pack fetch their own stream. */
    const size_t packing = job->unpacked != NULL, first_fetching = MS_TILES_FETCH ? 0 : packing;
    const size_t share = ceil_div(job->upcoming_count, count - first_fetching);
    const size_t turns = MS_TILES_FETCH && !job->lanewise ? job->depth / UNROLL : 0;
    const size_t wanted = ceil_div(share, turns);
    const size_t pace = wanted < 1 ? 1 : wanted < MOST_PACE ? wanted : MOST_PACE;
    /* What the tiles cannot fetch as they go is fetched between them. */
    const size_t within = pace * turns, between = share > within ? share - within : 0;
    uintptr_t *line = job->upcoming, *const end = line + job->upcoming_count;
    for (size_t i = 0; i < within; i++) end[i] = (uintptr_t)job;
    const ms_row *rows = job->rows;
    for (size_t i = 0; i < count; i++) {
        const size_t height = least + (i < taller);
        for (size_t j = 0; i >= first_fetching && j < between && line < end; j++) ms_fetch(*line++);
        (i < packing ? packing_halves[job->panels - 1] : multiply)(height, job, rows, line, pace);
        line = (size_t)(end - line) > within ? line + within : end;
        rows += height;
    }
}
