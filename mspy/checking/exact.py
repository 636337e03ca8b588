"""The reference's arithmetic: the exact interpreter, in float32 at least.

A float16 file overflows in its own dtypes just as it does on the chip, so they are no reference.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

from mspy import loops
from mspy.checking._live import Live as Live
from mspy.checking._live import at_least as at_least
from mspy.checking._live import release_weights as release_weights
from mspy.checking._live import run_wide as run_wide
from mspy.checking._live import run_widened
from mspy.checking._live import widened_operator as widened_operator
from mspy.ir import Node
from mspy.ir.dtypes import FLOAT32, FLOAT64, FLOATS
from mspy.primitives.math.cast import BitCast
from mspy.support.limits import free_memory_bytes

Results: TypeAlias = tuple[Any, ...]
Runner: TypeAlias = Callable[[Node, list[Any]], Results]


@contextlib.contextmanager
def running_exactly() -> Iterator[None]:
    """Inside, arrays reuse the memory of dead ones, and NumPy is silent about Inf and NaN."""
    with np.errstate(all="ignore"), loops.RecycledMemory(free_memory_bytes()):
        yield


def run_rounded_once(node: Node, arguments: list[Any]) -> Results:
    """Another float32 run, as good as the first: each node works in float64 and then rounds."""
    given = [getattr(x, "dtype", None) for x in arguments]
    types = [getattr(y.type, "dtype", None) for y in node.outputs]
    doubles = any(dtype is not None and dtype == FLOAT64 for dtype in (*given, *types))
    if doubles or isinstance(node.op, BitCast) or getattr(node.op, "opaque", False):
        return run_wide(node, arguments)
    results = run_widened(node, arguments, FLOAT64)
    release_weights(node, arguments)
    return tuple(
        loops.cast(y, FLOAT32) if isinstance(y, np.ndarray) and y.dtype in FLOATS else y
        for y in results
    )
