from collections.abc import Collection
from typing import Final

from mspy.ascend.flow.flattening import FlatGraph
from mspy.ascend.graph import DeviceValue

ALIGNMENT: Final[int]
"""Of every buffer, as the device's allocator has it."""

def aligned(nbytes: int) -> int: ...
def plan_memory(
    flat: FlatGraph, elsewhere: Collection[DeviceValue]
) -> tuple[dict[DeviceValue, int], int]:
    """The offset of each value that a launch writes, those `elsewhere` aside, and the total size.

    A launch's outputs never overlap its inputs, unless they have the same owner.
    """
