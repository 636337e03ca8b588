/* Run-time choice of instruction set. */
#ifndef MSPY_LOOPS_CPU_H
#define MSPY_LOOPS_CPU_H

#include <stddef.h>

/* A function so marked is compiled for each set; the loader picks the one that the CPU can run.
   AVX-512 repays its compile time only where arithmetic is the limit, and not memory. */
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__)
#define MS_CLONED __attribute__((target_clones("avx2", "default")))
#define MS_CLONED_WIDE __attribute__((target_clones("avx512f", "avx2", "default")))
/* Cython can only put the mark in the result type, and so also puts it on a local variable. */
#pragma GCC diagnostic ignored "-Wattributes"
#else
#define MS_CLONED
#define MS_CLONED_WIDE
#endif

#define MS_INLINE static inline __attribute__((always_inline))

/* Does items start to stop - 1. Returns 1 on failure, and else 0. */
typedef int ms_range_fn(const void *context, ptrdiff_t start, ptrdiff_t stop);

#endif
