/* Softmax and layer normalisation. Both compute in float32, and their sinks round the results. */
#include "simd/functions.h"
#include "vector/estimates.h"
#include "vector/panel.h"
#include "vector/rounding.h"

MS_INLINE ms_vec combine(bool largest, ms_vec a, ms_vec b) {
    return largest ? ms_max(a, b) : ms_add(a, b);
}

/* One column of a panel. */
typedef struct {
    float *begin, *end;
    size_t step;
} column;

#define EACH_VECTOR(at, line) for (float *at = (line).begin; at < (line).end; at += (line).step)
#define MAX_WIDTH 16

MS_INLINE column column_of(const ms_panel *panel, float *values, int64_t w) {
    size_t step = (size_t)panel->width * MS_LANES;
    return (column){values + w * MS_LANES, values + (size_t)panel->length * step, step};
}

/* A number for each line of a panel: a vector for each column or, where lines run across the lanes,
 * one vector for all. */
typedef union {
    ms_vec vectors[MAX_WIDTH];
    ms_part parts[MAX_WIDTH * MS_PARTS];
    float lanes[MAX_WIDTH * MS_LANES];
} per_line;

#define EACH_PART_OF_LINES(p, panel) \
    for (int64_t p = 0; p < ((panel)->across ? 1 : (panel)->width) * MS_PARTS; p++)

/* From a partial result for each column. Neighbouring lanes pair up, on every instruction set. */
MS_INLINE void total(bool largest, const ms_panel *panel, per_line *totals) {
    if (!panel->across) return;
    for (int64_t w = panel->width; w < MAX_WIDTH; w++) totals->vectors[w] = ms_zero();
    ms_part *parts = totals->parts;
#pragma GCC unroll 4
    for (int count = MAX_WIDTH * MS_PARTS / 2; count >= MS_PARTS; count /= 2)
        for (int i = 0; i < count; i++) {
            const ms_part even = part_evens(parts[2 * i], parts[2 * i + 1]);
            const ms_part odd = part_odds(parts[2 * i], parts[2 * i + 1]);
            parts[i] = largest ? part_max(even, odd) : even + odd;
        }
}

MS_INLINE ms_vec of_column(const ms_panel *panel, const per_line *numbers, int64_t w) {
    return panel->across ? ms_splat(numbers->lanes[w]) : numbers->vectors[w];
}

MS_INLINE ms_vec reduce(bool largest, column line) {
    /* Two chains hide the latency of one. */
    ms_vec even = ms_splat(largest ? -INFINITY : 0.0f), odd = even;
    const float *at = line.begin;
    for (; at + line.step < line.end; at += 2 * line.step) {
        even = combine(largest, ms_load(at), even);
        odd = combine(largest, ms_load(at + line.step), odd);
    }
    if (at < line.end) even = combine(largest, ms_load(at), even);
    return combine(largest, even, odd);
}

MS_INLINE ms_vec sum_exponentials(int type, bool logarithm, column line, ms_vec largest,
                                  ms_lines *pending) {
    ms_vec sum = ms_zero();
    uintptr_t *next = pending->next, *const end = pending->end;
    EACH_VECTOR(at, line) {
        if (next < end) ms_fetch(*next++);
        ms_vec v = ms_sub(ms_load(at), largest);
        MS_EACH_PART(p) {
            ms_part shifted = type == MS_FLOAT16 ? part_round_f16(v.part[p]) : v.part[p];
            ms_part power = part_exp_negative(shifted);
            sum.part[p] += power;
            v.part[p] = logarithm ? shifted : power;
        }
        ms_store(at, v);
    }
    pending->next = next;
    return sum;
}

/* What this unit will write and the next will read, to fetch in the shadow of the exponentials. */
static ms_lines expect(const ms_call *call, size_t unit, size_t vectors, bool more) {
    const softmax *params = call->params;
    const char *programs = call->params;
    uintptr_t *const start = (uintptr_t *)((ms_vec *)call->scratch + vectors);
    ms_lines list = {start, start + params->lines};
    if (params->lines && params->panel.sink)
        MS_NAME(ms_tile_lines)((const void *)(programs + params->panel.sink), call->operands,
                               unit * vectors, vectors, &list, &list);
    if (params->lines && more)
        MS_NAME(ms_tile_lines)((const void *)(programs + params->panel.source), call->operands,
                               (unit + 1) * vectors, vectors, &list, &list);
    return (ms_lines){start, list.next};
}

