/* Every cube operator is one kind of product, which mspy/emulator/cube/product.py describes.
 *
 * The result is a batch of images whose pixels hold columns, in panels of 16. A matrix is an image
 * one pixel high. Each result is a sum over segments: short runs of k that lie together both in the
 * left operand A, once it has been staged, and in the right operand B. Segments name only the k
 * that exist, so neither pad lanes nor the zeros of a sparse layout are ever multiplied. Sums
 * start at zero, take the segments in order and end with the bias, however the work is divided. */
#ifndef MS_CUBE_PRODUCT_H
#define MS_CUBE_PRODUCT_H

#include "cube/widen.h"

MS_EXPORT typedef enum {
    MS_EXACT_PRODUCTS, /* float16: fusing the multiply with the add changes nothing */
    MS_FUSED,
    MS_WRAPPING,       /* int32 */
    MS_SMALL_INTEGERS, /* bytes: a chunk is summed exactly in floats, and chunks in int32 */
} ms_arithmetic;

MS_EXPORT typedef enum {
    MS_ANY_ORDER,
    MS_IN_PANELS, /* float16, with each panel's k in order and no gaps */
    MS_IN_TURNED_TILES, /* float16, with each segment a 16 x 16 tile whose rows are the lanes */
} ms_b_order;

/* An axis of the image. Result `phases * q + phase` reads the staged pixels from `q * step` on,
 * and staged pixel `i` is pixel `i * sample - pad` of A, or zero where A has none. */
MS_EXPORT typedef struct {
    int64_t size, block; /* of the result; a block holds whole rounds of phases */
    int64_t phases;      /* more than 1 only in a transposed convolution */
    int64_t step, reach; /* between windows and across one, in staged pixels */
    int64_t sample, pad;
    int64_t a_size, a_stride; /* in elements */
    int64_t staged_stride;    /* in floats */
    int64_t result_stride;    /* in vectors */
} ms_image_axis;

MS_EXPORT typedef struct {
    int64_t size, a_stride, b_stride;
} ms_batch_dim;

MS_EXPORT typedef struct {
    int64_t a;     /* from the window's first staged pixel */
    int64_t b;     /* from the panel's start */
    int64_t depth; /* at most 16 */
} ms_segment;

MS_EXPORT typedef struct {
    int64_t b;
    int64_t first_plane, planes; /* what it needs of A, whose planes hold 16 k each */
    int64_t first_pass;          /* it makes one pass over a block for each pair of phases */
} ms_b_panel;

MS_EXPORT typedef struct {
    int64_t arithmetic, a_type, b_type, bias_type;
    int64_t a_count, b_count, bias_count; /* in elements; no bias has none */
    int64_t a_lane_stride;
    int64_t a_tile, a_tile_stride; /* A's x axis jumps after every `a_tile` pixels */
    int64_t staged_plane_stride;
    int64_t b_k_stride, b_lane_stride;
    int64_t b_tile_bytes; /* what a segment spans in B, or 0 if that is scattered */
    int64_t b_order;
    ms_image_axis y, x;
    int64_t batch_rank, result_batch_stride;
    int64_t columns, panels, result_panel_stride;
    int64_t group;             /* panels to a unit; they must share their planes and passes */
    int64_t tile_panels;       /* of a group, to multiply at a time */
    int64_t chunk;             /* segments to pack at a time */
    int64_t sums_panel_stride; /* in floats */
    int64_t reuses_sums;       /* each tile's panels are finished before the next ones begin */
    int64_t small_b;           /* one image's B stays in the cache from block to block */
    int64_t most_lines;        /* to list for fetching */
    int64_t rows_at, runs_at, upcoming_at, claimed_at, turned_at, packed_at, sums_at,
        staged_at; /* in scratch */
} ms_product; /* The epilogue's tile program follows. */

MS_EXPORT typedef enum {
    MS_A,
    MS_B,
    MS_BIAS,
    MS_BATCH_DIMS, /* innermost first */
    MS_PLANES,     /* where each starts in A */
    MS_PANELS,
    MS_PASSES, /* where each starts among the segments, and then where the last ends */
    MS_SEGMENTS,
    MS_EPILOGUE,
} ms_product_operand;

#endif
