/* Loads and stores between tensors and tile registers. */
#include "vector/rounding.h"

MS_INLINE int64_t vector_bytes(int type) { return MS_LANES * (ms_is_integer(type) ? 8 : 4); }

#define EACH_INTEGER(X)                                                                       \
    X(MS_INT8, int8_t) X(MS_UINT8, uint8_t) X(MS_INT16, int16_t) X(MS_UINT16, uint16_t)       \
    X(MS_INT32, int32_t) X(MS_UINT32, uint32_t) X(MS_INT64, int64_t)

/* Sixteen adjacent elements into a vector of a register. */
MS_INLINE void widen(int type, char *restrict to, const char *restrict from) {
    switch (type) {
    case MS_FLOAT16: ms_store(to, ms_load_f16(from)); break;
    case MS_BFLOAT16: ms_store(to, ms_load_bf16(from)); break;
    case MS_FLOAT32: ms_store(to, ms_load(from)); break;
    case MS_BOOL:
    case MS_INT8_AS_FLOAT:
    case MS_UINT8_AS_FLOAT:
        MS_EACH_PART(p) {
            ms_mask x = (ms_mask)part_load_u8(MS_PART_AT(from, p, 1));
            if (type == MS_BOOL) x = (x > 0) & 1;
            if (type == MS_INT8_AS_FLOAT) x = (x ^ 128) - 128;
            part_store(MS_PART_AT(to, p, 4), __builtin_convertvector(x, ms_part));
        }
        break;
#define WIDEN(name, element)                                                                 \
    case name:                                                                               \
        for (int i = 0; i < MS_LANES; i++) ((int64_t *)to)[i] = ((const element *)from)[i];  \
        break;
        EACH_INTEGER(WIDEN)
    }
}

MS_INLINE void narrow_to_bytes(float least, char *to, const char *from) {
    ms_mask whole[MS_PARTS];
    MS_EACH_PART(p) {
        const ms_part x = part_load(MS_PART_AT(from, p, 4));
        const ms_part bounded = part_min(part_max(x, part_splat(least)), part_splat(least + 255));
        whole[p] = __builtin_convertvector(part_keep(x == x, bounded), ms_mask) & 0xFF;
    }
#if defined(MS_ISA_AVX2)
    const __m256i halves = _mm256_packus_epi32((__m256i)whole[0], (__m256i)whole[1]);
    const __m128i bytes =
        _mm_packus_epi16(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1));
    _mm_storeu_si128((void *)to, _mm_shuffle_epi32(bytes, _MM_SHUFFLE(3, 1, 2, 0)));
#else
    for (int i = 0; i < MS_LANES; i++) to[i] = (char)whole[i / MS_PART_LANES][i % MS_PART_LANES];
#endif
}

MS_INLINE void narrow(ms_narrowing how, char *restrict to, const char *restrict from) {
    const int type = how.type;
    switch (type) {
    case MS_BOOL:
        for (int i = 0; i < MS_LANES; i++) to[i] = ((const float *)from)[i] != 0.0f;
        break;
    case MS_INT8_AS_FLOAT: narrow_to_bytes(-128, to, from); break;
    case MS_UINT8_AS_FLOAT: narrow_to_bytes(0, to, from); break;
#define NARROW(name, element)                                         \
    case name:                                                        \
        for (int i = 0; i < MS_LANES; i++)                            \
            ((element *)to)[i] = (element)((const int64_t *)from)[i]; \
        break;
        EACH_INTEGER(NARROW)
    default:
        MS_EACH_PART(p) {
            ms_part x = part_settle(part_load(MS_PART_AT(from, p, 4)), how);
            if (type == MS_FLOAT16) part_store_f16(MS_PART_AT(to, p, 2), x);
            if (type == MS_BFLOAT16) part_store_bf16(MS_PART_AT(to, p, 2), x);
            if (type == MS_FLOAT32) part_store(MS_PART_AT(to, p, 4), x);
        }
    }
}

/* Runs the statement that follows for each vector of `run`, with `at` on it in the tensor and
 * `tile` on it in the register. */
