"""The walk of the reference's runs. The stub beside this file documents the interface."""

cimport cython

from mspy.ir._graph cimport Graph, Node, Value

import numpy as np

from mspy.ir import run_node
from mspy.ir.dtypes import FLOAT32, HALVES
from mspy.loops import cast
from mspy.passes.weights import release_pages
from mspy.primitives.math.cast import BitCast
from mspy.primitives.math.products import MatMul
from mspy.primitives.tensor.indexing import Gather

cdef enum:
    LARGE_WEIGHT = 1 << 18  # Bytes that repay a system call.
    MOST_WIDENED = 1 << 24  # Elements of a weight at a time.

cdef object ndarray = np.ndarray, dtype_class = np.dtype, SINGLE = FLOAT32


cdef inline bint is_narrower(dtype, least) except -1:
    if dtype is least or dtype.itemsize >= least.itemsize:
        return False
    return dtype in HALVES or dtype == SINGLE


cpdef object at_least(given, least=SINGLE):
    if isinstance(given, ndarray):
        return cast(given, least) if is_narrower(given.dtype, least) else given
    if isinstance(given, list):
        return [at_least(member, least) for member in given]
    return least if isinstance(given, dtype_class) and is_narrower(given, least) else given


cpdef object widened_operator(op, least):
    cdef dict changes = {}
    for name in <dict>op.defaults:
        value = getattr(op, name)
        wide = at_least(value, least)
        if wide is not value:
            changes[name] = wide
    return op.replace(**changes) if changes else op


cpdef tuple run_widened(Node node, list arguments, least):
    op = widened_operator(node.op, least)
    if op is not node.op:  # A stand-in, whose operator makes no narrow floats, as a Cast may.
        node = Graph().add(op, (), len(node.outputs), node.name)
    # A language model's table and head are too large to be widened whole.
    if type(op) is Gather:
        return (at_least(run_node(node, arguments)[0], least),)
    if type(op) is MatMul and arguments[1].size > MOST_WIDENED and arguments[1].ndim == 2:
        if is_narrower(arguments[1].dtype, least):
            return (product_by_columns(node, at_least(arguments[0], least), arguments[1], least),)
    return run_node(node, [at_least(x, least) for x in arguments])[:len(node.outputs)]


cdef object product_by_columns(Node node, x, weight, least):
    count, axis = -(-weight.size // MOST_WIDENED), 0 if node.op.transpose_b else 1
    blocks = np.array_split(weight, count, axis)
    return np.concatenate([run_node(node, [x, at_least(each, least)])[0] for each in blocks], -1)


cpdef tuple run_wide(Node node, list arguments):
    if type(node.op) is BitCast and node.inputs[0] is not None:
        results = run_node(node, [np.asarray(arguments[0], node.inputs[0].dtype)])
    else:
        results = run_widened(node, arguments, SINGLE)
    return tuple([at_least(y, SINGLE) for y in results])


cpdef void release_weights(Node node, list arguments, list dead=None) except *:
    cdef Py_ssize_t position
    for position in range(len(arguments)):
        x = arguments[position]
        if isinstance(x, ndarray) and x.nbytes >= LARGE_WEIGHT and not x.flags.writeable:
            if dead is None or node.inputs[position] in dead:
                release_pages(x)


@cython.final
cdef class Live:
    cdef dict _arrays, _unread
    cdef Graph _graph

    def __init__(self, Graph graph, inputs):
        self._arrays = dict(zip(graph.inputs, map(at_least, inputs), strict=True))
        self._graph, self._unread = graph, {}

    cpdef object get(self, Value value):
        return self._arrays[value] if value.constant is None else value.constant

    @property
    def outputs(self):
        return [at_least(self.get(y), SINGLE) for y in self._graph.result.inputs]

    def step(self, Node node):
        cdef list arguments = self._arguments(node)
        cdef tuple results = run_wide(node, arguments)
        return arguments, results, self._store(node, results)

    def run(self, dict sites, runner):
        cdef Node node
        for node in self._graph.nodes:
            self._store(node, runner(sites[node], node, self._arguments(node)))

    cdef list _arguments(self, Node node):
        return [None if x is None else self.get(x) for x in node.inputs]

    cdef list _store(self, Node node, tuple results):
        cdef list dead = []
        cdef Value value
        cdef Py_ssize_t left
        for value in node.inputs:
            if value is not None:
                left = self._unread.pop(value, 0) or value.reads
                if left > 1:
                    self._unread[value] = left - 1
                else:
                    self._arrays.pop(value, None)
                    dead.append(value)
        for value, result in zip(node.outputs, results, strict=True):
            if value.reads:
                self._arrays[value] = result
            else:
                dead.append(value)
        return dead
