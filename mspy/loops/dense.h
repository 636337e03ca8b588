/* The float32 kernels of matrix products and convolutions, as one table row per instruction set.
   Strides of inputs are in bytes, since weights in a mapped file may be misaligned. */
#ifndef MSPY_LOOPS_DENSE_H
#define MSPY_LOOPS_DENSE_H

#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "transpose.h"

enum { MS_TILE_ROWS = 6, MS_WIDEST = 16, MS_STEPS_PER_FETCH = 16, MS_FETCH_BYTES = 256 };

typedef float ms_loose __attribute__((aligned(1), may_alias));

/* Moves `count` floats. The offsets are in floats. */
typedef struct {
    ptrdiff_t to, from, count;
} ms_run;

/* c = a b, or c += a b, for up to MS_TILE_ROWS rows of a and one packed panel of b. Meanwhile it
   prefetches MS_FETCH_BYTES from `wanted`, and again a stride on after each MS_STEPS_PER_FETCH. */
typedef struct {
    const char *a, *wanted;
    const float *panel;
    float *c;
    ptrdiff_t a_stride, c_stride, wanted_stride, rows, columns, depth;
    int accumulates;
} ms_tile;

/* Output element j of line i is the sum over t of weights[t] * plane[lines[i].from + taps[t] + j]. */
typedef struct {
    const ms_run *lines;
    const ptrdiff_t *taps;
    ptrdiff_t line_count, tap_count;
} ms_windows;

typedef struct {
    const char *name;
    ptrdiff_t panel_width;
    void (*multiply)(const ms_tile *tile);
    /* Reads every `step`-th float. */
    void (*move)(float *to, const char *from, const ms_run *runs, ptrdiff_t count, ptrdiff_t step);
    /* May read MS_WIDEST floats past the plane. */
    void (*filter)(float *out, const float *plane, const char *weights, const ms_windows *windows);
} ms_dense;

#define MS_UNROLLED _Pragma("GCC unroll 8")

#if defined(__x86_64__)
#include <immintrin.h>

#define SET(name) ms_##name##_avx512
#define TARGET __attribute__((target("avx512f")))
#define LANES 16
#define VECTORS 4
#define EVEN_LANES 0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30
#define FMA _mm512_fmadd_ps
#define LOAD_FIRST(from, n) _mm512_maskz_loadu_ps((__mmask16)((1u << (n)) - 1), from)
#define STORE_FIRST(to, n, x) _mm512_mask_storeu_ps(to, (__mmask16)((1u << (n)) - 1), x)
#include "dense_set.h"

#define SET(name) ms_##name##_avx2
#define TARGET __attribute__((target("avx2,fma")))
#define LANES 8
#define VECTORS 2
#define EVEN_LANES 0, 2, 4, 6, 8, 10, 12, 14
#define FMA _mm256_fmadd_ps
#define MS_FIRST(n) \
    _mm256_cmpgt_epi32(_mm256_set1_epi32((int)(n)), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7))
#define LOAD_FIRST(from, n) _mm256_maskload_ps((const void *)(from), MS_FIRST(n))
#define STORE_FIRST(to, n, x) _mm256_maskstore_ps(to, MS_FIRST(n), x)
#include "dense_set.h"
#endif

#define SET(name) ms_##name##_baseline
#define TARGET
#define LANES 4
#define EVEN_LANES 0, 2, 4, 6
#if defined(__aarch64__)
#include <arm_neon.h>
#define VECTORS 3
#define FMA(a, b, c) vfmaq_f32(c, a, b)
#else
#define VECTORS 2
#define FMA(a, b, c) ((a) * (b) + (c))
#endif
#include "dense_set.h"

#define MS_DENSE_ROW(set) {#set, ms_width_##set, ms_multiply_##set, ms_move_##set, ms_filter_##set}

/* The `rank`-th best row that this CPU can run, or NULL past the last. */
static const ms_dense *ms_dense_for(int rank) {
#if defined(__x86_64__)
    static const ms_dense avx512 = MS_DENSE_ROW(avx512), avx2 = MS_DENSE_ROW(avx2);
    if (__builtin_cpu_supports("avx512f") && rank-- == 0) return &avx512;
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && rank-- == 0) return &avx2;
#endif
    static const ms_dense baseline = MS_DENSE_ROW(baseline);
    return rank == 0 ? &baseline : NULL;
}

/* Each thread keeps one zeroed or used block of scratch until it ends. */
enum { MS_SCRATCH_FLOATS = 1 << 16 };
static pthread_key_t ms_scratch_key;

static int ms_init_scratch(void) { return pthread_key_create(&ms_scratch_key, free); }

static float *ms_scratch(void) {
    void *block = pthread_getspecific(ms_scratch_key);
    if (!block && (block = aligned_alloc(64, MS_SCRATCH_FLOATS * sizeof(float)))) {
        memset(block, 0, MS_SCRATCH_FLOATS * sizeof(float));
        pthread_setspecific(ms_scratch_key, block);
    }
    return block;
}

#endif
