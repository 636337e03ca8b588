#include "cube/multiply.h"

enum { UNROLL = MS_DEPTH_PER_FETCH, MOST_PACE = 2 * UNROLL, STREAM_AHEAD = 48 /* k */ };
enum { TALLEST = 8 };

typedef enum { PACKED, PACKING, STREAMED } b_form;

/* Constant wherever a tile is inlined, so that each gets an inner loop of its own. */
typedef struct {
    ms_arithmetic arithmetic;
    b_form b;
    int parts, panels;
} variant;

/* A tile of half panels has the registers for more rows. */
#define MOST_ROWS(how) ((how).parts < MS_PARTS ? (size_t)TALLEST : MS_ROWS_FOR((how).panels))

#define EACH_ROW(r) _Pragma("GCC unroll 8") for (int r = 0; r < height; r++)
#define EACH_PANEL(c) _Pragma("GCC unroll 4") for (int c = 0; c < how.panels; c++)
#define EACH_PART(p) _Pragma("GCC unroll 4") for (int p = 0; p < how.parts; p++)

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

MS_INLINE ms_part broadcast(variant how, const float *from) {
    if (how.arithmetic != MS_WRAPPING) return part_splat(*from);
    uint32_t bits;
    memcpy(&bits, from, sizeof bits);
    return (ms_part)((ms_bits){0} + bits);
}

typedef ms_vec tile_sums[TALLEST][MS_STREAMED_PANELS];

/* Where the next k of B lies. */
typedef struct {
    float *packed;
    const uint16_t *unpacked;
    size_t unpacked_panel_stride;
} cursor;

MS_INLINE void step(variant how, int height, tile_sums sums, const float *const *a, size_t k,
                    cursor *from) {
    if (how.panels > MS_TILE_PANELS) { /* Registers hold A's few values, but no whole row of B. */
        ms_part x[TALLEST];
        EACH_ROW(r) x[r] = broadcast(how, a[r] + k);
        EACH_PANEL(c) EACH_PART(p) {
            const ms_part b =
                part_load_f16(from->unpacked + c * from->unpacked_panel_stride + p * MS_PART_LANES);
            EACH_ROW(r)
            sums[r][c].part[p] = multiply_add(how.arithmetic, x[r], b, sums[r][c].part[p]);
        }
        from->unpacked += MS_LANES;
        return;
    }
    ms_vec b[MS_STREAMED_PANELS];
    EACH_PANEL(c) {
        float *packed = from->packed + c * MS_LANES;
        b[c] = how.b == PACKED ? ms_load(packed)
                               : ms_load_f16(from->unpacked + c * from->unpacked_panel_stride);
        if (how.b == PACKING) ms_store(packed, b[c]);
    }
    if (how.b != STREAMED) from->packed += how.panels * MS_LANES;
    if (how.b != PACKED) from->unpacked += MS_LANES;
    EACH_ROW(r) EACH_PART(p) {
        const ms_part x = broadcast(how, a[r] + k);
        EACH_PANEL(c)
            sums[r][c].part[p] = multiply_add(how.arithmetic, x, b[c].part[p], sums[r][c].part[p]);
    }
}

/* Near their end, streams go on to the panels that the next tile most likely takes. */
MS_INLINE void fetch_streams(variant how, const cursor *b, const uint16_t *turn) {
    const size_t stride = b->unpacked_panel_stride * sizeof(uint16_t);
    const uintptr_t ahead = (uintptr_t)b->unpacked + STREAM_AHEAD * MS_LANES * sizeof(uint16_t) +
                            (b->unpacked < turn ? 0 : (how.panels - 1) * stride);
    EACH_PANEL(c) {
        __builtin_prefetch((const void *)(ahead + c * stride));
        __builtin_prefetch((const void *)(ahead + c * stride + MS_CACHE_LINE));
    }
}

MS_INLINE void accumulate(variant how, int height, tile_sums sums, const ms_multiplication *job,
                          const ms_row *rows, ms_lines lines, size_t pace) {
    const float *a[TALLEST];
    const size_t near = job->depth > STREAM_AHEAD ? job->depth - STREAM_AHEAD : 0;
    const uint16_t *const turn = how.b == STREAMED ? job->unpacked + near * MS_LANES : NULL;
    cursor b = {job->packed, job->unpacked, job->unpacked_panel_stride};
    EACH_ROW(r) a[r] = job->staged + rows[r].a;
    for (const ms_run_of_k *run = job->runs, *last = run + job->run_count; run < last; run++) {
        size_t k = run->a;
        const size_t end = k + run->depth;
        for (; k + UNROLL <= end; k += UNROLL) {
            /* Else the compiler keeps several counters, and spills. */
            __asm__("" : "+r"(k));
            if (how.b == STREAMED) {
                fetch_streams(how, &b, turn);
            } else if (__builtin_expect(lines.next < lines.end, 0)) {
                /* A few at a time: a burst would stall the loads of A. */
                size_t i = 0;
                _Pragma("GCC unroll 1") do ms_fetch(*lines.next++);
                while (++i < pace && lines.next < lines.end);
            }
#pragma GCC unroll 4
            for (int i = 0; i < UNROLL; i++) step(how, height, sums, a, k + i, &b);
        }
#pragma GCC unroll 1
        for (; k < end; k++) step(how, height, sums, a, k, &b);
    }
}

