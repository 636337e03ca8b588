/* On AVX2, bytes multiply twice as fast as pairs of int16 do, but only into int16. That is exact
 * where A, counted from -128, is small, as it mostly is after a ReLU: eight values that sum to at
 * most 256 cannot leave an int16, whatever the weights. So a block's largest quads are set aside
 * until the rest obey that bound, and are multiplied one by one. Too many, and it is refused. */
#if defined(MS_ISA_AVX2)
#define MS_DOT_SMALL
#include "bytes/units.h"

enum { RUN_QUADS = 4, LARGEST_RUN = 256 };

/* A quad that was set aside, as one window meets it. One that is all zeros ends a chunk's. */
typedef struct {
    uint16_t pixel, place; /* in the block, and among the packed quads */
    uint32_t quad;
} outlier;
_Static_assert(sizeof(outlier) == MS_OUTLIER_BYTES, "the binder leaves the wrong room");

/* Of each 32-bit lane, with the others in its half of the register. */
#define ACROSS_RUN(combine, x) \
    x = combine(x, _mm256_shuffle_epi32(x, 0xB1)), x = combine(x, _mm256_shuffle_epi32(x, 0x4E))

MS_INLINE unsigned nonzero_quads(__m256i x) {
    const __m256i zero = _mm256_cmpeq_epi32(x, _mm256_setzero_si256());
    return _mm256_movemask_ps(_mm256_castsi256_ps(zero)) ^ 0xFF;
}

/* A pixel's plane without the quads that break the bound. */
MS_INLINE __m256i bounded(__m256i x) {
    for (;;) {
        const __m256i pairs = _mm256_maddubs_epi16(x, _mm256_set1_epi8(1));
        __m256i runs = pairs;
        ACROSS_RUN(_mm256_add_epi16, runs);
        const __m256i broken = _mm256_cmpgt_epi16(runs, _mm256_set1_epi16(LARGEST_RUN));
        if (!_mm256_movemask_epi8(broken)) return x;
        const __m256i sizes = _mm256_madd_epi16(pairs & broken, _mm256_set1_epi16(1));
        __m256i largest = _mm256_max_epi32(sizes, _mm256_set1_epi32(1));
        ACROSS_RUN(_mm256_max_epi32, largest);
        x = _mm256_andnot_si256(_mm256_cmpeq_epi32(sizes, largest), x);
    }
}

/* Moves them `apart` words on, into the half of the room that staged bytes leave free. */
static bool set_aside(const ms_call *call, const staging *state, int64_t apart) {
    const ms_byte_product *product = call->params;
    const int64_t rows = find_footprint(&product->y, state->y).count;
    const int64_t columns = find_footprint(&product->x, state->x).count;
    int64_t allowed = state->planes * rows * columns * PLANE_QUADS / MS_QUADS_TO_AN_OUTLIER;
    for (int64_t plane = 0; plane < state->planes; plane++)
        for (int64_t i = 0; i < rows; i++) {
            __m256i *pixel = SCRATCH(call, product->staged_at);
            pixel += plane * product->staged_plane_pixels + i * product->y.staged_stride;
            for (int64_t j = 0; j < columns; j++, pixel++) {
                const __m256i given = *pixel, kept = bounded(given);
                *pixel = kept;
                pixel[apart / PLANE_QUADS] = given ^ kept;
                allowed -= __builtin_popcount(nonzero_quads(given ^ kept));
            }
            if (allowed < 0) return false;
        }
    return true;
}

/* All panels sum over the same segments, which are whole planes. */
static bool list_outliers(const ms_call *call, const staging *state, int64_t apart) {
    const ms_byte_product *product = call->params;
    const ms_byte_panel *panel = call->operands[MS_BYTES_PANELS];
    const uint32_t *const *windows = SCRATCH(call, product->windows_at);
    const int64_t pixels = state->y.size * state->x.size;
    outlier *next = SCRATCH(call, product->outliers_at), *const end = next + product->most_outliers;
    for (int64_t done = 0; done < panel->segments; *next++ = (outlier){0}) {
        const chunk part = chunk_of(call, state, 0, done);
        for (int64_t i = 0; i < part.count; i++) {
            if (end - next <= pixels * PLANE_QUADS) return false;
            const int64_t at = apart + part.segments[i].a;
            for (int64_t pixel = 0; pixel < pixels; pixel++) {
                const uint32_t *quads = windows[pixel] + at;
                unsigned left = nonzero_quads((__m256i)load_words(quads));
                for (; left; left &= left - 1) {
                    const int quad = __builtin_ctz(left);
                    *next++ = (outlier){pixel, i * PLANE_QUADS + quad, quads[quad]};
                }
            }
        }
        done += part.count;
    }
    return true;
}

