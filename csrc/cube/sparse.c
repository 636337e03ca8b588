/* A unit is one block of pixels by one strip of panels. The block's terms are listed once, chunk by
 * chunk and pixel by pixel. A pixel's sums for the whole strip then stay in registers while its
 * terms pick their rows from a chunk of B, which stays in the first-level cache. */
#include "cube/sparse.h"

#include "cube/terms.h"
#include "cube/transpose.h"
#include "simd/compress.h"
#include "vector/tile.h"

/* Enough sums to hide the latency of an addition. mspy/emulator/cube/sparse.py knows it too. */
enum { STRIP = MS_PARTS == 1 ? 8 : 4, ROW = STRIP * MS_LANES, TILE = MS_LANES * MS_LANES };
#define EACH_PANEL(c) _Pragma("GCC unroll 8") for (int c = 0; c < STRIP; c++)

/* A float16 as a float32, whose spare low byte holds its k within the chunk. */
typedef uint32_t term;
enum { K_BITS = 0xFF };

MS_ROUTINE(product);

/* Lists `depth` values, of which the first has this `k`. May write 16 terms past the last. */
MS_INLINE term *list_vector(term *to, const uint16_t *from, int depth, uint32_t k, bool zeros) {
    MS_EACH_PART(p) {
        const ms_part x = part_load_f16(from + p * MS_PART_LANES);
        ms_bits lane;
        for (int i = 0; i < MS_PART_LANES; i++) lane[i] = (uint32_t)(p * MS_PART_LANES + i);
        const ms_mask keep = ((x != 0.0f) | -(int32_t)zeros) & ((ms_mask)lane < depth);
        to += part_store_kept(to, keep, (ms_bits)x | (lane + k));
    }
    return to;
}

/* The segments [first, last) of one block. */
typedef struct {
    const ms_sparse *sparse;
    const ms_sparse_state *state;
    const uint16_t *a;
    const int64_t *planes;
    const ms_segment *segments;
    footprint y, x;
    int64_t first, last;
} chunk;

static term *list_in_place(const chunk *part, term *to, term **ends) {
    const ms_image_axis *y = &part->state->product.y, *x = &part->state->product.x;
    const int64_t first = part->first, count = part->last - first;
    const int64_t *planes = part->planes + first, stride = x->sample * x->a_stride;
    const int last_depth = (int)part->segments[part->last - 1].depth;
    const bool zeros = part->state->lists_zeros, plain = !zeros && last_depth == MS_LANES;
    for (int64_t i = 0; i < part->y.count; i++) {
        const uint16_t *pixel = part->a + (part->y.source + i * y->sample) * y->a_stride +
                                part->x.source * x->a_stride;
        for (int64_t j = part->x.count; j; j--, pixel += stride) {
            for (int64_t s = 0; plain && s < count; s++) {
                __builtin_prefetch(pixel + planes[s] + 16 * MS_LANES);
                to = list_vector(to, pixel + planes[s], MS_LANES, s * MS_LANES, false);
            }
            for (int64_t s = 0; !plain && s < count; s++)
                to = list_vector(to, pixel + planes[s], s + 1 < count ? MS_LANES : last_depth,
                                 s * MS_LANES, zeros);
            *ends++ = to;
        }
    }
    return to;
}

/* Each pixel of a plane that windows read, as its terms and their count. */
static void stage(const chunk *part, int64_t plane, term *staged, uint8_t *counts) {
    static const uint16_t border[MS_LANES];
    const ms_image_axis y = part->state->product.y, x = part->state->product.x;
    const footprint rows = part->y, columns = part->x;
    const int64_t width = part->sparse->staged_width;
    const int depth = (int)part->segments[plane * part->sparse->taps].depth;
    const bool zeros = part->state->lists_zeros;
    for (int64_t i = 0; i < rows.count; i++, staged += width * MS_LANES, counts += width) {
        const bool exists = i >= rows.first && i < rows.last;
        const int64_t row = rows.source + (i - rows.first) * y.sample;
        int64_t at = part->planes[plane] + row * y.a_stride +
                     (columns.source - columns.first * x.sample) * x.a_stride;
        for (int64_t j = 0; j < columns.count; j++, at += x.sample * x.a_stride) {
            const bool inside = exists && j >= columns.first && j < columns.last;
            term *const to = staged + j * MS_LANES;
            counts[j] = list_vector(to, inside ? part->a + at : border, depth, 0, zeros) - to;
        }
    }
}

