/* Nothing but independent multiply-adds on the widest vectors: the most that a core can do. */
#if defined(__AVX512F__)
enum { LANES = 16, SUMS = 12 };
#elif defined(__AVX__)
enum { LANES = 8, SUMS = 12 };
#else
enum { LANES = 4, SUMS = 24 };
#endif
typedef float vector __attribute__((vector_size(4 * LANES)));

/* Gives the number of operations. */
double multiply_add(long turns, float factor) {
    vector sums[SUMS];
    for (int i = 0; i < SUMS; i++) sums[i] = (vector){0} + (float)i;
    for (long turn = 0; turn < turns; turn++)
#pragma GCC unroll 24
        for (int i = 0; i < SUMS; i++) sums[i] = sums[i] * factor + 1.0f;
    volatile vector kept;
    for (int i = 0; i < SUMS; i++) kept = sums[i];
    (void)kept;
    return 2.0 * LANES * SUMS * turns;
}
