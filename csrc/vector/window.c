/* Pooling and interpolation. Both are separable: an output row combines some input rows, and then
 * each of its pixels combines some columns of that. A unit is one output row of 16 channels. */
#include <math.h>

#include "vector/panel.h"

typedef struct {
    int32_t index; /* negative where the window has fewer taps than the widest */
    float weight;
} tap;

typedef struct {
    int64_t inputs, outputs;
    int64_t taps;  /* for each output */
    int64_t table; /* of the taps, as bytes from the start of the parameters */
} window_axis;

typedef struct {
    window_axis rows, columns;
    int64_t largest; /* take the maximum instead of the weighted sum */
    int64_t source, sink;
} window;

MS_INLINE ms_vec absorb(bool largest, ms_vec total, ms_vec x, float weight) {
    if (!largest) return ms_fma(x, ms_splat(weight), total);
    MS_PARTWISE(part_select(x.part[p] == x.part[p], part_max(x.part[p], total.part[p]), x.part[p]));
}

MS_INLINE const tap *taps_of(const window *params, const window_axis *axis, int64_t output) {
    return (const tap *)((const char *)params + axis->table) + output * axis->taps;
}

/* Scratch holds an input row, the combination of such rows, and an output row. */
MS_INLINE void make_row(bool largest, const ms_call *call, size_t unit) {
    const window *params = call->params;
    const window_axis rows = params->rows, columns = params->columns;
    const size_t inputs = (size_t)columns.inputs, outputs = (size_t)columns.outputs;
    const size_t first_row = unit / (size_t)rows.outputs * (size_t)rows.inputs;
    const ms_vec neutral = ms_splat(largest ? -INFINITY : 0.0f);
    ms_vec *row = call->scratch, *combined = row + inputs, *result = combined + inputs;

    for (size_t x = 0; x < inputs; x++) combined[x] = neutral;
    const tap *taps = taps_of(params, &rows, (int64_t)(unit % (size_t)rows.outputs));
    for (int64_t t = 0; t < rows.taps; t++) {
        const tap one = taps[t];
        if (one.index < 0) continue;
        ms_run_embedded(call, params->source, (first_row + (size_t)one.index) * inputs, inputs,
                        NULL, row);
        for (size_t x = 0; x < inputs; x++)
            combined[x] = absorb(largest, combined[x], row[x], one.weight);
    }
    taps = taps_of(params, &columns, 0);
    for (size_t x = 0; x < outputs; x++) {
        ms_vec total = neutral;
        for (int64_t t = 0; t < columns.taps; t++, taps++)
            if (taps->index >= 0)
                total = absorb(largest, total, combined[taps->index], taps->weight);
        result[x] = total;
    }
    ms_run_embedded(call, params->sink, unit * outputs, outputs, result, NULL);
}

MS_ROUTINE(window) {
    const window *params = call->params;
    for (size_t unit = begin; unit < end; unit++) {
        if (params->largest) {
            make_row(true, call, unit);
        } else {
            make_row(false, call, unit);
        }
    }
}
