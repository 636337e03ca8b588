"""Copies a lowered graph into other dtypes. The stub beside this file documents it."""

from cpython.exc cimport PyErr_CheckSignals

from mspy.ascend._nodes cimport NodeSection, add_node, types_of
from mspy.ir._graph cimport Graph, Node, Value

from mspy.ascend.host import Declined
from mspy.ascend.views import Rearrange
from mspy.kernels import KernelOp


cdef class SectionCopier:
    cdef readonly Graph graph
    cdef readonly dict twins
    cdef set kept
    cdef object assigned
    cdef bint particular
    cdef dict policies, uses

    def __init__(self, Graph graph not None, set kept not None, assigned, bint particular):
        self.graph, self.kept, self.assigned, self.particular = graph, kept, assigned, particular
        self.twins, self.policies, self.uses = {}, {}, {}

    cpdef Value twin(self, Value x):
        cdef Value twin = self.twins.get(x)
        if twin is None:
            twin = self.twins[x] = x.clone()
        return twin

    def walk(self, sections):
        cdef NodeSection section
        cdef bint kept, plain
        for section in sections:
            kept = self.is_kept(section.node)
            key = likeness(section, kept)
            if self.particular or key not in self.policies:
                policy = self.policy_of(section, kept)
                plain = not (self.particular or policy.obstacle) and is_plain(section)
                self.policies[key] = policy, plain
            policy, plain = self.policies[key]
            try:
                if plain:
                    for node in section.nodes:
                        self.copy_plain(node, policy)
                else:
                    self.copy_section(section, policy)
            except Declined as why:
                self.hand_to_host(section, why)
            PyErr_CheckSignals()

    cdef bint is_kept(self, Node node) except -1:
        if not self.kept:
            return False
        return node.name in self.kept or not self.kept.isdisjoint(node.origins)

    cdef void copy_plain(self, Node node, policy) except *:
        cdef Value y
        cdef tuple inputs = tuple([self.twin(x) for x in node.inputs]), given = types_of(inputs)
        key = node.source, policy, given
        use = self.uses.get(key)
        if use is None:
            use = self.uses[key] = self.assigned(node.source, policy, False, *given)
        cdef Node twin = add_node(self.graph, use, inputs, node.name, node.origins, node.outputs)
        for y in node.outputs:
            self.twins[y] = twin.outputs[y.index]


cdef tuple likeness(NodeSection section, bint kept):
    """Equal for sections that have one policy, and are all plain or all not."""
    cdef Node node = section.node
    cdef Value x
    cdef list parts = [node.op, node.op_type, kept, len(section.wide)]
    for x in node.inputs:
        parts.append(None if x is None else x.type if x.constant is None else x.type.broaden())
    for node in section.nodes:
        parts.append(node.op)
    return tuple(parts)


cdef bint is_plain(NodeSection section) except -1:
    return not section.wide and all(
        [isinstance(node.op, (KernelOp, Rearrange)) for node in section.nodes]
    )
