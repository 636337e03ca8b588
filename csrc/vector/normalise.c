/* Softmax and layer normalisation. Both compute in float32, and their sinks round once. */
#include "simd/functions.h"
#include "vector/panel.h"

typedef float quad __attribute__((vector_size(16)));

MS_INLINE ms_vec combine(bool largest, ms_vec a, ms_vec b) {
    return largest ? ms_max(a, b) : ms_add(a, b);
}

/* The sum or the largest of the lanes, taken in one order on every instruction set. */
MS_INLINE float fold_lanes(bool largest, ms_vec v) {
    quad q[4];
    memcpy(q, &v, sizeof q);
    float f[4];
#define FOLD(a, b) (largest ? ((a) > (b) ? (a) : (b)) : (a) + (b))
    for (int i = 0; i < 4; i++) {
        float even = FOLD(q[0][i], q[2][i]), odd = FOLD(q[1][i], q[3][i]);
        f[i] = FOLD(even, odd);
    }
    float even = FOLD(f[0], f[2]), odd = FOLD(f[1], f[3]);
    return FOLD(even, odd);
}

/* One column of a panel. */
typedef struct {
    float *begin, *end;
    size_t step;
    bool across;
} column;

#define EACH_VECTOR(at, line) for (float *at = (line).begin; at < (line).end; at += (line).step)
#define MAX_WIDTH 16

MS_INLINE column column_of(const ms_panel *panel, float *values, int64_t w) {
    size_t step = (size_t)panel->width * MS_LANES;
    return (column){values + w * MS_LANES, values + (size_t)panel->length * step, step,
                    panel->across};
}

/* Give each lane the total of its line. */
MS_INLINE ms_vec total(bool largest, column line, ms_vec partial) {
    return line.across ? ms_splat(fold_lanes(largest, partial)) : partial;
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
    return total(largest, line, combine(largest, even, odd));
}

typedef struct {
    ms_panel panel;
    int64_t type;      /* the maximum is subtracted in this dtype */
    int64_t logarithm; /* LogSoftmax */
} softmax;

MS_INLINE ms_vec sum_exponentials(int type, bool logarithm, column line, ms_vec largest) {
    ms_vec sum = ms_zero();
    EACH_VECTOR(at, line) {
        ms_vec v = ms_sub(ms_load(at), largest);
        MS_EACH_PART(p) {
            ms_part shifted = type == MS_FLOAT16 ? part_round_f16(v.part[p]) : v.part[p];
            ms_part power = part_exp_negative(shifted);
            sum.part[p] += power;
            v.part[p] = logarithm ? shifted : power;
        }
        ms_store(at, v);
    }
    return total(false, line, sum);
}

MS_ROUTINE(softmax) {
    const softmax *params = call->params;
    const ms_panel *panel = &params->panel;
    const size_t vectors = (size_t)(panel->length * panel->width);
    float *values = call->scratch;
    for (size_t unit = begin; unit < end; unit++) {
        ms_run_embedded(call, panel->source, unit * vectors, vectors, NULL, values);
        /* Each stage runs over all columns, so that their short chains overlap. */
        ms_vec totals[MAX_WIDTH];
        for (int64_t w = 0; w < panel->width; w++)
            totals[w] = reduce(true, column_of(panel, values, w));
        for (int64_t w = 0; w < panel->width; w++) {
            column line = column_of(panel, values, w);
            if (params->logarithm) {
                totals[w] = sum_exponentials((int)params->type, true, line, totals[w]);
            } else if (params->type == MS_FLOAT16) {
                totals[w] = sum_exponentials(MS_FLOAT16, false, line, totals[w]);
            } else {
                totals[w] = sum_exponentials(MS_FLOAT32, false, line, totals[w]);
            }
        }
        for (int64_t w = 0; w < panel->width; w++) {
            column line = column_of(panel, values, w);
            ms_vec sum = totals[w];
            if (params->logarithm) {
                MS_EACH_PART(p) sum.part[p] = part_log(sum.part[p]);
                EACH_VECTOR(at, line) ms_store(at, ms_sub(ms_load(at), sum));
            } else {
                MS_EACH_PART(p) sum.part[p] = 1.0f / sum.part[p];
                EACH_VECTOR(at, line) ms_store(at, ms_mul(ms_load(at), sum));
            }
        }
        ms_run_embedded(call, panel->sink, unit * vectors, vectors, values, NULL);
    }
}

typedef struct {
    ms_panel panel;
    int64_t clear;          /* the program that zeroes padding again, or 0 */
    int64_t mean, variance; /* their sinks, or 0 */
    double epsilon;
} layer_norm;

/* The sink applies gamma and beta. */
MS_ROUTINE(layer_norm) {
    const layer_norm *params = call->params;
    const ms_panel *panel = &params->panel;
    const size_t width = (size_t)panel->width, vectors = (size_t)panel->length * width;
    const float extent = (float)panel->extent;
    float *values = call->scratch;
    for (size_t unit = begin; unit < end; unit++) {
        ms_vec means[MAX_WIDTH], variances[MAX_WIDTH];
        ms_run_embedded(call, panel->source, unit * vectors, vectors, NULL, values);
        for (int64_t w = 0; w < panel->width; w++) {
            means[w] = reduce(false, column_of(panel, values, w));
            MS_EACH_PART(p) means[w].part[p] /= extent;
        }
        for (int64_t w = 0; w < panel->width; w++) {
            const ms_vec mean = means[w];
            column line = column_of(panel, values, w);
            EACH_VECTOR(at, line) ms_store(at, ms_sub(ms_load(at), mean));
        }
        ms_run_embedded(call, params->clear, unit * vectors, vectors, NULL, values);
        for (int64_t w = 0; w < panel->width; w++) {
            column line = column_of(panel, values, w);
            ms_vec squares = ms_zero();
            EACH_VECTOR(at, line) squares = ms_fma(ms_load(at), ms_load(at), squares);
            variances[w] = total(false, line, squares);
            MS_EACH_PART(p) variances[w].part[p] /= extent;
        }
        for (int64_t w = 0; w < panel->width; w++) {
            column line = column_of(panel, values, w);
            ms_vec scale;
            MS_EACH_PART(p)
                scale.part[p] = 1.0f / part_sqrt(variances[w].part[p] + (float)params->epsilon);
            EACH_VECTOR(at, line) ms_store(at, ms_mul(ms_load(at), scale));
        }
        ms_run_embedded(call, panel->sink, unit * vectors, vectors, values, NULL);
        ms_run_embedded(call, params->mean, unit * width, width, means, NULL);
        ms_run_embedded(call, params->variance, unit * width, width, variances, NULL);
    }
}
