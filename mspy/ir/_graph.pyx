"""The graph: nodes in a ring, in an order in which they can run, and values that know their users.

The stub beside this file documents the interface.
"""

cimport cython

from mspy.ir._types cimport TensorType

from mspy.support.errors import UnsupportedError


# The trashcan frees long chains without recursing.
@cython.final
@cython.trashcan(True)
cdef class Value:
    def __init__(self, str name="", type=None):
        self.name, self.type = name, type

    @staticmethod
    def of(array, str name=""):
        cdef Value value = Value.__new__(Value)
        value.name, value.constant, value.type = name, array, TensorType.of(array)
        return value

    cpdef Value clone(self):
        cdef Value twin = Value.__new__(Value)
        twin.name, twin.type, twin.declared = self.name, self.type, self.declared
        twin.constant, twin.trainable, twin.source = self.constant, self.trainable, self.source
        twin._default = self._default
        return twin

    @property
    def default(self):  # A reserved word in C.
        return self._default

    @default.setter
    def default(self, Value constant):
        self._default = constant

    cdef TensorType as_tensor(self):
        if not isinstance(self.type, TensorType):
            raise UnsupportedError(f"`{self.name}` is {self.type}, where a tensor is needed")
        return <TensorType>self.type

    @property
    def tensor(self):
        return self.as_tensor()

    @property
    def dtype(self):
        return self.as_tensor().dtype

    @property
    def shape(self):
        return self.as_tensor().shape

    @property
    def rank(self):
        return self.as_tensor().rank

    @property
    def size(self):
        return self.as_tensor().size

    cdef list readers(self):
        """Its users, and its graph's `result` if it is an output, in the order that they came."""
        if self._uses is not None:
            return list(self._uses)
        return [] if self._user is None else [self._user]

    cdef bint is_read_by(self, Node user) except -1:
        return user is self._user if self._uses is None else user in self._uses

    cdef void count_reads(self, Node user, Py_ssize_t more) except *:
        cdef Py_ssize_t count
        if self._uses is None:
            if self._user is None or self._user is user:
                self.reads += more
                self._user, self.use_count = user if self.reads else None, self.reads != 0
                return
            self._uses, self._user = {self._user: self.reads}, None
        count = <Py_ssize_t>self._uses.get(user, 0) + more
        if count:
            self._uses[user] = count
        else:
            del self._uses[user]
        self.reads, self.use_count = self.reads + more, len(self._uses)

    @property
    def users(self):
        return [user for user in self.readers() if (<Node>user).op is not None]

    @property
    def is_output(self):
        if self.producer is not None and self.producer.graph is not None:
            return self.is_read_by(self.producer.graph.result)
        return any([(<Node>user).op is None for user in self.readers()])

    cpdef void replace_uses(self, Value other) except *:
        cdef Node user
        if other is self:
            return
        for user in self.readers():
            user.inputs = tuple([other if value is self else value for value in user.inputs])
            other.count_reads(user, self.reads if self._uses is None else self._uses[user])
            user.graph.version += 1
        self._user = self._uses = None
        self.reads = self.use_count = 0

    def __repr__(self):
        return f"<Value {self.name!r}: {self.type}>"


@cython.final
@cython.trashcan(True)
cdef class Node:
    @property
    def output(self):
        return self.outputs[0]

    @property
    def op_type(self):
        return getattr(self.source, "op_type", None) or self.op.display_name

    @property
    def label(self):
        return f"`{self.name}` ({self.op_type})"

    cpdef void set_inputs(self, inputs) except *:
        cdef Value value
        cdef tuple fresh = tuple(inputs)
        for value in fresh:
            if value is not None:
                value.count_reads(self, 1)
        for value in self.inputs:
            if value is not None:
                value.count_reads(self, -1)
        self.inputs = fresh
        self.graph.version += 1

    def set_op(self, op):
        self.op, self.source = op, None
        self.graph.version += 1

    def __repr__(self):
        return f"<Node {self.name!r}: {self.op}>"


