/* A unit is a block of queries. Its scores never leave scratch memory, where each row lies whole. */
#include "cube/attention.h"

#include "cube/block.h"
#include "cube/multiply.h"
#include "cube/transpose.h"
#include "simd/functions.h"
#include "vector/estimates.h"
#include "vector/tile.h"

enum { TILE = MS_LANES * MS_LANES, MOST_LINES = 16, CACHED_VECTORS = 192 };

static int64_t padded(int64_t size) { return ceil_div(size, MS_LANES) * MS_LANES; }

static const uint16_t *row_of(const ms_call *call, const ms_piece *piece, int64_t matrix,
                              int64_t panel, int64_t row) {
    return (const uint16_t *)call->operands[piece->operand] + matrix * piece->matrix_stride +
           panel * piece->panel_stride + row * piece->row_stride;
}

static bool is_in_panels(const ms_piece *piece) { return piece->row_stride == MS_LANES; }

/* Copies `count` rows of one panel. A row-major matrix may lack some of its lanes. */
static void gather(const ms_call *call, const ms_piece *piece, int64_t matrix, int64_t panel,
                   int64_t row, int64_t count, uint16_t *to) {
    const uint16_t *from = row_of(call, piece, matrix, panel, row);
    const int64_t lanes = least(MS_LANES, piece->columns - panel * MS_LANES);
    if (lanes < MS_LANES) memset(to, 0, count * MS_LANES * sizeof *to);
    for (int64_t i = 0; i < count; i++, from += piece->row_stride, to += MS_LANES) {
        if (lanes == MS_LANES)
            memcpy(to, from, MS_LANES * sizeof *to);
        else
            memcpy(to, from, lanes * sizeof *to);
    }
}

/* Copies the rows of `count` pieces, panel by panel. */
static void copy_panels(const ms_call *call, const ms_piece *pieces, int64_t count, int64_t matrix,
                        uint16_t *to) {
    for (int64_t panel = 0; panel * MS_LANES < pieces->columns; panel++)
        for (int64_t i = 0; i < count; to += pieces[i++].rows * MS_LANES)
            gather(call, pieces + i, matrix, panel, 0, pieces[i].rows, to);
}

/* Gives each 16 keys a panel, with a row of it for each k. */
static void turn_keys(const ms_call *call, int64_t matrix, uint16_t *to) {
    const ms_attention *attention = call->params;
    const ms_piece *piece = call->operands[MS_PIECES], *const last = piece + attention->key_pieces;
    for (int64_t key = 0, row = 0; key < attention->keys; key += MS_LANES) {
        for (int64_t plane = 0; plane * MS_LANES < piece->columns; plane++, to += TILE) {
            uint16_t gathered[TILE];
            if (is_in_panels(piece) && row + MS_LANES <= piece->rows) {
                const uint16_t *tile = row_of(call, piece, matrix, plane, row);
                for (size_t at = 0; at < sizeof gathered; at += MS_CACHE_LINE)
                    ms_fetch((uintptr_t)tile + 2 * sizeof gathered + at);
                transpose_tile(tile, MS_LANES, to);
                continue;
            }
            int64_t lane = 0, first = row;
            for (const ms_piece *from = piece; from < last && lane < MS_LANES; from++, first = 0) {
                const int64_t count = least(MS_LANES - lane, from->rows - first);
                gather(call, from, matrix, plane, first, count, gathered + lane * MS_LANES);
                lane += count;
            }
            memset(gathered + lane * MS_LANES, 0, (MS_LANES - lane) * MS_LANES * sizeof *gathered);
            transpose_tile(gathered, MS_LANES, to);
        }
        for (row += MS_LANES; piece + 1 < last && row >= piece->rows; piece++) row -= piece->rows;
    }
}

static void stage_queries(const ms_call *call, int64_t first, int64_t count, float *to) {
    const ms_attention *attention = call->params;
    const ms_head *heads = call->operands[MS_HEADS];
    const ms_piece *queries = &attention->queries;
    const int64_t pitch = padded(queries->columns);
    for (int64_t done = 0, rows; done < count; done += rows) {
        const int64_t head = (first + done) / queries->rows, row = (first + done) % queries->rows;
        const ms_matrix matrix = {(const char *)row_of(call, queries, heads[head].queries, 0, 0),
                                  MS_CUBE_FLOAT16, queries->matrix_stride, queries->row_stride, 1};
        rows = least(count - done, queries->rows - row);
        for (int64_t k = 0; k < pitch; k += MS_LANES)
            MS_NAME(ms_widen)(&matrix,
                              k / MS_LANES * queries->panel_stride + row * queries->row_stride,
                              rows, to + done * pitch + k, pitch);
    }
}

