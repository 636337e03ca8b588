"""The Casts and TransData that bring a value from its producer to its readers."""

import functools
import itertools

from mspy.ascend.graph import DeviceGraph, DeviceValue
from mspy.ascend.layout._edges import wanted_types
from mspy.kernels.storage import ND, DeviceType

Route = dict[DeviceType, DeviceType]  # Each type to be made, and the one it is made from.


@functools.lru_cache(maxsize=4096)
def route(source: DeviceType, wanted: tuple[DeviceType, ...], narrow: bool = True) -> Route:
    """Readers share conversions, and one blocked format reaches another through the plain one.

    TransData moves the model's dtype, or if `narrow` the narrowest that loses nothing wanted.
    """
    carried = source.model
    if narrow:
        dtypes = {kind.dtype for kind in wanted if kind.format is not source.format}
        narrower = len(dtypes) == 1 and next(iter(dtypes)).itemsize < source.dtype.itemsize
        carried = dtypes.pop() if narrower else source.dtype
    steps: Route = {}
    for kind in wanted:
        stops = [source, kind]
        if kind.format is not source.format:
            # No Cast reads a grouped filter, so one must have its dtype before it is blocked.
            dtype = carried if kind.groups == 1 else kind.dtype
            stops[1:1] = source.with_dtype(dtype), kind.stored_as(ND, dtype), kind.with_dtype(dtype)
        for before, after in itertools.pairwise(stops):
            if after is not before and after is not source:
                steps.setdefault(after, before)
    return steps


def moved_bytes(steps: Route, *, transdata: bool) -> int:
    """What the route's TransData, or else its Casts, read and write."""
    return sum(
        before.nbytes + after.nbytes
        for after, before in steps.items()
        if (before.format is not after.format) == transdata
    )


def routes(graph: DeviceGraph, narrow: bool) -> dict[DeviceValue, Route]:
    """The conversions of each value that has some. The host converts constants."""
    return {x: route(x.type, tuple(kinds), narrow) for x, kinds in wanted_types(graph).items()}


def transdata_bytes(graph: DeviceGraph) -> int:
    return sum(moved_bytes(steps, transdata=True) for steps in routes(graph, True).values())
