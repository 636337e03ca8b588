/* Products and convolutions of int8 by int8, on integer instructions.
 * mspy/emulator/cube/integer.py describes them.
 *
 * A is a batch of images, in planes of 32 channels or one of 4. B lies in tiles of 16 columns by
 * 32 k. A quad is four neighbouring k. Sums are exact and wrap in int32, so any order will do. */
#ifndef MS_BYTES_PRODUCT_H
#define MS_BYTES_PRODUCT_H

#include "cube/product.h"

MS_EXPORT enum {
    MS_PLANE_K = 32,
    MS_QUAD_K = 4,
    MS_WIDEST_BYTE = 2,         /* what a byte takes once it is staged or packed */
    MS_CHUNK_TILES = 16,        /* are packed at a time, and then stay in the first-level cache */
    MS_OUTLIER_BYTES = 8,       /* small.c lists the quads that it sets aside, */
    MS_QUADS_TO_AN_OUTLIER = 6, /* which pays up to one in so many */
    MS_BYTES_HEAD = 128,        /* of scratch, which says what the rest holds */
};

/* Quads that lie together both in one tile of B and in A, once it is staged. */
MS_EXPORT typedef struct {
    int64_t a; /* in quads, from the window's first */
    int64_t b; /* the tile, from the panel's start */
    int32_t first_quad, quads;
} ms_byte_segment;

/* 16 columns of the result. */
MS_EXPORT typedef struct {
    int64_t b;
    int64_t first_plane, planes;
    int64_t first_segment, segments;
} ms_byte_panel;

MS_EXPORT typedef struct {
    ms_image_axis y, x; /* with one phase, and staged strides in pixels */
    int64_t channels, pixel_quads, a_plane_stride;
    int64_t padding; /* the byte that lies around an image */
    int64_t batch_rank, result_batch_stride;
    int64_t columns, has_bias;
    int64_t panels, result_panel_stride;
    int64_t group; /* panels to a unit of work */
    int64_t staged_plane_pixels;
    int64_t most_outliers; /* 0 unless all panels sum over the same whole planes */
    int64_t windows_at, sums_at, packed_at, outliers_at, staged_at; /* in scratch */
} ms_byte_product; /* The epilogue's tile program follows. */

MS_EXPORT typedef enum {
    MS_BYTES_A,
    MS_BYTES_B,
    MS_BYTES_BIAS,
    MS_BYTES_BATCH, /* innermost first */
    MS_BYTES_PANELS,
    MS_BYTES_SEGMENTS,
    MS_BYTES_EPILOGUE,
} ms_byte_operand;

#endif
