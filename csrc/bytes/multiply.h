/* The inner loops: A and B into the words that `dot` takes, and their product. */
#ifndef MS_BYTES_MULTIPLY_H
#define MS_BYTES_MULTIPLY_H

#include "bytes/dot.h"
#include "bytes/product.h"
#include "runtime/lines.h"

enum {
    PLANE_QUADS = MS_PLANE_K / MS_QUAD_K,
    TILE_BYTES = MS_LANES * MS_PLANE_K,
};

/* As many pixels at a time as there are registers for their sums. */
#if defined(MS_ISA_AVX512)
#define TILE_ROWS 10
#elif defined(MS_ISA_AVX2) || (defined(MS_ISA_NEON) && defined(MS_DOT))
#define TILE_ROWS 6
#elif defined(MS_ISA_NEON)
#define TILE_ROWS 4
#else
#define TILE_ROWS 2
#endif

#define UNROLLED _Pragma("GCC unroll 16")

typedef uint32_t plane_quads __attribute__((vector_size(MS_PLANE_K)));

MS_DOT_INLINE ms_bits load_words(const void *from) { return (ms_bits)part_load(from); }
MS_DOT_INLINE void store_words(void *to, ms_bits x) { part_store(to, (ms_part)x); }

/* `count` pixels of `quads` quads, `stride` bytes apart. `kept` masks the channels that exist. */
MS_DOT_INLINE void stage_pixels(uint32_t *to, const int8_t *from, int64_t stride, int64_t count,
                                int quads, const int8_t *kept) {
    typedef int16_t pairs __attribute__((vector_size(MS_PLANE_K)));
    typedef uint16_t unsigned_pairs __attribute__((vector_size(MS_PLANE_K)));
    plane_quads keep;
    memcpy(&keep, kept, sizeof keep);
    for (int64_t i = 0; i < count; i++, to += quads * MS_QUAD_WORDS) {
        uint32_t first;
        memcpy(&first, from + i * stride, sizeof first);
        plane_quads x = {first};
        if (quads > 1) memcpy(&x, from + i * stride, sizeof x);
        x = (x & keep) ^ MS_A_EXCESS;
        if (MS_QUAD_WORDS == 2) {
            const plane_quads even = (plane_quads)((pairs)((unsigned_pairs)x << 8) >> 8);
            const plane_quads odd = (plane_quads)((pairs)x >> 8);
            x = MS_SHUFFLE(plane_quads, even, odd, 4, 12, 5, 13, 6, 14, 7, 15);
            if (quads > 1) memcpy(to + PLANE_QUADS, &x, sizeof x);
            x = MS_SHUFFLE(plane_quads, even, odd, 0, 8, 1, 9, 2, 10, 3, 11);
        }
        memcpy(to, &x, quads > 1 ? sizeof x : MS_QUAD_WORDS * sizeof *to);
    }
}

#define TWO_OF_EACH(at) at, at + MS_PART_LANES, at + 1, at + 1 + MS_PART_LANES
#if MS_PART_LANES == 16
#define INTERLEAVED(at) \
    TWO_OF_EACH(at), TWO_OF_EACH(at + 4), TWO_OF_EACH(at + 8), TWO_OF_EACH(at + 12)
#elif MS_PART_LANES == 8
#define INTERLEAVED(at) TWO_OF_EACH(at), TWO_OF_EACH(at + 4)
#else
#define INTERLEAVED(at) TWO_OF_EACH(at)
#endif

/* Four quads of a part's columns, with the columns in the lanes. */
MS_DOT_INLINE void turn_quads(ms_bits quads[4], const int8_t *columns) {
    UNROLLED for (int i = 0; i < 4; i++)
        quads[i] = load_pieces(columns + i * MS_PLANE_K, 4 * MS_PLANE_K);
    UNROLLED for (int round = 0; round < 2; round++) {
        const ms_bits a = quads[0], b = quads[1], c = quads[2], d = quads[3];
        quads[0] = MS_SHUFFLE(ms_bits, a, c, INTERLEAVED(0));
        quads[1] = MS_SHUFFLE(ms_bits, a, c, INTERLEAVED(2));
        quads[2] = MS_SHUFFLE(ms_bits, b, d, INTERLEAVED(0));
        quads[3] = MS_SHUFFLE(ms_bits, b, d, INTERLEAVED(2));
    }
}

/* Some segments of one panel. */
typedef struct {
    const int8_t *b;
    const ms_byte_segment *segments;
    int64_t count;
} chunk;

