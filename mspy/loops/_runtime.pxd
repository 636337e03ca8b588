from libc.stddef cimport ptrdiff_t
from libc.stdint cimport int64_t, uint64_t, uintptr_t

cdef extern from "exact/dense.h" nogil:
    enum: MS_TILE_ROWS, MS_WIDEST, MS_STEPS_PER_FETCH, MS_FETCH_BYTES
    ctypedef float Loose "ms_loose"
    ctypedef struct Move "ms_move":
        ptrdiff_t to, source "from", count
    ctypedef struct Tile "ms_tile":
        const char* a
        const char* wanted
        const float* panel
        float* c
        ptrdiff_t a_stride, c_stride, wanted_stride, rows, columns, depth
        bint accumulates
    ctypedef struct Windows "ms_windows":
        const Move* lines
        const ptrdiff_t* taps
        ptrdiff_t line_count, tap_count
    ctypedef struct Finish "ms_finish":
        const Loose* bias
        const Loose* scale
        const Loose* shift
        float low, high
        bint wanted
    ctypedef struct Dense "ms_dense":
        ptrdiff_t panel_width
        void (*multiply)(const Tile*) noexcept nogil
        void (*move)(float*, const char*, const Move*, ptrdiff_t, ptrdiff_t) noexcept nogil
        void (*filter)(float*, const float*, const char*, const Windows*) noexcept nogil
        void (*finish)(const Finish*, float*, ptrdiff_t, ptrdiff_t) noexcept nogil

cdef extern from "exact/maps.h" nogil:
    ctypedef void (*FloatMap "ms_function *")(float*, const float*, ptrdiff_t) noexcept nogil
    ctypedef void (*Converter "ms_conversion *")(void*, const void*, ptrdiff_t) noexcept nogil
    ctypedef struct Maps "ms_maps":
        FloatMap exp, log, tanh, erf, sigmoid, gelu, gelu_tanh, softplus
        void (*exp_minus)(float*, const float*, ptrdiff_t, float) noexcept nogil
        Converter widen_float16, widen_bfloat16, narrow_float16, narrow_bfloat16

cdef extern from "runtime/isa.h" nogil:
    # As the result type of a hot loop, to have it built for that instruction set. They are void,
    # since Cython also gives a result's type to a variable, where clang refuses the attributes.
    ctypedef void for_avx2 "MS_FOR_AVX2 void"
    ctypedef void for_avx512 "MS_FOR_AVX512 void"
    ctypedef struct Isa "ms_isa":
        const char* name
        int lanes
        const Dense* dense
        const Maps* maps

cdef extern from "runtime/plan.h" nogil:
    ctypedef bint c_bool "bool"
    ctypedef struct ms_counts:
        pass
    ctypedef struct ms_call:
        const void* params
    ctypedef void (*Routine "ms_routine *")(const ms_call*, size_t, size_t) noexcept nogil
    ctypedef struct ms_operand:
        size_t base, offset
    ctypedef struct ms_launch:
        Routine routine
        const void* params
        const ms_operand* operands
        size_t operand_count, units, grain
    ctypedef struct ms_run:
        const uintptr_t* bases
        void** pointers
        size_t threads, scratch_stride, count_stride, stopped_at
        char* scratch
        ms_counts* counts
        uint64_t* nanoseconds
        c_bool (*interrupted)() noexcept nogil
        int64_t fault

# Does items start to stop - 1. Returns nonzero on failure.
ctypedef int (*RangeBody)(const void* context, ptrdiff_t start, ptrdiff_t stop) noexcept nogil

# For the bodies of loops: what `chosen_isa` gave last, which `in_parallel` calls first.
cdef const Isa* isa

cdef const Isa* chosen_isa() except NULL
cdef Routine find_routine(str isa_name, str name) except NULL
cdef int execute(const ms_launch*, size_t first, size_t last, ms_run*, bint interruptible) except -1
cdef Py_ssize_t threads_for(Py_ssize_t work) except -1
cdef int in_parallel(RangeBody, const void* context, Py_ssize_t count, Py_ssize_t work) except -1
