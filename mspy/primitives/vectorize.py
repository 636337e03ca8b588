"""The walk behind vmap: each node through its batching rule, or else slice by slice."""

import contextlib
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, TypeAlias

from mspy.ir import UNKNOWN, Dim, Graph, Node, TensorType, Type, UnknownRank, Value, dims
from mspy.ir.dtypes import BOOL, INT64
from mspy.primitives.batching import Batched, NoBatchingRule
from mspy.primitives.build import Builder, current_builder
from mspy.primitives.indexing import Gather
from mspy.primitives.op import Op
from mspy.primitives.shape import ExpandDims
from mspy.primitives.slicing import Concat
from mspy.support.errors import Error, ModelWarning, UnsupportedError

Operands: TypeAlias = Sequence[Batched | None]
# Tried before an operator's own rule, with the size of the mapped axis. None declines.
Shortcut: TypeAlias = Callable[[Node, Operands, Dim], Sequence[Batched] | None]

_MAX_UNROLLED = 32  # Past this many samples the general rule emits a Loop.
_PARTS = "<parts>"
_warned: ContextVar[set[str] | None] = ContextVar("warned", default=None)


@contextlib.contextmanager
def warning_once() -> Iterator[set[str]]:
    """Within the outermost of these, each operator without a rule is reported once."""
    warned = _warned.get()
    warned = set() if warned is None else warned
    token = _warned.set(warned)
    try:
        yield warned
    finally:
        _warned.reset(token)


def vectorize(
    graph: Graph, arguments: Sequence[Batched], size: Dim, shortcut: Shortcut | None = None
) -> list[Batched]:
    """Emit a typed graph for `size` samples at once, and give its outputs."""
    known = dict(zip(graph.inputs, arguments, strict=True))
    known |= {constant: Batched(constant.clone(), None) for constant in graph.constants}
    region = _Region(known, size)
    with warning_once():
        for node in graph.nodes:
            if region.feeds(node):
                if node.op.pure:
                    region.add(node)
                    continue
                region.emit()
            operands = [None if x is None else known[x] for x in node.inputs]
            with _standing_for(node):
                results = shortcut and shortcut(node, operands, size)
                results = results or _batch_node(node, operands, size)
            if results is None:
                _warn(node)
                region.add(node)
            else:
                known.update(zip(node.outputs, results, strict=False))
        region.emit()
    return [known[value] for value in graph.outputs]


@contextlib.contextmanager
def _standing_for(node: Node) -> Iterator[None]:
    """What is emitted here takes the node's name and origins, and so do errors."""
    outer = current_builder()
    # The parts of a decomposition stand for the node that was decomposed.
    named = outer if node.graph and node.graph.name == _PARTS and outer.name else node
    with Builder(outer.graph, outer.before, named.name, named.origins, outer.memo) as builder:
        try:
            yield
        except Error as error:
            if error.node is None:
                error.node, error.message = node.name, f"{node.label}: {error.message}"
            raise
    _give_name(node, builder.added)
    outer.added += builder.added


def _give_name(node: Node, added: list[Node]) -> None:
    """The node's name goes to the one that does its work, and not to a Transpose before that."""
    heir = next((new for new in reversed(added) if type(new.op) is type(node.op)), None)
    if heir is not None:
        heir.name, added[0].name = added[0].name, heir.name
        heir.source = node.source if heir.op is node.op else None
        for old, new in zip(node.outputs, heir.outputs, strict=False):
            new.name, new.source = old.name, old.source


def _batch_node(node: Node, operands: Operands, size: Dim) -> Sequence[Batched] | None:
    """None if no rule applies."""
    op = node.op
    assert isinstance(op, Op)
    mapped = any(x and x.mapped for x in operands)
    per_sample = getattr(op, "per_sample", None)
    try:
        if per_sample is not None and (mapped or not op.pure):
            results = per_sample(size, *operands)
        elif mapped:
            results = op.batch(*operands)
        else:
            return [Batched(y, None) for y in _repeat(node, [x and x.value for x in operands])]
        return [results] if isinstance(results, Batched) else list(results)
    except NoBatchingRule:
        parts = decomposition(op, [x and x.kind for x in operands])
    except UnknownRank:
        parts = None
    if parts is None:
        return None
    return vectorize(parts, [x for x in operands if x is not None], size)


def _repeat(node: Node, inputs: Sequence[Value | None]) -> tuple[Value, ...]:
    """Emit the node as it is, on other values of the same types."""
    op = node.op
    if op.subgraphs:
        op = op.with_subgraphs(graph.copy() for graph in op.subgraphs)
    results = current_builder().emit(op, inputs)
    for old, new in zip(node.outputs, results, strict=False):
        if old.declared is not None and not is_ranked(new.type):
            new.type = new.declared = old.declared
    return results[: len(node.outputs)]


