"""The walk behind vmap: each node through its batching rule, or else slice by slice."""

import contextlib
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, TypeAlias

from mspy.ir import UNKNOWN, Dim, Graph, Node, TensorType, Type, UnknownRank, Value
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
    outer = current_builder()
    with warning_once():
        for node in graph.nodes:
            operands = [None if x is None else known[x] for x in node.inputs]
            # The parts of a decomposition stand for the node that was decomposed.
            named = node if graph.name != _PARTS or outer.name is None else outer
            with Builder(
                outer.graph, outer.before, named.name, named.origins, outer.memo
            ) as builder:
                try:
                    results = shortcut and shortcut(node, operands, size)
                    results = results or _batch_node(node, operands, size)
                except Error as error:
                    if error.node is None:
                        error.node, error.message = node.name, f"{node.label}: {error.message}"
                    raise
            _give_name(node, builder.added)
            outer.added += builder.added
            known.update(zip(node.outputs, results, strict=False))
    return [known[value] for value in graph.outputs]


def _give_name(node: Node, added: list[Node]) -> None:
    """The node's name goes to the one that does its work, and not to a Transpose before that."""
    heir = next((new for new in reversed(added) if type(new.op) is type(node.op)), None)
    if heir is not None:
        heir.name, added[0].name = added[0].name, heir.name
        heir.source = node.source if heir.op is node.op else None
        for old, new in zip(node.outputs, heir.outputs, strict=False):
            new.name, new.source = old.name, old.source


def _batch_node(node: Node, operands: Operands, size: Dim) -> Sequence[Batched]:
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
        return _slice_by_slice(node, operands, size)
    return vectorize(parts, [x for x in operands if x is not None], size)


def _repeat(node: Node, inputs: Sequence[Value | None]) -> tuple[Value, ...]:
    """Emit the node as it is, on other values of the same types."""
    op = node.op
    if op.subgraphs:
        op = op.with_subgraphs(graph.copy() for graph in op.subgraphs)
    results = current_builder().emit(op, inputs)
    for old, new in zip(node.outputs, results, strict=False):
        if old.declared is not None and not _is_ranked(new.type):
            new.type = new.declared = old.declared
    return results[: len(node.outputs)]


def _is_ranked(kind: Type | None) -> bool:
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


def _slice_by_slice(node: Node, operands: Operands, size: Dim) -> list[Batched]:
    """The general rule: unstack, apply, stack."""
    values = [*(x.value for x in operands if x and x.mapped), *node.outputs]
    if stray := next(
        (x for x in values if x.type is not UNKNOWN and not isinstance(x.type, TensorType)), None
    ):
        raise UnsupportedError(
            f"it has no batching rule for these inputs, and {stray.type} is not a tensor",
            hint="only tensors can be mapped slice by slice",
        )
    with warning_once() as warned:
        if (name := node.op.display_name) not in warned:
            warned.add(name)
            message = f"`{name}` has no batching rule for its inputs, so it runs once per sample"
            warnings.warn(message, ModelWarning, stacklevel=2)

    def apply(index: Any, inputs: Operands) -> tuple[Value, ...]:
        rows = [
            x and (x.value if x.axis is None else Gather(axis=x.axis)(x.value, index))
            for x in inputs
        ]
        return _repeat(node, rows)

    if isinstance(size, int) and 0 < size <= _MAX_UNROLLED:
        columns = zip(*(apply(index, operands) for index in range(size)), strict=True)
        return [
            Batched(Concat(axis=0)(*(ExpandDims()(y, [0]) for y in column)), 0)
            for column in columns
        ]
    from mspy.primitives.control import Loop

    body, present = Graph("per_sample"), [x for x in operands if x is not None]
    index = body.add_input("", TensorType(INT64, ()))
    going = body.add_input("", TensorType(BOOL, ()))
    with Builder(body, name=node.name, origins=node.origins):
        inner = [x and captured(x, body) for x in operands]
        body.set_outputs([going, *apply(index, inner)])
    stacks = Loop(body=body, captures=len(present)).multi(size, None, *(x.value for x in present))
    return [Batched(stack, 0) for stack in stacks]


def captured(x: Batched, graph: Graph) -> Batched:
    """A new input of a subgraph, through which `x` comes in."""
    assert x.value.type is not None
    return Batched(graph.add_input("", x.value.type), x.axis)
