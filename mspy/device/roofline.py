"""Time at a chip's peak rates. It is a lower bound, not a prediction."""

import math
from typing import Final, Literal, NamedTuple

from mspy.device.chips import Chip

Bound = Literal["cube", "vector", "memory"]

_TILE: Final = 16


class Work(NamedTuple):
    """What one kernel asks of each unit."""

    cube: float = 0  # As `multiplies` counts.
    cube_dtype: str = "float16"
    vector: float = 0  # Bytes, times the passes over them. A pass takes as long as an add.
    cached: float = 0  # Bytes that go through L2.
    uncached: float = 0  # Bytes that come from memory.


def multiplies(
    count: float, rows: float, depth: float, columns: float, *, dtype: str = "float16"
) -> float:
    """Those of `count` matrix products, which the cube does in whole tiles."""
    sides = (rows, _TILE), (depth, 2 * _TILE if dtype == "int8" else _TILE), (columns, _TILE)
    return count * math.prod([math.ceil(n / tile) * tile for n, tile in sides])


def roofline(chip: Chip, work: Work, prefetch: bool = True) -> tuple[float, Bound]:
    """Microseconds, and the unit that sets them: all work at once, so that is the slowest.

    Without `prefetch`, memory and L2 are read in turn.
    """
    reads = work.uncached / chip.memory_bandwidth, work.cached / chip.l2_bandwidth
    seconds: dict[Bound, float] = {
        "cube": work.cube and 2 * work.cube / chip.cube_flops(work.cube_dtype),
        "vector": work.vector / chip.vector_bandwidth,
        "memory": max(reads) if prefetch else sum(reads),
    }
    bound = max(seconds, key=seconds.__getitem__)
    return seconds[bound] * 1e6, bound
