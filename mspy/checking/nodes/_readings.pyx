"""Takes a reading at each node, while the emulator and the exact interpreter run side by side.

The stub beside this file documents the interface.
"""

cimport cython
from libc.math cimport INFINITY, fabs, sqrt
from libc.stdint cimport uint64_t

from mspy.ir._graph cimport Graph, Node, Value

import numpy as np

from mspy.checking.exact import Live, at_least, release_weights, run_wide
from mspy.checking.metrics import deviation, largest_finite
from mspy.device import from_device
from mspy.device.formats import ROW_MAJOR
from mspy.emulator.plan import COUNTS
from mspy.ir.dtypes import BOOLS, FLOATS, HALVES, REALS
from mspy.loops import cast, gaps, value_range
from mspy.support.errors import Error

cdef enum:
    MOST_GATHERED = 1 << 12  # Elements, up to which a table of positions undoes a layout soonest.

cdef enum Sort:
    NOT_REAL, WHOLE, FLOAT

SMALL = 1 << 16
cdef Py_ssize_t small = SMALL
cdef object ndarray = np.ndarray
cdef dict SORTS = {}
cdef tuple NO_INPUT = (0.0, "")


cdef Sort sort_of(array) except *:
    if not isinstance(array, ndarray):
        return NOT_REAL
    dtype = array.dtype
    if dtype not in SORTS:
        SORTS[dtype] = FLOAT if dtype in FLOATS else dtype in REALS or dtype in BOOLS
    return SORTS[dtype]


cdef double distance_of(tuple gap) except -1:
    """As `metrics.deviation` has it."""
    cdef double ours = gap[0], theirs = gap[1], apart = gap[2]
    if gap[3]:
        return INFINITY
    return sqrt(apart / theirs) if theirs else INFINITY if ours else 0


cdef object larger(first, second):
    return first if second is None else second if first is None or second > first else first


@cython.final
@cython.no_gc
cdef class Reading:
    def __cinit__(self):
        self.largest_input = NO_INPUT

    cdef double extent(self) except -1:
        return 0 if self.low is None else max(fabs(self.low), fabs(self.high))

    @property
    def magnitude(self):
        return self.extent()

    cpdef void extend(self, low, high) except *:
        if self.low is None or (low is not None and low < self.low):
            self.low = low
        self.high = larger(self.high, high)

    cpdef void absorb(self, Reading other, bint again=False) except *:
        self.extend(other.low, other.high)
        self.largest_input = larger(self.largest_input, other.largest_input)
        self.error = larger(self.error, other.error)
        self.own_error = larger(self.own_error, other.own_error)
        self.error_in_range = larger(self.error_in_range, other.error_in_range)
        self.peak = max(self.peak, other.peak)
        self.inputs_error = max(self.inputs_error, other.inputs_error)
        self.size = joined(self.size, other.size, again)
        self.overflowed = joined(self.overflowed, other.overflowed, again)
        self.underflowed = joined(self.underflowed, other.underflowed, again)
        self.invalid = joined(self.invalid, other.invalid, again)


cdef inline Py_ssize_t joined(Py_ssize_t first, Py_ssize_t second, bint again) noexcept:
    return max(first, second) if again else first + second


