"""Chooses the format of every operator's ports, and inserts the conversions between them."""

from typing import Final

from mspy.ascend.graph import DeviceGraph
from mspy.ascend.layout.conversions import Layout
from mspy.ascend.layout.greedy import select_greedily
from mspy.ascend.layout.optimal import select_optimally
from mspy.ascend.layout.placement import Placed, place
from mspy.ascend.layout.tiling import favour_tiles
from mspy.device import Chip

__all__ = ["LAYOUTS", "Placed", "lay_out"]

LAYOUTS: Final = ("global", "greedy")


def lay_out(graph: DeviceGraph, chip: Chip, layout: str) -> Placed:
    greedy = Layout(graph, select_greedily(graph, chip), narrow=False)
    if layout == "greedy":
        return place(greedy)
    rewritten = favour_tiles(graph)
    best = Layout(rewritten, select_optimally(rewritten, chip), narrow=True)
    # The search also weighs padding and Casts, so it could pay a little TransData to save them.
    return place(min(best, greedy._replace(narrow=True), key=Layout.transdata_bytes))
