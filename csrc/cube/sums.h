/* The inner loops of stencil.h: one row of results, in one phase. */
#ifndef MS_CUBE_SUMS_H
#define MS_CUBE_SUMS_H

#include "runtime/lines.h"
#include "vector/instruction.h"

typedef struct {
    const float *staged;
    const size_t *offsets; /* of each term in `staged` */
    const float *weights;  /* a vector for each term */
    const float *bias;     /* or NULL */
    size_t terms;
    size_t count, step, sums_step; /* results, and the floats between them */
    size_t weights_panel_stride, sums_panel_stride;
    float *sums;
    /* Or where to store them as float16, if that is all that the epilogue would do. The lines that
     * lie `ahead` of them are fetched. */
    uint16_t *results;
    ptrdiff_t ahead;
    ms_narrowing narrowing;
    bool exact;              /* the products are */
    ms_lines *read, *written; /* to fetch meanwhile; it takes them off the lists */
} ms_row_of_sums;

/* A term is a vector of A times one of weights, */
void MS_NAME(ms_sum_vectors)(const ms_row_of_sums *job);
/* or times the weights' first lane, */
void MS_NAME(ms_sum_pixels)(const ms_row_of_sums *job);
/* or one value of A times the weights of some columns, which this takes as whole panels. */
void MS_NAME(ms_sum_columns)(const ms_row_of_sums *job, size_t columns);

/* How many columns to take at a time, of so many. */
static inline size_t ms_columns_to_sum(size_t left) {
    const size_t usual = MS_PARTS == 1 ? 2 * MS_LANES : MS_LANES;
    const size_t most = MS_PARTS == 2 ? 3 * MS_PART_LANES : usual;
    return left <= most ? left : usual;
}

#endif
