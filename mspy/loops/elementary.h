/* Elementary functions in float32, free of branches so that loops over them vectorise.
   The polynomials are minimax fits; tests hold each function to a few ulps. */
#ifndef MSPY_LOOPS_ELEMENTARY_H
#define MSPY_LOOPS_ELEMENTARY_H

#include <math.h>
#include <stdint.h>
#include <string.h>

#include "cpu.h"

/* log 2 in two parts. The first has few bits, so its product with an exponent is exact. */
#define MS_LN2_HIGH 0.693359375f
#define MS_LN2_LOW -2.12194440e-4f

MS_INLINE uint32_t ms_bits(float x) {
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

MS_INLINE float ms_float(uint32_t bits) {
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

MS_INLINE float ms_horner(float x, const float *coefficients, int count) {
    float sum = coefficients[0];
#pragma GCC unroll 8
    for (int i = 1; i < count; i++) sum = sum * x + coefficients[i];
    return sum;
}

/* Coefficients go from the highest power down. */
#define MS_POLYNOMIAL(x, ...) \
    ms_horner(x, (const float[]){__VA_ARGS__}, sizeof((float[]){__VA_ARGS__}) / sizeof(float))

/* Splits e^x into 2^n times the result, which lies within a factor of sqrt 2 of 1. */
MS_INLINE float ms_exp_parts(float x, int32_t *n) {
    float shifted = x * 1.44269504f + 0x1.8p23f, whole = shifted - 0x1.8p23f;
    float r = x - whole * MS_LN2_HIGH - whole * MS_LN2_LOW;
    float p = MS_POLYNOMIAL(r, 0.00139505218f, 0.00836890843f, 0.041666206f, 0.166665182f, 0.5f);
    *n = (int32_t)(ms_bits(shifted) - ms_bits(0x1.8p23f));
    return p * (r * r) + r + 1.0f;
}

MS_INLINE float ms_power_of_two(int32_t n) { return ms_float((uint32_t)(n + 127) << 23); }

/* For x in [-87, 88], where the result is a normal number. */
MS_INLINE float ms_exp_bounded(float x) {
    int32_t n;
    float mantissa = ms_exp_parts(x, &n);
    return mantissa * ms_power_of_two(n);
}

MS_INLINE float ms_exp(float x) {
    int32_t n;
    /* Masked logits are common, and some CPUs are slow to underflow: give them 0 directly. */
    float mantissa = ms_exp_parts(x < -104.0f ? 0.0f : x > 89.0f ? 89.0f : x, &n);
    float y = mantissa * ms_power_of_two(n >> 1) * ms_power_of_two(n - (n >> 1));
    return x < -104.0f ? 0.0f : y;
}

MS_INLINE float ms_log(float x) {
    uint32_t offset = ms_bits(x < 0x1p-126f ? x * 0x1p23f : x) - ms_bits(0.70710678f);
    float n = (float)((int32_t)offset >> 23) - (x < 0x1p-126f ? 23.0f : 0.0f);
    float f = ms_float((offset & 0x7fffff) + ms_bits(0.70710678f)) - 1.0f;
    float p = MS_POLYNOMIAL(f, -0.078615576f, 0.128837958f, -0.131290242f, 0.141809121f,
                            -0.166245013f, 0.200022966f, -0.250008106f, 0.333333164f, -0.5f);
    float y = p * (f * f) + n * MS_LN2_LOW + f + n * MS_LN2_HIGH;
    y = x < INFINITY ? y : x;
    y = x == 0.0f ? -INFINITY : y;
    return x < 0.0f ? NAN : y;
}

MS_INLINE float ms_tanh(float x) {
    float a = fabsf(x), s = a * a;
    float p = MS_POLYNOMIAL(s, -0.00571703678f, 0.0206505787f, -0.0537434965f, 0.133314908f,
                            -0.333332837f);
    float far = 1.0f - 2.0f / (ms_exp_bounded(a > 10.0f ? 20.0f : a + a) + 1.0f);
    return copysignf(a < 0.625f ? a + a * s * p : far, x);
}

MS_INLINE float ms_erf(float x) {
    float a = fabsf(x), t = a > 4.0f ? 3.0f : a - 1.0f;
    float p = MS_POLYNOMIAL(a * a, 7.8891193e-05f, -0.000802084105f, 0.00518953521f,
                            -0.0268544443f, 0.112836003f, -0.37612626f, 0.128379166f);
    float log_erfc = MS_POLYNOMIAL(t, 0.000154241716f, -0.00171366229f, 0.00974940229f,
                                   -0.0414245799f, -0.843135357f, -2.63896561f, -1.84960556f);
    return copysignf(a < 1.0f ? a + a * p : 1.0f - ms_exp_bounded(log_erfc), x);
}

/* log(1 + x) for x in [0, 1]. The quotient undoes the rounding of the sum. */
MS_INLINE float ms_log1p(float x) {
    float sum = 1.0f + x;
    return sum == 1.0f ? x : ms_log(sum) * (x / (sum - 1.0f));
}

/* Rounds to odd, after which rounding to a half gives what rounding x once would. */
MS_INLINE float ms_round_to_odd(double x) {
    float nearest = (float)x;
    uint32_t truncated = ms_bits(nearest) - (fabs((double)nearest) > fabs(x));
    return ms_float(truncated | ((double)nearest != x));
}

/* These follow the type of x: the functions above for float, libm's for double. */
#define MS_BY_WIDTH(x, narrow, wide) _Generic((x), float: narrow, default: wide)
#define MS_EXP(x) MS_BY_WIDTH(x, ms_exp, exp)(x)
#define MS_LOG(x) MS_BY_WIDTH(x, ms_log, log)(x)
#define MS_LOG1P(x) MS_BY_WIDTH(x, ms_log1p, log1p)(x)
#define MS_TANH(x) MS_BY_WIDTH(x, ms_tanh, tanh)(x)
#define MS_ERF(x) MS_BY_WIDTH(x, ms_erf, erf)(x)
#define MS_ABS(x) MS_BY_WIDTH(x, fabsf, fabs)(x)
#define MS_SQRT(x) MS_BY_WIDTH(x, sqrtf, sqrt)(x)
#define MS_FLOOR(x) MS_BY_WIDTH(x, floorf, floor)(x)
#define MS_CEIL(x) MS_BY_WIDTH(x, ceilf, ceil)(x)
#define MS_ROUND(x) MS_BY_WIDTH(x, rintf, rint)(x)
#define MS_FMOD(x, y) MS_BY_WIDTH(x, fmodf, fmod)(x, y)
#define MS_POW(x, y) MS_BY_WIDTH(x, powf, pow)(x, y)

#endif
