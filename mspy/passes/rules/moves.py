"""Chains of Reshape, Flatten, Squeeze, Unsqueeze and Transpose."""

from collections.abc import Iterator
from functools import partial

from mspy.ir import Node, Shape, Value, dims
from mspy.passes.rewriting import Pattern, Replacement, Site, rule
from mspy.passes.rules import views
from mspy.passes.rules.facts import items_of, op_of, operands, same_shape, shape_of
from mspy.primitives.tensor.shape import (
    ExpandDims,
    Flatten,
    Reshape,
    Reshaping,
    Squeeze,
    Transpose,
    copies_only_zeros,
    reshape_target,
)

Turn = tuple[Shape, tuple[int, ...]]  # A Transpose: the shape that it takes, and its order.
_RESHAPE = Reshape()
_STEPS = Reshaping, Transpose
_LONGEST_CHAIN = 6  # A longer one has been shortened, where it can be, by the time it is reached.


def reshaped(x: Value, shape: Shape, like: Node | None = None) -> Value | None:
    """The elements of `x` in another shape, in at most one node and with no shape computed.

    `like` is a node that gives this shape, whose target may serve where no constant can.
    """
    if x.shape == shape:
        return x
    if (target := reshape_target(x.shape, shape)) is not None:
        return _RESHAPE(x, target)
    if axes := _unit_axes(shape, x.shape):
        return ExpandDims()(x, axes)
    if axes := _unit_axes(x.shape, shape):
        return Squeeze()(x, axes)
    for axis in range(x.rank + 1) if len(shape) == 2 else ():
        if shape == (dims.product(x.shape[:axis]), dims.product(x.shape[axis:])):
            return Flatten(axis=axis)(x)
    if like is None or not isinstance(like.op, Reshape) or like.output.shape != shape:
        return None
    given = operands(like)[1]
    items = items_of(given)
    if items is None:
        return None
    # A 0 in the target would copy a dim of the new input.
    literal = all(
        n == size or dims.known_unequal(n, 0) for n, size in zip(items, shape, strict=True)
    )
    if like.op.allowzero:  # But beside a 0, what -1 stands for depends on the input's dims.
        safe = -1 not in items or like.op.infer(x.tensor, given.tensor).shape == shape
    else:
        safe = literal and copies_only_zeros(x.shape, items)
    return like.op(x, given) if safe else None


def _unit_axes(longer: Shape, shorter: Shape) -> list[int] | None:
    """The axes of 1 by which two shapes differ, if they differ in nothing else."""
    rest, axes = list(shorter), []
    for axis, dim in enumerate(longer):
        if rest and rest[0] == dim:
            del rest[0]
        elif dim == 1:
            axes.append(axis)
        else:
            return None
    return None if rest else axes


def is_step(node: Node) -> bool:
    op = node.op
    if not (isinstance(op, Reshaping) or (isinstance(op, Transpose) and not op.dst_format)):
        return False
    before, after = shape_of(node.inputs[0]), shape_of(node.output)
    return before is not None and after is not None and 0 not in before


def _chains(last: Node) -> Iterator[list[Node]]:
    """The chains that end in a node, the longest first."""
    chain: list[Node] = []
    node: Node | None = last
    while node is not None and len(chain) < _LONGEST_CHAIN and is_step(node):
        chain.insert(0, node)
        node = operands(node)[0].producer
    return (chain[start:] for start in range(len(chain)))


def _turn(transpose: Node) -> Turn:
    shape = operands(transpose)[0].shape
    return shape, op_of(transpose).order(len(shape))


def _view_after(source: Shape, *turns: Turn) -> tuple[views.Run, ...] | None:
    view: views.View | None = views.whole(source)
    for shape, order in turns:
        view = None if view is None else views.transposed(view, shape, order)
    return None if view is None else tuple(view)


def _may_move_nothing(node: Node) -> bool:
    shape = node.output.shape
    return isinstance(node.op, Transpose) and (1 in shape or shape == operands(node)[0].shape)


def _permuted(x: Value, steps: views.Permutation, last: Node) -> Value | None:
    y = reshaped(x, steps.shape)
    return y and reshaped(Transpose(perm=steps.order)(y), last.output.shape, last)


@rule(Pattern(Reshaping, "x"))
def drop_reshape_to_same_shape(at: Site, x: Value) -> Replacement:
    return x if same_shape(x, at.output) else None


@rule(Pattern(Transpose, Pattern(Transpose, "x", name="inner", shared=True)))
def merge_transposes(at: Site, x: Value, inner: Node) -> Replacement:
    first = op_of(inner)
    rank = len(at.op.perm or first.perm or shape_of(x) or ())
    if not rank or at.op.dst_format or first.dst_format:
        return None
    order = tuple(first.order(rank)[axis] for axis in at.op.order(rank))
    return x if order == tuple(range(rank)) else Transpose(perm=order)(x)


@rule(Pattern(Transpose), Pattern(Reshaping, Pattern((Reshaping, Transpose), shared=True)))
def shorten_layout_chain(at: Site) -> Replacement:
    tried, key = at.once(_tried_in_vain), _likeness(at.node)
    if key not in tried and (result := _shortened(at)):
        return result
    tried.add(key)
    return None


def _tried_in_vain() -> set[tuple[object, ...]]:
    return set()


def _likeness(node: Node | None) -> tuple[object, ...]:
    """Equal for chains that are alike, as those of a model's blocks are."""
    parts: list[object] = []
    for _ in range(_LONGEST_CHAIN):
        if node is None or not isinstance(node.op, _STEPS):
            break
        inputs, y = operands(node), node.output
        parts += node.op, y.type, y.use_count > 1, *[x.type for x in inputs]
        node = inputs[0].producer
    return tuple(parts)


def _shortened(at: Site) -> Value | None:
    for chain in _chains(at.node):
        transposes = [node for node in chain if isinstance(node.op, Transpose)]
        if len(chain) == 1 and not _may_move_nothing(at.node):
            continue
        x, shape = operands(chain[0])[0], at.output.shape
        if (view := at.once(_view_after, x.shape, *map(_turn, transposes))) is None:
            continue
        if len(view) <= 1:
            if result := reshaped(x, shape, at.node):
                return result
            continue
        # The nodes from the last shared value on go away. Data must not move more often than now.
        shared = [i + 1 for i, node in enumerate(chain[:-1]) if node.output.use_count > 1]
        gone = chain[max(shared, default=0) :]
        moves = sum(node in transposes for node in gone)
        for most in range(1, min(len(gone) + (moves > 1), 4)) if moves else ():
            for steps in at.once(views.permutations, view, x.shape, shape):
                if result := at.attempt(partial(_permuted, x, steps, at.node), most):
                    return result
    return None
