/* The tile instructions that work on whole vectors of floats. */
#include "simd/functions.h"
#include "vector/estimates.h"
#include "vector/rounding.h"

MS_INLINE ms_part truth(ms_mask holds) { return part_keep(holds, part_splat(1.0f)); }

MS_INLINE ms_part floor_of(ms_part x) {
    ms_part nearest = part_rint(x);
    return nearest - truth(nearest > x);
}

/* What a cast to an integer and back makes of x. NaN gives 0, and so does -0. */
MS_INLINE ms_part truncate_within(ms_part x, ms_part least, ms_part most) {
    const ms_part whole = part_with_sign(floor_of(part_abs(x)), x) + 0.0f;
    return part_keep(x == x, part_min(part_max(whole, least), most));
}

/* The int8 nearest to x * scale + offset, with each step in float16. NaN gives 0. */
MS_INLINE ms_part quantise(ms_part x, ms_part scale, ms_part offset) {
    const ms_part y = part_round_f16(part_round_f16(x * scale) + offset);
    const ms_part clamped = part_min(part_max(y, part_splat(-128.0f)), part_splat(127.0f));
    return part_keep(y == y, clamped + 0x1.8p23f - 0x1.8p23f);
}

#define EACH_PART(unrolling, expression)                                            \
    for (float *const end = y + n; y < end; y += MS_LANES, first.at += first.step, \
                      second.at += second.step, third.at += third.step) {           \
        _Pragma(unrolling) for (int j = 0; j < MS_LANES; j += MS_PART_LANES) {      \
            const ms_part a = part_load(first.at + j);                              \
            part_store(y + j, expression);                                          \
        }                                                                           \
    }
#define B part_load(second.at + j)
#define C part_load(third.at + j)
/* Only short bodies gain from being unrolled. */
#define SHORT(opcode, expression) case opcode: EACH_PART("GCC unroll 4", expression) break;
#define LONG(opcode, expression) case opcode: EACH_PART("GCC unroll 1", expression) break;

MS_INLINE void apply_and_round(ms_narrowing how, int opcode, size_t n, float *y,
                               const ms_argument args[3]) {
    ms_argument first = args[0], second = args[1], third = args[2];
    switch (opcode) {
        SHORT(MS_ADD, part_round(a + B, how))
        SHORT(MS_SUB, part_round(a - B, how))
        SHORT(MS_MUL, part_round(a * B, how))
        SHORT(MS_DIV, part_round(a / B, how))
        SHORT(MS_FMA, part_round(part_fma(a, B, C), how))
    }
}

void MS_NAME(ms_apply_float)(int opcode, const ms_narrowing *rounding, size_t n, float *y,
                             const ms_argument args[3]) {
    if (rounding->mode != MS_AS_IS) {
        MS_FOR_MODE(apply_and_round, MS_FLOAT16, *rounding, opcode, n, y, args)
        return;
    }
    ms_argument first = args[0], second = args[1], third = args[2];
    switch (opcode) {
        SHORT(MS_COPY, a)
        SHORT(MS_ADD, a + B)
        SHORT(MS_SUB, a - B)
        SHORT(MS_MUL, a * B)
        SHORT(MS_DIV, a / B)
        SHORT(MS_MAX, part_max_or_nan(a, B))
        SHORT(MS_MIN, part_select(a == a, part_min(a, B), a))
        SHORT(MS_FMA, part_fma(a, B, C))
        SHORT(MS_SELECT, part_select(a != 0.0f, B, C))
        SHORT(MS_EQUAL, truth(a == B))
        SHORT(MS_NOT_EQUAL, truth(a != B))
        SHORT(MS_LESS, truth(a < B))
        SHORT(MS_LESS_EQUAL, truth(a <= B))
        SHORT(MS_ABS, part_abs(a))
        SHORT(MS_NEG, -a)
        SHORT(MS_RELU, part_keep(~(a <= 0.0f), a))
        SHORT(MS_FROM_INT32, __builtin_convertvector((ms_mask)a, ms_part))
        SHORT(MS_QUANTISE, quantise(a, B, C))
        LONG(MS_TRUNCATE, truncate_within(a, B, C))
        LONG(MS_SIGN, part_select(a == a, truth(a > 0.0f) - truth(a < 0.0f), a))
        LONG(MS_FLOOR, floor_of(a))
        LONG(MS_CEIL, -floor_of(-a))
        LONG(MS_RINT, part_rint(a))
        LONG(MS_SQRT, part_sqrt(a))
        LONG(MS_RECIPROCAL_ESTIMATE, part_reciprocal_estimate(a))
        LONG(MS_RSQRT_ESTIMATE, part_rsqrt_estimate(a))
        LONG(MS_EXP, part_exp(a))
        LONG(MS_EXPM1, part_expm1(a))
        LONG(MS_LOG, part_log(a))
        LONG(MS_LOG1P, part_log1p(a))
        LONG(MS_TANH, part_tanh(a))
        LONG(MS_SIGMOID, part_sigmoid(a))
        LONG(MS_ERF, part_erf(a))
    }
}
