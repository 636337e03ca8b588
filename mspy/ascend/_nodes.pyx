"""What every stage does for each node of a device graph. The stub beside this file documents it."""

cimport cython

from mspy.ir._graph cimport Graph, Node, Value

from mspy.kernels import DeviceOp


class Alias(DeviceOp):
    """The bytes of its input under another type. Nothing is launched."""


ALIAS = Alias()
cdef object alias = ALIAS


@cython.final
cdef class NodeSection:
    @staticmethod
    cdef NodeSection of(Node node, list nodes, wide, dict tensors):
        cdef NodeSection section = NodeSection.__new__(NodeSection)
        section.node, section.nodes, section.tensors = node, nodes, tensors
        section.wide = wide or ()
        return section

    @property
    def inputs(self):
        return {x: self.tensors[x] for x in self.node.inputs if x is not None}

    @property
    def results(self):
        return {y: self.tensors[y] for y in self.node.outputs if y in self.tensors}

    def hosted_as(self, str reason, call):
        self.hosted = self.hosted or {}
        return self.hosted.setdefault(reason, call)


cpdef Value storage(Value x):
    while x.producer is not None and x.producer.op is alias:
        x = x.producer.inputs[0]
    return x


cpdef Value device_value(str name, kind, data=None):
    cdef Value value = Value.__new__(Value)
    value.name, value.type, value.constant = name, kind, data
    return value


cdef tuple types_of(values):
    cdef Value x
    return tuple([x.type for x in values])


cpdef object use_of(op, inputs, outputs, takes=None):
    cdef Value x
    cdef tuple read = types_of(inputs)
    if takes is not None:
        pairs = zip(read, takes, strict=True)
        read = tuple([kind if kind.dtype is to else kind.with_dtype(to) for kind, to in pairs])
    return op.at(read, tuple(outputs), tuple([x.constant is not None for x in inputs]))


cpdef Node add_node(
    Graph graph, use, inputs, str name, tuple origins, like=(), Node before=None
):
    cdef Node node = graph.add(use.op, inputs, len(use.outputs), name, before)
    cdef Value y, other
    cdef Py_ssize_t index
    node.origins = origins
    settle(node, use)
    for index in range(min(len(node.outputs), len(like))):
        y, other = node.outputs[index], like[index]
        y.name, y.source = other.name, other.source
    return node


cpdef void settle(Node node, use) except *:
    cdef tuple kinds = use.outputs
    cdef Value y
    node.source = use
    for y in node.outputs:
        y.type = kinds[y.index]


def read_as(Graph graph not None, Value x not None):
    cdef Node user
    cdef Py_ssize_t position
    cdef list found = []
    for user in x.readers():
        kinds = graph.source.returns if user is graph.result else user.source.inputs
        for position in range(len(user.inputs)):
            if user.inputs[position] is x:
                found.append(kinds[position])
    return found


def uses_in(Graph graph not None):
    cdef Node node
    return {node.source for node in graph.node_list()}


def nodes_of(Graph graph not None, kinds):
    cdef Node node
    cdef set wanted = {op for op in graph.distinct_ops if isinstance(op, kinds)}
    return [node for node in graph.node_list() if node.op in wanted] if wanted else []
