/* The product on VNNI, or on NEON's dot products. */
#include "bytes/extension.h"

#if defined(MS_HAS_EXTENSION)
#define MS_DOT_EXTENSION
#include "bytes/units.h"

MS_ROUTINE(extended_byte_product) { run_units(call, begin, end); }
#endif
