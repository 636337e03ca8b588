#include "cube/expect.h"

#include "cube/block.h"
#include "vector/tile.h"

/* Lists the chunk of B that starts at `panel` and `segment`. */
static void expect_b(const ms_call *call, size_t at, int64_t panel, int64_t segment,
                     ms_lines *list) {
    const ms_product *product = call->params;
    const ms_b_panel *panels = (const ms_b_panel *)call->operands[MS_PANELS] + panel;
    const int64_t *passes = (const int64_t *)call->operands[MS_PASSES] + panels->first_pass;
    const ms_segment *segments = call->operands[MS_SEGMENTS];
    if (segment < 0) segment = passes[0];
    const int64_t last =
        least(segment + product->chunk, passes[product->y.phases * product->x.phases]);
    const int64_t count = least(product->tile_panels, product->panels - panel);
    const size_t size = ms_cube_size(product->b_type), bytes = product->b_tile_bytes;
    const uintptr_t b = (uintptr_t)call->operands[MS_B] + at * size;
    if (product->b_order == MS_IN_PANELS && count == 1 && segment < last) {
        ms_list_lines(list, b + (panels->b + segments[segment].b) * size, (last - segment) * bytes);
        return;
    }
    for (; segment < last; segment++)
        for (int64_t c = 0; c < count; c++)
            ms_list_lines(list, b + (panels[c].b + segments[segment].b) * size, bytes);
}

/* Lists what the epilogue of a panel will touch. */
static void expect_results(const ms_call *call, const block *where, int64_t panel, ms_lines *read,
                           ms_lines *written) {
    const ms_product *product = call->params;
    const size_t first = first_result(product, where, panel);
    int64_t rows = where->y.size, length = where->x.size;
    if (product->y.result_stride == length) length *= rows, rows = 1;
    for (int64_t i = 0; i < rows; i++)
        MS_NAME(ms_tile_lines)((const void *)(product + 1), call->operands + MS_EPILOGUE,
                               first + i * product->y.result_stride, length, read, written);
}

/* Lists more of the planes of A that will be staged next. */
static void expect_a(const ms_call *call, held *state, ms_lines *list) {
    const ms_product *product = call->params;
    const ms_b_panel *next = call->operands[MS_PANELS];
    if (state->fetched_planes >= next->planes || list->next == list->end) return;
    if (product->a_lane_stride != 1 || product->x.a_stride > MS_LANES) return;
    const block where = find_block(call, state->block.number + 1);
    const footprint y = find_footprint(&product->y, where.y),
                    x = find_footprint(&product->x, where.x);
    const int64_t *planes = (const int64_t *)call->operands[MS_PLANES] + next->first_plane;
    const size_t size = ms_cube_size(product->a_type);
    const size_t bytes = (x.last - x.first) * product->x.sample * product->x.a_stride * size;
    const size_t corner = where.a + y.source * product->y.a_stride + x.source * product->x.a_stride;
    while (state->fetched_planes < next->planes && list->next < list->end) {
        uintptr_t row =
            (uintptr_t)call->operands[MS_A] + (corner + planes[state->fetched_planes++]) * size;
        for (int64_t i = y.first; i < y.last;
             i++, row += product->y.sample * product->y.a_stride * size)
            ms_list_lines(list, row, bytes);
    }
}

/* B comes first, then the results, and then A. */
void MS_NAME(ms_expect)(const ms_call *call, int64_t panel, bool finishes, ms_position next,
                        ms_multiplication *job) {
    const ms_product *product = call->params;
    held *state = call->scratch;
    uintptr_t *const start = SCRATCH(call, product->upcoming_at);
    ms_lines list = {start, start + product->most_lines};
    /* A wide tile writes too many lines to claim in one burst, and so only fetches them. */
    uintptr_t *const claims = SCRATCH(call, product->claimed_at);
    ms_lines claimed = {claims, claims + product->most_lines};
    ms_lines *const written = MS_TILE_PANELS > 1 ? &list : &claimed;
    const bool fetches_itself =
        product->b_order != MS_ANY_ORDER && ms_streams(job->row_count, job->panels);
    if (!state->b_is_cached && !fetches_itself)
        expect_b(call, state->block.b, next.panel, next.segment, &list);
    if (job->row_count > MS_TILE_ROWS) { /* Fewer rows do not repay the list. */
        for (size_t c = 0; finishes && !by_pixel(product) && c < job->panels; c++)
            expect_results(call, &state->block, panel + c, &list, written);
        const int64_t tiles = job->row_count / MS_ROWS_FOR(job->panels);
        const int64_t spare = tiles * (job->depth / MS_DEPTH_PER_FETCH) - (list.next - start);
        list.end = list.next + least(spare < 0 ? 0 : spare, list.end - list.next);
        expect_a(call, state, &list);
    }
    job->upcoming = start, job->upcoming_count = list.next - start;
    job->claimed = (ms_lines){claims, claimed.next};
}
