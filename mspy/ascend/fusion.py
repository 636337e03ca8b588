"""Groups nodes into launches. A group's inner values stay in the Unified Buffer (UB)."""

from collections.abc import Sequence
from typing import Final

from mspy import kernels as k
from mspy.ascend.graph import ALIAS, DeviceGraph, DeviceNode, KernelLaunch, storage
from mspy.device import Chip
from mspy.ir.dtypes import BOOLS, FLOATS, INT32

# UB holds two tiles of each array in a group: one is computed while the next is copied.
_TILE_ELEMENTS: Final = 2 * 2048
_AFTER_CUBE: Final = FLOATS | BOOLS


def ub_bytes(nodes: Sequence[DeviceNode]) -> int:
    """What a group's vector work needs of UB. Cube operands lie in L1, and scalars in registers."""
    values = {x for node in nodes if not _is_cube(node) for x in node.inputs + node.outputs}
    return _TILE_ELEMENTS * sum([x.type.dtype.itemsize for x in values if x.type.size > 1])


def _is_cube(node: DeviceNode | None) -> bool:
    return node is not None and node.op.fusion == "cube"


class _Cluster:
    """Pointwise nodes of one shape, after a cube node or around a reduction, or alone."""

    def __init__(self, node: DeviceNode) -> None:
        self.nodes = [node]
        self.head = None if node.op.fusion == "pointwise" else node
        self.results = {node.output}  # The values that further members may read.
        self.open = True

    def accepts(self, node: DeviceNode) -> bool:
        """Whether the node would work on the tiles that the group has in hand."""
        last, reduces = self.nodes[-1].output.type, node.op.fusion == "reduction"
        tile = (node.inputs[0] if reduces else node.output).type
        if not self.open or (tile.shape, tile.format) != (last.shape, last.format):
            return False
        own = {member.output for member in self.nodes}
        if reduces:
            read = {x for member in (*self.nodes, node) for x in member.inputs}
            # A broadcast would keep the reduced axes from merging, and so reorder the sum.
            spreads = any(1 < x.size < tile.size for x in read)
            return own <= read and not (spreads and len(node.op.axis) > 1)
        return all(x in self.results or storage(x) not in own for x in node.inputs)


def fuse(graph: DeviceGraph, chip: Chip, enabled: bool = True) -> DeviceGraph:
    """Note the graph's launches, in an order in which they can run.

    A group closes as soon as an outsider reads one of its values, and runs in the place of its
    last member. So all that it reads is ready by then, and no cycle can form.
    """
    nodes = [node for node in graph.nodes if node.op is not ALIAS]
    groups: dict[DeviceNode | None, _Cluster] = {}
    for node in nodes if enabled else ():
        sources = (storage(x).producer for x in node.inputs)
        feeding = dict.fromkeys(groups[source] for source in sources if source in groups)
        group = None
        if _is_cube(node) or _widens_stored_bytes(node):
            group = _Cluster(node)
        elif node.op.fusion:
            group = _join(node, [other for other in feeding if other.accepts(node)], chip)
        for other in feeding:
            other.open &= other is group
        if group:
            groups.update(dict.fromkeys(group.nodes, group))

    launches = graph.source.launches = []
    for node in nodes:
        members = groups[node].nodes if node in groups else ()
        if len(members) < 2:
            launches.append(KernelLaunch((node,), tuple(dict.fromkeys(node.inputs)), node.outputs))
        elif node is members[-1]:
            own, results = set(members), [member.output for member in members]
            read = (x for member in members for x in member.inputs if x.producer not in own)
            written = (y for y in results if y.is_output or not own.issuperset(y.users))
            launches.append(
                KernelLaunch(tuple(members), tuple(dict.fromkeys(read)), tuple(written))
            )
    return graph


def _widens_stored_bytes(node: DeviceNode) -> bool:
    """Bytes that are written anyway are best widened by the kernel that needs the floats."""
    return isinstance(node.op, k.AscendAntiQuant) and node.inputs[0].use_count > 1


def _join(node: DeviceNode, candidates: list[_Cluster], chip: Chip) -> _Cluster:
    """Add the node to as many of the groups that feed it as can become one."""
    joined = _Cluster(node)
    for group in sorted(candidates, key=lambda group: group.head is None):
        head, start = group.head or joined.head, int(_is_cube(joined.head))
        nodes = joined.nodes[:start] + group.nodes + joined.nodes[start:]
        if (group.head and joined.head) or ub_bytes(nodes) > chip.ub_bytes:
            continue
        if _is_cube(head):
            if not all(_can_follow_cube(member, chip) for member in nodes[1:]):
                continue
        elif head and head is not node and not group.head:
            continue  # A side branch has no place between a reduction's two halves.
        joined.nodes, joined.head = nodes, head
        if head is not node:
            joined.results |= group.results
    return joined


def _can_follow_cube(node: DeviceNode, chip: Chip) -> bool:
    floats = all(x.dtype in _AFTER_CUBE for x in node.inputs + node.outputs)
    if isinstance(node.op, k.Add) and node.output.dtype == INT32:
        return node.inputs[1].constant is not None  # CANN's kernel has it as its bias.
    known = floats or isinstance(node.op, k.QuantiserKernel)
    return known and (chip.vector_in_cube_core or node.op.in_fixed_pipe)
