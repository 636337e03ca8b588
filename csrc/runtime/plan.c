#include "runtime/plan.h"

#include <fenv.h>
#include <stdalign.h>

#include "runtime/pool.h"

enum {
    CHUNKS_PER_THREAD = 16, /* enough to even out the threads' pace */
    GRAINS_PER_CHUNK = 64,  /* few enough to answer an interrupt soon */
    POLL_NS = 100000000,
};

/* Each thread begins with its own run of units, so that successive launches find their data in
 * the same cache, and then helps with the others'. */
typedef struct {
    alignas(MS_CACHE_LINE) atomic_size_t next;
    size_t end;
} share;

typedef struct {
    ms_run *run;
    const ms_launch *launch;
    size_t threads, chunk;
    ms_fault fault;
    atomic_bool interrupted;
    alignas(MS_CACHE_LINE) uint64_t next_poll;
    share shares[MS_MAX_THREADS];
} progress;

static size_t at_most(size_t value, size_t limit) { return value < limit ? value : limit; }

static void poll_interrupt(progress *state) {
    if (!state->run->interrupted || ms_nanoseconds() < state->next_poll) return;
    state->interrupted = state->run->interrupted();
    state->next_poll = ms_nanoseconds() + POLL_NS;
}

static void work(void *context, size_t thread) {
    progress *state = context;
    const ms_run *run = state->run;
    ms_call call = {
        .params = state->launch->params,
        .operands = run->pointers,
        .scratch = run->scratch + thread * run->scratch_stride,
        .counts = run->counts ? run->counts + thread * run->count_stride : NULL,
        .fault = &state->fault,
    };
    for (size_t i = 0; i < state->threads; i++) {
        share *from = &state->shares[(thread + i) % state->threads];
        while (from->next < from->end && !state->interrupted && !state->fault.raised) {
            const size_t begin = atomic_fetch_add(&from->next, state->chunk);
            if (begin >= from->end) break;
            state->launch->routine(&call, begin, at_most(begin + state->chunk, from->end));
            call.warm = true;
            if (thread == 0) poll_interrupt(state);
        }
    }
}

static void start(progress *state, ms_pool *pool, const ms_launch *launch) {
    const ms_run *run = state->run;
    for (size_t i = 0; i < launch->operand_count; i++) {
        const ms_operand operand = launch->operands[i];
        run->pointers[i] = (void *)(run->bases[operand.base] + operand.offset);
    }
    const size_t units = launch->units, grains = units / launch->grain;
    const size_t threads = grains < 2 ? 1 : at_most(grains, ms_pool_threads(pool));
    const size_t fair = threads == 1 ? GRAINS_PER_CHUNK : grains / (threads * CHUNKS_PER_THREAD);
    state->launch = launch;
    state->threads = threads;
    /* A unit that is a grain by itself may take any time. */
    const bool small_units = launch->grain > 1 && fair > 1;
    state->chunk = launch->grain * (small_units ? at_most(fair, GRAINS_PER_CHUNK) : 1);
    for (size_t i = 0; i < threads; i++) {
        atomic_store_explicit(&state->shares[i].next, units * i / threads, memory_order_relaxed);
        state->shares[i].end = units * (i + 1) / threads;
    }
    if (threads == 1)
        work(state, 0);
    else
        ms_pool_run(pool, work, state);
}

ms_outcome ms_execute(const ms_launch *launches, size_t first, size_t last, ms_run *run) {
    /* Another library may have set this thread to flush subnormals. New workers inherit this. */
    fenv_t callers;
    fegetenv(&callers);
    fesetenv(FE_DFL_ENV);
    ms_pool *pool = ms_pool_acquire(run->threads);
    progress state;
    state.run = run;
    state.next_poll = ms_nanoseconds() + POLL_NS;
    atomic_init(&state.fault.raised, false);
    atomic_init(&state.interrupted, false);
    state.fault.value = 0;
    for (size_t i = first; i < last && !state.interrupted && !state.fault.raised; i++) {
        const uint64_t began = run->nanoseconds ? ms_nanoseconds() : 0;
        start(&state, pool, &launches[i]);
        if (run->nanoseconds) run->nanoseconds[i] = ms_nanoseconds() - began;
        run->stopped_at = i;
    }
    ms_pool_release(pool);
    fesetenv(&callers);
    run->fault = state.fault.value;
    return state.interrupted ? MS_INTERRUPTED : state.fault.raised ? MS_FAULTED : MS_DONE;
}