static term *list_windows(const ms_call *call, const chunk *part, term *to, term **ends) {
    const ms_sparse *sparse = part->sparse;
    const int64_t *taps = (const int64_t *)((const char *)sparse + sparse->offsets);
    term *const staged = SCRATCH(call, sparse->staged_at);
    uint8_t *const counts = SCRATCH(call, sparse->counts_at);
    const int64_t count = part->last - part->first;
    int64_t offsets[(K_BITS + 1) / MS_LANES];
    for (int64_t s = 0; s < count; s++) {
        const int64_t plane = (part->first + s) / sparse->taps;
        const int64_t tap = (part->first + s) % sparse->taps;
        const int64_t slot = plane % sparse->staged_planes * sparse->staged_pixels;
        if (tap == 0) stage(part, plane, staged + slot * MS_LANES, counts + slot);
        offsets[s] = slot + taps[tap];
    }
    const block where = part->state->block;
    const int64_t down = part->state->product.y.step * sparse->staged_width;
    const int64_t across = part->state->product.x.step;
    for (int64_t i = 0; i < where.y.size; i++)
        for (int64_t j = 0, window = i * down; j < where.x.size; j++, window += across) {
            ms_bits k = {0};
            for (int64_t s = 0; s < count; s++, k += MS_LANES) {
                const int64_t pixel = window + offsets[s];
                MS_EACH_PART(p) {
                    const ms_part terms = part_load(staged + pixel * MS_LANES + p * MS_PART_LANES);
                    part_store(to + p * MS_PART_LANES, (ms_part)((ms_bits)terms | k));
                }
                to += counts[pixel];
            }
            *ends++ = to;
        }
    return to;
}

/* The terms of pixel i in chunk c lie between the ends `c * pixels + i` and the next. */
static void list_block(const ms_call *call, const ms_sparse_state *state) {
    const ms_sparse *sparse = call->params;
    const block *where = &state->block;
    chunk part = {
        .sparse = sparse,
        .state = state,
        .a = (const uint16_t *)call->operands[MS_A] + where->a,
        .planes = call->operands[MS_PLANES],
        .segments = call->operands[MS_SEGMENTS],
        .y = find_footprint(&state->product.y, where->y),
        .x = find_footprint(&state->product.x, where->x),
    };
    term *to = SCRATCH(call, sparse->terms_at), **ends = SCRATCH(call, sparse->ends_at);
    *ends++ = to;
    for (; part.first < sparse->segments; part.first = part.last) {
        part.last = least(part.first + sparse->chunk, sparse->segments);
        to = sparse->staged_planes ? list_windows(call, &part, to, ends)
                                   : list_in_place(&part, to, ends);
        ends += where->y.size * where->x.size;
    }
}

/* A strip past the last panel repeats it. */
static const uint16_t *panel_of(const ms_call *call, const ms_product *product, int64_t panel) {
    const ms_b_panel *panels = call->operands[MS_PANELS];
    return (const uint16_t *)call->operands[MS_B] + panels[least(panel, product->panels - 1)].b;
}

/* Widens some segments of a strip. Gives whether all of them are finite. */
static bool pack(const ms_call *call, const ms_product *product, int64_t panel, int64_t first,
                 int64_t last, float *to) {
    enum { EXPONENT = 0x7C00 };
    typedef uint16_t halves __attribute__((vector_size(sizeof(squares))));
    const ms_segment *segments = call->operands[MS_SEGMENTS];
    halves carries = {0};
    for (int64_t s = first; s < last; s++, to += MS_LANES * ROW)
        for (int c = 0; c < STRIP; c++) {
            const uint16_t *tile = panel_of(call, product, panel + c) + segments[s].b;
            _Alignas(MS_CACHE_LINE) uint16_t turned[TILE];
            if (product->b_lane_stride != 1) transpose_tile(tile, MS_LANES, turned), tile = turned;
#pragma GCC unroll 4
            for (int64_t k = 0, depth = segments[s].depth; k < depth; k++) {
                ms_store(to + k * ROW + c * MS_LANES, ms_load_f16(tile + k * MS_LANES));
                for (size_t i = 0; i < MS_LANES; i += sizeof carries / 2) {
                    halves bits;
                    memcpy(&bits, tile + k * MS_LANES + i, sizeof bits);
                    carries |= (bits & EXPONENT) + (EXPONENT & -EXPONENT);
                }
            }
        }
    uint16_t any = 0;
    for (size_t i = 0; i < sizeof carries / 2; i++) any |= carries[i];
    return any < 0x8000;
}

