from collections.abc import Callable
from typing import Any, TypeVar

from mspy.ir import Array, DType, Graph, Node, Operator, Value

_Site = TypeVar("_Site")

def at_least(given: Any, least: DType = ...) -> Any:
    """An array, a list of them or a dtype, with its floats no narrower than `least`, or float32."""

def widened_operator(op: Operator, least: DType) -> Operator:
    """The same object, unless an attribute holds or names a narrower float."""

def run_widened(node: Node, arguments: list[Any], least: DType) -> tuple[Any, ...]:
    """The node's results, from an operator and arguments that are no narrower than `least`."""

def run_wide(node: Node, arguments: list[Any]) -> tuple[Any, ...]:
    """The node's results, with float32 wherever the model has a half."""

def release_weights(node: Node, arguments: list[Any], dead: list[Value] | None = None) -> None:
    """Let go of the pages behind its large mapped arguments, or behind those that are `dead`."""

class Live:
    """A run in steps. It holds the arrays that nodes still to run will read."""

    def __init__(self, graph: Graph, inputs: list[Array]) -> None: ...
    def get(self, value: Value) -> Any: ...
    @property
    def outputs(self) -> list[Any]: ...
    def step(self, node: Node) -> tuple[list[Any], tuple[Any, ...], list[Value]]:
        """Run a node. Gives its arguments, its results, and the values that have now died."""

    def run(
        self, sites: dict[Node, _Site], runner: Callable[[_Site, Node, list[Any]], tuple[Any, ...]]
    ) -> None:
        """Have the runner run all the nodes."""
