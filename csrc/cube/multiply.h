/* The inner loop: some rows of staged A times a few packed panels of B. */
#ifndef MS_CUBE_MULTIPLY_H
#define MS_CUBE_MULTIPLY_H

#include "cube/product.h"
#include "runtime/lines.h"

/* A tile's sums leave registers for one row of B, a broadcast value of A and their addresses. Where
 * one register holds a whole panel's row, a single panel would need a load for each multiplication.
 * mspy/emulator/cube/blocking.py knows MS_TILE_PANELS too. */
#if defined(MS_ISA_AVX512)
enum { MS_TILE_ROWS = 8, MS_TILE_PANELS = 4, MS_TILE_SUMS = 24 };
#elif defined(MS_ISA_AVX2) || defined(MS_ISA_NEON)
enum { MS_TILE_ROWS = 6, MS_TILE_PANELS = 1, MS_TILE_SUMS = 6 };
#else
enum { MS_TILE_ROWS = 2, MS_TILE_PANELS = 1, MS_TILE_SUMS = 2 };
#endif

#define MS_ROWS_FOR(panels)                                                           \
    (MS_TILE_SUMS / (size_t)(panels) < MS_TILE_ROWS ? MS_TILE_SUMS / (size_t)(panels) \
                                                    : MS_TILE_ROWS)

/* Tiles fetch cache lines every few k. */
enum { MS_DEPTH_PER_FETCH = 4 };

/* Rows that fit in one tile use each row of B once, so B is not packed but streams through. Such
 * tiles take several panels on every set: their sums wait less on each other, and memory serves
 * several streams faster than one. */
enum { MS_STREAMED_PANELS = 4 };

static inline bool ms_streams(size_t rows, size_t panels) { return rows <= MS_ROWS_FOR(panels); }

/* How many panels to multiply at a time, if B is `unpacked`. */
static inline size_t ms_panels_for(size_t rows, bool unpacked) {
    size_t panels = MS_STREAMED_PANELS;
    while (panels > MS_TILE_PANELS && !(unpacked && ms_streams(rows, panels))) panels /= 2;
    return panels;
}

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
    const float *staged;
    const ms_row *rows;
    size_t row_count;
    const ms_run_of_k *runs;
    size_t run_count;
    size_t depth;  /* of all the runs */
    size_t panels; /* 1 if wrapping */
    bool half;     /* there is one panel, and the upper half of its lanes is padding */
    float *packed; /* for each k of the runs, 16 lanes of each panel */
    /* Each panel's k in float16, or NULL. The first rows then do the packing, in the shadow of
     * their multiplications. */
    const uint16_t *unpacked;
    size_t unpacked_panel_stride;
    float *sums;
    size_t sums_panel_stride;
    bool resume;       /* from `sums`, not from zero */
    const float *bias; /* to add at the end, or NULL */
    /* Cache lines that will be needed next, to fetch from memory meanwhile. */
    uintptr_t *upcoming;
    size_t upcoming_count;
    ms_lines claimed; /* Those that will be written, to take from other cores meanwhile. */
} ms_multiplication;

void MS_NAME(ms_multiply)(const ms_multiplication *job);

#endif
