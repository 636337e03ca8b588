"""The device graph: an `ir.Graph` of `DeviceOp`s over `DeviceType`s, from lowering to emission.

A node's `source` is its `Use`. Until conversions are inserted, that may read an input in another
dtype or format than the input has. A value's `source` is the name of the model's value that has
the same elements in the same order, if there is one.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from mspy.ascend._nodes import ALIAS as ALIAS
from mspy.ascend._nodes import NodeSection as NodeSection
from mspy.ascend._nodes import add_node as add_node
from mspy.ascend._nodes import device_value as device_value
from mspy.ascend._nodes import nodes_of as nodes_of
from mspy.ascend._nodes import read_as as read_as
from mspy.ascend._nodes import settle as settle
from mspy.ascend._nodes import storage as storage
from mspy.ascend._nodes import use_of as use_of
from mspy.ascend._nodes import uses_in as uses_in
from mspy.ascend.patterns import Fusion
from mspy.emulator.methods import Method
from mspy.ir import DType, Graph, Node, Value
from mspy.kernels import DeviceOp
from mspy.kernels.storage import DeviceType, Ints, device_type
from mspy.kernels.use import Use
from mspy.passes.rewriting import Site

if TYPE_CHECKING:  # The same four classes, with what is known of them here.

    class DeviceValue(Value):  # type: ignore[misc]
        type: DeviceType
        shape: Ints
        size: int
        producer: "DeviceNode | None"
        users: list[Any]

        def __bool__(self) -> Literal[True]: ...

    class DeviceNode(Node):  # type: ignore[misc]
        op: Any
        graph: "DeviceGraph"
        source: Use
        inputs: tuple[DeviceValue, ...]
        outputs: tuple[DeviceValue, ...]
        output: DeviceValue

    class DeviceGraph(Graph):  # type: ignore[misc]
        source: "Notes"
        inputs: list[DeviceValue]  # type: ignore[assignment]
        nodes: list[DeviceNode]  # type: ignore[assignment]
        outputs: tuple[DeviceValue, ...]

    class DeviceSite(Site):  # type: ignore[misc]
        graph: DeviceGraph
        node: DeviceNode
        output: DeviceValue

else:
    DeviceValue, DeviceNode, DeviceGraph, DeviceSite = Value, Node, Graph, Site


class KernelLaunch(NamedTuple):
    """One kernel run: a single node, or a fused group."""

    nodes: tuple[DeviceNode, ...]
    inputs: tuple[DeviceValue, ...]  # Each once.
    outputs: tuple[DeviceValue, ...]

    @property
    def name(self) -> str:
        return self.nodes[0].name

    @property
    def label(self) -> str:
        return "+".join([node.op.display_name for node in self.nodes])


class Notes:
    """What the stages leave for later ones, as the graph's `source`."""

    def __init__(self, returns: Sequence[DeviceType], sections: Sequence[NodeSection] = ()) -> None:
        self.returns = returns  # The type in which each output must leave.
        self.sections = sections
        self.causes: dict[DeviceNode, str] = {}  # Why each TransData is there.
        self.launches: list[KernelLaunch] = []
        self.fused: set[Fusion] = set()  # ATC's passes that found their pattern, in lowering.
        self.methods: dict[tuple[object, ...], Method] = {}  # By `method_key`.
        # For ports that need not be plain, by position: the types among which layout chooses.
        self.input_choices: dict[int, list[DeviceType]] = {}
        self.output_choices: dict[int, list[DeviceType]] = {}
        self.feeds: Mapping[int, int] = {}  # The input that an output is stored like.


class PortRounding(DeviceOp):
    """Where a composite kernel's result leaves it. Precision makes it a Cast, or nothing."""


def model_type(shape: Iterable[int], dtype: DType) -> DeviceType:
    return device_type(tuple(shape), dtype, dtype)
