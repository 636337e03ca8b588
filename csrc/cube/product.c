/* A unit of work is one block of one image's pixels, by one group of panels. The block's part of A
 * is staged once, widened and with its zero border, and windows are read from there in place. B is
 * packed a chunk of one tile's panels at a time, which then stays in the first-level cache. */
#include "cube/multiply.h"
#include "cube/transpose.h"
#include "vector/tile.h"

typedef struct {
    int64_t start, size;
} span;

typedef struct {
    size_t number; /* among the blocks of all images */
    size_t image, a, b;
    span y, x;
} block;

/* The head of scratch: what the rest of it holds. */
typedef struct {
    block block;
    int64_t first_plane, planes;
    int64_t listed_pass; /* whose rows are listed, or -1 */
    size_t row_count;
    int64_t fetched_planes; /* of those that will be staged next */
    bool b_is_cached;
} held;
_Static_assert(sizeof(held) <= 128, "product.py leaves no more room");

#define SCRATCH(call, at) ((void *)((char *)(call)->scratch + (at)))

static int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
static int64_t ceil_div(int64_t a, int64_t b) { return b == 1 ? a : (a + b - 1) / b; }

/* Takes the axis's digit off `index`. */
static span take_span(const ms_axis *axis, size_t *index) {
    const size_t blocks = ceil_div(axis->size, axis->block);
    const int64_t start = *index % blocks * axis->block;
    *index /= blocks;
    return (span){start, least(axis->block, axis->size - start)};
}

static block find_block(const ms_call *call, size_t number) {
    const ms_product *product = call->params;
    const ms_batch_dim *dims = call->operands[MS_BATCH_DIMS];
    block found = {.number = number};
    found.x = take_span(&product->x, &number);
    found.y = take_span(&product->y, &number);
    found.image = number;
    for (int64_t i = 0; i < product->batch_rank; number /= dims[i++].size) {
        found.a += number % dims[i].size * dims[i].a_stride;
        found.b += number % dims[i].size * dims[i].b_stride;
    }
    return found;
}

/* The pixels to stage along an axis. Those in [first, last) exist in A, from `source` on. */
typedef struct {
    int64_t count, first, last, source;
} footprint;

static footprint find_footprint(const ms_axis *axis, span results) {
    const int64_t count = (ceil_div(results.size, axis->phases) - 1) * axis->step + axis->reach;
    const int64_t origin = results.start / axis->phases * axis->step * axis->sample - axis->pad;
    const int64_t first = origin < 0 ? least(ceil_div(-origin, axis->sample), count) : 0;
    const int64_t source = origin + first * axis->sample;
    const int64_t left = source < axis->a_size ? ceil_div(axis->a_size - source, axis->sample) : 0;
    return (footprint){count, first, least(first + left, count), source};
}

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

