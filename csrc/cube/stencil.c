/* A unit is a block of one image, and in `depthwise` of one plane. It goes down the block row by
 * row, and keeps as many rows of A staged as a window spans. */
#include "cube/stencil.h"

#include "cube/terms.h"
#include "simd/transpose.h"
#include "vector/tile.h"

/* Vectors of sums that leave registers for one of weights. */
enum { WIDEST = MS_PARTS == 1 ? 14 : MS_PARTS == 2 ? 7 : 6 };

/* One row of results in one phase. */
typedef struct {
    const float *staged, *weights, *bias;
    const size_t *offsets; /* of each term in `staged` */
    size_t terms;
    size_t count, step, sums_step; /* vectors, and the floats between them */
    float *sums;
    bool exact; /* the products are */
} line;

MS_INLINE ms_vec vector_at(bool splats, const float *at) {
    return splats ? ms_splat(*at) : ms_load(at);
}

#define EACH_SUM(r) _Pragma("GCC unroll 14") for (int r = 0; r < width; r++)

MS_INLINE void tile(bool splats, int width, size_t step, const line *job, const float *staged,
                    float *to) {
    ms_vec sums[WIDEST];
    EACH_SUM(r) sums[r] = ms_zero();
    const float *weights = job->weights;
    for (const size_t *offset = job->offsets, *end = offset + job->terms; offset < end; offset++) {
        const float *a = staged + *offset;
        __asm__("" : "+r"(a)); /* Else each sum gets an address of its own. */
        const ms_vec weight = vector_at(splats, weights);
        weights += MS_LANES;
        EACH_SUM(r) sums[r] = ms_add_term(job->exact, ms_load(a + r * step), weight, sums[r]);
    }
    if (job->bias) {
        const ms_vec bias = vector_at(splats, job->bias);
        EACH_SUM(r) sums[r] = ms_add(sums[r], bias);
    }
    const size_t sums_step = job->sums_step;
    EACH_SUM(r) ms_store(to + r * sums_step, sums[r]);
}

/* Tiles differ by at most one vector, as a short last tile would wait on its own sums. */
MS_INLINE void sum_line(bool splats, size_t step, const line *job) {
    const size_t tiles = ceil_div(job->count, WIDEST);
    const size_t narrowest = job->count / tiles, wider = job->count % tiles;
    const float *staged = job->staged;
    float *to = job->sums;
    for (size_t i = 0; i < tiles; i++) {
        const size_t width = narrowest + (i < wider);
#define WIDTH(n) case n: if (n <= WIDEST) tile(splats, n, step, job, staged, to); break;
        switch (width) {
            WIDTH(1) WIDTH(2) WIDTH(3) WIDTH(4) WIDTH(5) WIDTH(6) WIDTH(7)
            WIDTH(8) WIDTH(9) WIDTH(10) WIDTH(11) WIDTH(12) WIDTH(13) WIDTH(14)
        }
        staged += width * step, to += width * job->sums_step;
    }
}

static void sum_channels(const line *job) {
    if (job->step == MS_LANES) sum_line(false, MS_LANES, job);
    else sum_line(false, job->step, job);
}

static void sum_pixels(const line *job) { sum_line(true, MS_LANES, job); }

/* A block, as far as it has been staged. */
typedef struct {
    const ms_call *call;
    const ms_stencil *stencil;
    size_t image, a;
    span y, x;
    footprint rows, columns;
    int64_t staged_rows;
} progress;

static progress begin_block(const ms_call *call, size_t number) {
    const ms_stencil *stencil = call->params;
    progress at = {.call = call, .stencil = stencil};
    at.x = take_span(&stencil->x, &number);
    at.y = take_span(&stencil->y, &number);
    at.image = number, at.a = number * stencil->a_image_stride;
    at.rows = find_footprint(&stencil->y, at.y), at.columns = find_footprint(&stencil->x, at.x);
    return at;
}

