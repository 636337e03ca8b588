from typing import final

from mspy.ascend.graph import DeviceGraph, DeviceValue, KernelLaunch

@final
class FlatGraph:
    launches: list[KernelLaunch]
    graphs: list[DeviceGraph]
    """The graph, and all the bodies within it."""
    regions: dict[int, list[range]]
    """For each If and Loop, the launches of each."""

    def __init__(self, graph: DeviceGraph) -> None: ...
    def owner(self, x: DeviceValue) -> DeviceValue:
        """The value whose bytes it has. A body's ports have those of the node around it."""
    @property
    def constants(self) -> list[DeviceValue]:
        """Those that the launches read, in order."""
