"""A staged graph's launches as one list, in which each If and Loop is followed by its regions'."""

cimport cython

from mspy.ascend._nodes cimport storage
from mspy.ir._graph cimport Node, Value

from mspy.ascend.flow.regions import Branching, Looping, RegionOp
from mspy.ascend.flow.updates import updated_in_place
from mspy.ascend.graph import KernelLaunch, nodes_of


@cython.final
cdef class FlatGraph:
    def __init__(self, graph):
        self.launches, self.graphs, self.regions, self._owners = [], [], {}, {}
        self._add(graph)

    cpdef Value owner(self, Value x):
        x = storage(x)
        while self._owners and x in self._owners:
            x = storage(self._owners[x])
        return x

    cdef object _add(self, graph):
        first, holders = len(self.launches), set(nodes_of(graph, RegionOp))
        self.graphs.append(graph)
        self._owners.update(updated_in_place(graph))
        for launch in graph.source.launches:
            self.launches.append(launch)
            if holders and (node := launch.nodes[0]) in holders:
                index = len(self.launches) - 1
                self.launches[index] = self._connected(node)
                self.regions[index] = [self._add(body) for body in node.op.bodies.graphs]
        return range(first, len(self.launches))

    cdef object _connected(self, Node node):
        op, bodies, outputs = node.op, node.op.bodies.graphs, node.outputs
        if isinstance(op, Branching):
            arguments = [x for body in bodies for x in body.inputs]
            self._owners.update(zip(arguments, node.inputs[1:], strict=True))
            for body in bodies:
                self._owners.update(zip(map(self.owner, body.outputs), outputs, strict=True))
        elif isinstance(op, Looping):
            (body,) = bodies
            given = (*outputs[:op.carried], *node.inputs[2 + op.carried:])
            self._owners.update(zip(body.inputs[2:], given, strict=True))
            outputs = (*body.inputs[:2], *outputs)  # The loop writes the trip and the condition.
        return KernelLaunch((node,), node.inputs, outputs)

    @property
    def constants(self):
        cdef Value x
        read = [x for launch in self.launches for x in launch.inputs if x.constant is not None]
        return list(dict.fromkeys(read))

    cdef dict last_uses(self):
        """The last launch that needs the bytes of each owner that is computed."""
        cdef dict last = {}
        cdef Value x
        for index, launch in enumerate(self.launches):
            for x in <tuple>(launch.outputs + launch.inputs):
                if x.constant is None:
                    last[self.owner(x)] = index
        for index, regions in self.regions.items():
            launch, end = self.launches[index], regions[-1].stop - 1
            results = [y for body in launch.nodes[0].op.bodies.graphs for y in body.outputs]
            for x in map(self.owner, (*launch.inputs, *launch.outputs, *results)):
                last[x] = max(last.get(x, end), end)
        return last
