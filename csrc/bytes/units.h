/* A unit of work is one block of one image's pixels, by one group of panels. The block's part of A
 * is staged once, with its border, and windows are read from there in place.
 *
 * This is compiled once for each `dot` that an instruction set may have. */
#ifndef MS_BYTES_UNITS_H
#define MS_BYTES_UNITS_H

#include "bytes/multiply.h"
#include "cube/block.h"
#include "vector/tile.h"

/* The head of scratch: the block that the rest of it holds. */
typedef struct {
    size_t number, image, a, b;
    span y, x;
    int64_t first_plane, planes;
    bool is_small;
} staging;
_Static_assert(sizeof(staging) <= MS_BYTES_HEAD, "the binder leaves too little room");

static void enter_block(const ms_call *call, size_t number, staging *state) {
    const ms_byte_product *product = call->params;
    const ms_batch_dim *dims = call->operands[MS_BYTES_BATCH];
    *state = (staging){.number = number};
    state->x = take_span(&product->x, &number);
    state->y = take_span(&product->y, &number);
    state->image = number;
    for (int64_t i = 0; i < product->batch_rank; number /= dims[i++].size) {
        state->a += number % dims[i].size * dims[i].a_stride;
        state->b += number % dims[i].size * dims[i].b_stride;
    }
    const uint32_t **window = SCRATCH(call, product->windows_at);
    const uint32_t *const staged = SCRATCH(call, product->staged_at);
    const int64_t pixel = product->pixel_quads * MS_QUAD_WORDS, across = product->x.step * pixel;
    const int64_t down = product->y.step * product->y.staged_stride * pixel;
    for (int64_t i = 0, rows = state->y.size; i < rows; i++)
        for (int64_t j = 0, columns = state->x.size; j < columns; j++)
            *window++ = staged + i * down + j * across;
}

MS_DOT_INLINE void stage(const ms_call *call, const staging *state, int quads) {
    const ms_byte_product *product = call->params;
    const int pixel = quads * MS_QUAD_WORDS;
    const ms_image_axis down = product->y, across = product->x;
    const footprint y = find_footprint(&down, state->y), x = find_footprint(&across, state->x);
    int8_t border[MS_PLANE_K], kept[MS_PLANE_K];
    memset(border, (int)product->padding, sizeof border);
    for (int64_t i = 0; i < state->planes; i++) {
        const int64_t plane = state->first_plane + i;
        const int channels = (int)least(product->channels - plane * MS_PLANE_K, MS_PLANE_K);
        for (int k = 0; k < MS_PLANE_K; k++) kept[k] = k < channels ? -1 : 0;
        uint32_t *row = SCRATCH(call, product->staged_at);
        row += i * product->staged_plane_pixels * pixel;
        for (int64_t j = 0; j < y.count; j++, row += product->y.staged_stride * pixel) {
            if (j < y.first || j >= y.last || x.first == x.last) {
                stage_pixels(row, border, 0, x.count, quads, kept);
                continue;
            }
            const int8_t *from = call->operands[MS_BYTES_A];
            from += state->a + plane * product->a_plane_stride + x.source * across.a_stride +
                    (y.source + (j - y.first) * down.sample) * down.a_stride;
            stage_pixels(row, border, 0, x.first, quads, kept);
            stage_pixels(row + x.first * pixel, from, across.sample * across.a_stride,
                         x.last - x.first, quads, kept);
            stage_pixels(row + x.last * pixel, border, 0, x.count - x.last, quads, kept);
        }
    }
}

/* A panel's segments from `first` on, or as many as are packed at a time. */
static chunk chunk_of(const ms_call *call, const staging *state, int64_t panel, int64_t first) {
    const ms_byte_panel *own = (const ms_byte_panel *)call->operands[MS_BYTES_PANELS] + panel;
    const ms_byte_segment *segments = call->operands[MS_BYTES_SEGMENTS];
    const int64_t left = own->segments - first;
    return (chunk){(const int8_t *)call->operands[MS_BYTES_B] + state->b + own->b,
                   segments + own->first_segment + first,
                   left < MS_CHUNK_TILES * 3 / 2 ? left : MS_CHUNK_TILES};
}