#define EACH_VECTOR(pointer, at)                                                   \
    for (int64_t group = 0, i = 0; group < run.groups; group++, i = 0)             \
        for (pointer at = tensor + (run.offset + group * run.group_stride) * size; \
             i < run.count; i++, at += run.stride * size, tile += vector_bytes(type))

/* Where the next tile most likely has this vector. The CPU's own prefetcher cannot follow the many
 * short runs of a panel, and stands still while a tile is being computed. */
MS_INLINE const void *next_tile(const char *at, ms_vector_run run, int64_t size, bool looks_ahead) {
    return (const void *)((uintptr_t)at + (uintptr_t)(looks_ahead * run.count * run.stride * size));
}

/* One vector in a tensor's own type, for where its lanes are not sixteen neighbours. */
typedef union {
    uint8_t one[MS_LANES];
    uint16_t two[MS_LANES];
    uint32_t four[MS_LANES];
    uint64_t eight[MS_LANES];
    char bytes[MS_LANES * 8];
} staging;

static void copy_lanes(int64_t size, int64_t lanes, char *to, int64_t to_stride, const char *from,
                       int64_t from_stride) {
#define COPY_LANES(bytes)                                                     \
    case bytes:                                                               \
        for (int64_t i = 0; i < lanes; i++)                                   \
            memcpy(to + i * to_stride * bytes, from + i * from_stride * bytes, bytes); \
        break;
    switch (size) { COPY_LANES(1) COPY_LANES(2) COPY_LANES(4) COPY_LANES(8) }
}

MS_INLINE void repeat_lane(int64_t size, staging *to, const char *from) {
    for (int i = 0; i < MS_LANES; i++) {
        if (size == 1) to->one[i] = *(const uint8_t *)from;
        if (size == 2) to->two[i] = *(const uint16_t *)from;
        if (size == 4) to->four[i] = *(const uint32_t *)from;
        if (size == 8) to->eight[i] = *(const uint64_t *)from;
    }
}

MS_INLINE void load(int type, ms_cursor *cursor, const char *tensor, bool looks_ahead, char *tile) {
    const int64_t size = ms_size_of(type), lane_stride = cursor->stream->lane_stride;
    for (ms_vector_run run; ms_next_run(cursor, &run);) {
        if (run.lanes == MS_LANES && lane_stride == 1) {
            EACH_VECTOR(const char *, at) {
                __builtin_prefetch(next_tile(at, run, size, looks_ahead), 0);
                widen(type, tile, at);
            }
        } else if (run.lanes == 0) {
            int64_t bytes = run.groups * run.count * vector_bytes(type);
            tile = (char *)memset(tile, 0, (size_t)bytes) + bytes;
        } else if (lane_stride == 0) {
            EACH_VECTOR(const char *, at) {
                staging lanes;
                repeat_lane(size, &lanes, at);
                widen(type, tile, lanes.bytes);
            }
        } else {
            staging lanes = {.eight = {0}};
            EACH_VECTOR(const char *, at) {
                copy_lanes(size, run.lanes, lanes.bytes, 1, at, lane_stride);
                widen(type, tile, lanes.bytes);
            }
        }
    }
}

/* Half goes through a vector register and half through integer ones, to use both sets of ports. */
MS_INLINE void look_up_vector(const uint16_t *table, char *to, const uint16_t *halves) {
    MS_EACH_PART(p) if (2 * p < MS_PARTS) {
        const ms_halves found = part_look_up(table, halves + p * MS_PART_LANES);
        memcpy(MS_PART_AT(to, p, 2), &found, sizeof found);
    }
#pragma GCC unroll 4
    for (int lane = MS_PARTS > 1 ? MS_LANES / 2 : MS_LANES; lane < MS_LANES; lane += 2) {
        uint32_t pair;
        memcpy(&pair, halves + lane, sizeof pair);
        pair = table[pair & 0xFFFF] | (uint32_t)table[pair >> 16] << 16;
        __asm__("" : "+r"(pair));
        memcpy(to + 2 * lane, &pair, sizeof pair);
    }
}

