"""The walk that makes a step of each launch. The stub beside this file documents it."""

cimport cython
from cpython.exc cimport PyErr_CheckSignals

from mspy.ascend.flow.flattening cimport FlatGraph
from mspy.ir._graph cimport Node, Value

from mspy.ascend.graph import KernelLaunch
from mspy.ascend.precision.methods import HAVE_METHODS, method_key
from mspy.emulator.manifest import KernelStep
from mspy.kernels import KernelOp

cdef object new_tuple = tuple.__new__  # Spares a NamedTuple's constructor, which is Python.


@cython.final
cdef class StepWriter:
    cdef FlatGraph flat
    cdef dict numbers, kernels
    cdef object kernel_of
    cdef readonly list steps, launches

    def __init__(self, FlatGraph flat not None, buffered, kernel_of):
        self.flat, self.kernel_of = flat, kernel_of
        self.numbers = {x: number for number, x in enumerate(buffered)}
        self.kernels, self.steps, self.launches = {}, [], []

    cpdef tuple buffers(self, tensors):
        return tuple([self.numbers[self.flat.owner(x)] for x in tensors])

    def write(self, own_step):
        cdef Node first
        for index, launch in enumerate(self.flat.launches):
            first = launch.nodes[0]
            if isinstance(first.op, KernelOp):
                self.add_kernel(launch, launch.nodes)
            else:
                self.launches.append(launch._replace(inputs=first.inputs))
                regions = self.flat.regions.get(index, ())
                self.steps.append(own_step(self.launches[-1], self.buffers, regions))
            PyErr_CheckSignals()

    cdef void add_kernel(self, launch, tuple nodes) except *:
        cdef Node node, first = nodes[0]
        cdef tuple outputs = launch.outputs, methods = methods_of(nodes)
        cdef tuple offered = first.inputs if len(nodes) == 1 else launch.inputs
        cdef tuple wires = () if len(nodes) == 1 else wiring(nodes, outputs)
        likeness = tuple([node.source for node in nodes]), methods, wires
        if (kernel := self.kernels.get(likeness)) is None:
            kernel = self.kernels[likeness] = self.kernel_of(launch, methods, wires)
        cdef tuple inputs = tuple([offered[position] for position in kernel.inputs])
        if inputs != launch.inputs:
            launch = new_tuple(KernelLaunch, (nodes, inputs, outputs))
        self.launches.append(launch)
        names = tuple([node.name for node in nodes])
        self.steps.append(
            KernelStep(first.name, kernel.key, self.buffers(inputs), self.buffers(outputs), names)
        )


cdef tuple methods_of(tuple nodes):
    cdef Node node
    cdef dict chosen = (<Node>nodes[0]).graph.source.methods
    methods = [
        chosen.get(method_key(node), "") if type(node.op) in HAVE_METHODS else "" for node in nodes
    ]
    return tuple(methods) if any(methods) else ()


cdef tuple wiring(tuple nodes, tuple outputs):
    """Which ports of a group's nodes, and which of its outputs, are one value."""
    cdef Node node
    cdef Value x
    cdef dict numbers = {}
    cdef list wires = []
    for node in nodes:
        for x in node.inputs + node.outputs:
            wires.append(numbers.setdefault(x, len(numbers)))
    return (*wires, *[numbers[x] for x in outputs])
