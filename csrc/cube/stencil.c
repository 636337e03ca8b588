/* A unit is a block of one image, and in `depthwise` of one plane. It goes down the block row by
 * row, and keeps as many rows of A staged as a window spans. */
#include "cube/stencil.h"

#include "cube/sums.h"
#include "simd/transpose.h"
#include "vector/rounding.h"
#include "vector/tile.h"

/* A block, as far as it has come. */
typedef struct {
    const ms_call *call;
    const ms_stencil *stencil;
    size_t image, a;
    span y, x;
    footprint rows, columns;
    int64_t phase, top, top_slot; /* of the row of results: its window's first row, and where */
    int64_t staged_rows;
    int64_t listed_pass, listed_slot; /* that the offsets are for */
    ms_lines sources, read, written;  /* to fetch: rows of A, and what the epilogue touches */
    ms_row_of_sums job;
} progress;

static ms_lines empty_list(const progress *at, int number) {
    uintptr_t *const start = SCRATCH(at->call, at->stencil->lines_at);
    uintptr_t *const own = start + number * (MS_STENCIL_LINES + MS_LINE_BATCH);
    return (ms_lines){own, own + MS_STENCIL_LINES};
}

static ms_lines listed(const progress *at, int number, ms_lines list) {
    return (ms_lines){empty_list(at, number).next, list.next};
}

static const ms_tile_program *epilogue(const ms_call *call) {
    return (const void *)((const ms_stencil *)call->params + 1);
}

/* The output, if the epilogue only stores it. The tiles then do so themselves. */
static uint16_t *plain_output(const ms_call *call) {
    const ms_tile_program *program = epilogue(call);
    const bool plain = ((const ms_stencil *)call->params)->lies_as_sums && program->length == 1 &&
                       program->code->opcode == MS_STORE;
    return plain ? call->operands[MS_STENCIL_EPILOGUE] : NULL;
}

static void begin_block(progress *at, const ms_call *call, size_t number) {
    const ms_stencil *stencil = call->params;
    *at = (progress){.call = call, .stencil = stencil, .listed_pass = -1};
    at->x = take_span(&stencil->x, &number);
    at->y = take_span(&stencil->y, &number);
    at->image = number, at->a = number * stencil->a_image_stride;
    at->rows = find_footprint(&stencil->y, at->y), at->columns = find_footprint(&stencil->x, at->x);
    at->job = (ms_row_of_sums){
        .staged = SCRATCH(call, stencil->staged_at),
        .offsets = SCRATCH(call, stencil->offsets_at),
        .step = stencil->x.step * stencil->pixel,
        .sums_step = stencil->x.phases * MS_LANES,
        .weights_panel_stride = (1 + stencil->terms) * MS_LANES,
        .sums_panel_stride =
            (plain_output(call) ? stencil->y.size * stencil->x.size : stencil->x.block) * MS_LANES,
        .narrowing = ms_narrowing_of(epilogue(call)->code),
        .exact = stencil->a_type == MS_CUBE_FLOAT16,
        .written = &at->written,
    };
}

static void next_row(progress *at) {
    const ms_image_axis *y = &at->stencil->y;
    if (++at->phase < y->phases) return;
    at->phase = 0, at->top += y->step, at->top_slot += y->step;
    if (at->top_slot >= y->reach) at->top_slot = y->step < y->reach ? at->top_slot - y->reach : 0;
}

/* Where to stage the next row of A that the row of results needs, or NULL if it has them all. */
static float *missing_row(progress *at, int64_t *row) {
    const ms_image_axis *y = &at->stencil->y;
    *row = at->staged_rows < at->top ? at->top : at->staged_rows;
    if (*row == at->top + y->reach) return NULL;
    at->staged_rows = *row + 1;
    const int64_t slot = at->top_slot + *row - at->top;
    return (float *)SCRATCH(at->call, at->stencil->staged_at) +
           (slot < y->reach ? slot : slot - y->reach) * y->staged_stride;
}

