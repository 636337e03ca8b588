/* One instruction set's routines, by name. */
#include "runtime/isa.h"

#define X(name) MS_ROUTINE(name);
#include "runtime/routines.def"
#undef X

const ms_named_routine MS_NAME(ms_routines)[] = {
#define X(name) {#name, MS_NAME(ms_##name)},
#include "runtime/routines.def"
#undef X
    {NULL, NULL},
};
