/* Run-time choice of instruction set, and a parallel loop. */
#ifndef MSPY_LOOPS_CPU_H
#define MSPY_LOOPS_CPU_H

#include <pthread.h>
#include <stdatomic.h>
#include <stddef.h>

/* A function so marked is compiled twice; the loader picks the version that the CPU can run. */
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__)
#define MS_CLONED __attribute__((target_clones("avx2", "default")))
/* Cython can only put the mark in the result type, and so also puts it on a local variable. */
#pragma GCC diagnostic ignored "-Wattributes"
#else
#define MS_CLONED
#endif

#define MS_INLINE static inline __attribute__((always_inline))

enum { MS_MAX_THREADS = 16, MS_CHUNKS_PER_THREAD = 16 };

/* Does items start to stop - 1. Returns nonzero on failure. */
typedef int ms_range_fn(const void *context, ptrdiff_t start, ptrdiff_t stop);

typedef struct {
    ms_range_fn *body;
    const void *context;
    ptrdiff_t count, chunk;
    atomic_ptrdiff_t next;
    atomic_int failed;
} ms_shared_range;

static inline void *ms_take_chunks(void *argument) {
    ms_shared_range *range = argument;
    ptrdiff_t start;
    while ((start = atomic_fetch_add(&range->next, range->chunk)) < range->count) {
        ptrdiff_t stop = range->count - start < range->chunk ? range->count : start + range->chunk;
        if (range->body(range->context, start, stop)) atomic_store(&range->failed, 1);
    }
    return NULL;
}

/* The threads last for one call, so callers may fork, or call from several threads at once. */
static inline int ms_parallel_for(ms_range_fn *body, const void *context, ptrdiff_t count,
                                  int threads) {
    ptrdiff_t chunk = 1 + count / (threads * MS_CHUNKS_PER_THREAD);
    ms_shared_range range = {body, context, count, chunk, 0, 0};
    pthread_t workers[MS_MAX_THREADS];
    int started = 0;
    while (started < threads - 1 && !pthread_create(&workers[started], NULL, ms_take_chunks, &range))
        started++;
    ms_take_chunks(&range);
    while (started) pthread_join(workers[--started], NULL);
    return atomic_load(&range.failed);
}

#endif