/* Widens one plane's part of a staged row, with its border, and lists what comes after it. Pixels
 * may be narrower than the vector written to each, so the order is ascending. */
static void widen_row(progress *at, size_t plane, int64_t row, float *to, ms_lines *upcoming) {
    const ms_stencil *stencil = at->stencil;
    const int64_t pixel = stencil->pixel, across = stencil->x.a_stride * stencil->x.sample;
    footprint x = at->columns;
    if (row < at->rows.first || row >= at->rows.last) x.first = x.last = 0;
    for (int64_t i = 0; i < x.first; i++) ms_store(to + i * pixel, ms_zero());
    if (x.first < x.last) {
        const size_t down = stencil->y.sample * stencil->y.a_stride, count = x.last - x.first;
        const size_t corner =
            at->a + at->rows.source * stencil->y.a_stride + x.source * stencil->x.a_stride;
        const size_t first =
            corner + plane * stencil->a_plane_stride + (row - at->rows.first) * down;
        const bool together = across == pixel;
        const ms_matrix a = {at->call->operands[MS_STENCIL_A], stencil->a_type, stencil->a_count,
                             together ? MS_LANES : across, 1};
        MS_NAME(ms_widen)(&a, first, together ? (count * pixel + MS_LANES - 1) / MS_LANES : count,
                          to + x.first * pixel, together ? MS_LANES : pixel);
        const size_t size = ms_cube_size(a.type);
        ms_list_lines(upcoming, (uintptr_t)a.data + (first + stencil->a_ahead) * size,
                      count * across * size);
    }
    for (int64_t i = x.last; i < x.count; i++) ms_store(to + i * pixel, ms_zero());
}

MS_INLINE ms_row_of_sums *row_of_sums(progress *at, int64_t phase) {
    const ms_stencil *stencil = at->stencil;
    const int64_t phases = stencil->x.phases, number = at->phase * phases + phase;
    const int64_t *pass = (const int64_t *)at->call->operands[MS_STENCIL_PASSES] + number;
    const ms_term *terms = (const ms_term *)at->call->operands[MS_STENCIL_TERMS] + pass[0];
    size_t *const offsets = SCRATCH(at->call, stencil->offsets_at);
    const float *const weights = SCRATCH(at->call, stencil->weights_at);
    const int64_t top = at->top_slot, count = pass[1] - pass[0];
    if (at->listed_pass != number || at->listed_slot != top) {
        const int64_t stride = stencil->y.staged_stride, ring = stencil->y.reach * stride;
        for (int64_t i = 0; i < count; i++) {
            const int64_t row = top * stride + terms[i].row;
            offsets[i] = (row < ring ? row : row - ring) + terms[i].column;
        }
        at->listed_pass = number, at->listed_slot = top;
    }
    ms_row_of_sums *job = &at->job;
    job->weights = weights + (1 + pass[0]) * MS_LANES, job->terms = count;
    job->bias = stencil->bias_count ? weights : NULL;
    job->count = ceil_div(at->x.size - phase, phases);
    job->sums = (float *)SCRATCH(at->call, stencil->sums_at) + phase * MS_LANES;
    job->read = at->sources.next < at->sources.end ? &at->sources : &at->read;
    return job;
}

/* A panel's vector of biases, and then one of weights for each term. */
static void widen_weights(const ms_call *call, size_t panel, size_t slot) {
    const ms_stencil *stencil = call->params;
    const ms_term *terms = call->operands[MS_STENCIL_TERMS];
    const ms_matrix b = {call->operands[MS_STENCIL_B], stencil->b_type, stencil->b_count, MS_LANES,
                         stencil->b_lane_stride};
    const ms_matrix biases = {call->operands[MS_STENCIL_BIAS], stencil->bias_type,
                              stencil->bias_count, 0, 1};
    float *const to =
        (float *)SCRATCH(call, stencil->weights_at) + slot * (1 + stencil->terms) * MS_LANES;
    for (int64_t i = 0; i < stencil->terms; i += stencil->b_run)
        MS_NAME(ms_widen)(&b, panel * stencil->b_panel_stride + terms[i].b, stencil->b_run,
                          to + (1 + i) * MS_LANES, MS_LANES);
    if (biases.count) MS_NAME(ms_widen)(&biases, panel * MS_LANES, 1, to, 0);
}

