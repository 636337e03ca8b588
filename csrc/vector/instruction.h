/* The encoding of tile programs. mspy/emulator/vector/assemble.py writes them. */
#ifndef MS_VECTOR_INSTRUCTION_H
#define MS_VECTOR_INSTRUCTION_H

#include "vector/stream.h"

MS_EXPORT typedef enum {
    MS_INPUT = -1, /* no instruction: what the caller hands in */
    /* Memory and rounding: tile.c. */
    MS_LOAD, MS_STORE, MS_FILL, MS_MASK, MS_ROUND, MS_COUNT, MS_LOOKUP, MS_STORE_LOOKUP,
    /* Whole vectors of floats: floats.c. Comparisons give 1 or 0. */
    MS_COPY, MS_ADD, MS_SUB, MS_MUL, MS_DIV, MS_MAX, MS_MIN, MS_FMA, MS_SELECT,
    MS_EQUAL, MS_NOT_EQUAL, MS_LESS, MS_LESS_EQUAL,
    MS_ABS, MS_NEG, MS_SIGN, MS_RELU, MS_FLOOR, MS_CEIL, MS_RINT, MS_SQRT,
    MS_RECIPROCAL_ESTIMATE, MS_RSQRT_ESTIMATE, MS_FROM_INT32, MS_QUANTISE, MS_TRUNCATE,
    MS_EXP, MS_EXPM1, MS_LOG, MS_LOG1P, MS_TANH, MS_SIGMOID, MS_ERF,
    /* Rarer functions, lane by lane in double precision: special.c. */
    MS_POW, MS_SIN, MS_COS, MS_TAN, MS_ASIN, MS_ACOS, MS_ATAN2, MS_SINH, MS_COSH,
    MS_ASINH, MS_ACOSH, MS_ATANH, MS_ERFC, MS_TRUNCATE_MOD, MS_FLOOR_MOD,
    /* Integers: integers.c. */
    MS_INT_COPY, MS_INT_WIDEN, MS_INT_TO_FLOAT, MS_INT_FROM_FLOAT, MS_INT_WRAP, MS_INT_SATURATE,
    MS_INT_ADD, MS_INT_SUB, MS_INT_MUL, MS_INT_MAX, MS_INT_MIN, MS_INT_POW, MS_INT_SELECT,
    MS_INT_TRUNCATE_DIV, MS_INT_FLOOR_DIV, MS_INT_TRUNCATE_MOD, MS_INT_FLOOR_MOD,
    MS_INT_EQUAL, MS_INT_NOT_EQUAL, MS_INT_LESS, MS_INT_LESS_EQUAL,
    MS_INT_AND, MS_INT_OR, MS_INT_XOR,
} ms_opcode;

/* What narrowing does with infinities and NaNs. */
MS_EXPORT typedef enum {
    MS_AS_IS, /* the value has been rounded already */
    MS_IEEE,
    MS_SATURATE,
    MS_RECTIFY, /* a ReLU with a ceiling, then saturation, for less than the price of either */
} ms_mode;

typedef struct {
    int type, mode;
    float ceiling; /* for MS_RECTIFY; at most the type's largest value */
} ms_narrowing;

/* Registers 0 and 1 are the caller's `in` and `out`; the rest are tiles on the stack. */
MS_EXPORT enum { MS_REGISTER_IN, MS_REGISTER_OUT, MS_FIRST_TILE };
MS_EXPORT enum { MS_TILE_BYTES = 32768 };

MS_EXPORT typedef struct {
    int32_t opcode, result, a, b, c;
    int32_t type, mode; /* with a mode, MS_ADD to MS_DIV and MS_FMA round to float16 */
    int32_t stream;     /* bytes from the start of the program */
    int32_t brief;      /* a fill or a load whose vectors are all alike may write just one */
    double real;     /* what a fill or mask of floats writes; a ceiling */
    int64_t integer; /* the same for integers; a count's node; a lookup's operand */
} ms_instruction;

MS_EXPORT typedef struct ms_tile_program {
    int64_t tile;                                /* vectors in a tile */
    int64_t in_bytes, out_bytes, register_bytes; /* of one vector of `in`, `out` and the rest */
    int64_t looks_ahead;                         /* unless its caller fetches for it */
    int64_t length;
    ms_instruction code[];
} ms_tile_program;

/* A register, with the floats from one vector to the next: 0 if it was written briefly. */
typedef struct {
    const float *at;
    size_t step;
} ms_argument;

/* Each applies one instruction of its family to `n` lanes. The result may be an argument too. */
void MS_NAME(ms_apply_float)(int opcode, const ms_narrowing *rounding, size_t n, float *y,
                             const ms_argument args[3]);
void MS_NAME(ms_apply_special)(int opcode, size_t n, float *y, const float *a, const float *b);
void MS_NAME(ms_apply_integer)(int opcode, int type, size_t n, void *y, const void *a,
                               const void *b, const void *c);

/* Move `count` vectors between a register and a tensor. Lanes that it lacks load as zero.
 * A load gives whether it was brief. A float16 store may go through a `table` of all float16s. */
bool MS_NAME(ms_load_tile)(const ms_stream *stream, int type, const char *tensor, size_t first,
                           size_t count, bool looks_ahead, bool brief, char *tile);
void MS_NAME(ms_store_tile)(const ms_stream *stream, ms_narrowing how, const uint16_t *table,
                            char *tensor, size_t first, size_t count, bool looks_ahead,
                            const char *tile);

#endif
