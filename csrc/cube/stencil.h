/* Float convolutions whose weights are so few that they stay widened while the image goes by.
 * mspy/emulator/cube/stencil.py binds them. Their sums are those of product.h, term for term.
 *
 * In `direct`, a term multiplies one value of A by the weights of many columns. In the others it
 * multiplies a vector of A: of channels in `depthwise`, and of neighbouring pixels in `thin`, whose
 * result has only a few channels. */
#ifndef MS_CUBE_STENCIL_H
#define MS_CUBE_STENCIL_H

#include "cube/block.h"

MS_EXPORT typedef struct {
    int64_t row, column; /* from the window's start in staged A, in floats */
    int64_t b;           /* from the panel's start */
} ms_term;

MS_EXPORT typedef struct {
    int64_t a_type, b_type, bias_type;
    int64_t a_count, b_count, bias_count; /* in elements; no bias has none */
    int64_t a_image_stride, a_plane_stride, b_panel_stride, b_lane_stride;
    int64_t a_ahead;           /* from a row of A to the one to fetch meanwhile */
    int64_t terms, b_run;      /* of all passes, and how many of them lie together in B */
    int64_t pixel;             /* floats to a pixel that has been widened */
    int64_t channels, columns; /* of A and of the result */
    ms_image_axis y, x;        /* x's `staged_stride` is that of planes, or of `thin`'s channels */
    int64_t lies_as_sums;      /* the one output does, in float16 */
    int64_t ahead;             /* vectors from a row of results to the one to fetch */
    int64_t rows_at_once;      /* whose sums go to the epilogue together */
    int64_t lines_at, offsets_at, weights_at, sums_at, spare_at, staged_at; /* in scratch */
} ms_stencil; /* The epilogue's tile program follows. */

MS_EXPORT enum { MS_STENCIL_LINES = 512 }; /* in each of three lists to fetch */

MS_EXPORT typedef enum {
    MS_STENCIL_A,
    MS_STENCIL_B,
    MS_STENCIL_BIAS,
    MS_STENCIL_PASSES, /* where each pair of phases starts among the terms, and the last ends */
    MS_STENCIL_TERMS,
    MS_STENCIL_EPILOGUE,
} ms_stencil_operand;

#endif