/* Packs B in the order of use. `start` loses what the excess of A will add to each sum. */
static MS_DOT_TARGET void pack(chunk from, uint32_t *to, uint32_t start[MS_LANES]) {
    enum { QUAD = MS_QUAD_WORDS * MS_LANES };
    ms_bits excess[MS_PARTS] = {0};
    for (const ms_byte_segment *each = from.segments; each < from.segments + from.count; each++) {
        const int8_t *const tile = from.b + each->b;
        const int skipped = each->first_quad, count = each->quads;
        for (int first = skipped & ~3; first < skipped + count; first += 4)
            UNROLLED for (int p = 0; p < MS_PARTS; p++) {
                ms_bits quads[4];
                turn_quads(quads, tile + p * MS_PART_LANES * MS_PLANE_K + first * MS_QUAD_K);
                UNROLLED for (int i = 0; i < 4; i++) {
                    const int place = first + i - skipped;
                    if (place < 0 || place >= count) continue;
                    uint32_t *const quad = to + place * QUAD + p * MS_PART_LANES;
                    UNROLLED for (int word = 0; word < MS_QUAD_WORDS; word++)
                        store_words(quad + word * MS_LANES, word_of(quads[i], word));
                    if (MS_A_EXCESS)
                        excess[p] = dot(excess[p], (ms_bits){0} + MS_A_EXCESS, quads[i]);
                }
            }
        to += count * QUAD;
    }
    UNROLLED for (int p = 0; p < MS_PARTS; p++)
        store_words(start + p * MS_PART_LANES, load_words(start + p * MS_PART_LANES) - excess[p]);
}

typedef struct {
    chunk part, upcoming;
    const uint32_t *packed;
    const uint32_t *start; /* is added to each pixel's sums */
    bool resumes;          /* `sums` holds those of earlier chunks */
    const uint32_t *const *windows; /* the first staged word of each pixel's window */
    int64_t pixels;
    uint32_t *sums;
    const void *outliers; /* those of this chunk, for small.c */
} multiplication;

MS_DOT_INLINE void multiply_rows(const multiplication *job, int64_t first, int rows) {
    uint32_t *const out = job->sums + first * MS_LANES;
    const uint32_t *windows[TILE_ROWS], *b = job->packed;
    ms_bits sums[TILE_ROWS][MS_PARTS];
    UNROLLED for (int r = 0; r < rows; r++) {
        windows[r] = job->windows[first + r];
        UNROLLED for (int p = 0; p < MS_PARTS; p++)
            sums[r][p] = load_words(job->start + p * MS_PART_LANES);
    }
    const ms_byte_segment *each = job->part.segments, *const end = each + job->part.count;
    do {
        int64_t at = each->a;
        const int64_t last = at + each->quads;
        do {
            UNROLLED for (int word = 0; word < MS_QUAD_WORDS; word++, b += MS_LANES) {
                ms_bits columns[MS_PARTS];
                UNROLLED for (int p = 0; p < MS_PARTS; p++)
                    columns[p] = load_words(b + p * MS_PART_LANES);
                UNROLLED for (int r = 0; r < rows; r++) {
                    const ms_bits a = (ms_bits){0} + windows[r][at * MS_QUAD_WORDS + word];
                    UNROLLED for (int p = 0; p < MS_PARTS; p++)
                        sums[r][p] = dot(sums[r][p], a, columns[p]);
                }
            }
        } while (++at < last);
    } while (++each < end);
    const bool resumes = job->resumes;
    UNROLLED for (int r = 0; r < rows; r++)
        UNROLLED for (int p = 0; p < MS_PARTS; p++) {
            uint32_t *const to = out + r * MS_LANES + p * MS_PART_LANES;
            store_words(to, resumes ? sums[r][p] + load_words(to) : sums[r][p]);
        }
}

/* Goes over the pixels, and meanwhile fetches the tiles of B that will be packed next. */
MS_DOT_INLINE void in_tiles(const multiplication *job,
                            void tile(const multiplication *, int64_t first, int rows)) {
    const chunk upcoming = job->upcoming;
    const int64_t pace = upcoming.count * TILE_ROWS / job->pixels + 1;
    int64_t fetched = 0;
    for (int64_t first = 0, left = job->pixels; left;) {
        for (int64_t i = 0; i < pace && fetched < upcoming.count; i++, fetched++)
            UNROLLED for (int line = 0; line < TILE_BYTES; line += MS_CACHE_LINE)
                ms_fetch((uintptr_t)upcoming.b + upcoming.segments[fetched].b + line);
        const int rows = left >= TILE_ROWS ? TILE_ROWS : left >= 4 ? 4 : left >= 2 ? 2 : 1;
        if (rows == TILE_ROWS) tile(job, first, TILE_ROWS);
        else if (TILE_ROWS > 4 && rows == 4) tile(job, first, TILE_ROWS > 4 ? 4 : 1);
        else if (rows == 2) tile(job, first, 2);
        else tile(job, first, 1);
        first += rows, left -= rows;
    }
}

static MS_DOT_TARGET __attribute__((noinline, unused)) void multiply(multiplication *job) {
    in_tiles(job, multiply_rows);
}

#endif
