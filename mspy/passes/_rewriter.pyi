from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar, final

from mspy.ir import Expr, Graph, Node, TensorType, Value
from mspy.passes.folding import ConstantFolder
from mspy.passes.rewriting import Rules
from mspy.primitives.contract.op import Op

_Built = TypeVar("_Built")

@final
class Site:
    """Where a rule is being tried. Operators that the rule calls add their nodes just before it."""

    def __init__(
        self, graph: Graph, rules: Rules, folder: ConstantFolder | None, nested: bool = False
    ) -> None:
        """A graph none of whose operators are pure needs no folder."""
    def prune(self) -> None:
        """Remove the nodes that nothing needs, as `run` does first."""
    def run(self) -> None:
        """Rewrite the graph, which must be typed, in place."""
    @property
    def graph(self) -> Graph: ...
    @property
    def folder(self) -> ConstantFolder: ...
    @property
    def nested(self) -> bool:
        """Whether the graph is a subgraph."""
    @property
    def node(self) -> Node:
        """The node that the root of the pattern matched."""
    @property
    def op(self) -> Any: ...
    @property
    def output(self) -> Value: ...
    def supports(self, op: Op) -> bool:
        """Whether the graph's opset has this as one operator."""
    def once(self, function: Callable[..., _Built], *arguments: Hashable) -> _Built:
        """What a pure function gives, worked out once for all the blocks that a model repeats."""
    def value_of(self, type: TensorType) -> Value | None:
        """An earlier value with these symbolic elements."""
    def place_of(self, dim: Expr) -> tuple[Value, int] | None:
        """The earliest value that has this symbolic dim, and on which axis."""
    def inline(
        self, body: Graph, arguments: Sequence[Value], prefix: str = ""
    ) -> tuple[Value, ...]:
        """Copy in a subgraph's nodes, with `prefix` before their names, and give its outputs."""
    @property
    def emitted(self) -> int:
        """How many nodes the rule has added so far."""
    def exclusive_nodes(self, most: int) -> int:
        """How many nodes would go with the root, itself included. Counting stops near `most`."""
    def is_settled(self, node: Node) -> bool:
        """Whether a node comes before the root."""
    def attempt(self, build: Callable[[], _Built | None], most: int) -> _Built | None:
        """What `build` gives, unless it adds more than `most` nodes: those are then taken back."""
    def substitute(self, old: Value, new: Value) -> None:
        """Also replace the result of a later node. Only a rule that goes on to fire may do so."""
