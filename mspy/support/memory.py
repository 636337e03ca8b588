"""Help for the garbage collector."""

import contextlib
import gc
from collections.abc import Iterator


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