static void finish(const ms_call *call, size_t first, size_t count, const float *sums) {
    MS_NAME(ms_tile_run)(epilogue(call), call->operands + MS_STENCIL_EPILOGUE, call->counts, first,
                         count, sums, NULL);
}

/* Lists what the epilogue will touch for `count` results of some panels. */
static void expect(progress *at, size_t first, size_t count, int64_t panels) {
    const size_t plane = at->stencil->y.size * at->stencil->x.size;
    ms_lines read = empty_list(at, 1), written = empty_list(at, 2);
    for (int64_t i = 0; i < panels; i++)
        MS_NAME(ms_tile_lines)(epilogue(at->call), at->call->operands + MS_STENCIL_EPILOGUE,
                               first + i * plane, count, &read, &written);
    at->read = listed(at, 1, read), at->written = listed(at, 2, written);
}

static size_t first_of_block(const progress *at, size_t panel) {
    const ms_stencil *stencil = at->stencil;
    const size_t plane = at->image * ceil_div(stencil->columns, MS_LANES) + panel;
    return (plane * stencil->y.size + at->y.start) * stencil->x.size + at->x.start;
}

static void stage_planes(progress *at, size_t first, size_t count) {
    ms_lines upcoming = empty_list(at, 0);
    int64_t row;
    for (float *to; (to = missing_row(at, &row));)
        for (size_t i = 0; i < count; i++)
            widen_row(at, first + i, row, to + i * at->stencil->x.staged_stride, &upcoming);
    at->sources = listed(at, 0, upcoming);
}

/* A block's planes follow each other, so that a thread has the pixels that it had in a product. */
MS_ROUTINE(depthwise) {
    const ms_stencil *stencil = call->params;
    const size_t planes = ceil_div(stencil->channels, MS_LANES);
    uint16_t *const output = plain_output(call);
    for (size_t unit = begin; unit < end; unit++) {
        const size_t plane = unit % planes;
        progress at;
        begin_block(&at, call, unit / planes);
        widen_weights(call, plane, 0);
        size_t first = first_of_block(&at, plane);
        for (int64_t left = at.y.size, rows; left; left -= rows, first += rows * stencil->x.size) {
            rows = least(stencil->rows_at_once, left);
            if (!output) expect(&at, first, rows * at.x.size, 1);
            for (int64_t i = 0; i < rows; i++, next_row(&at)) {
                stage_planes(&at, plane, 1);
                for (int64_t phase = 0; phase < least(stencil->x.phases, at.x.size); phase++) {
                    ms_row_of_sums *job = row_of_sums(&at, phase);
                    job->sums += i * at.x.size * MS_LANES, job->ahead = stencil->ahead * MS_LANES;
                    if (output) job->results = output + (first + i * at.x.size + phase) * MS_LANES;
                    MS_NAME(ms_sum_vectors)(job);
                }
            }
            if (!output) finish(call, first, rows * at.x.size, SCRATCH(call, stencil->sums_at));
        }
    }
}

