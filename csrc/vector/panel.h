/* Kernels that work along lines of a tensor. A unit is one panel of `length` by `width` vectors,
 * which a tile program brings into scratch memory and another takes away.
 *
 * Where lines run across the lanes, a panel holds `width` lines, interleaved vector by vector.
 * Otherwise each of its lanes is a line of its own. The source makes padding neutral. */
#ifndef MS_VECTOR_PANEL_H
#define MS_VECTOR_PANEL_H

#include "vector/instruction.h"
#include "vector/tile.h"

typedef struct {
    int64_t length, width, across;
    int64_t extent;       /* elements in a line */
    int64_t source, sink; /* tile programs, as bytes from the start of the parameters */
} ms_panel;

/* Run the tile program that lies `offset` bytes into the parameters, if that is not 0. */
static inline void ms_run_embedded(const ms_call *call, int64_t offset, size_t first, size_t count,
                                   const void *in, void *out) {
    const ms_tile_program *program = (const void *)((const char *)call->params + offset);
    if (offset) MS_NAME(ms_tile_run)(program, call->operands, call->counts, first, count, in, out);
}

#endif
