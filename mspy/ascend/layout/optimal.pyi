from mspy.ascend.graph import DeviceGraph
from mspy.device import Chip

def select_optimally(graph: DeviceGraph, chip: Chip) -> DeviceGraph: ...
