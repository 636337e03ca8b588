/* The inner loop: some rows of staged A times one packed panel of B. */
#ifndef MS_CUBE_MULTIPLY_H
#define MS_CUBE_MULTIPLY_H

#include "cube/product.h"

/* As many rows as leave registers for one row of B, a broadcast value of A and their addresses. */
#if defined(MS_ISA_AVX512)
#define MS_TILE_ROWS 10
#elif defined(MS_ISA_AVX2) || defined(MS_ISA_NEON)
#define MS_TILE_ROWS 6
#else
#define MS_TILE_ROWS 2
#endif

/* Where one pixel's window starts in staged A, and where its sums lie. In floats. */
typedef struct {
    size_t a, sums;
} ms_row;

/* Segments that follow one another in staged A, joined. */
typedef struct {
    size_t a, depth;
} ms_run_of_k;

typedef struct {
    ms_arithmetic arithmetic;
    bool lanewise;
    const float *staged;
    const ms_row *rows;
    size_t row_count;
    const ms_run_of_k *runs;
    size_t run_count;
    float *packed; /* 16 lanes for each k of the runs */
    /* The same in float16, or NULL. The first rows then do the packing, in the shadow of their
     * multiplications. */
    const uint16_t *unpacked;
    float *sums;
    bool resume;       /* from `sums`, not from zero */
    const float *bias; /* to add at the end, or NULL */

    /* The part of B that will be packed next, to fetch from memory meanwhile. */
    const char *next_b;
    const ms_segment *next_segments;
    size_t next_count, element_bytes, tile_bytes;
} ms_multiplication;

MS_INLINE void ms_fetch(const void *start, size_t offset) {
    __builtin_prefetch((const void *)((uintptr_t)start + offset), 0, 2);
}

MS_INLINE void ms_fetch_next(const ms_multiplication *job, size_t first, size_t count) {
    for (size_t i = first; i < first + count && i < job->next_count; i++) {
        const size_t start = job->next_segments[i].b * job->element_bytes;
        for (size_t byte = 0; byte < job->tile_bytes; byte += MS_CACHE_LINE) ms_fetch(job->next_b, start + byte);
    }
}

void MS_NAME(ms_multiply)(const ms_multiplication *job);

#endif