MS_ROUTINE(softmax) {
    const softmax *params = call->params;
    const ms_panel *panel = &params->panel;
    const size_t vectors = (size_t)(panel->length * panel->width);
    float *values = call->scratch;
    for (size_t unit = begin; unit < end; unit++) {
        ms_run_embedded(call, panel->source, unit * vectors, vectors, NULL, values);
        /* Each stage runs over all columns, so that their short chains overlap. */
        per_line peaks, sums;
        ms_lines pending = expect(call, unit, vectors, unit + 1 < (size_t)params->units);
        for (int64_t w = 0; w < panel->width; w++)
            peaks.vectors[w] = reduce(true, column_of(panel, values, w));
        total(true, panel, &peaks);
        for (int64_t w = 0; w < panel->width; w++) {
            const column line = column_of(panel, values, w);
            const ms_vec peak = of_column(panel, &peaks, w);
            if (params->logarithm) {
                sums.vectors[w] = sum_exponentials((int)params->type, true, line, peak, &pending);
            } else if (params->type == MS_FLOAT16) {
                sums.vectors[w] = sum_exponentials(MS_FLOAT16, false, line, peak, &pending);
            } else {
                sums.vectors[w] = sum_exponentials(MS_FLOAT32, false, line, peak, &pending);
            }
        }
        total(false, panel, &sums);
        EACH_PART_OF_LINES(p, panel) {
            const ms_part sum = sums.parts[p];
            sums.parts[p] = params->logarithm   ? part_log(sum)
                            : params->estimates ? part_reciprocal_estimate(sum)
                                                : 1.0f / sum;
        }
        for (int64_t w = 0; w < panel->width; w++) {
            const column line = column_of(panel, values, w);
            const ms_vec sum = of_column(panel, &sums, w);
            if (params->logarithm) {
                EACH_VECTOR(at, line) ms_store(at, ms_sub(ms_load(at), sum));
            } else {
                EACH_VECTOR(at, line) ms_store(at, ms_mul(ms_load(at), sum));
            }
        }
        ms_run_embedded(call, panel->sink, unit * vectors, vectors, values, NULL);
    }
}

static void emit(const ms_call *call, int64_t sink, size_t unit, const per_line *numbers) {
    const ms_panel *panel = call->params;
    ms_vec columns[MAX_WIDTH];
    if (!sink) return;
    for (int64_t w = 0; w < panel->width; w++) columns[w] = of_column(panel, numbers, w);
    ms_run_embedded(call, sink, unit * (size_t)panel->width, (size_t)panel->width, columns, NULL);
}

/* Rounds `n` lanes to the kernel's dtype. */
static void hold(const ms_call *call, bool counted, size_t n, float *x) {
    const layer_norm *params = call->params;
    const ms_narrowing how = {(int)params->type, (int)params->mode, 0};
    if (counted && call->counts) MS_NAME(ms_count)(how.type, n, x, call->counts + params->node);
    MS_NAME(ms_round)(how, n, x, x);
}

static void hold_lines(const ms_call *call, bool counted, per_line *numbers) {
    const ms_panel *panel = call->params;
    hold(call, counted, MS_LANES * (size_t)(panel->across ? 1 : panel->width), numbers->lanes);
}

/* The mean of each line, or of its squares, in float32. */
MS_INLINE void wide_means(const ms_panel *panel, bool squares, float *values, per_line *means) {
    for (int64_t w = 0; w < panel->width; w++) {
        const column line = column_of(panel, values, w);
        ms_vec sum = squares ? ms_zero() : reduce(false, line);
        if (squares) EACH_VECTOR(at, line) sum = ms_fma(ms_load(at), ms_load(at), sum);
        means->vectors[w] = sum;
    }
    total(false, panel, means);
    EACH_PART_OF_LINES(p, panel) means->parts[p] /= (float)panel->extent;
}

