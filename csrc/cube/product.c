/* A unit of work is one block of one image's pixels, by one group of panels. The block's part of A
 * is staged once, widened and with its zero border, and windows are read from there in place. B is
 * packed a chunk of one tile's panels at a time, which then stays in the nearer caches. */
#include "cube/block.h"
#include "cube/expect.h"
#include "cube/transpose.h"
#include "vector/tile.h"

static void clear_pixels(float *row, int64_t first, int64_t last, int64_t stride) {
    for (int64_t x = first; x < last; x++) ms_store(row + x * stride, ms_zero());
}

/* Staged pixels may be narrower than the 16 lanes written to each, so the order is ascending. */
static void stage_row(const ms_product *product, const ms_matrix *a, size_t at, footprint x,
                      float *row) {
    const int64_t stride = product->x.staged_stride, tile = product->a_tile;
    clear_pixels(row, 0, x.first, stride);
    for (int64_t i = x.first, source = x.source; i < x.last;) {
        const int64_t tiles = source < tile ? 0 : source / tile, inside = source - tiles * tile;
        const int64_t count = least(x.last - i, tile - inside);
        MS_NAME(ms_widen)(a, at + tiles * product->a_tile_stride + inside * product->x.a_stride,
                          count, row + i * stride, stride);
        i += count, source += count;
    }
    clear_pixels(row, x.last, x.count, stride);
}

static void stage(const ms_call *call, const block *where, const ms_b_panel *panel) {
    const ms_product *product = call->params;
    const int64_t *planes = call->operands[MS_PLANES];
    const ms_matrix a = {call->operands[MS_A], product->a_type, product->a_count,
                         product->x.a_stride * product->x.sample, product->a_lane_stride};
    const footprint y = find_footprint(&product->y, where->y);
    const footprint x = find_footprint(&product->x, where->x);
    for (int64_t plane = 0; plane < panel->planes; plane++) {
        float *row = SCRATCH(call, product->staged_at);
        row += plane * product->staged_plane_stride;
        size_t at = where->a + planes[panel->first_plane + plane] + y.source * product->y.a_stride;
        for (int64_t i = 0; i < y.count; i++, row += product->y.staged_stride) {
            if (i < y.first || i >= y.last) {
                clear_pixels(row, 0, x.count, product->x.staged_stride);
                continue;
            }
            stage_row(product, &a, at, x, row);
            at += product->y.sample * product->y.a_stride;
        }
    }
}

static size_t list_rows(const ms_product *product, const block *where, int64_t pass, ms_row *rows) {
    const ms_image_axis y = product->y, x = product->x;
    const size_t pixel = by_pixel(product) ? product->group * MS_LANES : MS_LANES;
    const int64_t width = where->x.size, first_column = pass % x.phases;
    size_t count = 0, window_row = 0;
    for (int64_t i = pass / x.phases; i < where->y.size; i += y.phases) {
        size_t window = window_row;
        for (int64_t j = first_column; j < width; j += x.phases, window += x.step * x.staged_stride)
            rows[count++] = (ms_row){window, (i * width + j) * pixel};
        window_row += y.step * y.staged_stride;
    }
    return count;
}

/* The segments of some neighbouring panels that are packed and multiplied together. */
typedef struct {
    const ms_b_panel *panels;
    int64_t panel_count;
    const ms_segment *segments;
    int64_t count;
} chunk;

static void join_runs(const ms_segment *segments, size_t count, ms_run_of_k *runs,
                      ms_multiplication *job) {
    size_t joined = 0, depth = 0;
    for (size_t i = 0; i < count; depth += segments[i++].depth) {
        if (joined && runs[joined - 1].a + runs[joined - 1].depth == (size_t)segments[i].a)
            runs[joined - 1].depth += segments[i].depth;
        else
            runs[joined++] = (ms_run_of_k){segments[i].a, segments[i].depth};
    }
    job->runs = runs, job->run_count = joined, job->depth = depth;
}