/* The int16 sums take every register, so the order is spelled out, and `sums` stay in the cache. */
MS_INLINE void multiply_run(ms_bits *sums, const uint32_t *const *windows, int64_t at,
                            const __m256i *b, int rows) {
    static const volatile ms_pairs ONES = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};
    __m256i narrow[TILE_ROWS * MS_PARTS], product;
    UNROLLED for (int quad = 0; quad < RUN_QUADS; quad++) {
        const __m256i low = b[2 * quad], high = b[2 * quad + 1];
        UNROLLED for (int r = 0; r < rows; r++) {
            __m256i a = _mm256_set1_epi32(windows[r][at + quad]), *const own = narrow + 2 * r;
            if (quad == 0)
                __asm__ volatile("vpmaddubsw %3, %2, %0; vpmaddubsw %4, %2, %1"
                                 : "=&x"(own[0]), "=x"(own[1])
                                 : "x"(a), "x"(low), "x"(high));
            else
                __asm__ volatile("vpmaddubsw %4, %2, %3; vpmaddubsw %5, %2, %2;"
                                 "vpaddw %3, %0, %0; vpaddw %2, %1, %1"
                                 : "+x"(own[0]), "+x"(own[1]), "+x"(a), "=&x"(product)
                                 : "x"(low), "x"(high));
        }
    }
    const ms_pairs ones = ONES;
    UNROLLED for (int i = 0; i < rows * MS_PARTS; i++)
        __asm__ volatile("vpmaddwd %2, %1, %1; vpaddd %0, %1, %1; vmovdqa %1, %0"
                         : "+m"(sums[i]), "+x"(narrow[i])
                         : "x"(ones));
}

MS_INLINE void multiply_small_rows(const multiplication *job, int64_t first, int rows) {
    ms_bits *const sums = (ms_bits *)job->sums + first * MS_PARTS;
    const __m256i *b = (const __m256i *)job->packed;
    const uint32_t *windows[TILE_ROWS];
    UNROLLED for (int r = 0; r < rows; r++) windows[r] = job->windows[first + r];
    const ms_bits start[] = {load_words(job->start), load_words(job->start + MS_PART_LANES)};
    if (job->resumes) {
        UNROLLED for (int i = 0; i < rows * MS_PARTS; i++) sums[i] += start[i % MS_PARTS];
    } else {
        UNROLLED for (int i = 0; i < rows * MS_PARTS; i++) sums[i] = start[i % MS_PARTS];
    }
    const ms_byte_segment *each = job->part.segments, *const end = each + job->part.count;
    for (; each < end; each++, b += PLANE_QUADS * MS_PARTS) {
        const int64_t at = each->a;
        multiply_run(sums, windows, at, b, rows);
        multiply_run(sums, windows, at + RUN_QUADS, b + RUN_QUADS * MS_PARTS, rows);
    }
}

static __attribute__((noinline)) void multiply_small(multiplication *job) {
    in_tiles(job, multiply_small_rows);
    const outlier *each = job->outliers;
    const ms_bits *const packed = (const ms_bits *)job->packed;
    ms_bits *const sums = (ms_bits *)job->sums;
    for (; each->quad; each++) {
        /* With one byte to each int16, nothing saturates. */
        const ms_bits quad = (ms_bits){0} + each->quad, even = quad & 0x00FF00FF, odd = quad ^ even;
        const ms_bits *const b = packed + each->place * MS_PARTS;
        ms_bits *const own = sums + each->pixel * MS_PARTS;
        MS_EACH_PART(p) own[p] = dot(dot(own[p], even, b[p]), odd, b[p]);
    }
    job->outliers = each + 1;
}

bool ms_small_byte_unit(const ms_call *call, size_t unit) {
    const ms_byte_product *product = call->params;
    staging *state = call->scratch;
    if (state->number != block_of(product, unit)) {
        enter_block(call, block_of(product, unit), state);
        stage_for(call, state, 0);
        const int64_t apart = state->planes * product->staged_plane_pixels * PLANE_QUADS;
        state->is_small = set_aside(call, state, apart) && list_outliers(call, state, apart);
        if (!state->is_small) state->number = SIZE_MAX;
    }
    if (state->is_small) run_unit(call, unit, multiply_small);
    return state->is_small;
}
#endif
