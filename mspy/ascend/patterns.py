"""The spelled-out functions that ATC makes one operator of, under ATC's own conditions.

These are narrower than those of `simplify`: a spelling that ATC would miss must stay spelled out.
"""

from collections.abc import Collection
from typing import Final, NamedTuple

import numpy as np

from mspy.ir import Graph, Node, Value
from mspy.ir.dtypes import FLOAT32, HALVES
from mspy.passes.folding import ConstantFolder, nested_graphs
from mspy.passes.rewriting import (
    Constant,
    Pattern,
    Replacement,
    Rule,
    Rules,
    Site,
    rewrite,
    rule,
    working_copy,
)
from mspy.passes.rules.facts import numbers_of, op_of, operand, same_shape, shape_of
from mspy.primitives.math.arithmetic import Add, Mul, Pow, RealDiv, Sub
from mspy.primitives.math.reduce import ReduceMean
from mspy.primitives.math.unary import Erf, Sqrt
from mspy.primitives.nn.activations import GeLU
from mspy.primitives.nn.normalization import LayerNorm


class Fusion(NamedTuple):
    """One of ATC's passes."""

    what: str
    confirmed: tuple[str, ...] = ()  # The families of chips for which it is known to run.


LAYER_NORM: Final = Fusion("a spelled-out LayerNorm", confirmed=("310P",))
GELU: Final = Fusion("a spelled-out GELU")
SQUARE: Final = Fusion("Pow 2 into Square")  # One node for one, so its lowering does it.
FUSIONS: Final = (LAYER_NORM, GELU, SQUARE)

_LARGEST_EPSILON: Final = float(np.float32(0.1))
_ROOT_OF_TWO, _ROOT_TOLERANCE = 1.41421, 1e-5


def _times(a: str | Constant | Pattern, b: str | Constant | Pattern) -> Pattern:
    return Pattern(Mul, a, b, commutes=True)


_CENTRED = Pattern(Sub, "x", Pattern(ReduceMean, "x", name="mean"), name="centre", shared=True)
_VARIANCE = Pattern(ReduceMean, Pattern(Pow, "centred", Constant(near=2)), name="variance")
_PADDED = Pattern(Add, _VARIANCE, Constant("epsilon", single=True), commutes=True)
_NORMALISED = Pattern(RealDiv, _CENTRED, Pattern(Sqrt, _PADDED))


def _layer_norm(
    at: Site,
    x: Value,
    mean: Node,
    centre: Node,
    centred: Value,
    variance: Node,
    epsilon: Value,
    gamma: Value | None = None,
    beta: Value | None = None,
) -> Replacement:
    count, (small,) = _trailing_axes(mean), numbers_of(epsilon) or (np.inf,)
    if centred is not centre.output or centred.use_count != 2 or not _fits(at, x):
        return None
    if not count or count != _trailing_axes(variance) or not 0 <= small <= _LARGEST_EPSILON:
        return None
    row = x.tensor.static_shape[-count:]
    if any(shape_of(vector) != row for vector in (gamma, beta) if vector):
        return None
    scale, bias = gamma or np.ones(row, x.dtype), beta or np.zeros(row, x.dtype)
    return LayerNorm(axis=-count, epsilon=small)(x, scale, bias)


def _trailing_axes(mean: Node) -> int:
    """How many axes a mean is taken over, or 0 unless they are the last ones and are kept."""
    shape, axes = shape_of(mean.inputs[0]), operand(mean, 1)
    if not shape or not op_of(mean).keepdims or (axes and numbers_of(axes) is None):
        return 0
    named = sorted(op_of(mean).axes(len(shape), numbers_of(axes)))
    return len(named) if named == list(range(len(shape) - len(named), len(shape))) else 0


def _fits(at: Site, x: Value) -> bool:
    floats = x.dtype == FLOAT32 or x.dtype in HALVES
    return floats and x.tensor.is_static and same_shape(x, at.output)


_CURVE = Pattern(Erf, Pattern(RealDiv, "x", Constant("root", single=True)))
_SHARE, _HALF = Pattern(Add, _CURVE, Constant(near=1), commutes=True), Constant(near=0.5)


@rule(
    _times(_times("x", _SHARE), _HALF),
    _times(_times("x", _HALF), _SHARE),
    _times(_times(_SHARE, _HALF), "x"),
)
def _gelu(at: Site, x: Value, root: Value) -> Replacement:
    (divisor,) = numbers_of(root) or (0,)
    fits = abs(divisor - _ROOT_OF_TWO) <= _ROOT_TOLERANCE and _fits(at, x)
    return GeLU(approximate="tanh")(x) if fits else None


# In order, each with an operator that the pattern cannot do without.
_RULES: Final = (
    (
        LAYER_NORM,
        Sqrt,
        Rule((Pattern(Add, _times(_NORMALISED, "gamma"), "beta", commutes=True),), _layer_norm),
    ),
    (LAYER_NORM, Sqrt, Rule((_NORMALISED,), _layer_norm)),
    (GELU, Erf, _gelu),
)


def fuse_patterns(graph: Graph, fusions: Collection[Fusion]) -> tuple[Graph, set[Fusion]]:
    """The graph with these fusions made, and those that found a pattern. It is left as it is.

    A fused node has its parts as its origins, so keep_dtype keeps it if it names any of them.
    """
    given, made = graph, set[Fusion]()
    for fusion, landmark, each in _RULES:
        if fusion in fusions and (before := _count(graph, landmark)):
            graph = working_copy(graph) if graph is given else graph
            rewrite(graph, Rules(each), ConstantFolder(graph, 0))
            if _count(graph, landmark) < before:
                made.add(fusion)
    return graph if made else given, made


def _count(graph: Graph, kind: type) -> int:
    holders = (each for each in nested_graphs(graph) if kind in map(type, each.distinct_ops))
    return sum(type(node.op) is kind for each in holders for node in each.nodes)