static void turn_tiles(const uint16_t *b, chunk part, uint16_t *to, ms_multiplication *job) {
    job->unpacked = to;
    job->unpacked_panel_stride = (job->depth + MS_LANES) * MS_LANES;
    /* Under few rows, turning is much of the time in which the next chunk can be fetched. */
    enum { TILE = MS_LANES * MS_LANES, TILE_LINES = TILE * sizeof *b / MS_CACHE_LINE };
    const int64_t tiles = ceil_div(job->row_count, MS_ROWS_FOR(job->panels));
    const int64_t pace = TILE_LINES / (tiles + 1);
    /* A single tile has no list. The same segments of the next panels will be needed soon. */
    const int64_t panel_stride = part.panel_count > 1 ? part.panels[1].b - part.panels->b : TILE;
    const size_t ahead = part.panel_count * panel_stride * sizeof *b;
    uintptr_t *line = job->upcoming, *const end = line + job->upcoming_count;
    for (int64_t i = 0; i < part.count; to += part.segments[i++].depth * MS_LANES)
        for (int64_t c = 0; c < part.panel_count; c++) {
            for (int64_t j = 0; j < pace && line < end; j++) ms_fetch(*line++);
            const uint16_t *tile = b + part.panels[c].b + part.segments[i].b;
            if (tiles == 1)
                for (size_t j = 0; j < TILE_LINES; j++)
                    ms_fetch((uintptr_t)tile + ahead + j * MS_CACHE_LINE);
            transpose_tile(tile, part.segments[i].depth, to + c * job->unpacked_panel_stride);
        }
    job->upcoming = line, job->upcoming_count = end - line;
}

static void pack(const ms_call *call, size_t at, chunk part, ms_multiplication *job) {
    const ms_product *product = call->params;
    if (product->b_order == MS_IN_PANELS) {
        job->unpacked =
            (const uint16_t *)call->operands[MS_B] + at + part.panels->b + part.segments->b;
        job->unpacked_panel_stride = part.panel_count > 1 ? part.panels[1].b - part.panels->b : 0;
    } else if (product->b_order == MS_IN_TURNED_TILES) {
        turn_tiles((const uint16_t *)call->operands[MS_B] + at, part,
                   SCRATCH(call, product->turned_at), job);
    } else {
        const ms_matrix b = {call->operands[MS_B], product->b_type, product->b_count,
                             product->b_k_stride, product->b_lane_stride};
        const size_t stride = part.panel_count * MS_LANES;
        float *to = job->packed;
        for (int64_t i = 0; i < part.count; to += part.segments[i++].depth * stride)
            for (int64_t c = 0; c < part.panel_count; c++)
                MS_NAME(ms_widen)(&b, at + part.panels[c].b + part.segments[i].b,
                                  part.segments[i].depth, to + c * MS_LANES, stride);
    }
}

/* Hands the sums of `count` panels to the epilogue, in the longest runs that the result has. */
static void finish(const ms_call *call, const block *where, int64_t panel, int64_t count,
                   const float *sums) {
    const ms_product *product = call->params;
    const ms_image_axis *y = &product->y, *x = &product->x;
    const size_t first = first_result(product, where, panel);
    int64_t rows = where->y.size, columns = 1, length = where->x.size, stride = length;
    if (by_pixel(product))
        columns = where->x.size, length = count, stride = product->group;
    else if (y->result_stride == length)
        length *= rows, rows = 1;
    for (int64_t i = 0; i < rows; i++)
        for (int64_t j = 0; j < columns; j++)
            MS_NAME(ms_tile_run)((const void *)(product + 1), call->operands + MS_EPILOGUE,
                                 call->counts, first + i * y->result_stride + j * x->result_stride,
                                 length, sums + (i * columns + j) * stride * MS_LANES, NULL);
}