@cython.final
cdef class Graph:
    def __init__(self, str name="main", opset=None, source=None):
        self.name, self.opset, self.source = name, opset, source
        self.inputs, self.output_names = [], []
        self.result = Node.__new__(Node)
        self.result.name, self.result.graph = "", self
        self.result.inputs = self.result.outputs = self.result.origins = ()
        self.result._previous = self.result._next = self.result

    @property
    def outputs(self):
        return self.result.inputs

    def set_outputs(self, values, names=None):
        self.result.set_inputs(values)
        if names is None:
            names = [value.name for value in self.result.inputs]
        self.output_names = list(names)

    def add_input(self, str name, type):
        self.inputs.append(Value(name, type))
        self.version += 1
        return self.inputs[-1]

    cpdef Node add(self, op, inputs, Py_ssize_t outputs=1, str name="", Node before=None):
        cdef Node node = Node.__new__(Node)
        cdef Value value
        cdef list results = []
        cdef Py_ssize_t index
        for index in range(outputs):
            value = Value.__new__(Value)
            value.name, value.producer, value.index = "", node, index
            results.append(value)
        node.name, node.origins, node.op, node.graph = name, (name,), op, self
        node.inputs, node.outputs = (), tuple(results)
        node.set_inputs(inputs)
        node._next = self.result if before is None else before
        node._previous = node._next._previous
        node._previous._next = node
        node._next._previous = node
        self._count += 1
        return node

    cpdef void remove(self, Node node) except *:
        if node.graph is not self or any([(<Value>value).use_count for value in node.outputs]):
            raise ValueError(f"{node} is still used, or is not in this graph")
        node.set_inputs(())
        node._previous._next = node._next
        node._next._previous = node._previous
        node.graph = node._previous = node._next = None
        self._count -= 1

    cdef list node_list(self):
        cdef list nodes = []
        cdef Node node = self.result._next
        while node is not self.result:
            nodes.append(node)
            node = node._next
        return nodes

    @property
    def nodes(self):
        return self.node_list()

    @property
    def distinct_ops(self):
        cdef dict found = {}
        cdef Node node = self.result._next
        while node is not self.result:
            found[node.op] = None
            node = node._next
        return list(found)

    @property
    def constants(self):
        cdef dict found = {}
        cdef Node node
        cdef Value value
        for node in [*self.node_list(), self.result]:
            for value in node.inputs:
                if value is not None and value.constant is not None:
                    found[value] = None
        return list(found)

    def splice(self, Graph other, arguments, Node before=None):
        cdef dict twins = dict(zip(other.inputs, arguments, strict=True))
        cdef Node node, twin
        cdef Value value, result
        cdef Py_ssize_t index
        for node in other.node_list():
            op = node.op
            if op.subgraphs:
                op = op.with_subgraphs([graph.copy() for graph in op.subgraphs])
            twin = self.add(op, twins_of(node.inputs, twins), len(node.outputs), node.name, before)
            twin.origins, twin.source = node.origins, node.source
            for index in range(len(node.outputs)):
                value, result = node.outputs[index], twin.outputs[index]
                result.name, result.type = value.name, value.type
                result.declared, result.source = value.declared, value.source
                twins[value] = result
        return twins_of(other.outputs, twins)

    def copy(self):
        cdef Graph twin = Graph(self.name, self.opset, self.source)
        twin.inputs = [(<Value>value).clone() for value in self.inputs]
        twin.set_outputs(twin.splice(self, twin.inputs), self.output_names)
        twin.typed = self.typed
        cdef dict forks = {op: op.forked() for op in twin.distinct_ops if op.holds_state}
        cdef Node node
        for node in twin.node_list() if forks else ():
            node.op = forks.get(node.op, node.op)
        return twin

    def __len__(self):
        return self._count

    def __bool__(self):
        return True

    def __str__(self):
        from mspy.ir.printer import graph_text

        return graph_text(self)

    def __repr__(self):
        return f"<Graph {self.name!r}: {self._count} nodes>"


cdef list twins_of(tuple values, dict twins):
    cdef list found = []
    cdef Value value
    for value in values:
        if value is not None and value.constant is not None and value not in twins:
            twins[value] = value.clone()
        found.append(None if value is None else twins[value])
    return found
