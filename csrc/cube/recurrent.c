#include "cube/recurrent.h"

#include "cube/block.h"
#include "cube/terms.h"
#include "vector/panel.h"

/* One row needs eight registers of sums to hide an addition's latency. More rows share loads. */
enum { MOST_ROWS = 3, ALONE = MS_PARTS == 1 ? 8 : 4, TOGETHER = ALONE / 2 };

typedef struct {
    const ms_gates *gates;
    const float *left, *packed;
    float *sums;
} operands;

static int64_t panels_of_gate(const ms_gates *gates) {
    return ceil_div(gates->hidden, MS_LANES);
}

/* Each panel becomes `depth` vectors. Those past the last gate repeat it. */
static void pack(const ms_gates *gates, const void *weights, int64_t direction, int64_t first,
                 int64_t count, float *to) {
    const int64_t each = panels_of_gate(gates), gate_size = gates->hidden * gates->depth;
    const ms_matrix matrix = {weights, gates->type, gates->directions * gates->gates * gate_size, 1,
                              gates->depth};
    for (int64_t i = 0; i < count; i++, to += gates->depth * MS_LANES) {
        const int64_t panel = ms_min(first + i, gates->gates * each - 1);
        const size_t at = (direction * gates->gates + panel / each) * gate_size +
                          panel % each * MS_LANES * gates->depth;
        MS_NAME(ms_widen)(&matrix, at, gates->depth, to, MS_LANES);
    }
}

#define EACH(i, count) _Pragma("GCC unroll 8") for (int i = 0; i < (count); i++)

MS_INLINE void tile(int height, int width, operands job) {
    const size_t depth = job.gates->depth, stride = job.gates->left_stride;
    const bool exact = job.gates->type == MS_CUBE_FLOAT16;
    ms_vec sums[MOST_ROWS][ALONE];
    EACH(r, height) EACH(c, width) sums[r][c] = ms_zero();
    for (size_t k = 0; k < depth; k++)
        EACH(c, width) {
            const ms_vec b = ms_load(job.packed + (c * depth + k) * MS_LANES);
            EACH(r, height)
            sums[r][c] = ms_add_term(exact, ms_splat(job.left[r * stride + k]), b, sums[r][c]);
        }
    float *const to = job.sums;
    const size_t sums_stride = job.gates->sums_stride;
    EACH(r, height) EACH(c, width) ms_store(to + r * sums_stride + c * MS_LANES, sums[r][c]);
}

/* Writes the sums of `panels`, and of fewer than MS_GATE_STRIP more. */
static void multiply(operands all, int64_t rows, int64_t panels) {
    const ms_gates *gates = all.gates;
    const int64_t width = rows == 1 ? ALONE : TOGETHER;
    for (int64_t panel = 0; panel < panels; panel += width)
        for (int64_t row = 0, height; row < rows; row += height) {
            const operands job = {gates, all.left + row * gates->left_stride,
                                  all.packed + panel * gates->depth * MS_LANES,
                                  all.sums + row * gates->sums_stride + panel * MS_LANES};
            height = rows - row == MOST_ROWS + 1 ? 2 : ms_min(rows - row, MOST_ROWS);
            if (height == 1) tile(1, ALONE, job);
            if (height == 2) tile(2, TOGETHER, job);
            if (height == 3) tile(3, TOGETHER, job);
        }
}

/* Takes W, x and the sums. A unit is a block of rows by a strip of one direction's panels. */
MS_ROUTINE(project) {
    const ms_gates *gates = call->params;
    const size_t blocks = ceil_div(gates->rows, gates->block);
    const size_t strips = ceil_div(gates->gates * panels_of_gate(gates), MS_GATE_STRIP);
    const ms_matrix x = {call->operands[1], gates->type, gates->rows * gates->depth, MS_LANES, 1};
    float *const packed = call->scratch;
    float *const left = (float *)((char *)call->scratch + gates->left_at);
    for (size_t unit = begin; unit < end; unit++) {
        const int64_t row = unit % blocks * gates->block, direction = unit / blocks / strips;
        const int64_t panel = unit / blocks % strips * MS_GATE_STRIP;
        const int64_t rows = ms_min(gates->block, gates->rows - row);
        pack(gates, call->operands[0], direction, panel, MS_GATE_STRIP, packed);
        for (int64_t i = 0; i < rows; i++)
            MS_NAME(ms_widen)(&x, (row + i) * gates->depth, ceil_div(gates->depth, MS_LANES),
                              left + i * gates->left_stride, MS_LANES);
        float *const sums = (float *)call->operands[2] + panel * MS_LANES +
                            (direction * gates->rows + row) * gates->sums_stride;
        multiply((operands){gates, left, packed, sums}, rows, MS_GATE_STRIP);
    }
}

static void locate(const ms_call *call, int64_t direction, int64_t step, int64_t row, void **to) {
    const ms_recurrence *layer = call->params;
    const ms_cell_operand *place = (const void *)((const char *)layer + layer->operands);
    for (int64_t i = 0; i < layer->operand_count; i++, place++) {
        char *base =
            place->operand == MS_IN_SCRATCH ? call->scratch : call->operands[place->operand];
        to[i] = base + place->offset + direction * place->direction_stride +
                step * place->step_stride + row * place->row_stride;
    }
}

/* Takes R, and then what the cell's operands name. A unit is one direction of a block of rows. */
MS_ROUTINE(recur) {
    const ms_recurrence *layer = call->params;
    const ms_gates *gates = &layer->gates;
    const ms_direction *ways = (const void *)((const char *)layer + layer->directions);
    const size_t blocks = ceil_div(gates->rows, gates->block);
    const int64_t each = panels_of_gate(gates), panels = gates->gates * each;
    char *const scratch = call->scratch;
    const operands all = {gates, (float *)(scratch + gates->left_at), (float *)scratch,
                          (float *)(scratch + layer->sums_at)};
    const operands last = {gates, all.left, all.packed + (panels - each) * gates->depth * MS_LANES,
                           all.sums + (panels - each) * MS_LANES};
    void *pointers[MS_MOST_CELL_OPERANDS];
    ms_call cell = *call;
    cell.operands = pointers;
    for (size_t unit = begin; unit < end; unit++) {
        const int64_t direction = unit / blocks, row = unit % blocks * gates->block;
        const int64_t rows = ms_min(gates->block, gates->rows - row);
        const ms_direction way = ways[direction];
        pack(gates, call->operands[0], direction, 0, panels + MS_GATE_STRIP - 1, (float *)scratch);
        locate(call, direction, 0, row, pointers);
        ms_run_embedded(&cell, way.begin, 0, rows * each, NULL, NULL);
        for (int64_t i = 0; i < layer->steps; i++) {
            locate(call, direction, way.backwards ? layer->steps - 1 - i : i, row, pointers);
            multiply(all, rows, way.reset ? panels - each : panels);
            if (way.reset) {
                ms_run_embedded(&cell, way.reset, 0, rows * each, NULL, NULL);
                multiply(last, rows, each);
            }
            ms_run_embedded(&cell, way.step, 0, rows * each, NULL, NULL);
        }
    }
}
