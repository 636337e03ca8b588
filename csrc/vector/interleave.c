/* From planes of at most four two-byte channels to pixels of 4 or 16 lanes, padded with zeros. A
 * transposition needs more channels than that to fill a register. A unit is one pixel. */
#include "simd/transpose.h"
#include "vector/copy.h"
#include "vector/stream.h"

enum { NARROW = 4, BATCH = 256 };

MS_INLINE void weave(int channels, uint16_t *restrict to, const uint16_t *restrict from,
                     size_t plane, size_t count) {
    enum { SIDE = sizeof(ms_bytes) / sizeof *from };
    size_t i = 0;
    for (; i + SIDE <= count; i += SIDE) {
        ms_bytes rows[NARROW] = {{0}};
        for (int c = 0; c < channels; c++) memcpy(&rows[c], from + c * plane + i, sizeof *rows);
        const ms_bytes pairs[] = {
            MS_INTERLEAVE(rows[0], rows[1], 2, 0), MS_INTERLEAVE(rows[2], rows[3], 2, 0),
            MS_INTERLEAVE(rows[0], rows[1], 2, 8), MS_INTERLEAVE(rows[2], rows[3], 2, 8)};
        for (int half = 0; half < NARROW; half += 2) {
            const ms_bytes first = MS_INTERLEAVE(pairs[half], pairs[half + 1], 4, 0);
            const ms_bytes second = MS_INTERLEAVE(pairs[half], pairs[half + 1], 4, 8);
            memcpy(to + i * NARROW + half * SIDE, &first, sizeof first);
            memcpy(to + i * NARROW + (half + 1) * SIDE, &second, sizeof second);
        }
    }
    for (; i < count; i++)
        for (int c = 0; c < NARROW; c++)
            to[i * NARROW + c] = c < channels ? from[c * plane + i] : 0;
}

MS_ROUTINE(interleave) {
    const ms_interleaving image = *(const ms_interleaving *)call->params;
    const size_t plane = image.pixels;
    for (size_t count; begin < end; begin += count) {
        count = ms_min(ms_min(end - begin, plane - begin % plane), BATCH);
        const uint16_t *from = call->operands[0];
        from += begin / plane * image.channels * plane + begin % plane;
        uint16_t *const to = (uint16_t *)call->operands[1] + begin * image.lanes;
        uint16_t batch[BATCH * NARROW], *const woven = image.lanes == NARROW ? to : batch;
        switch (image.channels) {
        case 1: weave(1, woven, from, plane, count); break;
        case 2: weave(2, woven, from, plane, count); break;
        case 3: weave(3, woven, from, plane, count); break;
        default: weave(4, woven, from, plane, count);
        }
        if (woven == to) continue;
        memset(to, 0, count * MS_LANES * sizeof *to);
        for (size_t i = 0; i < count; i++)
            memcpy(to + i * MS_LANES, batch + i * NARROW, NARROW * sizeof *to);
    }
}
