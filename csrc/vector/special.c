/* Rarer functions, one lane at a time. Each is a short series in double precision, which leaves
 * room to spare for a float result. From libm they take only what IEEE 754 defines exactly. */
#include <math.h>

#include "vector/instruction.h"

#define PI 3.141592653589793
#define LN2 0.6931471805599453

static double from_bits(uint64_t bits) {
    double x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

/* For |x| < 0.35. */
static double exp_series(double x) {
    double sum = 1;
#pragma GCC unroll 10
    for (int k = 10; k >= 1; k--) sum = 1 + sum * (x * (1.0 / k));
    return sum;
}

static double exp_of(double x) {
    if (!(fabs(x) < 700)) return x < 0 ? 0 : x + INFINITY;
    int64_t n = (int64_t)(x * (1 / LN2) + copysign(0.5, x));
    return exp_series(x - (double)n * LN2) * from_bits((uint64_t)(n + 1023) << 52);
}

/* x (1 + z/3 + z^2/5 + ...): atanh x for z = x^2 and atan x for z = -x^2, where |x| < 0.2. */
static double odd_series(double x, double z) {
    double sum = 0;
#pragma GCC unroll 8
    for (int k = 15; k >= 1; k -= 2) sum = 1.0 / k + sum * z;
    return x * sum;
}

static double log_of(double x) {
    if (!(x > 0 && x < INFINITY)) return x == 0 ? -INFINITY : x < 0 ? NAN : x;
    int n;
    double m = frexp(x, &n);
    if (m < 0.7071067811865476) m *= 2, n--;
    double s = (m - 1) / (m + 1);
    return n * LN2 + 2 * odd_series(s, s * s);
}

static double log1p_of(double x) { return fabs(x) < 1e-5 ? x - x * x / 2 : log_of(1 + x); }

static double pow_of(double x, double y) {
    if (y == 0 || x == 1 || (x == -1 && isinf(y))) return 1;
    bool whole = y == trunc(y);
    if (whole && fabs(y) <= 4) {
        double power = x;
        for (int k = 1; k < fabs(y); k++) power *= x;
        return y < 0 ? 1 / power : power;
    }
    if (x < 0 && x > -INFINITY && !whole) return NAN;
    double size = exp_of(y * log_of(fabs(x)));
    return whole && y / 2 != trunc(y / 2) ? copysign(size, x) : size;
}

/* |x| / (2 pi) modulo 1, in units of 2^-64, for a float of at least 1/2. Only the bits of
 * 1 / (2 pi) that lie near the float's exponent matter, so this is accurate for all floats. */
static uint64_t turns_of(float x) {
    static const uint32_t inverse[] = {0,          0x28BE60DB, 0x9391054A, 0x7F09D5F4,
                                       0x7D4D3770, 0x36D8A566, 0x4F10E410, 0x7F9458EA};
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    uint64_t mantissa = (bits & 0x7FFFFF) | 0x800000, words[3];
    unsigned skipped = ((bits >> 23) & 0xFF) - 150 + 32;
    for (unsigned i = 0; i < 3; i++) {
        const uint32_t *at = inverse + skipped / 32 + i;
        words[i] = (uint32_t)(((uint64_t)at[0] << 32 | at[1]) >> (32 - skipped % 32));
    }
    return (mantissa * words[0] << 32) + mantissa * words[1] + (mantissa * words[2] >> 32);
}

/* sin(|x| + quarters pi/2). */
static double shifted_sin(float x, uint64_t quarters) {
    if (!isfinite(x)) return NAN;
    double r = fabs(x);
    if (r > PI / 4) {
        uint64_t turns = turns_of(x), nearest = (turns + (1ull << 61)) >> 62;
        r = (double)(int64_t)(turns - (nearest << 62)) * (PI * 0x1p-63);
        quarters += nearest;
    }
    static const double ratios[2][6] = {
        {1.0 / 156, 1.0 / 110, 1.0 / 72, 1.0 / 42, 1.0 / 20, 1.0 / 6},
        {1.0 / 132, 1.0 / 90, 1.0 / 56, 1.0 / 30, 1.0 / 12, 1.0 / 2},
    };
    double sum = 1;
    for (int k = 0; k < 6; k++) sum = 1 - sum * (r * r * ratios[quarters & 1][k]);
    if (!(quarters & 1)) sum *= r;
    return quarters & 2 ? -sum : sum;
}

static double sin_of(float x) { return shifted_sin(x, signbit(x) ? 2 : 0); }

static double atan2_of(double y, double x) {
    if (isnan(x) || isnan(y)) return NAN;
    double rise = fabs(y), run = fabs(x);
    double t = rise == run ? rise != 0 : rise < run ? rise / run : run / rise;
    for (int halving = 0; halving < 2; halving++) t /= 1 + sqrt(1 + t * t);
    double angle = 4 * odd_series(t, -t * t);
    if (rise > run) angle = PI / 2 - angle;
    return copysign(signbit(x) ? PI - angle : angle, y);
}

static double sinh_of(double x) { return fabs(x) < 1e-4 ? x : (exp_of(x) - exp_of(-x)) / 2; }

static double asinh_of(double x) {
    return fabs(x) < 1e-4 ? x : copysign(log_of(fabs(x) + sqrt(x * x + 1)), x);
}

static double erfc_of(double x) {
    double size = fabs(x), bell = exp_of(-x * x) / sqrt(PI), sum = 1, tail;
    if (size < 1.5) {
        for (int k = 24; k >= 1; k--) sum = 1 + sum * 2 * x * x / (2 * k + 1);
        tail = 1 - 2 * size * bell * sum;
    } else {
        for (int k = 48; k >= 1; k--) sum = size + k / (2 * sum);
        tail = bell / sum;
    }
    return x < 0 ? 2 - tail : tail;
}

static double floor_mod(double x, double y) {
    double rest = fmod(x, y);
    if (rest == 0) return copysign(0, y);
    return (rest < 0) != (y < 0) ? rest + y : rest;
}

#define CASE(opcode, expression)         \
    case opcode:                         \
        for (size_t i = 0; i < n; i++) { \
            double x = a[i];             \
            y[i] = (float)(expression);  \
        }                                \
        break;

void MS_NAME(ms_apply_special)(int opcode, size_t n, float *y, const float *a, const float *b) {
    switch (opcode) {
        CASE(MS_POW, pow_of(x, b[i]))
        CASE(MS_SIN, sin_of((float)x))
        CASE(MS_COS, shifted_sin((float)x, 1))
        CASE(MS_TAN, sin_of((float)x) / shifted_sin((float)x, 1))
        CASE(MS_ASIN, atan2_of(x, sqrt(1 - x * x)))
        CASE(MS_ACOS, atan2_of(sqrt(1 - x * x), x))
        CASE(MS_ATAN2, atan2_of(x, b[i]))
        CASE(MS_SINH, sinh_of(x))
        CASE(MS_COSH, (exp_of(x) + exp_of(-x)) / 2)
        CASE(MS_ASINH, asinh_of(x))
        CASE(MS_ACOSH, x < 1 ? NAN : log_of(x + sqrt(x * x - 1)))
        CASE(MS_ATANH, (log1p_of(x) - log1p_of(-x)) / 2)
        CASE(MS_ERFC, erfc_of(x))
        CASE(MS_TRUNCATE_MOD, fmod(x, b[i]))
        CASE(MS_FLOOR_MOD, floor_mod(x, b[i]))
    }
}