MS_ROUTINE(direct) {
    const ms_stencil *stencil = call->params;
    const int64_t plane = stencil->y.size * stencil->x.size;
    const float *const sums = SCRATCH(call, stencil->sums_at);
    uint16_t *const output = plain_output(call);
    for (int64_t i = 0; !call->warm && i * MS_LANES < stencil->columns; i++)
        widen_weights(call, i, i);
    for (size_t unit = begin; unit < end; unit++) {
        progress at;
        begin_block(&at, call, unit);
        for (int64_t i = 0; i < at.y.size; i++, next_row(&at)) {
            stage_planes(&at, 0, ceil_div(stencil->channels, MS_LANES));
            for (int64_t done = 0, columns; done < stencil->columns; done += columns) {
                columns = ms_columns_to_sum(stencil->columns - done);
                const int64_t panel = done / MS_LANES, panels = ceil_div(columns, MS_LANES);
                const size_t first = first_of_block(&at, panel) + i * stencil->x.size;
                const bool last = done + columns == stencil->columns;
                const int64_t next = last ? stencil->ahead - panel * plane : panels * plane;
                if (!output) expect(&at, first, at.x.size, panels);
                for (int64_t phase = 0; phase < least(stencil->x.phases, at.x.size); phase++) {
                    ms_row_of_sums *job = row_of_sums(&at, phase);
                    job->weights += panel * job->weights_panel_stride;
                    if (job->bias) job->bias += panel * job->weights_panel_stride;
                    if (output) job->results = output + (first + phase) * MS_LANES;
                    job->ahead = next * MS_LANES;
                    MS_NAME(ms_sum_columns)(job, columns);
                }
                for (int64_t c = 0; !output && c < panels; c++)
                    finish(call, first + c * plane, at.x.size,
                           sums + c * stencil->x.block * MS_LANES);
            }
        }
    }
}

static void stage_channels(progress *at) {
    enum { SIDE = sizeof(ms_bytes) / sizeof(float) };
    const ms_stencil *stencil = at->stencil;
    const int64_t stride = stencil->x.staged_stride, count = at->columns.count;
    float *const pixels = SCRATCH(at->call, stencil->spare_at);
    ms_lines upcoming = empty_list(at, 0);
    int64_t row;
    for (float *to; (to = missing_row(at, &row));)
        for (int64_t k = 0; k < stencil->channels; k += SIDE, to += SIDE * stride) {
            if (k % MS_LANES == 0) widen_row(at, k / MS_LANES, row, pixels, &upcoming);
            for (int64_t i = 0; i < count; i += SIDE)
                ms_transpose_square((char *)(to + i), stride * sizeof(float),
                                    (const char *)(pixels + i * MS_LANES + k % MS_LANES),
                                    sizeof(ms_vec), sizeof(float));
        }
    at->sources = listed(at, 0, upcoming);
}

MS_ROUTINE(thin) {
    const ms_stencil *stencil = call->params;
    const ms_image_axis *y = &stencil->y, *x = &stencil->x;
    const int64_t phases = x->phases;
    float *const sums = SCRATCH(call, stencil->sums_at);
    float *const spare = SCRATCH(call, stencil->spare_at);
    if (!call->warm) widen_weights(call, 0, 0);
    for (size_t unit = begin; unit < end; unit++) {
        progress at;
        begin_block(&at, call, unit);
        for (int64_t i = 0; i < at.y.size; i++, next_row(&at)) {
            const size_t width = ceil_div(x->size, MS_LANES), count = ceil_div(at.x.size, MS_LANES);
            const size_t row = at.image * stencil->columns * y->size + at.y.start + i;
            const size_t first = row * width + at.x.start / MS_LANES;
            expect(&at, first, count, 1); /* The other channels share these lines. */
            stage_channels(&at);
            for (int64_t phase = 0; phase < least(phases, at.x.size); phase++) {
                ms_row_of_sums *job = row_of_sums(&at, phase);
                const int64_t pixels = job->count;
                job->count = ceil_div(pixels, MS_LANES), job->sums_step = MS_LANES;
                for (int64_t c = 0; c < stencil->columns; c++, job->weights++) {
                    float *const to = sums + c * x->block + phase;
                    job->sums = phases > 1 ? spare : to;
                    MS_NAME(ms_sum_pixels)(job);
                    for (int64_t j = 0; phases > 1 && j < pixels; j++) to[j * phases] = spare[j];
                    if (job->bias) job->bias++;
                }
            }
            for (int64_t c = 0; c < stencil->columns; c++)
                finish(call, first + c * y->size * width, count, sums + c * x->block);
        }
    }
}