/* Widens one plane's part of a staged row, with its border, and fetches that of a later row. */
static void widen_row(const progress *at, size_t plane, int64_t row, float *to) {
    enum { ROWS_AHEAD = 2 };
    const ms_stencil *stencil = at->stencil;
    footprint x = at->columns;
    if (row < at->rows.first || row >= at->rows.last) x.first = x.last = 0;
    for (int64_t i = 0; i < x.first; i++) ms_store(to + i * MS_LANES, ms_zero());
    for (int64_t i = x.last; i < x.count; i++) ms_store(to + i * MS_LANES, ms_zero());
    if (x.first == x.last) return;
    const ms_matrix a = {at->call->operands[MS_STENCIL_A], stencil->a_type, stencil->a_count,
                         stencil->x.a_stride * stencil->x.sample, 1};
    const size_t down = stencil->y.sample * stencil->y.a_stride, size = ms_cube_size(a.type);
    const size_t first = at->a + plane * stencil->a_plane_stride + (row - at->rows.first) * down +
                         at->rows.source * stencil->y.a_stride + x.source * stencil->x.a_stride;
    const uintptr_t later = (uintptr_t)a.data + (first + ROWS_AHEAD * down) * size;
    for (size_t i = 0; i < least(x.last - x.first, 256) * MS_LANES * size; i += MS_CACHE_LINE)
        ms_fetch(later + i);
    MS_NAME(ms_widen)(&a, first, x.last - x.first, to + x.first * MS_LANES, MS_LANES);
}

static float *slot_of(const progress *at, int64_t row) {
    const ms_image_axis *y = &at->stencil->y;
    return (float *)SCRATCH(at->call, at->stencil->staged_at) + row % y->reach * y->staged_stride;
}

/* Whether the results of this row need one more row of A, and which. */
static bool needs_row(progress *at, int64_t result, int64_t *row) {
    const ms_image_axis *y = &at->stencil->y;
    const int64_t top = result / y->phases * y->step;
    *row = at->staged_rows < top ? top : at->staged_rows;
    if (*row == top + y->reach) return false;
    at->staged_rows = *row + 1;
    return true;
}

static line line_of(const progress *at, int64_t result, int64_t phase) {
    const ms_stencil *stencil = at->stencil;
    const ms_image_axis *y = &stencil->y, *x = &stencil->x;
    const int64_t *pass = at->call->operands[MS_STENCIL_PASSES];
    pass += result % y->phases * x->phases + phase;
    const ms_term *terms = (const ms_term *)at->call->operands[MS_STENCIL_TERMS] + pass[0];
    size_t *const offsets = SCRATCH(at->call, stencil->offsets_at);
    const int64_t top = result / y->phases * y->step % y->reach, count = pass[1] - pass[0];
    for (int64_t i = 0, reach = y->reach, stride = y->staged_stride; i < count; i++) {
        const int64_t slot = top + terms[i].row;
        offsets[i] = (slot < reach ? slot : slot - reach) * stride + terms[i].column;
    }
    return (line){
        .staged = SCRATCH(at->call, stencil->staged_at),
        .weights = (float *)SCRATCH(at->call, stencil->weights_at) + (1 + pass[0]) * MS_LANES,
        .offsets = offsets,
        .terms = count,
        .count = ceil_div(at->x.size - phase, x->phases),
        .exact = stencil->a_type == MS_CUBE_FLOAT16,
    };
}

/* A vector of biases, which it gives if there are any, and then one of weights for each term. */
static const float *widen_weights(const ms_call *call, size_t panel) {
    const ms_stencil *stencil = call->params;
    const int64_t *passes = call->operands[MS_STENCIL_PASSES];
    const ms_term *terms = call->operands[MS_STENCIL_TERMS];
    const ms_matrix b = {call->operands[MS_STENCIL_B], stencil->b_type, stencil->b_count, 0,
                         stencil->b_lane_stride};
    const ms_matrix biases = {call->operands[MS_STENCIL_BIAS], stencil->bias_type,
                              stencil->bias_count, 0, 1};
    float *const to = SCRATCH(call, stencil->weights_at);
    for (int64_t i = 0; i < passes[stencil->y.phases * stencil->x.phases]; i++)
        MS_NAME(ms_widen)(&b, panel * stencil->b_panel_stride + terms[i].b, 1,
                          to + (1 + i) * MS_LANES, 0);
    if (!biases.count) return NULL;
    MS_NAME(ms_widen)(&biases, panel * MS_LANES, 1, to, 0);
    return to;
}

