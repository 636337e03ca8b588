/* A recurrent layer, in two launches. `project` multiplies the inputs of all steps by W, and
 * `recur` takes the steps: it multiplies the state by R, and tile programs do the rest of the cell.
 * mspy/emulator/cube/recurrent.py binds them. Sums start at zero and take k in order.
 *
 * A row of sums holds each gate's columns in turn, padded to whole panels. */
#ifndef MS_CUBE_RECURRENT_H
#define MS_CUBE_RECURRENT_H

#include "cube/widen.h"

/* Panels are multiplied so many at a time, and a row of sums has room for the overshoot. */
MS_EXPORT enum { MS_GATE_STRIP = 8, MS_MOST_CELL_OPERANDS = 32, MS_IN_SCRATCH = -1 };

/* W or R: for each direction and gate, `hidden` rows of `depth`. */
MS_EXPORT typedef struct {
    int64_t type, directions, gates, hidden, depth;
    int64_t rows, block; /* of the left operand: in all, and to a unit */
    int64_t left_stride, sums_stride; /* in floats */
    int64_t left_at;                  /* in scratch, after the packed weights */
} ms_gates;

/* Where an operand of the cell's programs lies. Strides count bytes. */
MS_EXPORT typedef struct {
    int64_t operand; /* of the launch, or MS_IN_SCRATCH */
    int64_t offset, direction_stride, step_stride, row_stride;
} ms_cell_operand;

/* Programs are given as bytes from the start of the parameters. */
MS_EXPORT typedef struct {
    int64_t backwards;
    int64_t begin; /* from the first states */
    int64_t reset; /* gives the left operand of the last gate, or is 0 if that is the state too */
    int64_t step;
} ms_direction;

MS_EXPORT typedef struct {
    ms_gates gates;
    int64_t steps, sums_at;
    int64_t directions, operands, operand_count; /* tables, as bytes from the start */
} ms_recurrence;

#endif
