/* A parallel loop, on the pool that the emulator uses too. */
#ifndef MSPY_LOOPS_PARALLEL_H
#define MSPY_LOOPS_PARALLEL_H

#include "cpu.h"
#include "runtime/pool.h"

enum { MS_CHUNKS_PER_THREAD = 16 };

typedef struct {
    _Alignas(MS_CACHE_LINE) atomic_ptrdiff_t next;
    ptrdiff_t stop;
} ms_share;

typedef struct {
    ms_range_fn *body;
    const void *context;
    ptrdiff_t chunk;
    size_t threads;
    atomic_int failed;
    ms_share shares[MS_MAX_THREADS];
} ms_shared_range;

/* Each thread does its own share first, which its cache often still holds from the last loop. */
static void ms_take_chunks(void *argument, size_t thread) {
    ms_shared_range *range = argument;
    for (size_t i = 0; i < range->threads; i++) {
        ms_share *share = &range->shares[(thread + i) % range->threads];
        for (ptrdiff_t start; (start = atomic_fetch_add(&share->next, range->chunk)) < share->stop;) {
            ptrdiff_t stop = share->stop - start < range->chunk ? share->stop : start + range->chunk;
            if (range->body(range->context, start, stop)) range->failed = 1;
        }
    }
}

static int ms_parallel_for(ms_range_fn *body, const void *context, ptrdiff_t start, ptrdiff_t stop,
                           size_t threads) {
    ms_pool *pool = ms_pool_acquire(threads);
    if (!pool) return body(context, start, stop);
    const ptrdiff_t count = stop - start, shares = (ptrdiff_t)ms_pool_threads(pool);
    ms_shared_range range;
    range.body = body, range.context = context, range.threads = (size_t)shares;
    range.chunk = 1 + count / (shares * MS_CHUNKS_PER_THREAD);
    atomic_init(&range.failed, 0);
    for (ptrdiff_t i = 0; i < shares; i++) {
        atomic_init(&range.shares[i].next, start + count * i / shares);
        range.shares[i].stop = start + count * (i + 1) / shares;
    }
    ms_pool_run(pool, ms_take_chunks, &range);
    ms_pool_release(pool);
    return range.failed;
}

#endif