typedef struct {
    term *const *ends;
    size_t pixels, sums_stride;
    const float *packed, *bias;
    float *sums;
    ms_lines upcoming, written;
} multiplication;

MS_INLINE void multiply(const multiplication job, bool resumes) {
    const size_t pace = ceil_div(job.upcoming.end - job.upcoming.next, job.pixels);
    const size_t claims = ceil_div(job.written.end - job.written.next, job.pixels);
    const uintptr_t *line = job.upcoming.next, *result = job.written.next;
    const term *at = job.ends[0];
    for (size_t pixel = 0; pixel < job.pixels; pixel++) {
        for (size_t i = 0; i < pace && line < job.upcoming.end; i++) ms_fetch(*line++);
        for (size_t i = 0; i < claims && result < job.written.end; i++)
            __builtin_prefetch((const void *)*result++, 1, 2);
        float *const memory = job.sums + pixel * MS_LANES;
        ms_vec sums[STRIP];
        EACH_PANEL(c) sums[c] = resumes ? ms_load(memory + c * job.sums_stride) : ms_zero();
        for (const term *end = job.ends[pixel + 1]; at < end; at++) {
            const float *b = job.packed + *(const uint8_t *)at * ROW;
            __asm__("" : "+r"(b)); /* An indexed address costs Intel's cores a second slot. */
            ms_vec a;
            MS_EACH_PART(p) a.part[p] = (ms_part)(((ms_bits){0} + *at) & ~(term)K_BITS);
            EACH_PANEL(c) sums[c] = ms_add_term(true, a, ms_load(b + c * MS_LANES), sums[c]);
        }
        if (job.bias) EACH_PANEL(c) sums[c] = ms_add(sums[c], ms_load(job.bias + c * MS_LANES));
        EACH_PANEL(c) ms_store(memory + c * job.sums_stride, sums[c]);
    }
}

static void begin_sums(const multiplication *job) { multiply(*job, false); }
static void resume_sums(const multiplication *job) { multiply(*job, true); }

static void expect_b(const ms_call *call, const ms_product *product, int64_t panel, int64_t first,
                     ms_lines *list) {
    const ms_sparse *sparse = call->params;
    const ms_segment *segments = call->operands[MS_SEGMENTS];
    for (int64_t s = first; s < least(first + sparse->chunk, sparse->segments); s++)
        for (int c = 0; c < STRIP; c++)
            ms_list_lines(list, (uintptr_t)(panel_of(call, product, panel + c) + segments[s].b),
                          2 * TILE);
}

/* Runs the epilogue on a strip's sums, or with no sums lists the lines that it will touch. */
static void finish(const ms_call *call, const ms_sparse_state *state, int64_t panel,
                   const float *sums, size_t stride, ms_lines lists[2]) {
    const ms_product *product = &state->product;
    const ms_sparse *sparse = call->params;
    const ms_tile_program *program =
        (const void *)((const char *)sparse + sparse->dense + sizeof *product);
    int64_t rows = state->block.y.size, length = state->block.x.size;
    if (product->y.result_stride == length) length *= rows, rows = 1;
    for (int64_t c = 0; c < least(STRIP, product->panels - panel); c++)
        for (int64_t i = 0; i < rows; i++) {
            const size_t first =
                first_result(product, &state->block, panel + c) + i * product->y.result_stride;
            if (sums)
                MS_NAME(ms_tile_run)(program, call->operands + MS_EPILOGUE, call->counts, first,
                                     length, sums + c * stride + i * length * MS_LANES, NULL);
            else
                MS_NAME(ms_tile_lines)(program, call->operands + MS_EPILOGUE, first, length,
                                       lists, lists + 1);
        }
}

