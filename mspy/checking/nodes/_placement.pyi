from typing import Literal

from mspy.ascend import Program
from mspy.ascend.graph import DeviceNode, KernelLaunch
from mspy.ir import DType, Graph, Node, Value

class Placement:
    """What became of each of the model's nodes in a compiled program."""

    launches: tuple[KernelLaunch, ...]
    ops: list[DeviceNode]
    values: dict[str, Value]
    # "folded" nodes ran at compile time, and "free" ones were dropped or only move elements.
    # Those that are "nowhere" have no kernel on the chip, and were run exactly.
    places: dict[Node, Literal["core", "aicpu", "folded", "free", "nowhere"]]
    dtypes: dict[Node, DType]  # What a node of floats computes in.
    # The nodes of each spelled-out function that became one kernel, in order, and those among
    # them whose results it never rounds. A LayerNorm does round its two means.
    patterns: list[list[Node]]
    unrounded: set[Node]

    def __init__(self, graph: Graph, program: Program) -> None:
        """The graph is a flat one, in which each node's first origin is its own."""

    def origins(self, op: DeviceNode) -> list[Node]:
        """The nodes that an operator computes. A move or an inserted conversion has none."""

    def passes_on(self, node: Node) -> bool:
        """Whether its result can stay float32 though it is not kept, as its neighbours decide."""

    def answerable(self, op: DeviceNode) -> list[Node]:
        """The nodes that answer for what an operator does to values.

        A conversion that the compiler inserted is there for the nodes that read its result.
        """