MS_INLINE void tile(variant how, int height, const ms_multiplication *job, const ms_row *rows,
                    ms_lines lines, size_t pace) {
    tile_sums sums;
    const bool in_floats = how.arithmetic == MS_SMALL_INTEGERS;
    EACH_ROW(r) EACH_PANEL(c) sums[r][c] = ms_zero();
    if (job->resume && !in_floats) EACH_ROW(r) EACH_PANEL(c) {
        const float *earlier = job->sums + rows[r].sums + c * job->sums_panel_stride;
        EACH_PART(p) sums[r][c].part[p] = part_load(earlier + p * MS_PART_LANES);
    }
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
                       ms_lines lines, size_t pace) {
#define HEIGHT(n)                                                      \
    case n:                                                            \
        if (n <= MOST_ROWS(how)) tile(how, n, job, rows, lines, pace); \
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
                           ms_lines lines, size_t pace);

#define TILE(name, ...)                                                               \
    static void name(size_t height, const ms_multiplication *job, const ms_row *rows, \
                     ms_lines lines, size_t pace) {                                   \
        tile_of((variant){__VA_ARGS__}, height, job, rows, lines, pace);              \
    }
#define FOUR_TILES(name, ...)                                                     \
    TILE(name##_1, __VA_ARGS__, 1) TILE(name##_2, __VA_ARGS__, 2)                 \
    TILE(name##_3, __VA_ARGS__, 3) TILE(name##_4, __VA_ARGS__, 4)                 \
    static tile_function *const name[] = {name##_1, name##_2, name##_3, name##_4};
#if defined(MS_ISA_AVX512)
#define TILES FOUR_TILES
#else
#define TILES(name, ...) \
    TILE(name##_1, __VA_ARGS__, 1) static tile_function *const name[] = {name##_1};
#endif

/* Only the portable set may lack a fused instruction, and so gains by doing without. */
#if defined(MS_ISA_PORTABLE)
#define FOR_HALVES MS_EXACT_PRODUCTS
TILE(packed_halves, FOR_HALVES, PACKED, MS_PARTS, 1)
#else
#define FOR_HALVES MS_FUSED
#endif
FOUR_TILES(streamed_halves, FOR_HALVES, STREAMED, MS_PARTS)
TILES(packing_halves, FOR_HALVES, PACKING, MS_PARTS)
TILES(packed_floats, MS_FUSED, PACKED, MS_PARTS)
TILES(packed_bytes, MS_SMALL_INTEGERS, PACKED, MS_PARTS)
TILE(packed_integers, MS_WRAPPING, PACKED, MS_PARTS, 1)
#if defined(MS_ISA_AVX2) || defined(MS_ISA_NEON)
TILE(half_panel, MS_FUSED, PACKED, MS_PARTS / 2, 1)
#endif

typedef struct {
    tile_function *multiply;
    size_t rows;
} tiling;

static tiling choose_tile(const ms_multiplication *job) {
    const size_t rows = MS_ROWS_FOR(job->panels);
    if (job->arithmetic == MS_WRAPPING) return (tiling){packed_integers, rows};
    if (job->arithmetic == MS_SMALL_INTEGERS) return (tiling){packed_bytes[job->panels - 1], rows};
#if defined(MS_ISA_PORTABLE)
    if (job->arithmetic == MS_EXACT_PRODUCTS) return (tiling){packed_halves, rows};
#endif
#if defined(MS_ISA_AVX2) || defined(MS_ISA_NEON)
    if (job->half) return (tiling){half_panel, TALLEST};
#endif
    return (tiling){packed_floats[job->panels - 1], rows};
}

static size_t ceil_div(size_t a, size_t b) { return b ? (a + b - 1) / b : 0; }

/* Tiles differ by at most one row, as a short last tile would wait on its own sums. */
void MS_NAME(ms_multiply)(const ms_multiplication *job) {
    if (job->unpacked && ms_streams(job->row_count, job->panels)) {
        streamed_halves[job->panels - 1](job->row_count, job, job->rows, (ms_lines){0}, 0);
        return;
    }
    const tiling tiles = choose_tile(job);
    /* A tile that packs has whole panels, and so may be the shorter kind. */
    const size_t packing = job->unpacked != NULL, usual = MS_ROWS_FOR(job->panels);
    const size_t apart = packing && tiles.rows > usual, shared = job->row_count - apart * usual;
    const size_t even = ceil_div(shared, tiles.rows), count = apart + even;
    const size_t least = shared / even, taller = apart + shared % even;
    const size_t share = ceil_div(job->upcoming_count, count);
    const size_t turns = job->depth / UNROLL;
    const size_t wanted = ceil_div(share, turns), pace = wanted < MOST_PACE ? wanted : MOST_PACE;
    /* What the tiles cannot fetch as they go is fetched between them. */
    const size_t within = share < pace * turns ? share : pace * turns, between = share - within;
    uintptr_t *line = job->upcoming, *const end = line + job->upcoming_count;
    ms_lines claimed = job->claimed;
    const size_t claims = ceil_div(claimed.end - claimed.next, count);
    const ms_row *rows = job->rows;
    for (size_t i = 0; i < count; i++) {
        const size_t height = i < apart ? usual : least + (i < taller);
        tile_function *multiply = i < packing ? packing_halves[job->panels - 1] : tiles.multiply;
        for (size_t j = 0; j < between && line < end; j++) ms_fetch(*line++);
        for (size_t j = 0; j < claims && claimed.next < claimed.end; j++)
            __builtin_prefetch((const void *)*claimed.next++, 1);
        const ms_lines lines = {line, (size_t)(end - line) > within ? line + within : end};
        multiply(height, job, rows, lines, pace);
        line = lines.end;
        rows += height;
    }
}
