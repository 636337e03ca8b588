/* The interpreter of tile programs, and the routine that runs one as a kernel of its own. */
#include "vector/tile.h"

#include "vector/rounding.h"

static void fill(const ms_instruction *op, void *tile, size_t from, size_t to) {
    if (ms_is_integer(op->type)) {
        const int64_t value = op->integer;
        for (size_t i = from; i < to; i++) ((int64_t *)tile)[i] = value;
    } else {
        const float value = (float)op->real;
        for (size_t i = from; i < to; i++) ((float *)tile)[i] = value;
    }
}

/* Overwrite the lanes that `stream` lacks. */
static void mask(const ms_instruction *op, const ms_stream *stream, size_t first, size_t count,
                 void *tile) {
    ms_cursor cursor;
    ms_seek(&cursor, stream, first, count);
    size_t at = 0;
    for (ms_vector_run run; ms_next_run(&cursor, &run);) {
        size_t end = at + (size_t)(run.groups * run.count) * MS_LANES;
        for (; run.lanes < MS_LANES && at < end; at += MS_LANES) {
            if (ms_is_integer(op->type)) {
                fill(op, tile, at + (size_t)run.lanes, at + MS_LANES);
            } else {
                float *vector = (float *)tile + at;
                ms_store(vector,
                         ms_first((int)run.lanes, ms_load(vector), ms_splat((float)op->real)));
            }
        }
        at = end;
    }
}

/* Count the lanes that `stream` has. */
static void count_lanes(int type, const ms_stream *stream, size_t first, size_t count,
                        const float *tile, ms_counts *counts) {
    ms_cursor cursor;
    ms_seek(&cursor, stream, first, count);
    for (ms_vector_run run; ms_next_run(&cursor, &run);) {
        size_t n = (size_t)(run.groups * run.count) * MS_LANES;
        if (run.lanes == MS_LANES) {
            MS_NAME(ms_count)(type, n, tile, counts);
        } else if (run.lanes) {
            for (size_t at = 0; at < n; at += MS_LANES)
                MS_NAME(ms_count)(type, (size_t)run.lanes, tile + at, counts);
        }
        tile += n;
    }
}

/* Round to float16 and replace by the float16 that `table` has for those bits. */
static void look_up(const uint16_t *table, size_t n, float *y, const float *x) {
    enum { BATCH = 512 };
    uint16_t halves[BATCH];
    for (size_t done = 0; done < n; done += BATCH) {
        size_t batch = n - done < BATCH ? n - done : BATCH;
        for (size_t i = 0; i < batch; i += MS_PART_LANES)
            part_store_f16(halves + i, part_load(x + done + i));
        for (size_t i = 0; i < batch; i += MS_PART_LANES) {
            const ms_halves found = part_look_up(table, halves + i);
            part_store(y + done + i, part_load_f16(&found));
        }
    }
}

void MS_NAME(ms_tile_run)(const ms_tile_program *program, void *const *operands, ms_counts *counts,
                          size_t first, size_t count, const void *in, void *out) {
    _Alignas(64) char tiles[MS_TILE_BYTES];
    uint8_t steps[MS_FIRST_TILE + MS_TILE_BYTES / sizeof(ms_vec)];
    steps[MS_REGISTER_IN] = MS_LANES;
    const size_t tile = (size_t)program->tile, tile_bytes = tile * (size_t)program->register_bytes;
    for (size_t done = 0; done < count; done += tile) {
        const size_t at = first + done, vectors = count - done < tile ? count - done : tile;
        const size_t n = vectors * MS_LANES;
        void *const callers[] = {
            [MS_REGISTER_IN] = in ? (char *)in + done * (size_t)program->in_bytes : NULL,
            [MS_REGISTER_OUT] = out ? (char *)out + done * (size_t)program->out_bytes : NULL,
        };
#define REGISTER(r)                   \
    ((r) < MS_FIRST_TILE ? callers[r] \
                         : (void *)(tiles + (size_t)((r) - MS_FIRST_TILE) * tile_bytes))
        for (const ms_instruction *op = program->code; op < program->code + program->length; op++) {
            void *y = REGISTER(op->result), *a = REGISTER(op->a);
            const ms_stream *stream = (const ms_stream *)((const char *)program + op->stream);
            bool brief = op->brief;
            switch (op->opcode) {
            case MS_LOAD:
                brief = MS_NAME(ms_load_tile)(stream, op->type, operands[stream->operand], at,
                                              vectors, program->looks_ahead, brief, y);
                break;
            case MS_STORE:
            case MS_STORE_LOOKUP:
                MS_NAME(ms_store_tile)(stream, ms_narrowing_of(op),
                                       op->opcode == MS_STORE ? NULL : operands[op->integer],
                                       operands[stream->operand], at, vectors,
                                       program->looks_ahead, a);
                break;
            case MS_FILL:
                if (brief) ms_store(y, ms_splat((float)op->real));
                else fill(op, y, 0, n);
                break;
            case MS_MASK: mask(op, stream, at, vectors, y); break;
            case MS_ROUND: MS_NAME(ms_round)(ms_narrowing_of(op), n, y, a); break;
            case MS_COUNT:
                if (counts) count_lanes(op->type, stream, at, vectors, a, counts + op->integer);
                break;
            case MS_LOOKUP: look_up(operands[op->integer], n, y, a); break;
            default: {
                void *b = REGISTER(op->b), *c = REGISTER(op->c);
                if (op->opcode < MS_POW) {
                    const ms_narrowing rounding = ms_narrowing_of(op);
                    const ms_argument args[] = {
                        {a, steps[op->a]}, {b, steps[op->b]}, {c, steps[op->c]}};
                    MS_NAME(ms_apply_float)(op->opcode, &rounding, n, y, args);
                } else if (op->opcode < MS_INT_COPY) {
                    MS_NAME(ms_apply_special)(op->opcode, n, y, a, b);
                } else {
                    MS_NAME(ms_apply_integer)(op->opcode, op->type, n, y, a, b, c);
                }
            }
            }
            steps[op->result] = brief ? 0 : MS_LANES;
        }
    }
}

void MS_NAME(ms_tile_lines)(const ms_tile_program *program, void *const *operands, size_t first,
                            size_t count, ms_lines *read, ms_lines *written) {
    for (const ms_instruction *op = program->code; op < program->code + program->length; op++) {
        if (op->opcode > MS_STORE && op->opcode != MS_STORE_LOOKUP) continue;
        const ms_stream *stream = (const ms_stream *)((const char *)program + op->stream);
        const int64_t stride = stream->axes[0].stride;
        if (!stride || stride != stream->lane_stride * MS_LANES || stream->lane_stride > MS_LANES)
            continue;
        const uintptr_t tensor = (uintptr_t)operands[stream->operand];
        const int64_t size = ms_size_of(op->type);
        ms_lines *const list = op->opcode == MS_LOAD ? read : written;
        ms_cursor cursor;
        ms_seek(&cursor, stream, first, count);
        for (ms_vector_run run; ms_next_run(&cursor, &run);)
            for (int64_t group = 0; run.lanes && group < run.groups; group++)
                ms_list_lines(list, tensor + (run.offset + group * run.group_stride) * size,
                              run.count * stride * size);
    }
}

/* A unit is one vector. */
MS_ROUTINE(elementwise) {
    MS_NAME(ms_tile_run)(call->params, call->operands, call->counts, begin, end - begin, NULL,
                         NULL);
}