/* Hands a panel's sums to the epilogue, in the longest runs that the result has. */
static void finish(const ms_call *call, const staging *state, int64_t panel, const uint32_t *sums) {
    const ms_byte_product *product = call->params;
    const int64_t row_stride = product->y.result_stride;
    const size_t first = state->image * product->result_batch_stride +
                         panel * product->result_panel_stride + state->y.start * row_stride +
                         state->x.start;
    int64_t rows = state->y.size, length = state->x.size;
    if (row_stride == length) length *= rows, rows = 1;
    for (int64_t i = 0; i < rows; i++)
        MS_NAME(ms_tile_run)((const void *)(product + 1), call->operands + MS_BYTES_EPILOGUE,
                             call->counts, first + i * row_stride, length,
                             sums + i * length * MS_LANES, NULL);
}

static MS_DOT_TARGET void stage_for(const ms_call *call, staging *state, int64_t panel) {
    const ms_byte_product *product = call->params;
    const ms_byte_panel *own = (const ms_byte_panel *)call->operands[MS_BYTES_PANELS] + panel;
    if (state->planes != own->planes || state->first_plane != own->first_plane) {
        state->first_plane = own->first_plane, state->planes = own->planes;
        if (product->pixel_quads == 1) stage(call, state, 1);
        else stage(call, state, PLANE_QUADS);
    }
}

typedef void multiplier(multiplication *job);

static MS_DOT_TARGET void run_panel(const ms_call *call, staging *state, int64_t panel,
                                    multiplier *multiply) {
    const ms_byte_product *product = call->params;
    const ms_byte_panel *own = (const ms_byte_panel *)call->operands[MS_BYTES_PANELS] + panel;
    stage_for(call, state, panel);
    uint32_t start[MS_LANES], *const packed = SCRATCH(call, product->packed_at);
    multiplication job = {
        .upcoming = chunk_of(call, state, panel, 0),
        .packed = packed,
        .start = start,
        .windows = SCRATCH(call, product->windows_at),
        .pixels = state->y.size * state->x.size,
        .sums = SCRATCH(call, product->sums_at),
        .outliers = SCRATCH(call, product->outliers_at),
    };
    for (int64_t done = 0; done < own->segments; job.resumes = true) {
        job.part = job.upcoming;
        done += job.part.count;
        const bool last = done == own->segments;
        job.upcoming = chunk_of(call, state, (panel + last) % product->panels, last ? 0 : done);
        memset(start, 0, sizeof start);
        if (product->has_bias && !job.resumes)
            memcpy(start, (const int32_t *)call->operands[MS_BYTES_BIAS] + panel * MS_LANES,
                   least(product->columns - panel * MS_LANES, MS_LANES) * sizeof *start);
        pack(job.part, packed, start);
        multiply(&job);
    }
    finish(call, state, panel, job.sums);
}

static size_t block_of(const ms_byte_product *product, size_t unit) {
    return unit / ceil_div(product->panels, product->group);
}

static MS_DOT_TARGET void run_unit(const ms_call *call, size_t unit, multiplier *multiply) {
    const ms_byte_product *product = call->params;
    staging *state = call->scratch;
    if (state->number != block_of(product, unit)) enter_block(call, block_of(product, unit), state);
    const int64_t first = unit % ceil_div(product->panels, product->group) * product->group;
    for (int64_t panel = first; panel < least(first + product->group, product->panels); panel++)
        run_panel(call, state, panel, multiply);
}

/* Does the unit, unless its block of A is not small. Only AVX2 has it. */
bool ms_small_byte_unit(const ms_call *call, size_t unit);

MS_INLINE void run_units(const ms_call *call, size_t begin, size_t end) {
    if (!call->warm) ((staging *)call->scratch)->number = SIZE_MAX;
    for (size_t unit = begin; unit < end; unit++) {
#if defined(MS_ISA_AVX2) && !defined(MS_DOT)
        const ms_byte_product *product = call->params;
        if (product->most_outliers && ms_small_byte_unit(call, unit)) continue;
#endif
        run_unit(call, unit, multiply);
    }
}

#endif
