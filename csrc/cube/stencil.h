/* Float convolutions with too few columns to fill a panel's lanes from one value of A.
 * mspy/emulator/cube/stencil.py binds them. Their sums are those of product.h, term for term.
 *
 * Each term multiplies a whole vector of A. In `depthwise` its lanes are channels, and in `thin`,
 * whose result has a few channels in all, they are neighbouring pixels. */
#ifndef MS_CUBE_STENCIL_H
#define MS_CUBE_STENCIL_H

#include "cube/block.h"

MS_EXPORT typedef struct {
    int64_t row;    /* of the window */
    int64_t column; /* from the window's start in a staged row, in floats */
    int64_t b;      /* from the panel's start */
} ms_term;

MS_EXPORT typedef struct {
    int64_t a_type, b_type, bias_type;
    int64_t a_count, b_count, bias_count; /* in elements; no bias has none */
    int64_t a_image_stride, a_plane_stride, b_panel_stride, b_lane_stride;
    int64_t channels, columns; /* of A and of the result */
    ms_image_axis y, x;        /* x's `staged_stride` is that of `thin`'s channels */
    int64_t rows_at_once;      /* whose sums go to the epilogue together */
    int64_t offsets_at, weights_at, sums_at, spare_at, staged_at; /* in scratch */
} ms_stencil; /* The epilogue's tile program follows. */

MS_EXPORT typedef enum {
    MS_STENCIL_A,
    MS_STENCIL_B,
    MS_STENCIL_BIAS,
    MS_STENCIL_PASSES, /* where each pair of phases starts among the terms, and the last ends */
    MS_STENCIL_TERMS,
    MS_STENCIL_EPILOGUE,
} ms_stencil_operand;

#endif