static void finish(const ms_call *call, size_t first, size_t count, const float *sums) {
    MS_NAME(ms_tile_run)((const void *)((const ms_stencil *)call->params + 1),
                         call->operands + MS_STENCIL_EPILOGUE, call->counts, first, count, sums,
                         NULL);
}

/* A block's planes follow each other, so that a thread has the pixels that it had in a product. */
MS_ROUTINE(depthwise) {
    const ms_stencil *stencil = call->params;
    const ms_image_axis *y = &stencil->y, *x = &stencil->x;
    const size_t planes = ceil_div(stencil->channels, MS_LANES);
    float *const sums = SCRATCH(call, stencil->sums_at);
    for (size_t unit = begin; unit < end; unit++) {
        const size_t plane = unit % planes;
        progress at = begin_block(call, unit / planes);
        const float *bias = widen_weights(call, plane);
        size_t first = ((at.image * planes + plane) * y->size + at.y.start) * x->size + at.x.start;
        for (int64_t i = 0, held = 0, row; i < at.y.size; i++) {
            while (needs_row(&at, i, &row)) widen_row(&at, plane, row, slot_of(&at, row));
            for (int64_t phase = 0; phase < least(x->phases, at.x.size); phase++) {
                line job = line_of(&at, i, phase);
                job.bias = bias, job.step = x->step * MS_LANES;
                job.sums = sums + (held * at.x.size + phase) * MS_LANES;
                job.sums_step = x->phases * MS_LANES;
                sum_channels(&job);
            }
            if (++held < stencil->rows_at_once && i + 1 < at.y.size) continue;
            finish(call, first, held * at.x.size, sums);
            first += held * x->size, held = 0;
        }
    }
}

static void stage_channels(const progress *at, int64_t row) {
    enum { SIDE = sizeof(ms_bytes) / sizeof(float) };
    const ms_stencil *stencil = at->stencil;
    const int64_t stride = stencil->x.staged_stride, count = at->columns.count;
    float *const pixels = SCRATCH(at->call, stencil->spare_at), *to = slot_of(at, row);
    for (int64_t k = 0; k < stencil->channels; k += SIDE, to += SIDE * stride) {
        if (k % MS_LANES == 0) widen_row(at, k / MS_LANES, row, pixels);
        for (int64_t i = 0; i < count; i += SIDE)
            ms_transpose_square((char *)(to + i), stride * sizeof(float),
                                (const char *)(pixels + i * MS_LANES + k % MS_LANES),
                                sizeof(ms_vec), sizeof(float));
    }
}

MS_ROUTINE(thin) {
    const ms_stencil *stencil = call->params;
    const ms_image_axis *y = &stencil->y, *x = &stencil->x;
    const int64_t phases = x->phases, room = ceil_div(x->block, MS_LANES) * MS_LANES;
    float *const sums = SCRATCH(call, stencil->sums_at);
    float *const spare = SCRATCH(call, stencil->spare_at);
    const float *const biases = SCRATCH(call, stencil->weights_at);
    if (!call->warm) widen_weights(call, 0);
    for (size_t unit = begin; unit < end; unit++) {
        progress at = begin_block(call, unit);
        for (int64_t i = 0, row; i < at.y.size; i++) {
            while (needs_row(&at, i, &row)) stage_channels(&at, row);
            for (int64_t phase = 0; phase < least(phases, at.x.size); phase++) {
                line job = line_of(&at, i, phase);
                const int64_t pixels = job.count;
                job.count = ceil_div(pixels, MS_LANES), job.sums_step = MS_LANES;
                for (int64_t c = 0; c < stencil->columns; c++, job.weights++) {
                    float *const to = sums + c * room + phase;
                    job.bias = stencil->bias_count ? biases + c : NULL;
                    job.sums = phases > 1 ? spare : to;
                    sum_pixels(&job);
                    for (int64_t j = 0; phases > 1 && j < pixels; j++) to[j * phases] = spare[j];
                }
            }
            for (int64_t c = 0; c < stencil->columns; c++) {
                const size_t number = (at.image * stencil->columns + c) * y->size + at.y.start + i;
                finish(call, number * ceil_div(x->size, MS_LANES) + at.x.start / MS_LANES,
                       ceil_div(at.x.size, MS_LANES), sums + c * room);
            }
        }
    }
}
