"""Limits on what a file may ask for, each well above what real models bring."""

import contextlib
import functools
import os
from pathlib import Path
from typing import Final

from mspy.support.errors import LimitError

MAX_RANK: Final = 32
MAX_NESTING: Final = 64  # Subgraphs within subgraphs, and types within types.
MAX_NODES: Final = 5_000_000
MAX_OUTPUTS: Final = 65_536  # Of one node.
MAX_DIM_SIZE: Final = 256  # Symbols and operations in one symbolic dim.
MAX_ELEMENTS: Final = 2**48  # Of one tensor: byte counts then fit 63 bits with room to spare.
MAX_FOLDED_BYTES: Final = 2**28  # What folding may hold beyond the model's own weights.


@functools.cache
def memory_bytes() -> int:
    """The size of this machine's memory, or of the container's share."""
    size = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    for name in "memory.max", "memory/memory.limit_in_bytes":
        with contextlib.suppress(OSError, ValueError):
            size = min(size, int(Path("/sys/fs/cgroup", name).read_text()))
    return size


def free_memory_bytes() -> int:
    """What this process could still get, swap included. Only Linux tells."""
    with contextlib.suppress(OSError, KeyError), Path("/proc/meminfo").open() as file:
        kilobytes = dict(line.split()[:2] for line in file)
        free = sum(1024 * int(kilobytes[name]) for name in ("MemAvailable:", "SwapFree:"))
        return min(free, memory_bytes())
    return memory_bytes()


def require_memory(nbytes: int, what: str) -> None:
    """Refuse an allocation that cannot fit, before the kernel kills the process for it."""
    if nbytes > (available := memory_bytes()):
        raise LimitError(
            f"{what} needs {nbytes / 2**30:,.1f} GiB, and this machine has "
            f"{available / 2**30:,.1f} GiB",
            hint="use smaller input shapes, or a machine with more memory",
        )
