/* Every kernel that only moves data is a list of loop nests, each of which copies items of a fixed
 * size. mspy/emulator/vector/nests.py builds them. Offsets and strides count bytes. */
#ifndef MS_VECTOR_COPY_H
#define MS_VECTOR_COPY_H

#include "runtime/routine.h"

MS_EXPORT typedef struct {
    int64_t from, to;
} place;

/* The table of a gather, which it fills in scratch memory from its indices. */
MS_EXPORT enum { MS_GATHERED = -1 };

MS_EXPORT typedef struct {
    int64_t size;
    place stride;
    int64_t table; /* of places, as bytes from the start of the parameters; 0 to use the stride */
} loop;

/* A unit is all of loop 0 for `chunk` indices of loop 1. */
MS_EXPORT typedef struct {
    int64_t units, chunk, item;
    place operand, offset;
    int64_t rank; /* at least 2 */
    loop loops[]; /* innermost first */
} nest;

MS_EXPORT typedef struct {
    int64_t count;     /* of indices */
    int64_t operand, bytes; /* the tensor of indices, and the size of one */
    int64_t table;     /* where each index lies in that tensor, and where its slice goes */
    int64_t extent, stride, shift, jump; /* the axis they select from, as in ms_axis */
} indices;

MS_EXPORT typedef struct {
    indices indices; /* for a gather only */
    int64_t nests[]; /* as bytes from the start of the parameters */
} copy;

MS_EXPORT typedef struct {
    int64_t channels, pixels, lanes;
} ms_interleaving;

#endif
