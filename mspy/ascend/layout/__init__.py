"""Chooses the format of every node's ports, and inserts the conversions between them."""

from typing import Final, cast

from mspy.ascend.graph import DeviceGraph
from mspy.ascend.layout.conversions import transdata_bytes
from mspy.ascend.layout.greedy import select_greedily
from mspy.ascend.layout.optimal import select_optimally
from mspy.ascend.layout.placement import insert_conversions
from mspy.ascend.layout.tiling import favour_tiles
from mspy.device import Chip

__all__ = ["LAYOUTS", "insert_conversions", "select_layouts"]

LAYOUTS: Final = ("global", "greedy")


def select_layouts(graph: DeviceGraph, chip: Chip, layout: str) -> DeviceGraph:
    """Give each node one of its rows."""
    if layout == "greedy":
        return select_greedily(graph, chip)
    best = select_optimally(favour_tiles(cast(DeviceGraph, graph.copy())), chip)
    # The search also weighs padding and Casts, so it could pay a little TransData to save them.
    moved = transdata_bytes(best)
    return graph if moved and transdata_bytes(select_greedily(graph, chip)) < moved else best
