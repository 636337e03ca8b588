"""Nodes that give back what they get."""

import math

import numpy as np

from mspy.ir import TensorType, Value, dims
from mspy.passes.rewriting import Constant, Pattern, Replacement, Site, rule
from mspy.passes.rules.facts import (
    fill_of,
    is_filled_with,
    items_of,
    may_be_float,
    only_first_output_used,
    operand,
    operands,
    same_shape,
    shape_of,
)
from mspy.passes.rules.zeros import sign_of_zero_matters
from mspy.primitives.math.arithmetic import Add, ClipByValue, Mul, Pow, RealDiv, Sub, Variadic
from mspy.primitives.math.cast import Cast, CastLike
from mspy.primitives.math.logic import LogicalAnd, LogicalNot, LogicalOr, LogicalXor, Select
from mspy.primitives.math.randomness import Dropout
from mspy.primitives.math.unary import Neg
from mspy.primitives.tensor.indexing import Gather
from mspy.primitives.tensor.shape import BroadcastTo, Identity, Tile
from mspy.primitives.tensor.slicing import Concat, Pad, Split, StridedSliceOnnx


@rule(Pattern(Identity, "x"))
def drop_identity(at: Site, x: Value) -> Replacement:
    return x


@rule(Pattern(Dropout, "x"))
def drop_dropout_outside_training(at: Site, x: Value) -> Replacement:
    training = operand(at.node, 2)
    idle = training is None or items_of(training) == (False,)
    return x if idle and only_first_output_used(at.node) else None


@rule(Pattern(Cast, "x"))
def drop_cast_to_same_dtype(at: Site, x: Value) -> Replacement:
    return x if isinstance(x.type, TensorType) and x.dtype == at.op.to else None


@rule(Pattern(CastLike, "x", "like"))
def name_the_dtype_of_cast_like(at: Site, x: Value, like: Value) -> Replacement:
    return at.op.decompose(x, like) if isinstance(like.type, TensorType) else None


@rule(Pattern((BroadcastTo, Tile), "x"))
def drop_expansion_to_same_shape(at: Site, x: Value) -> Replacement:
    return x if same_shape(x, at.output) else None


@rule(Pattern(StridedSliceOnnx, "x"))
def drop_whole_slice(at: Site, x: Value) -> Replacement:
    given = operand(at.node, 4)
    steps = items_of(given) if given else ()
    forward = steps is not None and all(dims.known_le(1, step) for step in steps)
    return x if forward and same_shape(x, at.output) else None


@rule(Pattern(Pad, "x", Constant("pads")))
def drop_empty_pad(at: Site, x: Value, pads: Value) -> Replacement:
    return x if is_filled_with(pads, 0) else None


@rule(Pattern(Gather, "x", Constant("indices")))
def drop_gather_of_everything(at: Site, x: Value, indices: Value) -> Replacement:
    order = indices.constant
    if order is None or order.ndim != 1 or not same_shape(x, at.output):
        return None
    return x if np.array_equal(order, np.arange(len(order))) else None


@rule(Pattern((Concat, Variadic, ClipByValue), "x"))
def drop_operator_with_one_operand(at: Site, x: Value) -> Replacement:
    clamps_infinity = isinstance(at.op, ClipByValue) and may_be_float(x)
    return x if len(operands(at.node)) == 1 and not clamps_infinity else None


@rule(Pattern(Split, "x"))
def drop_split_into_one(at: Site, x: Value) -> Replacement:
    return x if len(at.node.outputs) == 1 else None


@rule(Pattern(Concat))
def drop_empty_parts_of_concat(at: Site) -> Replacement:
    parts = [x for x in operands(at.node) if not (s := shape_of(x)) or s[at.op.axis] != 0]
    return at.op(*parts) if 0 < len(parts) < len(at.node.inputs) else None


def _keeps_minus_zero(at: Site, x: Value, other: Value) -> bool:
    """Adding 0.0, or taking away -0.0, turns -0.0 into 0.0."""
    if not may_be_float(other) or (fill := fill_of(other)) is None:
        return True
    return (math.copysign(1, fill.item()) > 0) == isinstance(at.op, Sub)


@rule(
    Pattern((Add, LogicalOr, LogicalXor), "x", "other", commutes=True),
    Pattern(Sub, "x", "other"),
    exact=_keeps_minus_zero,
)
def drop_adding_zero(at: Site, x: Value, other: Value) -> Replacement:
    if not is_filled_with(other, 0) or not same_shape(x, at.output):
        return None
    return x if _keeps_minus_zero(at, x, other) or not sign_of_zero_matters(at) else None


@rule(
    Pattern((Mul, LogicalAnd), "x", "other", commutes=True), Pattern((RealDiv, Pow), "x", "other")
)
def drop_scaling_by_one(at: Site, x: Value, other: Value) -> Replacement:
    return x if is_filled_with(other, 1) and same_shape(x, at.output) else None


@rule(Pattern(Select, "condition", "a", "b"))
def drop_decided_select(at: Site, condition: Value, a: Value, b: Value) -> Replacement:
    truth = np.True_ if a is b else fill_of(condition)
    if truth is None:
        return None
    chosen = a if truth else b
    return chosen if same_shape(chosen, at.output) else None


@rule(*(Pattern(kind, Pattern(kind, "x", shared=True)) for kind in (Neg, LogicalNot)))
def drop_double_negation(at: Site, x: Value) -> Replacement:
    return x
