from collections.abc import Iterable, Sequence
from typing import Any

from mspy.checking.unfolding import Site, SiteRunner
from mspy.ir import Graph, Node, Operator, Type, Value

class Held:
    value: Value
    array: Any  # None where no run goes along.

    def __init__(self, value: Value, array: Any) -> None: ...

def are_static(types: Iterable[Type | None]) -> bool: ...

class Inliner:
    """Gives each node a twin in one flat graph and, with a `runner`, runs it."""

    graph: Graph
    runner: SiteRunner | None
    sites: dict[Node, Site]
    memo: dict[Any, Any]  # Of inference.
    names: dict[str, int]  # Of the values, each with how often it was asked for.
    calls: tuple[str, ...]  # The origins of the calls that the walk is in.

    def __init__(self, runner: SiteRunner | None, most_nodes: int) -> None: ...
    def inline(self, body: Graph, arguments: list[Held], trips: tuple[int, ...]) -> list[Held]: ...
    def special(self, site: Site, operands: list[Any]) -> list[Held]:
        """A subclass's: the results of an If, a Loop, a call or a random draw."""

    def settled(self, twin: Node, operands: list[Any]) -> list[Held]:
        """A subclass's: the results of a twin whose shapes are open."""

    def plain(self, site: Site, op: Operator, operands: list[Any]) -> list[Held]:
        """The results of a node that needs only a twin."""

    def added(
        self, site: Site, op: Operator, operands: Sequence[Any], like: Sequence[Value]
    ) -> Node:
        """A typed twin, whose outputs are named after the values `like`."""

    def run(self, twin: Node, operands: Sequence[Any]) -> list[Held]: ...
    def count_step(self, node: Node) -> int: ...
    def fresh(self, name: str) -> str: ...
