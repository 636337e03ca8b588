/* A plan is a list of launches whose operands are offsets from a few base addresses. */
#ifndef MS_PLAN_H
#define MS_PLAN_H

#include "runtime/routine.h"

typedef struct {
    size_t base, offset;
} ms_operand;

typedef struct {
    ms_routine *routine;
    const void *params;
    const ms_operand *operands;
    size_t operand_count;
    size_t units;
    size_t grain; /* the fewest units worth handing to a thread; at least 1 */
} ms_launch;

/* What one run owns. Nothing else is written, so runs may share a plan. */
typedef struct {
    const uintptr_t *bases;
    void **pointers; /* room for the operands of any one launch */
    size_t threads;
    char *scratch;
    size_t scratch_stride;
    ms_counts *counts; /* [thread][count_stride], or NULL */
    size_t count_stride;
    uint64_t *nanoseconds;     /* one for each launch, or NULL */
    bool (*interrupted)(void); /* asked now and then on the caller's thread, unless NULL */
    size_t stopped_at;         /* set on a fault: the launch, */
    int64_t fault;             /* and the value that it reported */
} ms_run;

typedef enum { MS_DONE, MS_FAULTED, MS_INTERRUPTED } ms_outcome;

/* Runs the launches [first, last). */
ms_outcome ms_execute(const ms_launch *launches, size_t first, size_t last, ms_run *run);

#endif
