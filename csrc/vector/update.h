/* Overwriting a few elements of an array in a device format (mspy/emulator/update.py).
 *
 * The new elements come in rows. Element `e` of row `r` takes the `axes` indices that begin at
 * `(r + which[e]) * axes`, and goes to `within[e]` plus the term of each of them. */
#ifndef MS_VECTOR_UPDATE_H
#define MS_VECTOR_UPDATE_H

#include "runtime/routine.h"

MS_EXPORT typedef struct {
    int64_t rows, length, axes;
    int64_t indices; /* how many there are */
    int64_t index_bytes, element_bytes;
    int64_t copied_bytes; /* of the old array, or 0 if that is the new one */
} ms_update;

MS_EXPORT typedef enum {
    MS_OLD,
    MS_INDICES,
    MS_ELEMENTS,
    MS_NEW,
    MS_WHICH,
    MS_WITHIN,
    MS_TERM_STARTS, /* of each axis among the terms, and then where the last ends */
    MS_OFFSET_TERMS,
} ms_update_operand;

#endif
