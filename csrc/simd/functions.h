/* Transcendental functions of a part, good to a few units in the last place of a float.
 * The polynomials are weighted minimax fits, highest power first. */
#ifndef MS_SIMD_FUNCTIONS_H
#define MS_SIMD_FUNCTIONS_H

#include <math.h>

#include "simd/part.h"

#define MS_LOG2_E 1.44269504f
/* ln 2 in two pieces; the first is short, so that its multiples are exact. */
#define MS_LN2_HIGH 0.693145751953125f
#define MS_LN2_LOW 1.42860682e-6f
/* Adding this rounds a float to an integer, and leaves that, plus 127, in its low bits. */
#define MS_ROUNDER (0x1.8p23f + 127)

MS_INLINE ms_part part_horner(ms_part x, const float *coefficients, int count) {
    ms_part sum = part_splat(coefficients[0]);
#pragma GCC unroll 8
    for (int i = 1; i < count; i++) sum = part_fma(sum, x, part_splat(coefficients[i]));
    return sum;
}

#define MS_POLYNOMIAL(x, ...) \
    part_horner(x, (const float[]){__VA_ARGS__}, sizeof((float[]){__VA_ARGS__}) / sizeof(float))

/* Split x into n ln 2 + r. Gives r, and n + MS_ROUNDER. */
MS_INLINE ms_part part_split_exp(ms_part x, ms_part *rounded) {
    *rounded = part_fma(x, part_splat(MS_LOG2_E), part_splat(MS_ROUNDER));
    ms_part n = *rounded - MS_ROUNDER;
    return part_fma(n, part_splat(-MS_LN2_LOW), part_fma(n, part_splat(-MS_LN2_HIGH), x));
}

MS_INLINE ms_part part_expm1_near_zero(ms_part r) {
    ms_part rest =
        MS_POLYNOMIAL(r, 0.0013882515f, 0.008366538f, 0.0416672f, 0.16666543f, 0.49999997f);
    return part_fma(rest, r * r, r);
}

MS_INLINE ms_part part_power_of_two(ms_part rounded) { return (ms_part)((ms_bits)rounded << 23); }

MS_INLINE ms_part part_clamp(ms_part x, float low, float high) {
    return part_min(part_splat(high), part_max(part_splat(low), x));
}

MS_INLINE ms_part part_exp(ms_part x) {
    ms_part rounded, r = part_split_exp(part_clamp(x, -104.0f, 89.0f), &rounded);
    /* 2^n in two factors, since it need not be a normal float itself. */
    ms_bits twice_biased = (ms_bits)rounded - (ms_bits)part_splat(0x1.8p23f - 127);
    ms_bits half = twice_biased >> 1;
    ms_part first = (ms_part)(half << 23), second = (ms_part)((twice_biased - half) << 23);
    return part_fma(part_expm1_near_zero(r), first, first) * second;
}

/* A cheaper exp for x <= 0, which gives 0 where the result would be subnormal. */
MS_INLINE ms_part part_exp_negative(ms_part x) {
    ms_part rounded, r = part_split_exp(x, &rounded);
    ms_part near_one = MS_POLYNOMIAL(r, 0.0082902815f, 0.041898098f, 0.16667637f, 0.49999148f,
                                     0.9999997f, 1.0f);
    return part_keep(~(x < -87.0f), near_one * part_power_of_two(rounded));
}

/* For x <= 88. */
MS_INLINE ms_part part_expm1_bounded(ms_part x) {
    ms_part rounded, r = part_split_exp(x, &rounded), scale = part_power_of_two(rounded);
    return part_fma(part_expm1_near_zero(r), scale, scale - 1.0f);
}

MS_INLINE ms_part part_expm1(ms_part x) {
    return part_select(x > 20.0f, part_exp(x), part_expm1_bounded(part_clamp(x, -20.0f, 20.0f)));
}

MS_INLINE ms_part part_log(ms_part x) {
    ms_mask subnormal = x < 0x1p-126f;
    /* x = 2^n (1 + f), with 1 + f between sqrt(1/2) and sqrt(2). */
    const uint32_t root_half = 0x3F3504F3;
    ms_bits bits = (ms_bits)part_select(subnormal, x * 0x1p24f, x) - root_half;
    ms_part n = __builtin_convertvector(((ms_mask)bits >> 23) - (subnormal & 24), ms_part);
    ms_part f = (ms_part)((bits & 0x7FFFFF) + root_half) - 1.0f;
    /* log(1 + f) = 2 atanh(s), and 2 s = f - s f. */
    ms_part s = f / (f + 2.0f), z = s * s;
    ms_part near =
        part_fma(s, part_fma(z, MS_POLYNOMIAL(z, 0.298746f, 0.39977443f, 0.66666776f), -f), f);
    ms_part y = part_fma(n, part_splat(MS_LN2_HIGH), part_fma(n, part_splat(MS_LN2_LOW), near));
    y = part_select(x < INFINITY, y, x);
    y = part_select(x == 0.0f, part_splat(-INFINITY), y);
    return part_select(x < 0.0f, part_splat(NAN), y);
}

MS_INLINE ms_part part_log1p(ms_part x) {
    ms_part sum = x + 1.0f, lost = (x - (sum - 1.0f)) / sum;
    return part_log(sum) + part_keep(lost == lost, lost);
}

MS_INLINE ms_part part_tanh(ms_part x) {
    ms_part grown = part_expm1_bounded(part_min(part_splat(10.0f), part_abs(x)) * 2.0f);
    return part_with_sign(grown / (grown + 2.0f), x);
}

MS_INLINE ms_part part_sigmoid(ms_part x) {
    ms_part small = part_exp(-part_abs(x));
    return part_select(x < 0.0f, small, part_splat(1.0f)) / (small + 1.0f);
}

MS_INLINE ms_part part_erf(ms_part x) {
    ms_part size = part_min(part_splat(4.0f), part_abs(x));
    ms_part slope = MS_POLYNOMIAL(size * size, -0.0005964579f, 0.0049885837f, -0.026763957f,
                                  0.11281759f, -0.3761249f, 0.12837915f);
    ms_part log_erfc = MS_POLYNOMIAL(size, -2.0535004e-05f, 0.0004279888f, -0.004139738f,
                                     0.025037147f, -0.10815331f, -0.63346153f, -1.1294585f,
                                     0.0001630405f);
    ms_part far = 1.0f - part_exp_negative(log_erfc);
    return part_with_sign(part_select(size < 0.925f, part_fma(slope, size, size), far), x);
}

#endif