def is_ranked(kind: Type | None) -> bool:
    return isinstance(kind, TensorType) and kind.ranked


def decomposition(op: Op, types: Sequence[Type | None]) -> Graph | None:
    """The operator as a graph of others, which takes those of its inputs that are present."""
    parts = Graph(_PARTS)
    inputs = [kind and parts.add_input("", kind) for kind in types]
    with Builder(parts, name=op.display_name):
        results = op.decompose(*inputs)
    if results is None:
        return None
    parts.set_outputs(results if isinstance(results, tuple) else [results])
    return parts


def _warn(node: Node) -> None:
    with warning_once() as warned:
        if (name := node.op.display_name) not in warned:
            warned.add(name)
            message = f"`{name}` has no batching rule for its inputs, so it runs once per sample"
            warnings.warn(message, ModelWarning, stacklevel=2)


class _Region:
    """The general rule: unstack, apply, stack.

    Results whose shapes may differ among samples, as those of `x[x > 0]`, cannot be stacked. So the
    nodes that read them run per sample too, until only settled shapes are left.
    """

    def __init__(self, known: dict[Value, Batched], size: Dim) -> None:
        self.known, self.size = known, size
        self.nodes: dict[Node, None] = {}
        self.awaited: set[Node] = set()

    def feeds(self, node: Node) -> bool:
        return any(x is not None and x.producer in self.nodes for x in node.inputs)

    def add(self, node: Node) -> None:
        if not node.op.pure:  # It keeps its place among the effects.
            self.emit()
        self.nodes[node] = None
        self.awaited.discard(node)
        if node.op.pure and (self.feeds(node) or not getattr(node.op, "opaque", False)):
            self.awaited.update(user for y in node.outputs if _is_ragged(y) for user in y.users)
        if not self.awaited:
            self.emit()

    def emit(self) -> None:
        if not self.nodes:
            return
        read = (x for node in self.nodes for x in node.inputs if x and x.producer not in self.nodes)
        inputs = {x: self.known[x] for x in read}
        made = [y for node in self.nodes for y in node.outputs]
        wanted = [y for y in made if y.is_output or not self.nodes.keys() >= set(y.users)] or made[
            -1:
        ]
        with _standing_for(next(iter(self.nodes))):
            for x in (*(x.value for x in inputs.values() if x.mapped), *wanted):
                if x.type is not UNKNOWN and not isinstance(x.type, TensorType):
                    raise UnsupportedError(
                        f"it has no batching rule for these inputs, and {x.type} is not a tensor",
                        hint="only tensors can be mapped slice by slice",
                    )
            stacks = self._stacks(inputs, wanted)
        self.known.update((y, Batched(stack, 0)) for y, stack in zip(wanted, stacks, strict=True))
        self.nodes, self.awaited = {}, set()

    def _stacks(self, inputs: dict[Value, Batched], wanted: list[Value]) -> Sequence[Value]:
        from mspy.primitives.control import Loop

        def apply(index: Any, given: dict[Value, Batched]) -> list[Value]:
            rows = {
                old: x.value if x.axis is None else Gather(axis=x.axis)(x.value, index)
                for old, x in given.items()
            }
            for node in self.nodes:
                results = _repeat(node, [x and rows[x] for x in node.inputs])
                rows.update(zip(node.outputs, results, strict=True))
            return [rows[y] for y in wanted]

        if isinstance(self.size, int) and 0 < self.size <= _MAX_UNROLLED:
            columns = zip(*(apply(index, inputs) for index in range(self.size)), strict=True)
            return [Concat(axis=0)(*(ExpandDims()(y, [0]) for y in column)) for column in columns]
        body, outer = Graph("per_sample"), current_builder()
        index = body.add_input("", TensorType(INT64, ()))
        going = body.add_input("", TensorType(BOOL, ()))
        with Builder(body, name=outer.name, origins=outer.origins):
            inner = {old: captured(x, body) for old, x in inputs.items()}
            body.set_outputs([going, *apply(index, inner)])
        loop = Loop(body=body, captures=len(inputs))
        return loop.multi(self.size, None, *(x.value for x in inputs.values()))


def _is_ragged(x: Value) -> bool:
    return isinstance(x.type, TensorType) and not (
        x.type.ranked and all(map(dims.is_known, x.shape))
    )


def captured(x: Batched, graph: Graph) -> Batched:
    """A new input of a subgraph, through which `x` comes in."""
    assert x.value.type is not None
    return Batched(graph.add_input("", x.value.type), x.axis)
