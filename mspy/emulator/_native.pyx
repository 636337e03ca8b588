# cython: boundscheck=False, wraparound=False
"""The door to csrc/runtime. It trusts its caller to have checked every address and size."""

from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.stdint cimport int64_t, uint64_t, uintptr_t


cdef extern from "runtime/isa.h" nogil:
    ctypedef struct ms_counts:
        pass
    ctypedef struct ms_call:
        pass
    ctypedef void ms_routine(const ms_call *call, size_t begin, size_t end)
    ctypedef bint c_bool "bool"
    const char *ms_isa_name(size_t rank)
    ms_routine *ms_find_routine(const char *isa, const char *name)


cdef extern from "runtime/pool.h":
    enum: MS_MAX_THREADS


cdef extern from "runtime/plan.h" nogil:
    ctypedef struct ms_operand:
        size_t base, offset
    ctypedef struct ms_launch:
        ms_routine *routine
        const void *params
        const ms_operand *operands
        size_t operand_count, units, grain
    ctypedef struct ms_run:
        const uintptr_t *bases
        void **pointers
        size_t threads, scratch_stride, count_stride, stopped_at
        char *scratch
        ms_counts *counts
        uint64_t *nanoseconds
        c_bool (*interrupted)() noexcept nogil
        int64_t fault
    ctypedef enum ms_outcome:
        MS_DONE, MS_FAULTED, MS_INTERRUPTED
    ms_outcome ms_execute(const ms_launch *launches, size_t first, size_t last, ms_run *run)


cdef extern from "Python.h":
    # Declared without `except`, so that the exception stays pending until the run has unwound.
    int check_signals_later "PyErr_CheckSignals"()
    void raise_pending "(void)PyErr_Occurred"() except *


MAX_THREADS = MS_MAX_THREADS


def instruction_sets():
    """The instruction sets that this CPU can run, best first."""
    names = []
    while ms_isa_name(len(names)) != NULL:
        names.append(ms_isa_name(len(names)).decode())
    return tuple(names)


def address(array):
    """Where a contiguous array starts."""
    cdef Py_buffer view
    PyObject_GetBuffer(array, &view, PyBUF_SIMPLE)
    cdef uintptr_t start = <uintptr_t>view.buf
    PyBuffer_Release(&view)
    return start


cdef c_bool _interrupted() noexcept nogil:
    with gil:
        return check_signals_later() != 0


cdef class Plan:
    """Launches, each given as (routine, address of params, [(base, offset)], units, grain)."""

    cdef ms_launch *launches
    cdef ms_operand *operands
    cdef size_t widest

    def __cinit__(self, str isa, list launches):
        cdef size_t total = sum([len(item[2]) for item in launches])
        self.launches = <ms_launch *>PyMem_Calloc(len(launches) + 1, sizeof(ms_launch))
        self.operands = <ms_operand *>PyMem_Calloc(total + 1, sizeof(ms_operand))
        if self.launches == NULL or self.operands == NULL:
            raise MemoryError
        cdef ms_launch *launch = self.launches
        cdef ms_operand *operand = self.operands
        for routine, params, operands, units, grain in launches:
            launch.routine = ms_find_routine(isa.encode(), routine.encode())
            if launch.routine == NULL:
                raise LookupError(f"there is no routine `{routine}` for {isa}")
            launch.params = <void *><uintptr_t>params
            launch.operands, launch.operand_count = operand, len(operands)
            launch.units, launch.grain = units, max(grain, 1)
            self.widest = max(self.widest, launch.operand_count)
            for base, offset in operands:
                operand.base, operand.offset = base, offset
                operand += 1
            launch += 1

    def __dealloc__(self):
        PyMem_Free(self.launches)
        PyMem_Free(self.operands)

    def run(
        self,
        size_t first,
        size_t last,
        const uintptr_t[::1] bases,
        unsigned char[:, ::1] scratch,
        unsigned char[:, ::1] counts,
        uint64_t[::1] nanoseconds,
        bint interruptible,
    ):
        """Run launches [first, last) on one thread for each row of `scratch`.

        Returns None, or the launch that faulted and the value that it reported.
        """
        cdef ms_run run
        cdef ms_outcome outcome
        run.bases = &bases[0]
        run.threads, run.scratch_stride = scratch.shape[0], scratch.shape[1]
        run.scratch = <char *>&scratch[0, 0]
        run.counts = NULL if counts is None else <ms_counts *>&counts[0, 0]
        run.count_stride = 0 if counts is None else counts.shape[1] // sizeof(ms_counts)
        run.nanoseconds = NULL if nanoseconds is None else &nanoseconds[0]
        run.interrupted = NULL
        if interruptible:
            run.interrupted = _interrupted
        run.pointers = <void **>PyMem_Calloc(self.widest + 1, sizeof(void *))
        if run.pointers == NULL:
            raise MemoryError
        with nogil:
            outcome = ms_execute(self.launches, first, last, &run)
        PyMem_Free(run.pointers)
        raise_pending()
        return (run.stopped_at, run.fault) if outcome == MS_FAULTED else None
