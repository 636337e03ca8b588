/* The product on VNNI, or on NEON's dot products. Only product.c knows whether the CPU has them. */
#if !defined(MS_ISA_PORTABLE)
#define MS_DOT_EXTENSION
#include "bytes/units.h"

MS_ROUTINE(extended_byte_product) { run_units(call, begin, end); }
#endif