/* A product of row-major floats, whose rows are so far apart in A and in the sums. */
static ms_multiplication begin_product(const ms_call *call, const float *a, size_t count,
                                       size_t a_pitch, size_t sums_pitch) {
    const ms_attention *attention = call->params;
    ms_row *rows = SCRATCH(call, attention->rows_at);
    for (size_t i = 0; i < count; i++) rows[i] = (ms_row){i * a_pitch, i * sums_pitch};
    return (ms_multiplication){
        .arithmetic = MS_EXACT_PRODUCTS,
        .staged = a,
        .rows = rows,
        .row_count = count,
        .run_count = 1,
        .packed = SCRATCH(call, attention->packed_at),
        .sums_panel_stride = MS_LANES,
        .upcoming = SCRATCH(call, attention->upcoming_at),
    };
}

/* Multiplies one run of k by all `columns` of B, whose panels are `stride` apart. */
static void multiply_panels(ms_multiplication job, ms_run_of_k run, const uint16_t *b,
                            size_t stride, int64_t columns, float *sums) {
    const int64_t panels = ceil_div(columns, MS_LANES), most = ms_panels_for(job.row_count, true);
    const size_t bytes = run.depth * MS_LANES * sizeof *b;
    job.runs = &run, job.depth = run.depth, job.unpacked_panel_stride = stride;
    for (int64_t panel = 0; panel < panels; panel += most) {
        job.panels = least(most, panels - panel);
        job.half = columns - panel * MS_LANES <= MS_LANES / 2;
        job.unpacked = b + panel * stride, job.sums = sums + panel * MS_LANES;
        const uintptr_t next = panel + most < panels ? (uintptr_t)(job.unpacked + most * stride)
                                                     : (uintptr_t)b + bytes;
        ms_lines list = {job.upcoming, job.upcoming + most * ceil_div(bytes, MS_CACHE_LINE)};
        for (int64_t c = 0; c < most && !ms_streams(job.row_count, job.panels); c++)
            ms_list_lines(&list, next + c * stride * sizeof *b, bytes);
        job.upcoming_count = list.next - job.upcoming;
        MS_NAME(ms_multiply)(&job);
    }
}

MS_INLINE ms_part pair_up(bool largest, ms_part a, ms_part b) {
    const ms_part even = part_evens(a, b), odd = part_odds(a, b);
    return largest ? part_max(even, odd) : even + odd;
}

/* Over the lanes, in the order of vector/normalise.c: neighbours pair up. */
MS_INLINE ms_part across(bool largest, ms_vec x) {
    for (int count = MS_PARTS / 2; count; count /= 2)
        for (int i = 0; i < count; i++)
            x.part[i] = pair_up(largest, x.part[2 * i], x.part[2 * i + 1]);
    for (int lanes = MS_PART_LANES; lanes > 1; lanes /= 2)
        x.part[0] = pair_up(largest, x.part[0], x.part[0]);
    return x.part[0];
}

MS_INLINE ms_part peak_of(const float *line, const float *end) {
    ms_vec even = ms_splat(-INFINITY), odd = even;
    for (; line + MS_LANES < end; line += 2 * MS_LANES)
        even = ms_max(ms_load(line), even), odd = ms_max(ms_load(line + MS_LANES), odd);
    return across(true, ms_max(line < end ? ms_max(ms_load(line), even) : even, odd));
}

/* Two short loops keep more vectors in flight than one long one. */
MS_INLINE ms_vec exponentiate(float *line, const float *end, ms_part peak) {
    ms_vec sum = ms_zero();
    for (float *at = line; at < end; at += MS_LANES) MS_EACH_PART(p) {
        float *part = at + p * MS_PART_LANES;
        part_store(part, part_round_f16(part_load(part) - peak));
    }
    for (float *at = line; at < end; at += MS_LANES) MS_EACH_PART(p) {
        const ms_part power = part_exp_negative(part_load(at + p * MS_PART_LANES));
        part_store(at + p * MS_PART_LANES, power);
        sum.part[p] += power;
    }
    return sum;
}

/* Each stage runs over all the lines, so that their chains overlap. */
static void softmax_lines(const ms_attention *attention, float *lines, int64_t count) {
    const int64_t pitch = padded(attention->keys);
    const int last_lanes = attention->keys - (pitch - MS_LANES);
    ms_part peaks[MOST_LINES], scales[MOST_LINES];
    ms_vec sums[MOST_LINES];
    for (int64_t i = 0; i < count; i++) {
        float *const line = lines + i * pitch, *const last = line + pitch - MS_LANES;
        ms_store(last, ms_first(last_lanes, ms_load(last), ms_splat(-INFINITY)));
        peaks[i] = peak_of(line, line + pitch);
    }
    for (int64_t i = 0; i < count; i++)
        sums[i] = exponentiate(lines + i * pitch, lines + (i + 1) * pitch, peaks[i]);
    for (int64_t i = 0; i < count; i++) {
        const ms_part sum = across(false, sums[i]);
        scales[i] = attention->estimates ? part_reciprocal_estimate(sum) : 1.0f / sum;
    }
    for (int64_t i = 0; i < count; i++) {
        float *const line = lines + i * pitch;
        /* One NaN spoils the sum, and so all the line. Other weights are far from overflow. */
        if (scales[i][0] != scales[i][0]) {
            for (int64_t j = 0; j < pitch; j++) line[j] = attention->invalid;
            continue;
        }
        for (float *at = line; at < line + pitch; at += MS_LANES) MS_EACH_PART(p) {
            float *part = at + p * MS_PART_LANES;
            part_store(part, part_round_f16(part_load(part) * scales[i]));
        }
    }
}