static void stage(const ms_call *call, const block *where, const ms_panel *panel) {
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

/* A row-major result wants each pixel's panels side by side. */
static bool by_pixel(const ms_product *product) { return product->x.result_stride != 1; }

static size_t list_rows(const ms_product *product, const block *where, int64_t pass, ms_row *rows) {
    const ms_axis y = product->y, x = product->x;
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
    const ms_panel *panels;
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
    /* No later rows will fetch the next chunk. */
    const bool fetches = job->row_count <= MS_ROWS_FOR(job->panels);
    const uintptr_t *line = job->upcoming, *const end = line + (fetches ? job->upcoming_count : 0);
    for (int64_t i = 0; i < part.count; to += part.segments[i++].depth * MS_LANES)
        for (int64_t c = 0; c < part.panel_count; c++) {
            for (int j = 0; j < 2 * MS_LANES * MS_LANES / MS_CACHE_LINE && line < end; j++)
                ms_fetch(*line++);
            transpose_tile(b + part.panels[c].b + part.segments[i].b, part.segments[i].depth,
                           to + c * job->unpacked_panel_stride);
        }
}

static void pack(const ms_call *call, size_t at, chunk part, ms_multiplication *job) {
    const ms_product *product = call->params;
    if (product->b_layout == MS_IN_PANELS) {
        job->unpacked = (const uint16_t *)call->operands[MS_B] + at + part.panels->b + part.segments->b;
        job->unpacked_panel_stride = part.panel_count > 1 ? part.panels[1].b - part.panels->b : 0;
    } else if (product->b_layout == MS_IN_TURNED_TILES) {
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

static size_t first_result(const ms_product *product, const block *where, int64_t panel) {
    return where->image * product->result_batch_stride + panel * product->result_panel_stride +
           where->y.start * product->y.result_stride + where->x.start * product->x.result_stride;
}

/* Hands the sums of `count` panels to the epilogue, in the longest runs that the result has. */
static void finish(const ms_call *call, const block *where, int64_t panel, int64_t count,
                   const float *sums) {
    const ms_product *product = call->params;
    const ms_axis *y = &product->y, *x = &product->x;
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

/* Lists the chunk of B that starts at `panel` and `segment`, or at the panel's first if negative. */
static void expect_b(const ms_call *call, size_t at, int64_t panel, int64_t segment, ms_lines *list) {
    const ms_product *product = call->params;
    const ms_panel *panels = (const ms_panel *)call->operands[MS_PANELS] + panel;
    const int64_t *passes = (const int64_t *)call->operands[MS_PASSES] + panels->first_pass;
    const ms_segment *segments = call->operands[MS_SEGMENTS];
    if (segment < 0) segment = passes[0];
    const int64_t last = least(segment + product->chunk, passes[product->y.phases * product->x.phases]);
    const int64_t count = least(product->tile_panels, product->panels - panel);
    const size_t size = ms_cube_size(product->b_type), bytes = product->b_tile_bytes;
    const uintptr_t b = (uintptr_t)call->operands[MS_B] + at * size;
    for (; segment < last; segment++)
        for (int64_t c = 0; c < count; c++)
            ms_list_lines(list, b + (panels[c].b + segments[segment].b) * size, bytes);
}

/* Lists what the epilogue of a panel will touch. */
static void expect_results(const ms_call *call, const block *where, int64_t panel, ms_lines *list) {
    const ms_product *product = call->params;
    const size_t first = first_result(product, where, panel);
    int64_t rows = where->y.size, length = where->x.size;
    if (product->y.result_stride == length) length *= rows, rows = 1;
    for (int64_t i = 0; i < rows; i++)
        MS_NAME(ms_tile_lines)((const void *)(product + 1), call->operands + MS_EPILOGUE,
                               first + i * product->y.result_stride, length, list);
}

/* Lists more of the planes of A that will be staged next, after those for `panel`. */
static void expect_a(const ms_call *call, held *state, int64_t panel, ms_lines *list) {
    const ms_product *product = call->params;
    const ms_panel *panels = call->operands[MS_PANELS];
    const ms_panel *next = panels + (product->lanewise && panel + 1 < product->panels ? panel + 1 : 0);
    if (state->fetched_planes >= next->planes || list->next == list->end) return;
    if (product->a_lane_stride != 1 || product->x.a_stride > MS_LANES) return;
    const block where = next == panels ? find_block(call, state->block.number + 1) : state->block;
    const footprint y = find_footprint(&product->y, where.y), x = find_footprint(&product->x, where.x);
    const int64_t *planes = (const int64_t *)call->operands[MS_PLANES] + next->first_plane;
    const size_t size = ms_cube_size(product->a_type);
    const size_t bytes = (x.last - x.first) * product->x.sample * product->x.a_stride * size;
    const size_t corner = where.a + y.source * product->y.a_stride + x.source * product->x.a_stride;
    while (state->fetched_planes < next->planes && list->next < list->end) {
        uintptr_t row = (uintptr_t)call->operands[MS_A] + (corner + planes[state->fetched_planes++]) * size;
        for (int64_t i = y.first; i < y.last; i++, row += product->y.sample * product->y.a_stride * size)
            ms_list_lines(list, row, bytes);
    }
}

/* Gives `job` its list. Tiles that can fetch more than B go on to the results, and then to A. */
static void expect(const ms_call *call, held *state, int64_t panel, bool finishes, ms_lines list,
                   ms_multiplication *job) {
    const ms_product *product = call->params;
    uintptr_t *const start = SCRATCH(call, product->upcoming_at);
    if (MS_TILES_FETCH) {
        for (size_t c = 0; finishes && !by_pixel(product) && c < job->panels; c++)
            expect_results(call, &state->block, panel + c, &list);
        const int64_t each = job->depth / MS_DEPTH_PER_FETCH;
        const int64_t spare = job->row_count / MS_ROWS_FOR(job->panels) * each - (list.next - start);
        if (!job->lanewise) list.end = list.next + least(spare < 0 ? 0 : spare, list.end - list.next);
        expect_a(call, state, panel, &list);
        for (int64_t i = 0; i < each; i++) list.next[i] = (uintptr_t)start;
    }
    job->upcoming = start, job->upcoming_count = list.next - start;
}

static void run_unit(const ms_call *call, held *state, int64_t first_panel) {
    const ms_product *product = call->params;
    const block *where = &state->block;
    const ms_panel *panels = call->operands[MS_PANELS];
    const int64_t *passes = (const int64_t *)call->operands[MS_PASSES] + panels[first_panel].first_pass;
    const ms_segment *segments = call->operands[MS_SEGMENTS];
    const ms_matrix biases = {call->operands[MS_BIAS], product->bias_type, product->bias_count, MS_LANES, 1};
    const int64_t last_panel = least(first_panel + product->group, product->panels);
    const int64_t pass_count = product->y.phases * product->x.phases;
    const int64_t tile_panels = least(product->tile_panels, MS_TILE_PANELS);
    ms_row *rows = SCRATCH(call, product->rows_at);
    uintptr_t *const upcoming = SCRATCH(call, product->upcoming_at);
    float *sums = SCRATCH(call, product->sums_at), bias[MS_TILE_PANELS * MS_LANES];
    ms_multiplication job = {
        .arithmetic = product->arithmetic,
        .lanewise = product->lanewise,
        .staged = SCRATCH(call, product->staged_at),
        .rows = rows,
        .packed = SCRATCH(call, product->packed_at),
        .sums_panel_stride = product->sums_panel_stride,
    };
    for (int64_t pass = 0; pass < pass_count; pass++) {
        if (state->listed_pass != pass) state->row_count = list_rows(product, where, pass, rows);
        state->listed_pass = pass;
        job.row_count = state->row_count;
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
                ms_lines list = {upcoming, upcoming + product->most_lines};
                if (!state->b_is_cached) {
                    if (next < last_panel)
                        expect_b(call, where->b, next, first, &list);
                    else if (!all)
                        expect_b(call, where->b, first_panel, last, &list);
                    else
                        expect_b(call, where->b, next < product->panels ? next : 0, -1, &list);
                }
                expect(call, state, panel, all, list, &job);
                if (job.bias) MS_NAME(ms_widen)(&biases, panel * MS_LANES, job.panels, bias, MS_LANES);
                job.sums = sums + (product->reuses_sums ? 0 : panel - first_panel) * job.sums_panel_stride;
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
        const ms_panel *panel = (const ms_panel *)call->operands[MS_PANELS] + first_panel;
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
