/* A float16 product that skips the zeros of A, of which a ReLU leaves half or more.
 *
 * A sum that starts at +0 never becomes -0, so adding 0 times a finite number changes no bit of it.
 * The routine looks at a sample of A, and leaves the work to `product` if too little is zero. It
 * takes that routine's operands. mspy/emulator/cube/sparse.py binds it. */
#ifndef MS_CUBE_SPARSE_H
#define MS_CUBE_SPARSE_H

#include "cube/block.h"

MS_EXPORT typedef struct {
    int64_t units, dense_units, sparse_units; /* the first is the larger of the others */
    int64_t most_nonzeros;                    /* of MS_SAMPLED_VALUES */
    int64_t height, width;                    /* of a block */
    int64_t chunk;                            /* segments to pack at a time */
    int64_t segments, taps;
    int64_t staged_planes, staged_width, staged_pixels; /* no planes if each pixel is read once */
    int64_t offsets, dense; /* in the parameters: each tap's staged pixel, and the ms_product */
    int64_t lines_at, packed_at, sums_at, ends_at, staged_at, counts_at, terms_at; /* in scratch */
} ms_sparse;

MS_EXPORT enum { MS_SAMPLED_VALUES = 1024, MS_MOST_SPARSE_LINES = 2048 };

/* The head of scratch. What follows it is the dense routine's scratch, or the parts named above. */
typedef struct {
    _Alignas(MS_CACHE_LINE) ms_product product; /* with this routine's blocks */
    block block;
    bool skips, dense_is_warm;
    bool lists_zeros; /* since B is not finite */
} ms_sparse_state;
MS_EXPORT enum { MS_SPARSE_STATE_BYTES = sizeof(ms_sparse_state) };

#endif