static void run_stage(const ms_call *call, int64_t number, int64_t first, int64_t count,
                      const float *in, float *out) {
    const ms_stage *stage = (const ms_stage *)call->operands[MS_STAGES] + number;
    MS_NAME(ms_tile_run)((const void *)((const char *)call->params + stage->program),
                         call->operands + stage->operands, NULL, first, count, in, out);
}

static void find_scores(const ms_call *call, int64_t matrix, int64_t first, int64_t count) {
    const ms_attention *attention = call->params;
    const ms_piece *piece = call->operands[MS_PIECES];
    const int64_t depth = attention->queries.columns;
    const bool in_place = attention->keys_turned && is_in_panels(piece);
    uint16_t *const copy = SCRATCH(call, attention->keys_at);
    ms_copied *const copied = call->scratch;
    if (!in_place && copied->keys != matrix) {
        if (attention->keys_turned)
            copy_panels(call, piece, 1, matrix, copy);
        else
            turn_keys(call, matrix, copy);
        copied->keys = matrix;
    }
    float *staged = SCRATCH(call, attention->staged_at);
    stage_queries(call, first, count, staged);
    const int64_t copied_rows = attention->keys_turned ? depth : padded(depth);
    multiply_panels(begin_product(call, staged, count, padded(depth), padded(attention->keys)),
                    (ms_run_of_k){0, depth}, in_place ? row_of(call, piece, matrix, 0, 0) : copy,
                    in_place ? piece->panel_stride : copied_rows * MS_LANES, attention->keys,
                    SCRATCH(call, attention->scores_at));
}

static void find_weights(const ms_call *call, int64_t first, int64_t count) {
    const ms_attention *attention = call->params;
    const int64_t vectors = ceil_div(attention->keys, MS_LANES);
    const int64_t most = least(MOST_LINES, ceil_div(CACHED_VECTORS, vectors));
    for (int64_t done = 0; done < count; done += most) {
        const int64_t lines = least(most, count - done);
        float *scores = (float *)SCRATCH(call, attention->scores_at) + done * vectors * MS_LANES;
        for (int64_t stage = 0; stage < attention->stages; stage++)
            run_stage(call, stage, (first + done) * vectors, lines * vectors, scores, scores);
        softmax_lines(attention, scores, lines);
    }
}

static void weigh_values(const ms_call *call, int64_t matrix, int64_t first, int64_t count) {
    const ms_attention *attention = call->params;
    const ms_piece *piece = (const ms_piece *)call->operands[MS_PIECES] + attention->key_pieces;
    const int64_t vectors = ceil_div(attention->width, MS_LANES);
    float *sums = SCRATCH(call, attention->sums_at);
    ms_multiplication job = begin_product(call, SCRATCH(call, attention->scores_at), count,
                                          padded(attention->keys), vectors * MS_LANES);
    uint16_t *const copy = SCRATCH(call, attention->values_at);
    ms_copied *const copied = call->scratch;
    const bool in_place = is_in_panels(piece); /* All pieces have one format. */
    if (!in_place && copied->values != matrix)
        copy_panels(call, piece, attention->value_pieces, copied->values = matrix, copy);
    const int64_t copied_stride = attention->keys * MS_LANES;
    for (int64_t key = 0; key < attention->keys; key += piece++->rows)
        for (int64_t row = 0; row < piece->rows; row += attention->chunk) {
            const ms_run_of_k run = {key + row, least(attention->chunk, piece->rows - row)};
            job.resume = run.a != 0;
            const uint16_t *b =
                in_place ? row_of(call, piece, matrix, 0, row) : copy + run.a * MS_LANES;
            multiply_panels(job, run, b, in_place ? piece->panel_stride : copied_stride,
                            attention->width, sums);
        }
    run_stage(call, attention->stages, first * vectors, count * vectors, sums, NULL);
}

MS_ROUTINE(attention) {
    const ms_attention *attention = call->params;
    const ms_head *heads = call->operands[MS_HEADS];
    const int64_t rows = attention->sharing * attention->queries.rows;
    const int64_t blocks = ceil_div(rows, attention->block);
    if (!call->warm) *(ms_copied *)call->scratch = (ms_copied){-1, -1};
    for (size_t unit = begin; unit < end; unit++) {
        const ms_head *head = heads + unit / blocks * attention->sharing;
        const int64_t row = unit % blocks * attention->block, first = unit / blocks * rows + row;
        const int64_t count = least(attention->block, rows - row);
        find_scores(call, head->keys, first, count);
        find_weights(call, first, count);
        weigh_values(call, head->values, first, count);
    }
}