/* Indices are written some turns before they are read, which hides the wait for them. */
static void store_looked_up(const uint16_t *table, ms_vector_run run, int64_t lane_stride,
                            char *tensor, bool looks_ahead, const char *tile) {
    const ms_narrowing how = {MS_FLOAT16, MS_AS_IS, 0};
    enum { LEAD = 4, RING = 2 * LEAD };
    const int type = MS_FLOAT16;
    const int64_t size = 2;
    const size_t count = (size_t)(run.groups * run.count);
    uint16_t ring[RING][MS_LANES];
    size_t turn = 0;
    for (size_t i = 0; i < LEAD && i < count; i++)
        narrow(how, (char *)ring[i], tile + i * vector_bytes(type));
    EACH_VECTOR(char *, at) {
        if (turn + LEAD < count)
            narrow(how, (char *)ring[(turn + LEAD) % RING], tile + LEAD * vector_bytes(type));
        const uint16_t *indices = ring[turn++ % RING];
        if (run.lanes == MS_LANES && lane_stride == 1) {
            if (looks_ahead) __builtin_prefetch(next_tile(at, run, size, true), 1);
            look_up_vector(table, at, indices);
        } else {
            for (int64_t lane = 0; lane < run.lanes; lane++)
                ((uint16_t *)at)[lane * lane_stride] = table[indices[lane]];
        }
    }
}

MS_INLINE void store_run(ms_narrowing how, ms_vector_run run, int64_t lane_stride, char *tensor,
                         bool looks_ahead, const char *tile) {
    const int type = how.type;
    const int64_t size = ms_size_of(type);
    if (run.lanes == MS_LANES && lane_stride == 1) {
        EACH_VECTOR(char *, at) {
            if (looks_ahead) __builtin_prefetch(next_tile(at, run, size, true), 1);
            narrow(how, at, tile);
        }
    } else {
        EACH_VECTOR(char *, at) {
            staging lanes;
            narrow(how, lanes.bytes, tile);
            copy_lanes(size, run.lanes, at, lane_stride, lanes.bytes, 1);
        }
    }
}

bool MS_NAME(ms_load_tile)(const ms_stream *stream, int type, const char *tensor, size_t first,
                           size_t count, bool looks_ahead, bool brief, char *tile) {
    ms_cursor cursor;
    ms_seek(&cursor, stream, first, count);
    const ms_axis *inner = stream->axes;
    brief = brief && inner->stride == 0 && ms_span(inner, cursor.index[0]) >= cursor.left;
    if (brief) cursor.left = 1;
#define LOAD(name, unused) case name: load(name, &cursor, tensor, looks_ahead, tile); break;
    switch (type) {
        EACH_INTEGER(LOAD) LOAD(MS_BOOL, ) LOAD(MS_FLOAT16, ) LOAD(MS_BFLOAT16, ) LOAD(MS_FLOAT32, )
        LOAD(MS_INT8_AS_FLOAT, ) LOAD(MS_UINT8_AS_FLOAT, )
    }
    return brief;
}

void MS_NAME(ms_store_tile)(const ms_stream *stream, ms_narrowing how, const uint16_t *table,
                            char *tensor, size_t first, size_t count, bool looks_ahead,
                            const char *tile) {
    ms_cursor cursor;
    ms_seek(&cursor, stream, first, count);
    const int64_t lane_stride = stream->lane_stride, bytes = vector_bytes(how.type);
    for (ms_vector_run run; ms_next_run(&cursor, &run); tile += run.groups * run.count * bytes) {
        if (run.lanes == 0) continue;
        if (table) {
            store_looked_up(table, run, lane_stride, tensor, looks_ahead, tile);
            continue;
        }
#define STORE(name, unused)                                                                        \
    case name:                                                                                     \
        store_run((ms_narrowing){name, MS_AS_IS, 0}, run, lane_stride, tensor, looks_ahead, tile); \
        break;
        switch (how.type) {
            EACH_INTEGER(STORE) STORE(MS_BOOL, )
            STORE(MS_INT8_AS_FLOAT, ) STORE(MS_UINT8_AS_FLOAT, )
        default: MS_FOR_FLOAT(store_run, how, run, lane_stride, tensor, looks_ahead, tile)
        }
    }
}
