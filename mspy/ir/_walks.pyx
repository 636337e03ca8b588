"""The two walks that operators with subgraphs need too: inferring types, and running."""

from cpython.exc cimport PyErr_CheckSignals

from mspy.ir._graph cimport Graph, Node, Value

from mspy.ir._types import UNKNOWN, TensorType
from mspy.ir.dims import Expr, as_size, substitute, symbol, symbols_that_empty, unknowns_made
from mspy.support.errors import Error, InputError, LimitError, ModelError

cdef enum:
    MOST_WALKS = 3  # The types are sound after any of them.


cdef object blame(error, str name, op_type, types):
    """Name the node in an error, unless one in a subgraph is named already."""
    if error.node is None:
        given = ", ".join(["none" if type is None else str(type) for type in types])
        error.node = name
        error.message = f"`{name}` ({op_type}): {error.message}"
        if given:
            error.message += f"\n  its inputs are {given}"
        error.args = (error.message,)
    return error


cpdef tuple infer_types(op, inputs, str name, dict memo, Node node=None):
    cdef Value value
    cdef list parts = [op]
    for value in inputs:
        parts.append(None if value is None else value.type)
    cdef tuple key = tuple(parts)
    cdef tuple types = memo.get(key)
    if types is None:
        before = unknowns_made()
        try:
            types = op.result_types(key[1:])
        except Error as error:
            op_type = op.display_name if node is None else node.op_type
            raise blame(error, name, op_type, key[1:]) from None
        if unknowns_made() == before:  # Two nodes never share a dim that only a run can tell.
            memo[key] = types
    return types


cdef object with_declared(type, declared):
    if type is UNKNOWN:
        return declared
    if isinstance(type, TensorType) and isinstance(declared, TensorType):
        if not type.ranked and type.dtype == declared.dtype:
            return declared
    return type


cpdef void infer_node(Node node, dict memo) except *:
    cdef Value value
    cdef Py_ssize_t index
    cdef tuple types = infer_types(node.op, node.inputs, node.name, memo, node)
    if len(types) < len(node.outputs):
        error = ModelError(f"it lists {len(node.outputs)} outputs, but gives {len(types)}")
        raise blame(error, node.name, node.op_type, ())
    for index in range(len(node.outputs)):
        value = node.outputs[index]
        value.type = types[index]
        if value.declared is not None:
            value.type = with_declared(value.type, value.declared)


def infer_graph(Graph graph, input_types=None):
    cdef Value value
    cdef set unproven
    graph.typed = False
    if input_types is None:
        # What an earlier walk proved may have rested on nodes or declared shapes that are gone.
        unproven = unmarked_symbols(graph)
        # Every node of a main graph runs, so a symbol for whose 0 one of them fails is positive.
        for _ in range(MOST_WALKS):
            if not walk(graph, unproven):
                break
    else:
        if len(input_types) != len(graph.inputs):
            raise ModelError(
                f"the graph `{graph.name}` takes {len(graph.inputs)} inputs, not {len(input_types)}"
            )
        for value, type in zip(graph.inputs, input_types):
            value.type = type
        walk(graph, None)
    graph.typed = True
    return tuple([value.type for value in graph.result.inputs])


def declared_values(Graph graph):
    cdef list found = [], graphs = [graph]
    cdef Node node
    cdef Value value
    for graph in graphs:
        for node in graph.node_list():
            graphs.extend(node.op.subgraphs)
            found.extend([value for value in node.outputs if value.declared is not None])
    return found


cdef set unmarked_symbols(Graph graph):
    """The names of the inputs' symbols, from which any mark is taken off."""
    cdef Value value
    cdef set found = set()
    for value in graph.inputs:
        if isinstance(value.type, TensorType) and value.type.ranked:
            named = [dim for dim in value.type.shape if type(dim) is Expr and dim.name]
            found.update([dim.name for dim in named])
            if any([dim.positive for dim in named]):
                value.type = value.type.substitute({dim.name: symbol(dim.name) for dim in named})
    return found


