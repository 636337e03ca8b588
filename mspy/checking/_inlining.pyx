"""What unfolding does for every node. The stub beside this file documents the interface."""

cimport cython
from cpython.exc cimport PyErr_CheckSignals

from mspy.ir._graph cimport Graph, Node, Value

from mspy.ir import UNKNOWN, ListType, TensorType, infer_node
from mspy.primitives.control.flow import Call, If, Loop
from mspy.primitives.math.randomness import Random
from mspy.support.errors import UnsupportedError

cdef tuple SPECIAL = (Call, If, Loop, Random)


@cython.final
cdef class Held:
    cdef readonly Value value
    cdef readonly object array

    def __cinit__(self, Value value, array):
        self.value, self.array = value, array


cpdef bint are_static(types) except -1:
    for kind in types:
        if isinstance(kind, TensorType):
            if not kind.is_static:
                return False
        elif isinstance(kind, ListType):
            if kind.members is None or not are_static(kind.members):
                return False
        elif kind is UNKNOWN:
            return False
    return True


cdef class Inliner:
    cdef readonly Graph graph
    cdef readonly dict sites, memo, names
    cdef readonly object runner
    cdef public tuple calls
    cdef dict _constants
    cdef Py_ssize_t _steps, _most_nodes

    def __init__(self, runner, Py_ssize_t most_nodes):
        self.graph, self.runner, self._most_nodes, self.calls = Graph(), runner, most_nodes, ()
        self.sites, self.memo, self.names, self._constants = {}, {}, {}, {}

    def inline(self, Graph body, list arguments, tuple trips):
        cdef dict held = dict(zip(body.inputs, arguments, strict=True)), unread = {}
        cdef list operands
        cdef Node node
        cdef Value value
        for node in body.node_list():
            operands = [self._fetched(value, held) for value in node.inputs]
            if isinstance(node.op, SPECIAL):
                results = self.special((node, trips), operands)
            else:
                results = self.plain((node, trips), node.op, operands)
            for value, result in zip(node.outputs, results):
                if value.reads:
                    held[value] = result
            for value in node.inputs:
                if value in held:
                    unread[value] = unread.get(value, value.reads) - 1
                    if not unread[value]:
                        del held[value], unread[value]
            PyErr_CheckSignals()
        return [self._fetched(value, held) for value in body.result.inputs]

    cdef Held _fetched(self, Value value, dict held):
        if value is None or value.constant is None:
            return held.get(value)
        if value not in self._constants:
            self._constants[value] = Held(value.clone(), value.constant)
        return self._constants[value]

    cpdef list plain(self, tuple site, op, list operands):
        cdef Node twin = self.added(site, op, operands, (<Node>site[0]).outputs)
        if are_static([(<Value>y).type for y in twin.outputs]):
            return self.run(twin, operands)
        return self.settled(twin, operands)

    cpdef Node added(self, tuple site, op, operands, like):
        cdef Node node = site[0]
        cdef Held x
        cdef Value value, result
        step = self.count_step(node)
        inputs = [None if x is None else x.value for x in operands]
        cdef Node twin = self.graph.add(op, inputs, len(like), node.name)
        # The first origin tells apart nodes of one name, as those of two trips are.
        twin.origins = (f"\0{step}", node.name) + node.origins + self.calls
        twin.source = node.source
        for result in twin.outputs:
            value = like[result.index]
            result.name = self.fresh(value.name or f"{node.name}:{value.index}")
        infer_node(twin, self.memo)
        self.sites[twin] = site
        return twin

    cpdef Py_ssize_t count_step(self, Node node) except -1:
        if self._steps > self._most_nodes:
            raise UnsupportedError(
                f"its loops unroll to more than {self._most_nodes:,} nodes",
                hint="check it on a sample that takes fewer trips",
                node=node.name,
            )
        self._steps += 1
        return self._steps - 1

    cpdef str fresh(self, str name):
        while name in self.names:
            self.names[name] += 1
            name = f"{name} #{self.names[name]}"
        self.names[name] = 1
        return name

    cpdef list run(self, Node twin, operands):
        cdef Value x
        if self.runner is None:
            return [Held(y, None) for y in twin.outputs]
        arguments = [
            None if x is None else held.array if x.constant is None else x.constant
            for x, held in zip(twin.inputs, operands, strict=True)
        ]
        return list(map(Held, twin.outputs, self.runner(self.sites[twin], twin, arguments)))
