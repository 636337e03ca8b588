from collections.abc import Callable, Iterable

from mspy.ascend.graph import DeviceGraph, DeviceValue, NodeSection
from mspy.ascend.host import Declined
from mspy.ascend.precision.policy import Policy
from mspy.kernels.use import Use

class SectionCopier:
    """Copies sections that are only kernels and views. A subclass looks after the others.

    `kept` has the names in keep_dtype, and `assigned` gives a lowered use in the device's dtypes.
    If the target is `particular` about single nodes or weights, the subclass gets every section.
    """

    graph: DeviceGraph
    twins: dict[DeviceValue, DeviceValue]

    def __init__(
        self, graph: DeviceGraph, kept: set[str], assigned: Callable[..., Use], particular: bool
    ) -> None: ...
    def twin(self, x: DeviceValue) -> DeviceValue:
        """The copy's value for one of the lowered graph."""
    def walk(self, sections: Iterable[NodeSection]) -> None: ...
    def policy_of(self, section: NodeSection, kept: bool) -> Policy:
        """A subclass's. It is asked once for nodes that are alike."""
    def copy_section(self, section: NodeSection, policy: Policy) -> None:
        """A subclass's. It may raise `Declined`."""
    def hand_to_host(self, section: NodeSection, why: Declined) -> None:
        """A subclass's."""