static void run_unit(const ms_call *call, ms_sparse_state *state, int64_t panel) {
    const ms_sparse *sparse = call->params;
    const ms_product *product = &state->product;
    const size_t pixels = state->block.y.size * state->block.x.size;
    float *const packed = SCRATCH(call, sparse->packed_at), bias[ROW];
    uintptr_t *const lines = SCRATCH(call, sparse->lines_at);
    uintptr_t *const results = lines + MS_MOST_SPARSE_LINES / 2;
    multiplication job = {
        .ends = SCRATCH(call, sparse->ends_at),
        .pixels = pixels,
        .sums_stride = (pixels | 1) * MS_LANES,
        .packed = packed,
        .sums = SCRATCH(call, sparse->sums_at),
    };
    for (int64_t first = 0, last; first < sparse->segments; first = last, job.ends += pixels) {
        last = least(first + sparse->chunk, sparse->segments);
        if (!pack(call, product, panel, first, last, packed) && !state->lists_zeros) {
            state->lists_zeros = true;
            list_block(call, state);
        }
        ms_lines lists[] = {{lines, results - MS_LINE_BATCH},
                            {results, lines + MS_MOST_SPARSE_LINES}};
        if (last < sparse->segments) {
            expect_b(call, product, panel, last, lists);
        } else {
            finish(call, state, panel, NULL, 0, lists);
            expect_b(call, product, panel + STRIP < product->panels ? panel + STRIP : 0, 0, lists);
            const ms_matrix biases = {call->operands[MS_BIAS], product->bias_type,
                                      product->bias_count, MS_LANES, 1};
            job.bias = biases.count ? bias : NULL;
            if (job.bias) MS_NAME(ms_widen)(&biases, panel * MS_LANES, STRIP, bias, MS_LANES);
        }
        job.upcoming = (ms_lines){lines, lists[0].next};
        job.written = (ms_lines){results, lists[1].next};
        (first ? resume_sums : begin_sums)(&job);
    }
    finish(call, state, panel, job.sums, job.sums_stride, NULL);
}

/* Every thread takes the same sample, spread by the golden ratio so as to follow no pattern. */
static int64_t sampled_nonzeros(const uint16_t *a, uint64_t vectors) {
    enum { GLANCE = 4 };
    int64_t count = 0;
    for (uint32_t i = 0; i < MS_SAMPLED_VALUES / MS_LANES; i++) {
        if (i == GLANCE && count == GLANCE * MS_LANES) return MS_SAMPLED_VALUES;
        const uint16_t *vector = a + ((i * 0x9E3779B9u >> 12) * vectors >> 20) * MS_LANES;
        for (int lane = 0; lane < MS_LANES; lane++) count += (vector[lane] & 0x7FFF) != 0;
    }
    return count;
}

MS_ROUTINE(sparse_product) {
    const ms_sparse *sparse = call->params;
    ms_sparse_state *state = call->scratch;
    ms_call inner = *call;
    inner.params = (const char *)sparse + sparse->dense;
    if (!call->warm) {
        *state = (ms_sparse_state){*(const ms_product *)inner.params, .block.number = SIZE_MAX};
        state->product.y.block = sparse->height, state->product.x.block = sparse->width;
        state->skips = sampled_nonzeros(call->operands[MS_A], state->product.a_count / MS_LANES) <=
                       sparse->most_nonzeros;
    }
    const size_t units = state->skips ? sparse->sparse_units : sparse->dense_units;
    begin = begin * units / sparse->units, end = end * units / sparse->units;
    if (!state->skips) {
        inner.scratch = state + 1, inner.warm = state->dense_is_warm;
        state->dense_is_warm |= begin < end;
        if (begin < end) MS_NAME(ms_product)(&inner, begin, end);
        return;
    }
    inner.params = &state->product;
    const size_t strips = ceil_div(state->product.panels, STRIP);
    for (size_t unit = begin; unit < end; unit++) {
        if (state->block.number != unit / strips) {
            state->block = find_block(&inner, unit / strips);
            list_block(call, state);
        }
        run_unit(call, state, unit % strips * STRIP);
    }
}