static void run_unit(const ms_call *call, held *state, int64_t first_panel) {
    const ms_product *product = call->params;
    const block *where = &state->block;
    const ms_b_panel *panels = call->operands[MS_PANELS];
    const int64_t *passes =
        (const int64_t *)call->operands[MS_PASSES] + panels[first_panel].first_pass;
    const ms_segment *segments = call->operands[MS_SEGMENTS];
    const ms_matrix biases = {call->operands[MS_BIAS], product->bias_type, product->bias_count,
                              MS_LANES, 1};
    const int64_t last_panel = least(first_panel + product->group, product->panels);
    const int64_t pass_count = product->y.phases * product->x.phases;
    ms_row *rows = SCRATCH(call, product->rows_at);
    float *sums = SCRATCH(call, product->sums_at), bias[MS_STREAMED_PANELS * MS_LANES];
    ms_multiplication job = {
        .arithmetic = product->arithmetic,
        .staged = SCRATCH(call, product->staged_at),
        .rows = rows,
        .packed = SCRATCH(call, product->packed_at),
        .sums_panel_stride = product->sums_panel_stride,
    };
    for (int64_t pass = 0; pass < pass_count; pass++) {
        if (state->listed_pass != pass) state->row_count = list_rows(product, where, pass, rows);
        state->listed_pass = pass;
        job.row_count = state->row_count;
        const int64_t tile_panels = least(
            product->tile_panels, ms_panels_for(job.row_count, product->b_order != MS_ANY_ORDER));
        int64_t first = passes[pass];
        do { /* A pass with no segments still writes its zeros. */
            const int64_t last = least(first + product->chunk, passes[pass + 1]);
            const bool summed = last == passes[pass + 1], all = summed && pass + 1 == pass_count;
            join_runs(segments + first, last - first, SCRATCH(call, product->runs_at), &job);
            job.resume = first != passes[pass];
            job.bias = summed && product->bias_count ? bias : NULL;
            for (int64_t panel = first_panel, next; panel < last_panel; panel = next) {
                next = least(panel + tile_panels, last_panel);
                job.panels = next - panel;
                job.half = product->columns - panel * MS_LANES <= MS_LANES / 2;
                ms_position following = {next, first};
                if (next == last_panel) following = (ms_position){first_panel, last};
                if (next == last_panel && all)
                    following = (ms_position){next % product->panels, -1};
                MS_NAME(ms_expect)(call, panel, all, following, &job);
                if (job.bias)
                    MS_NAME(ms_widen)(&biases, panel * MS_LANES, job.panels, bias, MS_LANES);
                job.sums =
                    sums + (product->reuses_sums ? 0 : panel - first_panel) * job.sums_panel_stride;
                const chunk part = {panels + panel, next - panel, segments + first, last - first};
                pack(call, where->b, part, &job);
                if (job.row_count) MS_NAME(ms_multiply)(&job);
                for (size_t c = 0; all && !by_pixel(product) && c < job.panels; c++)
                    finish(call, where, panel + c, 1, job.sums + c * job.sums_panel_stride);
            }
            first = last;
        } while (first < passes[pass + 1]);
    }
    if (by_pixel(product)) finish(call, where, first_panel, last_panel - first_panel, sums);
}

MS_ROUTINE(product) {
    const ms_product *product = call->params;
    const size_t groups = ceil_div(product->panels, product->group);
    held *state = call->scratch;
    if (!call->warm) state->block = (block){.number = SIZE_MAX, .b = SIZE_MAX};
    for (size_t unit = begin; unit < end; unit++) {
        const int64_t first_panel = unit % groups * product->group;
        const ms_b_panel *panel = (const ms_b_panel *)call->operands[MS_PANELS] + first_panel;
        if (state->block.number != unit / groups) {
            const block next = find_block(call, unit / groups);
            if (next.y.size != state->block.y.size || next.x.size != state->block.x.size)
                state->listed_pass = -1;
            state->b_is_cached = product->small_b && next.b == state->block.b;
            state->block = next;
            state->planes = -1;
        }
        if (state->planes != panel->planes || state->first_plane != panel->first_plane) {
            stage(call, &state->block, panel);
            state->first_plane = panel->first_plane;
            state->planes = panel->planes;
            state->fetched_planes = 0;
        }
        run_unit(call, state, first_panel);
    }
}
