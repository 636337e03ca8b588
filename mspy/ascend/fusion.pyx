"""Groups nodes into launches. A group's inner values stay in the Unified Buffer (UB)."""

cimport cython
from cpython.exc cimport PyErr_CheckSignals

from mspy.ascend._nodes cimport storage
from mspy.ir._graph cimport Graph, Node, Value

from mspy import kernels as k
from mspy.ascend.graph import ALIAS, KernelLaunch
from mspy.ir.dtypes import BOOLS, FLOATS, INT32

cdef enum:
    # UB holds two tiles of each array in a group: one is computed while the next is copied.
    TILE_ELEMENTS = 2 * 2048
    MOST_MEMBERS = 128  # Only work on single numbers, which takes no UB, comes near it.

cdef object AFTER_CUBE = FLOATS | BOOLS
cdef object new_tuple = tuple.__new__  # Spares a NamedTuple's constructor, which is Python.


cpdef Py_ssize_t ub_bytes(nodes) except -1:
    cdef set values = set()
    cdef Py_ssize_t width = 0
    cdef Node node
    cdef Value x
    for node in nodes:
        if not is_cube(node):
            values.update(node.inputs)
            values.update(node.outputs)
    for x in values:
        if x.type.size > 1:
            width += x.as_tensor().dtype.itemsize
    return TILE_ELEMENTS * width


cdef bint is_cube(Node node) except -1:
    return node is not None and node.op.fusion == "cube"


@cython.final
cdef class Cluster:
    """Pointwise nodes of one shape, after a cube node or around a reduction, or alone."""

    cdef list nodes
    cdef Node head
    cdef set results  # The values that further members may read.
    cdef bint open

    @staticmethod
    cdef Cluster of(Node node):
        cdef Cluster group = Cluster.__new__(Cluster)
        group.nodes, group.results, group.open = [node], {node.outputs[0]}, True
        group.head = None if node.op.fusion == "pointwise" else node
        return group

    cdef bint accepts(self, Node node) except -1:
        """Whether the node would work on the tiles that the group has in hand."""
        cdef bint reduces = node.op.fusion == "reduction"
        cdef Value x = (node.inputs if reduces else node.outputs)[0]
        cdef Node member = self.nodes[-1]
        tile, last = x.type, (<Value>member.outputs[0]).type
        if not self.open or (tile.shape, tile.format) != (last.shape, last.format):
            return False
        if reduces:
            read = {x for member in (*self.nodes, node) for x in member.inputs}
            # A broadcast would keep the reduced axes from merging, and so reorder the sum.
            spreads = any([1 < x.size < tile.size for x in read])
            all_read = all([member.outputs[0] in read for member in self.nodes])
            return all_read and not (spreads and len(node.op.axis) > 1)
        for x in node.inputs:
            if x not in self.results and self.gives(storage(x)):
                return False
        return True

    cdef bint gives(self, Value x) except -1:
        return x.index == 0 and x.producer in self.nodes

    cdef object as_launch(self):
        cdef set own = set(self.nodes)
        cdef Node member
        cdef Value x
        read = {x: None for member in self.nodes for x in member.inputs if x.producer not in own}
        results = [member.outputs[0] for member in self.nodes]
        written = [x for x in results if not own.issuperset(x.readers())]
        return new_tuple(KernelLaunch, (tuple(self.nodes), tuple(read), tuple(written)))


def fuse(Graph graph not None, chip, bint enabled=True):
    cdef Node node
    cdef Cluster group
    cdef list nodes = [node for node in graph.node_list() if node.op is not ALIAS]
    cdef dict groups = clusters(nodes, chip) if enabled else {}
    launches = graph.source.launches = []
    for node in nodes:
        group = groups.get(node)
        if group is None or len(group.nodes) == 1:
            launches.append(alone(node))
        elif node is group.nodes[-1]:
            launches.append(group.as_launch())
    return graph


cdef object alone(Node node):
    cdef tuple inputs = node.inputs
    if len(inputs) > 1 and len(set(inputs)) < len(inputs):
        inputs = tuple(dict.fromkeys(inputs))
    return new_tuple(KernelLaunch, ((node,), inputs, node.outputs))


cdef dict clusters(list nodes, chip):
    """The group of each node that could have company."""
    cdef dict groups = {}
    cdef Node node
    cdef Cluster group, other
    for node in nodes:
        feeding, group = groups_read_by(node, groups), None
        if is_cube(node) or widens_stored_bytes(node):
            group = Cluster.of(node)
        elif node.op.fusion:
            group = join(node, [other for other in feeding if other.accepts(node)], chip)
        for other in feeding:
            other.open = False
        if group is not None:
            for member in group.nodes:
                groups[member] = group
        PyErr_CheckSignals()
    return groups


cdef list groups_read_by(Node node, dict groups):
    """Each once, and those that have a head first."""
    cdef list headed = [], others = []
    cdef Cluster group
    for x in node.inputs:
        group = groups.get(storage(x).producer)
        if group is not None and group not in headed and group not in others:
            (others if group.head is None else headed).append(group)
    return headed + others


cdef bint widens_stored_bytes(Node node) except -1:
    """Bytes that are written anyway are best widened by the kernel that needs the floats."""
    return isinstance(node.op, k.AscendAntiQuant) and node.inputs[0].use_count > 1


cdef Cluster join(Node node, list candidates, chip):
    """Add the node to as many of the groups that feed it as can become one."""
    cdef Cluster joined = Cluster.of(node), group
    cdef Node head
    cdef Py_ssize_t start
    for group in candidates:
        if group.head is not None and joined.head is not None:
            continue
        head, start = joined.head if group.head is None else group.head, is_cube(joined.head)
        nodes = joined.nodes[:start] + group.nodes + joined.nodes[start:]
        if len(nodes) > MOST_MEMBERS or ub_bytes(nodes) > chip.ub_bytes:
            continue
        if is_cube(head):
            if not all([can_follow_cube(member, chip) for member in nodes[1:]]):
                continue
        elif head is not None and head is not node and group.head is None:
            continue  # A side branch has no place between a reduction's two halves.
        joined.nodes, joined.head = nodes, head
        if head is not node:
            joined.results |= group.results
    return joined


cdef bint can_follow_cube(Node node, chip) except -1:
    floats = all([x.dtype in AFTER_CUBE for x in node.inputs + node.outputs])
    if isinstance(node.op, k.Add) and node.output.dtype == INT32:
        return node.inputs[1].constant is not None  # CANN's kernel has it as its bias.
    known = floats or isinstance(node.op, (k.QuantiserKernel, k.Cast))
    return known and (chip.vector_in_cube_core or node.op.in_fixed_pipe)
