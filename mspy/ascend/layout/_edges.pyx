"""The walks over all edges that layout needs. The stub beside this file documents them."""

from mspy.ascend._nodes cimport settle
from mspy.ir._graph cimport Graph, Node, Value


def wanted_types(Graph graph not None):
    cdef dict wanted = {}
    cdef Node node
    for node in graph.node_list():
        note_wanted(wanted, node.inputs, node.source.inputs)
    note_wanted(wanted, graph.result.inputs, tuple(graph.source.returns))
    return wanted


cdef void note_wanted(dict wanted, tuple values, tuple kinds) except *:
    cdef Py_ssize_t position
    cdef Value x
    for position, x in enumerate(values):
        if x.type is not kinds[position] and x.constant is None:
            wanted.setdefault(x, []).append(kinds[position])


def meet_inputs(Graph graph not None, fetch, set views not None, make_alias):
    cdef dict constants = {}
    cdef Py_ssize_t position
    cdef list inputs
    cdef tuple kinds
    cdef Node node
    cdef Value x
    for node in graph.node_list():
        inputs, kinds = None, node.source.inputs
        for position, x in enumerate(node.inputs):
            if x.type is not (kind := kinds[position]):
                inputs = inputs or list(node.inputs)
                if x.constant is None:
                    inputs[position] = fetch(x, kind, node)
                else:
                    inputs[position] = constants.setdefault((x, kind), retyped(x, kind))
        if inputs is not None:
            node.set_inputs(inputs)
        if node.source in views:
            make_alias(node)


cpdef Value retyped(Value constant, kind):
    cdef Value twin = constant.clone()
    twin.type = kind
    return twin


def settle_in_order(Graph graph not None, choose):
    cdef dict claimed = {}, chosen = {}
    cdef Py_ssize_t position
    cdef Node node
    cdef Value x
    for node in graph.node_list():
        given = tuple([x.type if x.constant is None else claimed.get(x) for x in node.inputs])
        key = node.source, given
        if (row := chosen.get(key)) is None:
            row = chosen[key] = choose(node.source, given)
        settle(node, row)
        for position, x in enumerate(node.inputs):
            if x.constant is not None:
                claimed.setdefault(x, row.inputs[position])