/* The same with each term in float16, in the scratch memory after the values. The order of the
 * device's additions is not known, so the sum is rounded once. */
static void narrow_means(const ms_call *call, bool squares, float *values, per_line *means) {
    const layer_norm *params = call->params;
    const ms_panel *panel = &params->panel;
    const size_t n = (size_t)(panel->length * panel->width) * MS_LANES;
    const ms_part share = part_round_f16(part_splat(1.0f / (float)panel->extent));
    float *terms = values + n;
    for (size_t i = 0; i < n; i += MS_PART_LANES) {
        const ms_part x = part_load(values + i);
        part_store(terms + i, squares ? x * x : x);
    }
    if (squares) hold(call, true, n, terms);
    if (params->rounded == MS_TERMS) {
        for (size_t i = 0; i < n; i += MS_PART_LANES)
            part_store(terms + i, part_round_f16(part_load(terms + i) * share));
    }
    for (int64_t w = 0; w < panel->width; w++)
        means->vectors[w] = reduce(false, column_of(panel, terms, w));
    total(false, panel, means);
    if (params->rounded == MS_SUMS) {
        hold_lines(call, true, means);
        EACH_PART_OF_LINES(p, panel) means->parts[p] *= share;
    }
}

MS_INLINE void moments(const ms_call *call, bool squares, float *values, per_line *means) {
    const layer_norm *params = call->params;
    if (params->rounded >= MS_TERMS) {
        narrow_means(call, squares, values, means);
    } else {
        wide_means(&params->panel, squares, values, means);
    }
    /* A mean is no larger than its terms, and one that vanishes does no harm. */
    if (params->rounded != MS_NOTHING) hold_lines(call, squares, means);
}

MS_INLINE ms_part inverse_deviation(const layer_norm *params, ms_part variance) {
    const ms_part epsilon = part_splat((float)params->epsilon);
    if (params->rounded == MS_NOTHING) return 1.0f / part_sqrt(variance + epsilon);
    if (params->rounded == MS_MOMENTS) return part_exp(-0.5f * part_log(variance + epsilon));
    const ms_part padded = part_round_f16(variance + part_round_f16(epsilon));
    return part_exp(part_round_f16(-0.5f * part_round_f16(part_log(padded))));
}

/* The sink applies gamma and beta. */
MS_ROUTINE(layer_norm) {
    const layer_norm *params = call->params;
    const ms_panel *panel = &params->panel;
    const size_t vectors = (size_t)(panel->length * panel->width);
    const bool narrow = params->rounded >= MS_TERMS;
    float *values = call->scratch;
    for (size_t unit = begin; unit < end; unit++) {
        per_line means, variances, scales;
        ms_run_embedded(call, panel->source, unit * vectors, vectors, NULL, values);
        moments(call, false, values, &means);
        for (int64_t w = 0; w < panel->width; w++) {
            const ms_vec mean = of_column(panel, &means, w);
            const column line = column_of(panel, values, w);
            EACH_VECTOR(at, line) ms_store(at, ms_sub(ms_load(at), mean));
        }
        ms_run_embedded(call, params->clear, unit * vectors, vectors, NULL, values);
        if (narrow) hold(call, true, vectors * MS_LANES, values);
        moments(call, true, values, &variances);
        EACH_PART_OF_LINES(p, panel)
            scales.parts[p] = inverse_deviation(params, variances.parts[p]);
        if (narrow) hold_lines(call, false, &scales);
        for (int64_t w = 0; w < panel->width; w++) {
            const ms_vec scale = of_column(panel, &scales, w);
            const column line = column_of(panel, values, w);
            EACH_VECTOR(at, line) ms_store(at, ms_mul(ms_load(at), scale));
        }
        ms_run_embedded(call, panel->sink, unit * vectors, vectors, values, NULL);
        emit(call, params->mean, unit, &means);
        emit(call, params->variance, unit, &variances);
    }
}
