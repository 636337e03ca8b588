"""The names that the nodes of one graph can read."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from mspy.formats.onnx.schema import NODE
from mspy.ir import Graph, Value
from mspy.primitives.contract.subgraphs import Captures
from mspy.support.errors import LimitError, ModelError
from mspy.support.limits import MAX_NESTING


class NotYetDefined(Exception):
    """A name's producer comes later in the file than its user."""

    def __init__(self, scope: Namespace, name: str) -> None:
        self.scope, self.name = scope, name


class Namespace:
    def __init__(
        self,
        graph: Graph,
        opsets: dict[str, int],
        depth: int = 0,
        parent: Namespace | None = None,
        arguments: dict[str, memoryview] | None = None,
    ) -> None:
        if depth > MAX_NESTING:
            raise LimitError(f"subgraphs or functions are nested more than {MAX_NESTING} deep")
        self.graph, self.opsets, self.depth, self.parent = graph, opsets, depth, parent
        self.arguments = arguments  # The caller's attributes, inside a function.
        self.values: dict[str, Value | None] = {"": None}
        self.messages: Sequence[memoryview] = ()  # Of its nodes.
        self.captures = Captures(graph)
        self.outer: dict[str, Value] = {}  # What it reads of its parent's, by the file's names.

    @functools.cached_property
    def producers(self) -> dict[str, int]:
        """The position in the file of each name's node. A graph that is in order never asks."""
        nodes = enumerate(map(NODE.decode, self.messages))
        return {name: position for position, node in nodes for name in node.get("output", ())}

    def define(self, name: str, value: Value | None) -> None:
        if name in self.values:
            raise ModelError(f"the name `{name}` is defined twice", hint="export the model again")
        self.values[name] = value

    def lookup(self, name: str, user: str) -> Value | None:
        if name in self.values:
            return self.values[name]
        if name in self.producers:
            raise NotYetDefined(self, name)
        if self.parent is None:
            raise ModelError(
                f"`{user}` reads `{name}`, which nothing defines",
                hint="the graph is incomplete: export the model again",
                node=user,
            )
        outer = self.parent.lookup(name, user)
        if outer is not None:
            self.outer[name] = outer
        inner = self.values[name] = outer and self.captures.of(outer, name)
        return inner
