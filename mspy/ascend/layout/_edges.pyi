from collections.abc import Callable

from mspy.ascend.graph import DeviceGraph, DeviceNode, DeviceValue
from mspy.kernels.storage import DeviceType
from mspy.kernels.use import Use

def wanted_types(graph: DeviceGraph) -> dict[DeviceValue, list[DeviceType]]:
    """The types, other than its own, in which each computed value is read or returned."""

def meet_inputs(
    graph: DeviceGraph,
    fetch: Callable[[DeviceValue, DeviceType, DeviceNode], DeviceValue],
    views: set[Use],
    make_alias: Callable[[DeviceNode], None],
) -> None:
    """Give each node its inputs in the types in which it reads them. The host converts constants.

    A node with one of the `views` then goes to `make_alias`.
    """

def retyped(constant: DeviceValue, kind: DeviceType) -> DeviceValue: ...
def settle_in_order(
    graph: DeviceGraph, choose: Callable[[Use, tuple[DeviceType | None, ...]], Use]
) -> None:
    """Give each node the row that a pure function picks from the types in which its inputs arrive.

    A constant has None, until its first reader claims it.
    """