cdef class Comparer:
    cdef readonly dict readings
    cdef readonly object exact
    cdef readonly bint met_limits
    cdef object _placement, _steps, _nodes, _counts
    cdef dict _values, _places, _dtypes, _magnitudes, _errors, _arrived, _positions, _limits
    cdef dict _emulated  # Only the arrays that differ from the exact ones.
    cdef set _awaited, _unrounded
    cdef Node _next
    cdef uint64_t[:, :] _overflowed, _underflowed, _invalid
    cdef double[:, :] _peaks

    def __init__(self, Graph graph, nodes, steps, placement, inputs, on_device):
        cdef Value tensor
        self.readings = {node: Reading.__new__(Reading) for node in graph.nodes}
        self.exact, self._placement, self._steps = Live(graph, inputs), placement, steps
        self._values, self._places = placement.values, placement.places
        self._dtypes, self._unrounded = placement.dtypes, placement.unrounded
        self._emulated, self._magnitudes, self._errors, self._arrived = {}, {}, {}, {}
        self._positions, self._limits = {}, {None: INFINITY}
        self._awaited = {
            self._values.get(tensor.source)
            for launch in placement.launches for tensor in launch.outputs
        } - {None}
        self._nodes = iter(nodes)
        self._next = next(self._nodes, None)
        for x, exact, device in zip(graph.inputs, inputs, on_device, strict=True):
            if device is not exact and sort_of(exact):
                self._emulated[x], self._errors[x] = device, deviation(device, exact).distance

    def perform(self, execution, steps):
        cdef Value tensor
        cdef Py_ssize_t position
        if self._counts is None:
            self._counts = counts = new_counts(self._placement.launches, execution.threads)
            self._overflowed, self._underflowed = counts["overflowed"], counts["underflowed"]
            self._invalid, self._peaks = counts["invalid"], counts["peak"]
        execution.perform(steps, self._counts)
        launch = self._placement.launches[steps.start]
        for position, op in enumerate(launch.nodes):
            self._collect_counts(op, position)
        arrays = None
        for position, tensor in enumerate(launch.outputs):
            value = self._values.get(tensor.source)
            if value in self._awaited:
                self._awaited.remove(value)
                arrays = arrays or execution.written(self._steps[steps.start])
                self._arrived[value] = self._on_host(arrays[position], tensor.type, value.dtype)
        self._advance()

    def finish(self):
        self._awaited.clear()
        self._advance()

    def count(self, op, Py_ssize_t overflowed, Py_ssize_t underflowed, Py_ssize_t invalid, peak):
        cdef Reading reading
        for node in self._placement.answerable(op) if overflowed or underflowed or invalid else ():
            reading = self.readings[node]
            reading.overflowed += overflowed
            reading.underflowed += underflowed
            reading.invalid += invalid
            if overflowed and peak > reading.peak:
                reading.peak = peak

    cdef void _collect_counts(self, op, Py_ssize_t at) except *:
        cdef uint64_t overflowed = 0, underflowed = 0, invalid = 0
        cdef double peak = 0
        cdef Py_ssize_t thread
        for thread in range(self._peaks.shape[0]):
            overflowed += self._overflowed[thread, at]
            underflowed += self._underflowed[thread, at]
            invalid += self._invalid[thread, at]
            peak = max(peak, self._peaks[thread, at])
            self._overflowed[thread, at] = self._underflowed[thread, at] = 0
            self._invalid[thread, at], self._peaks[thread, at] = 0, 0
        if overflowed or underflowed or invalid:
            self.count(op, overflowed, underflowed, invalid, peak)
            self.met_limits |= overflowed > 0 or invalid > 0

    cdef object _on_host(self, array, kind, dtype):
        """A copy, in the host's layout and the reference's dtype."""
        if not sort_of(array):
            return from_device(array, kind.format, kind.shape, kind.groups)
        dtype = at_least(dtype)
        if kind.format in ROW_MAJOR:
            return cast(array, dtype)
        if array.size > MOST_GATHERED or array.itemsize == 1:
            return from_device(array, kind.format, kind.shape, kind.groups, dtype=dtype)
        if kind not in self._positions:
            numbers = np.arange(array.size, dtype=f"u{array.itemsize}")
            moved = from_device(numbers.view(array.dtype), kind.format, kind.shape, kind.groups)
            self._positions[kind] = moved.view(numbers.dtype).astype(np.intp)
        return cast(array.take(self._positions[kind]), dtype)

    cdef void _advance(self) except *:
        while self._next is not None:
            for value in self._next.outputs:
                if value in self._awaited:
                    return
            self._compare(self._next)
            self._next = next(self._nodes, None)

    cdef void _compare(self, Node node) except *:
        cdef Reading reading = self.readings[node]
        cdef bint folded = self._places[node] == "folded"
        cdef list arguments, dead
        cdef tuple results
        cdef Value value
        arguments, results, dead = self.exact.step(node)
        cdef tuple ideal = self._ideal(node, arguments) or results
        self._note_inputs(reading, node, arguments, folded)
        for value in node.outputs:
            exact, best = results[value.index], ideal[value.index]
            device = self._arrived.pop(value, None)
            if sort_of(exact):
                if device is not None and device.size == exact.size:
                    device = device.reshape(exact.shape)
                    self._note_errors(reading, node, value, device, exact, best)
                    best = device
                elif not folded or exact.size <= small:
                    low, high = value_range(exact)
                    self._note_range(reading, value, exact, low, high)
            self._errors[value] = reading.inputs_error if reading.error is None else reading.error
            if best is not exact:
                self._emulated[value] = best
        for value in dead:
            self._emulated.pop(value, None)
            self._errors.pop(value, None)
            self._magnitudes.pop(value, None)
        release_weights(node, arguments, dead)

    cdef tuple _ideal(self, Node node, list arguments):
        """The node's exact results on the device's inputs, where those are not the exact ones."""
        cdef list given = None
        cdef Py_ssize_t position
        for position in range(len(arguments)):
            if node.inputs[position] in self._emulated:
                given = given or list(arguments)
                given[position] = self._emulated[node.inputs[position]]
        try:
            return None if given is None else run_wide(node, given)
        except Error:  # The device's values are too far gone, as an index out of range is.
            return None

    cdef void _note_inputs(self, Reading reading, Node node, list arguments, bint folded) except *:
        cdef Value x
        cdef Py_ssize_t position
        largest = None
        for position, x in enumerate(node.inputs):
            if x is not None:
                reading.inputs_error = max(reading.inputs_error, <double>self._errors.get(x, 0.0))
                if not folded and x.producer not in self._unrounded:
                    largest = larger(largest, (self._magnitude(x, arguments[position]), x.name))
        reading.largest_input = largest or NO_INPUT

    cdef object _magnitude(self, Value value, array):
        if value not in self._magnitudes:
            low = high = 0.0
            weight = value.producer is not None or value.constant is not None
            if sort_of(array) == FLOAT and (not weight or array.size <= small):
                low, high = value_range(array)
            self._magnitudes[value] = max(-low, high)
        return self._magnitudes[value]

    cdef void _note_range(self, Reading reading, Value value, exact, low, high) except *:
        self._magnitudes[value] = max(-low, high) if sort_of(exact) == FLOAT else 0.0
        if value.index == 0:
            reading.low, reading.high, reading.size = low, high, exact.size

    cdef double _limit(self, Node node) except -1:
        dtype = self._dtypes.get(node)
        if dtype not in self._limits:
            self._limits[dtype] = largest_finite(dtype) if dtype in HALVES else INFINITY
        return self._limits[dtype]

    cdef void _note_errors(
        self, Reading reading, Node node, Value value, device, exact, ideal
    ) except *:
        cdef double limit = self._limit(node)
        cdef bint pairs = ideal.size == exact.size
        other = ideal if pairs and ideal is not exact else None
        low, high, whole, held, own = gaps(device, exact, other, limit)
        self._note_range(reading, value, exact, low, high)
        cdef double magnitude = reading.extent()
        if reading.overflowed and not magnitude > limit and reading.largest_input[0] <= limit:
            if pairs and sort_of(ideal) == FLOAT:
                reading.inner_damage = device - ideal
        if reading.peak == reading.inputs_error == INFINITY and magnitude <= limit:
            reading.overflowed, reading.peak = 0, 0  # It only passed an Inf on.
        in_range = distance_of(held if magnitude > limit else whole)
        reading.error = larger(reading.error, distance_of(whole))
        reading.error_in_range = larger(reading.error_in_range, in_range)
        reading.own_error = larger(reading.own_error, distance_of(own) if pairs else INFINITY)


def new_counts(launches, threads):
    # The spare columns keep each thread's counters in cache lines of their own.
    most = max([len(launch.nodes) for launch in launches], default=0)
    return np.zeros((threads, most + 2), COUNTS)
