/* The kernels of dense.h for one instruction set. It defines the macros, which end here. */

typedef float SET(vector) __attribute__((vector_size(4 * LANES)));
typedef int32_t SET(lanes) __attribute__((vector_size(4 * LANES)));
#define VECTOR SET(vector)

enum { SET(width) = VECTORS * LANES };

/* The first n lanes, or all if there are fewer. */
TARGET MS_INLINE VECTOR SET(load)(const void *from, ptrdiff_t n) {
    VECTOR x = {0};
    if (n >= LANES) memcpy(&x, from, sizeof x);
#ifdef LOAD_FIRST
    else x = LOAD_FIRST(from, n);
#else
    else memcpy(&x, from, (size_t)n * sizeof(float));
#endif
    return x;
}

TARGET MS_INLINE void SET(store)(float *to, ptrdiff_t n, VECTOR x) {
    if (n >= LANES) memcpy(to, &x, sizeof x);
#ifdef STORE_FIRST
    else STORE_FIRST(to, n, x);
#else
    else memcpy(to, &x, (size_t)n * sizeof(float));
#endif
}

TARGET MS_INLINE VECTOR SET(splat)(const char *from) { return *(const ms_loose *)from - (VECTOR){0}; }

/* `vectors` must be a constant, so that the sums stay in registers. */
TARGET MS_INLINE void SET(multiply_vectors)(const ms_tile *tile, int vectors) {
    const char *a[MS_TILE_ROWS];
    VECTOR sums[MS_TILE_ROWS][VECTORS], b[VECTORS];
    const ptrdiff_t rows = tile->rows, depth = tile->depth, stride = tile->c_stride;
    const ptrdiff_t ahead = MS_TILE_ROWS * tile->a_stride;
    MS_UNROLLED for (int r = 0; r < MS_TILE_ROWS; r++) {
        a[r] = tile->a + (r < rows ? r : 0) * tile->a_stride;
        MS_UNROLLED for (int v = 0; v < vectors; v++) {
            sums[r][v] = (VECTOR){0};
            __builtin_prefetch(tile->c + (r < rows ? r : 0) * stride + v * LANES, 1);
        }
    }
    const float *panel = tile->panel;
    uintptr_t wanted = (uintptr_t)tile->wanted;
    for (ptrdiff_t k = 0; k < depth; wanted += (uintptr_t)tile->wanted_stride) {
        MS_UNROLLED for (uintptr_t line = 0; line < MS_FETCH_BYTES; line += 64)
            __builtin_prefetch((const void *)(wanted + line), 0, 2);
        MS_UNROLLED for (int r = 0; r < MS_TILE_ROWS; r++)
            __builtin_prefetch((const void *)((uintptr_t)a[r] + (uintptr_t)(ahead + 4 * k)), 0, 2);
        const ptrdiff_t stop = k + MS_STEPS_PER_FETCH < depth ? k + MS_STEPS_PER_FETCH : depth;
        _Pragma("GCC unroll 1") for (; k < stop; k++) {
            MS_UNROLLED for (int v = 0; v < vectors; v++) b[v] = SET(load)(panel + v * LANES, LANES);
            MS_UNROLLED for (int r = 0; r < MS_TILE_ROWS; r++) {
                const VECTOR factor = SET(splat)(a[r] + 4 * k);
                MS_UNROLLED for (int v = 0; v < vectors; v++)
                    sums[r][v] = FMA(factor, b[v], sums[r][v]);
            }
            panel += SET(width);
        }
    }
    const ptrdiff_t last = tile->columns - (vectors - 1) * LANES;
    const int accumulates = tile->accumulates;
    float *c = tile->c;
    MS_UNROLLED for (int r = 0; r < MS_TILE_ROWS; r++) {
        if (r == rows) break;
        MS_UNROLLED for (int v = 0; v < vectors; v++) {
            float *at = c + r * stride + v * LANES;
            const ptrdiff_t n = v == vectors - 1 ? last : LANES;
            SET(store)(at, n, accumulates ? SET(load)(at, n) + sums[r][v] : sums[r][v]);
        }
    }
}

TARGET static void SET(multiply)(const ms_tile *tile) {
    if (tile->columns <= LANES) SET(multiply_vectors)(tile, 1);
    else if (VECTORS > 2 && tile->columns <= 2 * LANES) SET(multiply_vectors)(tile, 2);
    else if (VECTORS > 3 && tile->columns <= 3 * LANES) SET(multiply_vectors)(tile, 3);
    else SET(multiply_vectors)(tile, VECTORS);
}

/* Floats 0, 2, 4 and so on, n of them at most. */
TARGET MS_INLINE VECTOR SET(load_even)(const char *from, ptrdiff_t n) {
    const VECTOR low = SET(load)(from, 2 * n - 1);
    const VECTOR high = 2 * n > LANES ? SET(load)(from + sizeof low, 2 * n - 1 - LANES) : low;
#if defined(__clang__)
    return __builtin_shufflevector(low, high, EVEN_LANES);
#else
    return __builtin_shuffle(low, high, (SET(lanes)){EVEN_LANES});
#endif
}

TARGET static void SET(move)(float *to, const char *from, const ms_run *runs, ptrdiff_t count,
                             ptrdiff_t step) {
    for (const ms_run *run = runs; run < runs + count; run++) {
        float *out = to + run->to;
        const char *x = from + 4 * run->from;
        ptrdiff_t n = run->count;
        if (step == 1) {
            for (; n > 0; n -= LANES, out += LANES, x += 4 * LANES)
                SET(store)(out, n, SET(load)(x, n));
        } else if (step == 2) {
            for (; n > 0; n -= LANES, out += LANES, x += 8 * LANES)
                SET(store)(out, n, SET(load_even)(x, n));
        } else {
            for (ptrdiff_t i = 0; i < n; i++) out[i] = *(const ms_loose *)(x + 4 * i * step);
        }
    }
}

TARGET static void SET(filter)(float *out, const float *plane, const char *weights,
                               const ms_windows *windows) {
    enum { AT_ONCE = 4 }; /* Independent sums, which hide each other's latency. */
    const ms_run *line = windows->lines, *const end = line + windows->line_count;
    const ptrdiff_t *const taps = windows->taps, tap_count = windows->tap_count;
    for (ptrdiff_t j = 0; line < end;) {
        ms_run spots[AT_ONCE];
        VECTOR sums[AT_ONCE];
        MS_UNROLLED for (int s = 0; s < AT_ONCE; s++) {
            sums[s] = (VECTOR){0};
            spots[s] = (ms_run){0, 0, 0};
            if (line == end) continue;
            spots[s] = (ms_run){line->to + j, line->from + j, line->count - j};
            if ((j += LANES) >= line->count) j = 0, line++;
        }
        for (ptrdiff_t t = 0; t < tap_count; t++) {
            const VECTOR weight = SET(splat)(weights + 4 * t);
            const float *x = plane + taps[t];
            MS_UNROLLED for (int s = 0; s < AT_ONCE; s++)
                sums[s] = FMA(weight, SET(load)(x + spots[s].from, LANES), sums[s]);
        }
        MS_UNROLLED for (int s = 0; s < AT_ONCE; s++)
            SET(store)(out + spots[s].to, spots[s].count, sums[s]);
    }
}

#undef SET
#undef TARGET
#undef LANES
#undef VECTOR
#undef VECTORS
#undef EVEN_LANES
#undef FMA
#undef LOAD_FIRST
#undef STORE_FIRST
