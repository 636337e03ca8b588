from collections.abc import Sequence

from mspy.ascend.graph import DeviceGraph, DeviceNode
from mspy.device import Chip

def ub_bytes(nodes: Sequence[DeviceNode]) -> int:
    """What a group's vector work needs of UB. Cube operands lie in L1, and scalars in registers."""

def fuse(graph: DeviceGraph, chip: Chip, enabled: bool = True) -> DeviceGraph:
    """Note the graph's launches, in an order in which they can run.

    A group closes as soon as an outsider reads one of its values, and runs in the place of its
    last member. So all that it reads is ready by then, and no cycle can form.
    """
