from collections.abc import Collection, Iterable, Sequence
from typing import Any, Final, final

from mspy.ascend.graph import DeviceGraph, DeviceNode, DeviceValue
from mspy.ir import Array, DType, Graph, Node, Value
from mspy.kernels import DeviceOp
from mspy.kernels.storage import DeviceType
from mspy.kernels.use import Use

class Alias(DeviceOp): ...

ALIAS: Final[Alias]

@final
class NodeSection:
    """What one node of the model was lowered to."""

    @property
    def node(self) -> Node: ...
    @property
    def nodes(self) -> list[DeviceNode]: ...
    @property
    def wide(self) -> Collection[DeviceNode]:
        """Those inside a composite kernel."""
    @property
    def inputs(self) -> dict[Value, DeviceValue]: ...
    @property
    def results(self) -> dict[Value, DeviceValue]: ...
    def hosted_as(self, reason: str, call: DeviceOp) -> DeviceOp:
        """What stands for its nodes if they lack a dtype: the first call given for that reason."""

def storage(x: DeviceValue) -> DeviceValue:
    """The owner of the value's bytes."""

def device_value(name: str, kind: DeviceType, data: Array | None = None) -> DeviceValue:
    """A constant, or a value that no node gives."""

def use_of(
    op: DeviceOp,
    inputs: Sequence[DeviceValue],
    outputs: Iterable[DeviceType],
    takes: Iterable[DType] | None = None,
) -> Use:
    """`takes` has the dtype in which it reads each input, by default the input's own."""

def add_node(
    graph: Graph,
    use: Use,
    inputs: Sequence[DeviceValue],
    name: str,
    origins: tuple[str, ...],
    like: Sequence[DeviceValue] = (),
    before: Node | None = None,
) -> DeviceNode:
    """Its outputs stand for the values `like`, and take their names."""

def settle(node: DeviceNode, use: Use) -> None: ...
def read_as(graph: DeviceGraph, x: DeviceValue) -> list[DeviceType]:
    """The types in which the value is read or returned."""

def uses_in(graph: DeviceGraph) -> set[Use]: ...
def nodes_of(graph: DeviceGraph, kinds: Any) -> list[DeviceNode]:
    """Those whose operator is of such a class, in order."""
