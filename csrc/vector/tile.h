/* Tile programs: elementwise arithmetic over a space of 16-lane vectors, one instruction at a time
 * on tiles that stay in the first-level cache. A program is a whole elementwise kernel, or the way
 * into or out of another kernel, which then needs to know no dtype, layout or overflow mode. */
#ifndef MS_VECTOR_TILE_H
#define MS_VECTOR_TILE_H

#include "runtime/lines.h"

typedef struct ms_tile_program ms_tile_program;

/* Run `program` on vectors [first, first + count) of its space. `operands` are the program's own.
 *
 * `in` holds the `count` vectors that the caller has computed, not yet rounded, and is only read.
 * `out` takes the `count` vectors that the caller asks for. Either is NULL if the program was built
 * without it. Their lanes are floats or, for integer tensors, int64; a cube's `in` is int32.
 * Lanes of `in` that lie in padding may hold anything. */
void MS_NAME(ms_tile_run)(const ms_tile_program *program, void *const *operands, ms_counts *counts,
                          size_t first, size_t count, const void *in, void *out);

/* List the cache lines that such a run will read or write, where they lie in long runs.
 * The two lists may be one. */
void MS_NAME(ms_tile_lines)(const ms_tile_program *program, void *const *operands, size_t first,
                            size_t count, ms_lines *read, ms_lines *written);

#endif
