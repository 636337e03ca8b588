#include "cube/sums.h"

#include "cube/terms.h"
#include "vector/rounding.h"

typedef enum { VECTORS, PIXELS, COLUMNS } pairing;

/* Constant wherever a tile is inlined. A `step` of 0 is the job's. */
typedef struct {
    pairing pairing;
    int parts;
    size_t step;
} variant;

#if defined(MS_ISA_AVX512) || defined(MS_ISA_NEON)
enum { REGISTERS = 32 };
#else
enum { REGISTERS = 16 };
#endif
enum { MOST_WIDTH = 14, MOST_PARTS = 4 };

/* Results whose sums leave registers for the weights, and for a broadcast value of A. */
MS_INLINE int widest(variant how) {
    const int fitting = (REGISTERS - how.parts - (how.pairing == COLUMNS)) / how.parts;
    const int most = how.step ? MOST_WIDTH : 8; /* Each takes an integer register. */
    return fitting < most ? fitting : most;
}

#define EACH_RESULT(r) _Pragma("GCC unroll 14") for (int r = 0; r < width; r++)
#define EACH_PART(p) _Pragma("GCC unroll 4") for (int p = 0; p < how.parts; p++)

#define SETTLE(mode)            \
    EACH_RESULT(r) EACH_PART(p) \
    sums[r][p] = part_settle(sums[r][p], (ms_narrowing){MS_FLOAT16, mode, narrowing.ceiling})

MS_INLINE size_t place(int part, size_t panel_stride) {
    return part / MS_PARTS * panel_stride + part % MS_PARTS * MS_PART_LANES;
}

MS_INLINE ms_part weight_at(variant how, const float *weights, int part, size_t panel_stride) {
    return how.pairing == PIXELS ? part_splat(*weights)
                                 : part_load(weights + place(part, panel_stride));
}

MS_INLINE void tile(variant how, int width, const ms_row_of_sums *job, const float *staged,
                    size_t at) {
    const size_t step = how.step ? how.step : job->step, stride = job->weights_panel_stride;
    ms_part sums[MOST_WIDTH][MOST_PARTS], w[MOST_PARTS];
    EACH_RESULT(r) EACH_PART(p) sums[r][p] = part_splat(0.0f);
    const float *weights = job->weights;
#if MS_PARTS < 4 /* Elsewhere a term is long enough. */
#pragma GCC unroll 2
#endif
    for (const size_t *offset = job->offsets, *end = offset + job->terms; offset < end; offset++) {
        const float *a = staged + *offset;
        __asm__("" : "+r"(a)); /* Else each sum gets an address of its own. */
        EACH_PART(p) w[p] = weight_at(how, weights, p, stride);
        weights += MS_LANES;
        EACH_RESULT(r) EACH_PART(p) {
            const ms_part x = how.pairing == COLUMNS ? part_splat(a[r * step])
                                                     : part_load(a + r * step + p * MS_PART_LANES);
            sums[r][p] = part_add_term(job->exact, x, w[p], sums[r][p]);
        }
    }
    if (job->bias) EACH_PART(p) {
        const ms_part bias = weight_at(how, job->bias, p, stride);
        EACH_RESULT(r) sums[r][p] += bias;
    }
    const size_t sums_step = job->sums_step, sums_stride = job->sums_panel_stride;
    if (how.pairing == PIXELS || !job->results) {
        float *to = job->sums + at;
        EACH_RESULT(r) {
            EACH_PART(p) part_store(to + place(p, sums_stride), sums[r][p]);
            to += sums_step;
        }
        return;
    }
    const ms_narrowing narrowing = job->narrowing;
    if (narrowing.mode == MS_RECTIFY) SETTLE(MS_RECTIFY);
    else if (narrowing.mode == MS_SATURATE) SETTLE(MS_SATURATE);
    else SETTLE(MS_IEEE);
    uint16_t *to = job->results + at;
    const size_t ahead = job->ahead * sizeof *to;
    EACH_RESULT(r) {
        EACH_PART(p) {
            uint16_t *const part = to + place(p, sums_stride);
            if (r % 2 == 0 && p % MS_PARTS == 0)
                __builtin_prefetch((const void *)((uintptr_t)part + ahead), 1);
            part_store_f16(part, sums[r][p]);
        }
        to += sums_step;
    }
}

/* A few at a time, as a burst would stall the loads of A. */
MS_INLINE void fetch_some(ms_lines *list, int count, int writes) {
    const uintptr_t *line = list->next;
    if (line >= list->end) return;
    list->next += ms_min(count, list->end - line);
#pragma GCC unroll 1
    for (const uintptr_t *end = list->next; line < end; line++)
        writes ? __builtin_prefetch((const void *)*line, 1, 2) : ms_fetch(*line);
}

/* Tiles differ by at most one result, as a short last tile would wait on its own sums. */
MS_INLINE void sum_row(variant how, const ms_row_of_sums *job) {
    const uint32_t count = job->count, tiles = (count + widest(how) - 1) / widest(how);
    const uint32_t narrowest = count / tiles, wider = count % tiles;
    /* A line holds two vectors of float16 results, or two pixels. */
    const int parts = widest(how) * (how.pairing == PIXELS ? MS_LANES : how.parts);
    const int pace = parts / MS_PARTS / 2 + 2;
    const float *staged = job->staged;
    size_t at = 0;
    for (uint32_t i = 0; i < tiles; i++) {
        const size_t width = narrowest + (i < wider);
        fetch_some(job->written, pace, true), fetch_some(job->read, 2 * pace, false);
#define WIDTH(n) case n: if (n <= widest(how)) tile(how, n, job, staged, at); break;
        switch (width) {
            WIDTH(1) WIDTH(2) WIDTH(3) WIDTH(4) WIDTH(5) WIDTH(6) WIDTH(7)
            WIDTH(8) WIDTH(9) WIDTH(10) WIDTH(11) WIDTH(12) WIDTH(13) WIDTH(14)
        }
        staged += width * job->step, at += width * job->sums_step;
    }
}

MS_INLINE void sum_at_any_step(pairing pairing, int parts, const ms_row_of_sums *job) {
    if (job->step == MS_LANES) sum_row((variant){pairing, parts, MS_LANES}, job);
    else sum_row((variant){pairing, parts, 0}, job);
}

void MS_NAME(ms_sum_vectors)(const ms_row_of_sums *job) { sum_at_any_step(VECTORS, MS_PARTS, job); }

void MS_NAME(ms_sum_pixels)(const ms_row_of_sums *job) {
    sum_row((variant){PIXELS, MS_PARTS, MS_LANES}, job);
}

void MS_NAME(ms_sum_columns)(const ms_row_of_sums *job, size_t columns) {
    enum { USUAL = MS_PARTS == 1 ? 2 : MS_PARTS };
    const size_t parts = (columns + MS_PART_LANES - 1) / MS_PART_LANES;
    if (MS_PARTS == 2 && parts == 3) sum_at_any_step(COLUMNS, 3, job);
    else if (parts > USUAL / 2) sum_at_any_step(COLUMNS, USUAL, job);
    else sum_row((variant){COLUMNS, USUAL / 2, 0}, job);
}
