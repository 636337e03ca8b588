from collections.abc import Collection

from mspy.ascend.graph import DeviceGraph, DeviceValue, NodeSection
from mspy.ascend.host import Declined
from mspy.ascend.lowering.builder import Emitter
from mspy.ascend.lowering.dispatch import Rule
from mspy.ascend.patterns import Fusion
from mspy.ir import Graph, Node, Operator, Type, Value
from mspy.kernels.storage import DeviceType

def is_plannable(kind: Type | None) -> bool:
    """Whether a buffer can be set aside for a value of this type."""

def has_buffers(node: Node) -> bool:
    """Whether its inputs, and the outputs that are read, are all plannable."""

def type_of(value: Value) -> DeviceType: ...
def fetch(tensors: dict[Value, DeviceValue], value: Value) -> DeviceValue: ...
def lower_by(
    rule: Rule, b: Emitter, node: Node, tensors: dict[Value, DeviceValue]
) -> dict[Value, DeviceValue]:
    """Emit the node's kernels, and give a tensor for each of its outputs that is read."""

class LoweringWalk:
    """Lowers the ordinary nodes. A subclass looks after the others."""

    graph: DeviceGraph
    fused: set[Fusion]
    tensors: dict[Value, DeviceValue]
    sections: list[NodeSection]

    def __init__(self, graph: DeviceGraph, fusions: Collection[Fusion]) -> None: ...
    def walk(self, model: Graph, rules: dict[Operator, Rule], special: set[Node]) -> None: ...
    def add(self, node: Node, rule: Rule) -> None: ...
    def close(self, b: Emitter, results: dict[Value, DeviceValue]) -> None:
        """Take what was emitted as the node's section."""
    def add_special(self, node: Node) -> None:
        """A subclass's, for a node that is `special` or lacks buffers."""
    def add_to_host(self, last: Node, why: Declined) -> None:
        """A subclass's, for a node whose rule declines."""
