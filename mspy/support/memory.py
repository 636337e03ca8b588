"""Help for the garbage collector."""

import contextlib
import gc
from collections.abc import Iterator
from typing import Final

_LONG_GRAPH: Final = 5000  # Nodes.
_OBJECTS_PER_NODE: Final = 100  # More than one check keeps.
_BYTES_PER_NODE: Final = 16 << 10


def pace_collector(nodes: int, weight_bytes: int) -> None:
    """For a process that works on one graph: collect about once for each pass over a long one.

    A model that is mostly weights keeps the usual pace, since its garbage may hold large arrays.
    """
    if nodes >= _LONG_GRAPH and weight_bytes <= nodes * _BYTES_PER_NODE:
        gc.set_threshold(nodes * _OBJECTS_PER_NODE)


@contextlib.contextmanager
def collector_paused(*, for_good: bool = False) -> Iterator[None]:
    """For work that makes many objects and frees none, where each collection is a wasted scan.

    `for_good` keeps all that exists by the end from later scans too, and so from being freed. It is
    for what lives as long as the process.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if for_good:
            gc.freeze()
        if was_enabled:
            gc.enable()
