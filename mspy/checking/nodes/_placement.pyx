"""What became of each of the model's nodes in a compiled program. See the stub beside this file."""

from mspy.ir._graph cimport Graph, Node, Value

from mspy import kernels as k
from mspy.ascend.graph import storage
from mspy.ascend.host import HostCall
from mspy.ir.dtypes import FLOATS
from mspy.primitives.math.cast import Cast, CastLike
from mspy.primitives.math.reduce import ReduceMean
from mspy.primitives.math.unary import Erf, Sqrt
from mspy.primitives.tensor.shape import BlockShuffle, Reshaping, Transpose

cdef tuple VIEWS = (BlockShuffle, Reshaping, Transpose), CASTS = (Cast, CastLike)
cdef tuple PATTERNS = (k.LayerNorm, k.GeLU), LANDMARKS = (Sqrt, Erf)


cdef class Placement:
    cdef readonly tuple launches
    cdef readonly list ops, patterns
    cdef readonly dict values, places, dtypes
    cdef readonly set unrounded
    cdef dict _origins, _readers

    def __init__(self, Graph graph, program):
        cdef Node node, op
        cdef Value value
        cdef dict by_origin = {}
        self.launches = tuple(program.variants[0].launches)
        self.ops = [op for launch in self.launches for op in launch.nodes]
        self.values, self.places, self.dtypes, self._origins = {}, {}, {}, {}
        for node in graph.nodes:
            by_origin[node.origins[0]] = node
            for value in node.outputs:
                self.values[value.name] = value
            self.places[node] = "folded" if self._is_folded(node) else "free"
        for op in self.ops:
            self._origins[op] = nodes = origins_of(op, by_origin)
            if nodes:
                self._place(nodes, op)
        self.patterns = self._patterns(graph)
        self.unrounded = {
            node for parts in self.patterns for node in parts[:-1]
            if not isinstance(node.op, ReduceMean)
        }

    cdef bint _is_folded(self, Node node) except -1:
        cdef Value value
        for value in node.outputs:
            if getattr(value.type, "items", None) is None:
                break
        else:
            return True
        for value in node.inputs:
            if value is not None and value.constant is None:
                if self.places.get(value.producer) != "folded":
                    return False
        return node.op.pure

    cdef void _place(self, list nodes, Node op) except *:
        place, dtype = "core", None
        if isinstance(op.op, HostCall):
            place = "nowhere" if op.op.hosted.refused else "aicpu"
        for value in (op.outputs[0], *op.inputs):
            if value.type.dtype in FLOATS:
                dtype = value.type.dtype
                break
        for node in nodes:
            self.places[node] = place
            if dtype is not None:
                if node not in self.dtypes or dtype.itemsize < self.dtypes[node].itemsize:
                    self.dtypes[node] = dtype

    cdef list _patterns(self, Graph graph):
        cdef list found = [self._origins[op] for op in self.ops if isinstance(op.op, PATTERNS)]
        found = [parts for parts in found if any([isinstance(x.op, LANDMARKS) for x in parts])]
        order = {node: position for position, node in enumerate(graph.nodes if found else ())}
        return [sorted(parts, key=order.__getitem__) for parts in found]

    def origins(self, op):
        return self._origins[op]

    def passes_on(self, Node node):
        return self.places[node] != "core" or isinstance(node.op, VIEWS)

    def answerable(self, op):
        found, pending = [], [op]
        while pending:
            op = pending.pop()
            origins = self._origins[op]
            if origins:
                value = self.values.get(op.output.source or "")
                found.append(value.producer if value and value.producer in origins else origins[-1])
            else:
                pending += self._readers_of(op.output)
        return found

    cdef list _readers_of(self, value):
        if self._readers is None:
            self._readers = {}
            for op in self.ops:
                for x in op.inputs:
                    self._readers.setdefault(storage(x), []).append(op)
        return self._readers.get(value, [])


cdef list origins_of(Node op, dict by_origin):
    if isinstance(op.op, k.TransData):
        return []
    cdef list nodes = [by_origin[origin] for origin in op.origins if origin in by_origin]
    if isinstance(op.op, k.Cast):
        if not any([node.name == op.name or isinstance(node.op, CASTS) for node in nodes]):
            return []  # The compiler inserted it.
    return nodes
