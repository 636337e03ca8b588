from collections.abc import Iterable

from mspy.checking.nodes._placement import Placement
from mspy.checking.nodes._readings import Reading
from mspy.checking.report import NodeReport
from mspy.ir import DType, Node

class Entry:
    """One node of the model. Its neighbours are found across calls, branches and trips."""

    node: Node
    position: int
    reading: Reading
    place: str
    dtype: DType | None
    reads: tuple[Entry, ...]
    # Its neighbours over values that the model has in float32, and could keep so.
    producers: tuple[Entry, ...]
    users: list[Entry]
    is_wide: bool
    reads_input: bool
    gives_output: bool
    passes_on: bool
    unit: tuple[Entry, ...]  # The nodes of its kernel, if keeping them widens it.
    on_cube: bool
    unrounded: bool  # Its result stays within a fused kernel, in no dtype of its own.

    def __init__(self, node: Node, position: int) -> None: ...
    @property
    def largest(self) -> float:
        """Of what it reads and gives."""

def place_entries(entry_of: dict[Node, Entry], placement: Placement) -> None:
    """Note where the nodes of a flat graph ran, and what they read."""

def node_reports(entries: Iterable[Entry]) -> tuple[NodeReport, ...]: ...
