"""Selection over the whole graph: the rows, and so the places of Casts, that move least data."""

cimport cython
from cpython.exc cimport PyErr_CheckSignals

from mspy.ascend._nodes cimport settle
from mspy.ir._graph cimport Graph, Node, Value

import copy

from mspy.ascend.graph import uses_in
from mspy.ascend.layout.prices import row_choice, supply
from mspy.search.elimination import Elimination


@cython.final
@cython.no_gc
cdef class Terminal:
    """A variable, and the type that each of its states gives to one value."""

    cdef object variable
    cdef tuple forms
    cdef bint fuses  # Whether its node could be one kernel with that at the value's other end.

    @staticmethod
    cdef Terminal of(variable, tuple forms, bint fuses):
        cdef Terminal terminal = Terminal.__new__(Terminal)
        terminal.variable, terminal.forms, terminal.fuses = variable, forms, fuses
        return terminal


def select_optimally(Graph graph not None, chip):
    cdef dict offered = {use: row_choice(use, chip) for use in uses_in(graph)}
    cdef dict sources = {}, sinks = {}
    cdef list nodes = graph.node_list()
    cdef Node node
    cdef Value x
    cdef Terminal end
    cdef Py_ssize_t position
    problem = Elimination()
    for node in nodes:  # Its position is the number of its variable.
        _, costs, inputs, outputs, leads, follows = offered[node.source]
        variable = problem.variable(costs)
        for position, x in enumerate(node.inputs):
            add_sink(sinks, x, Terminal.of(variable, inputs[position], follows))
        for x in node.outputs:
            sources[x] = Terminal.of(variable, outputs[x.index], leads)
    entries, exits = ports(problem, graph)
    sources.update(zip(graph.inputs, entries))
    for x, end in zip(graph.outputs, exits):
        add_sink(sinks, x, end)
    for x, ends in sinks.items():
        connect(problem, sources[x], ends)
        PyErr_CheckSignals()

    cdef list states = problem.solve()
    for position, node in enumerate(nodes):
        settle(node, offered[node.source].rows[states[position]])
    for x, end in zip(graph.inputs, entries):
        x.type = end.forms[states[end.variable]]
    graph.source = copy.copy(graph.source)  # Copies of a graph share their notes.
    graph.source.returns = [end.forms[states[end.variable]] for end in exits]
    return graph


cdef void add_sink(dict sinks, Value x, Terminal sink) except *:
    if x.constant is None:  # The host converts constants.
        (<list>sinks.setdefault(x, [])).append(sink)


cdef Terminal port(problem, forms):
    """Other things equal, it is plain."""
    return Terminal.of(problem.variable(tuple(range(len(forms)))), tuple(forms), False)


cdef tuple ports(problem, Graph graph):
    """An output that feeds an input shares its variable."""
    notes = graph.source
    entries = [
        port(problem, notes.input_choices.get(i, [x.type])) for i, x in enumerate(graph.inputs)
    ]
    exits = [
        entries[notes.feeds[i]] if i in notes.feeds
        else port(problem, notes.output_choices.get(i, [kind]))
        for i, kind in enumerate(notes.returns)
    ]
    return entries, exits


cdef void connect(problem, Terminal source, list sinks) except *:
    """Price the conversions of one value."""
    cdef Terminal sink = sinks[0]
    if len(sinks) == 1 and sink is source:  # It only feeds itself.
        return
    hub = sink.variable
    splits = source.fuses and any([sink.fuses for sink in sinks])
    costs, states, demands = supply(source.forms, tuple([sink.forms for sink in sinks]), splits)
    if demands:
        hub = problem.variable((0,) * states, states - 1)
        for sink, demand in zip(sinks, demands):
            problem.add((sink.variable, hub), demand)
    problem.add((source.variable, hub), costs)
