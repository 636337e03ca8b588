/* The instruction sets that this build holds, and which of them this CPU can run. */
#ifndef MS_ISA_H
#define MS_ISA_H

#include "runtime/routine.h"

typedef struct {
    const char *name;
    ms_routine *run;
} ms_named_routine;

/* The name of the `rank`-th best instruction set that this CPU has, or NULL past the last. */
const char *ms_isa_name(size_t rank);

/* NULL if there is no such routine, or if this CPU lacks the instruction set. */
ms_routine *ms_find_routine(const char *isa, const char *name);

#endif
