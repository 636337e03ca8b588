from collections.abc import Iterable, Sequence
from typing import Final

from mspy.ascend.graph import DeviceNode, KernelLaunch
from mspy.checking.exact import Live
from mspy.checking.nodes._placement import Placement
from mspy.emulator.execution import Execution
from mspy.emulator.manifest import Step
from mspy.ir import Array, Graph, Node

SMALL: Final[int]  # Elements, up to which a constant is worth a closer look.

class Reading:
    """What was seen at one node. An error is None where the device never holds the result."""

    low: float | None  # Of the exact result.
    high: float | None
    size: int
    largest_input: tuple[float, str]
    overflowed: int
    underflowed: int
    invalid: int
    peak: float  # The largest magnitude that overflowed, before rounding.
    error: float | None
    own_error: float | None
    error_in_range: float | None  # Leaves out elements that the device cannot hold.
    inputs_error: float
    # The device's result less the expected one, kept where the overflow lies within a kernel.
    inner_damage: Array | None

    @property
    def magnitude(self) -> float: ...
    def extend(self, low: float | None, high: float | None) -> None: ...
    def absorb(self, other: Reading, again: bool = False) -> None:
        """Take in what another sample showed at the same node, or the same one `again`."""

class Comparer:
    """Watches a run, and after each step takes the exact run as far as the device has come."""

    readings: dict[Node, Reading]
    exact: Live
    met_limits: bool  # Whether a kernel met an overflow, an Inf or a NaN.

    def __init__(
        self,
        graph: Graph,
        nodes: Iterable[Node],
        steps: Sequence[Step],
        placement: Placement,
        inputs: list[Array],
        on_device: list[Array],
    ) -> None:
        """`nodes` are the graph's, and may show progress."""

    def perform(self, execution: Execution, steps: range) -> None: ...
    def finish(self) -> None:
        """Run the rest exactly, with no more results to wait for."""

    def count(
        self, op: DeviceNode, overflowed: int, underflowed: int, invalid: int, peak: float
    ) -> None: ...

def new_counts(launches: Sequence[KernelLaunch], threads: int) -> Array:
    """Zeroed counters, with room for any one of these launches."""