cdef bint walk(Graph graph, set unproven) except -1:
    """Infer each node, and mark those symbols of `unproven` that prove to be positive.

    Tells whether the nodes before such a proof would gain by another walk.
    """
    cdef dict memo = {}
    cdef Node node = graph.result._next
    cdef Py_ssize_t remembered
    cdef bint nested = False, again = False
    cdef set found
    unknowns = unknowns_made()
    while node is not graph.result:
        remembered = len(memo)
        infer_node(node, memo)
        if unproven and len(memo) > remembered:
            nested, found = nested or bool(node.op.subgraphs), set()
            for dim in node.op.positive_dims(node):
                if type(dim) is not int:
                    found |= symbols_that_empty(dim) & unproven
            if found:
                unproven -= found
                again = again or nested or unknowns_made() != unknowns
                Marker(found).mark_up_to(node, memo)
        PyErr_CheckSignals()
        node = node._next
    return again


cdef class Marker:
    """Marks symbols as positive in the types so far, which is quicker than inferring them again."""

    cdef dict symbols, done

    def __init__(self, names):
        self.symbols, self.done = {name: symbol(name, 1) for name in names}, {}

    cdef void mark_up_to(self, Node node, dict memo) except *:
        cdef Graph graph = node.graph
        cdef Value value
        for value in graph.inputs:
            value.type = value.type and self.of_type(value.type)
        while node is not graph.result:
            for value in node.outputs:
                if value.type is not value.declared:
                    value.type = self.of_type(value.type)
            node = node._previous
        remembered = list(memo.items())
        memo.clear()
        for key, types in remembered:  # Keys too, since a type is found fastest by identity.
            given = [kind and self.of_type(kind) for kind in key[1:]]
            memo[(key[0], *given)] = tuple([self.of_type(kind) for kind in types])

    cdef object of_type(self, kind):
        if type(kind) is not TensorType or not kind.ranked:
            return kind.substitute(self.symbols)
        if kind.is_static and (kind.items is None or kind.concrete is not None):
            return kind
        marked = self.done.get(kind)
        if marked is None:
            shape = [self.of_dim(dim) for dim in kind.shape]
            items = kind.items and [self.of_dim(item) for item in kind.items]
            marked = self.done[kind] = TensorType(kind.dtype, shape, kind.format, items)
        return marked

    cdef object of_dim(self, dim):
        if type(dim) is not Expr:
            return dim
        marked = self.done.get(dim.key)
        if marked is None:
            marked = self.done[dim.key] = substitute(dim, self.symbols)
        return marked if dim.unmarked is None else as_size(marked)


cdef object type_seen(array):
    if hasattr(array, "dtype"):
        return TensorType(array.dtype, array.shape)
    return None if array is None else type(array).__name__


cpdef tuple run_node(Node node, list arguments):
    try:
        return node.op.results(arguments, node)
    except Error as error:
        failure = error
    except MemoryError as error:
        failure = LimitError(
            f"it does not fit in memory. {error}".strip(),
            hint="use smaller input shapes, or a machine with more memory",
        )
    except (ArithmeticError, LookupError, ValueError) as error:
        failure = InputError(str(error), hint="check the values and shapes of the model's inputs")
    raise blame(failure, node.name, node.op_type, map(type_seen, arguments)) from None


def run_graph(Graph graph, inputs, nodes=None, observe=None, dict constants=None):
    cdef dict live = dict(zip(graph.inputs, inputs, strict=True))
    live.update(constants or ())
    cdef dict unread = {}  # How many reads of a value are still to come.
    cdef list arguments
    cdef Node node
    cdef Value value
    for node in graph.nodes if nodes is None else nodes:
        arguments = fetch(node, live)
        results = run_node(node, arguments)
        if observe is not None:
            observe(node, arguments, results)
        for value in node.inputs:
            if value in unread:
                unread[value] -= 1
                if not unread[value]:
                    del live[value], unread[value]
        for value, result in zip(node.outputs, results):
            if value.reads:
                live[value], unread[value] = result, value.reads
        PyErr_CheckSignals()
    return fetch(graph.result, live)


cdef list fetch(Node node, dict live):
    cdef Value value
    return [
        None if value is None
        else live[value] if value.constant is None
        else live.get(value, value.constant)
        for value in node.inputs
    ]
