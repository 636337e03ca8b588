"""The survey's walks over its entries. The stub beside this file documents the interface."""

cimport cython
from libc.math cimport log2

from mspy.checking.nodes._readings cimport Reading
from mspy.ir._graph cimport Node, Value

from mspy import kernels as k
from mspy.checking.metrics import largest_finite
from mspy.checking.report import NodeReport
from mspy.ir.dtypes import FLOAT32, FLOAT64, HALVES

# A later one tells more.
cdef dict RANKS = {
    place: rank
    for rank, place in enumerate(["unreached", "folded", "free", "aicpu", "core", "nowhere"])
}
cdef tuple PRODUCTS = (k.CubeKernel, k.RecurrentKernel)
cdef set WIDE = {FLOAT32, FLOAT64}


@cython.final
cdef class Entry:
    cdef readonly Node node
    cdef readonly Py_ssize_t position
    cdef readonly Reading reading
    cdef public str place
    cdef readonly object dtype
    cdef readonly tuple reads, producers, unit
    cdef readonly list users
    cdef readonly bint is_wide, reads_input, gives_output, passes_on, on_cube, unrounded

    def __init__(self, Node node, Py_ssize_t position):
        self.node, self.position, self.reading = node, position, Reading.__new__(Reading)
        self.place, self.passes_on, self.users = "unreached", True, []
        self.reads = self.producers = self.unit = ()

    @property
    def largest(self):
        cdef Entry other
        cdef double largest = max(self.reading.extent(), <double>self.reading.largest_input[0])
        for other in self.producers:
            if not other.unrounded:
                largest = max(largest, other.reading.extent())
        return largest

    cdef void _link(self, Node node, dict entry_of) except *:
        cdef Value x
        cdef Entry source
        cdef dict reads = dict.fromkeys(self.reads), producers = dict.fromkeys(self.producers)
        for x in node.inputs:
            if x is None or x.constant is not None:
                continue
            if x.producer is None:
                self.reads_input = True
                continue
            source = entry_of[x.producer]
            if source is not self:
                reads[source] = None
                if is_wide(x) and source not in producers:
                    producers[source] = None
                    source.users.append(self)
        self.reads, self.producers = tuple(reads), tuple(producers)


cdef inline bint is_wide(Value value) except -1:
    return value is not None and getattr(value.type, "dtype", None) in WIDE


def place_entries(dict entry_of, placement):
    cdef dict places = placement.places, dtypes = placement.dtypes
    cdef set unrounded = placement.unrounded, working = set()
    cdef Node node, op
    cdef Entry entry
    cdef Value y
    for node, entry in entry_of.items():
        if RANKS[places[node]] > RANKS[entry.place]:
            entry.place = places[node]
        entry.dtype = dtypes.get(node, entry.dtype)
        entry.unrounded = node in unrounded
        if not placement.passes_on(node):
            entry.passes_on = False
            working.add(node)
        entry.is_wide |= is_wide(node.outputs[0])
        for y in node.outputs:
            entry.gives_output |= y.is_read_by(node.graph.result)
        entry._link(node, entry_of)
    for op in placement.ops:
        nodes = placement.origins(op)
        if not working.isdisjoint(nodes) and reads_or_gives_halves(op) and has_wide_port(nodes):
            unit = tuple({entry_of[node]: None for node in nodes})
            for entry in unit:
                entry.unit = unit if len(unit) > len(entry.unit) else entry.unit
                entry.on_cube |= isinstance(op.op, PRODUCTS)


cdef bint reads_or_gives_halves(Node op) except -1:
    cdef Value x
    for x in (op.outputs[0], *op.inputs):
        if x.type.dtype in HALVES:
            return True
    return False


cdef bint has_wide_port(list nodes) except -1:
    cdef Node node
    for node in nodes:
        for x in node.inputs + node.outputs:
            if is_wide(x):
                return True
    return False


def node_reports(entries):
    cdef Entry entry, other
    cdef Reading seen
    cdef list reports = []
    cdef dict facts = {None: (None, None)}  # Of each dtype: its name, and its largest exponent.
    for entry in entries:
        seen, dtype, largest = entry.reading, entry.dtype, entry.largest
        if dtype not in facts:
            facts[dtype] = dtype.name, log2(largest_finite(dtype))
        name, top = facts[dtype]
        headroom = None if top is None or entry.unrounded or not largest else top - log2(largest)
        reads = tuple(sorted([other.position for other in entry.reads]))
        fields = (
            entry.node.name, entry.node.op_type, entry.place, name, seen.low, seen.high,
            seen.overflowed, seen.underflowed, seen.error, seen.own_error, headroom, reads, "",
            entry.node.name,
        )
        reports.append(tuple.__new__(NodeReport, fields))
    return tuple(reports)
