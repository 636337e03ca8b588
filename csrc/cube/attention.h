/* Attention in one pass: a product, a softmax along its rows, and a second product. Each step rounds
 * and sums as its own kernel does, so the bits are theirs. mspy/emulator/cube/attention.py binds it.
 *
 * The queries, keys and values are batches of float16 matrices, in FRACTAL_NZ or row-major. */
#ifndef MS_CUBE_ATTENTION_H
#define MS_CUBE_ATTENTION_H

#include "runtime/routine.h"

/* A tensor that holds some rows of each matrix. Strides count elements. */
MS_EXPORT typedef struct {
    int64_t operand, rows, columns;
    int64_t row_stride, panel_stride, matrix_stride;
} ms_piece;

/* The matrices that make one matrix of the result. */
MS_EXPORT typedef struct {
    int64_t queries, keys, values;
} ms_head;

/* A tile program over row-major rows. */
MS_EXPORT typedef struct {
    int64_t program;  /* bytes from the start of the parameters */
    int64_t operands; /* where its own begin */
} ms_stage;

MS_EXPORT typedef struct {
    ms_piece queries;
    int64_t keys, width;              /* the columns of the scores and of the values */
    int64_t key_pieces, value_pieces; /* how many */
    int64_t stages;                   /* between the first product and the softmax */
    int64_t keys_turned;              /* there is one piece, and it has a column for each key */
    int64_t sharing;                  /* so many heads in a row have the same keys and values */
    int64_t block;                    /* of their rows, to a unit */
    int64_t chunk;                    /* values to pack at a time */
    int64_t estimates;                /* the softmax multiplies by vrec of the sum */
    double invalid;                   /* what becomes of a weight that is NaN */
    int64_t rows_at, upcoming_at, packed_at, staged_at, sums_at, scores_at, keys_at,
        values_at; /* in scratch */
} ms_attention;

/* The head of scratch: the matrices that the rest of it has copies of, or -1. */
MS_EXPORT typedef struct {
    int64_t keys, values;
} ms_copied;

MS_EXPORT typedef enum {
    MS_HEADS,
    MS_PIECES, /* those of the keys, then those of the values */
    MS_STAGES, /* and then the one that stores the result */
} ms_attention_operand;

#endif
