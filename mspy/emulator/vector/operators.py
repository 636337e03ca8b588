"""What each elementwise operator computes, in float32 or int64, before its one rounding."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Final, TypeAlias

from mspy.emulator.vector.opcodes import Op
from mspy.emulator.vector.values import Term, Value, apply, as_float, constant
from mspy.tbe import Node

# Takes the node, then a value for each of its inputs.
Formula: TypeAlias = Callable[..., Value]


def _plain(op: Op, arity: int = 1) -> tuple[int, Formula]:
    return arity, lambda node, *args: apply(op, *args)


def _whole(op: Op) -> tuple[int, Formula]:
    return 1, lambda node, x: x if x.integer else apply(op, x)


def truth(x: Value) -> Value:
    return apply(Op.NOT_EQUAL, x, 0)


def _select(condition: Value, a: Term, b: Term) -> Value:
    return apply(Op.SELECT, condition, a, b)


def _is(value: Value, number: float) -> bool:
    """Whether the value is this constant, with its sign."""
    return value.op is Op.FILL and repr(float(value.number)) == repr(number)


def _maximum(x: Value, y: Term) -> Value:
    y = y if isinstance(y, Value) else constant(y)
    return apply(Op.RELU, x) if _is(y, 0.0) and not x.integer else apply(Op.MAX, x, y)


def _clip(x: Value, low: Term, high: Term) -> Value:
    return apply(Op.MIN, _maximum(x, low), high)


def _abs(x: Value) -> Value:
    return apply(Op.MAX, x, -x) if x.integer else apply(Op.ABS, x)


def _divide(node: Node, x: Value, y: Value) -> Value:
    if x.integer and y.integer:
        return apply(Op.INT_TRUNCATE_DIV, x, y)
    fraction, exponent = math.frexp(y.number)
    if y.op is Op.FILL and abs(fraction) == 0.5 and abs(exponent) < 100:
        return x * (1 / y.number)  # Exactly the same for a power of two, and quicker.
    return x / y


def _floor_divide(node: Node, x: Value, y: Value) -> Value:
    return apply(Op.INT_FLOOR_DIV, x, y) if x.integer and y.integer else apply(Op.FLOOR, x / y)


def _truncate_divide(node: Node, x: Value, y: Value) -> Value:
    quotient = _divide(node, x, y)
    if quotient.integer:
        return quotient
    return _select(quotient < 0, apply(Op.CEIL, quotient), apply(Op.FLOOR, quotient))


def _power(node: Node, x: Value, y: Value) -> Value:
    return x * x if _is(y, 2.0) else apply(Op.POW, x, y)


def _affine(node: Node, x: Value) -> Value:
    scale, shift = node.attr("scale", float, 1.0), node.attr("shift", float, 0.0)
    return x if (scale, shift) == (1, 0) else apply(Op.FMA, x, scale, shift)


def _log_of_base(node: Node) -> float:
    """A base of -1 stands for e."""
    if (base := node.attr("base", float, -1.0)) != -1 and (base <= 0 or base == 1):
        raise node.fault(f"{base} cannot be a base")
    return 1.0 if base == -1 else math.log(base)


def _scaled(x: Value, factor: float) -> Value:
    return x if factor == 1 else x * factor


def _gelu(node: Node, x: Value) -> Value:
    # (1 + tanh(u)) / 2 is sigmoid(2 u), which does not cancel for negative u.
    scale = 2 * math.sqrt(2 / math.pi)
    return x * apply(Op.SIGMOID, x * apply(Op.FMA, x * x, 0.044715 * scale, scale))


def _softplus(x: Value) -> Value:
    return apply(Op.RELU, x) + apply(Op.LOG1P, apply(Op.EXP, -_abs(as_float(x))))


def _elu(x: Value, alpha: float) -> Value:
    return _select(x > 0, x, apply(Op.EXPM1, x) * alpha)


def _hard_sigmoid(x: Value) -> Value:
    return _clip(x + 3.0, 0, 6) / 6


def _batch_norm(
    node: Node, x: Value, scale: Value, offset: Value, mean: Value, var: Value
) -> Value:
    return apply(
        Op.FMA, x - mean, scale / apply(Op.SQRT, var + node.attr("epsilon", float)), offset
    )


ANY_NUMBER: Final = -1

# By TBE type: the number of inputs, and the formula.
OPERATORS: Final[dict[str, tuple[int, Formula]]] = {
    "Cast": (1, lambda node, x: x),
    "ZerosLike": (1, lambda node, x: constant(0)),
    "OnesLike": (1, lambda node, x: constant(1)),
    # Arithmetic.
    "Add": _plain(Op.ADD, 2),
    "BiasAdd": _plain(Op.ADD, 2),
    "AddN": (ANY_NUMBER, lambda node, *terms: functools.reduce(operator.add, terms)),
    "Sub": _plain(Op.SUB, 2),
    "Mul": _plain(Op.MUL, 2),
    "FusedMulAdd": (3, lambda node, x, y, z: x * y + z),
    "RealDiv": (2, _divide),
    "Div": (2, _divide),
    "FloorDiv": (2, _floor_divide),
    "TruncateDiv": (2, _truncate_divide),
    "FloorMod": _plain(Op.FLOOR_MOD, 2),
    "TruncateMod": _plain(Op.TRUNCATE_MOD, 2),
    "Mod": _plain(Op.TRUNCATE_MOD, 2),
    "Pow": (2, _power),
    "Maximum": (2, lambda node, x, y: _maximum(x, y)),
    "Minimum": _plain(Op.MIN, 2),
    "ClipByValue": (3, lambda node, x, low, high: _clip(x, low, high)),
    "SquaredDifference": (2, lambda node, x, y: (difference := x - y) * difference),
    "Neg": (1, lambda node, x: -x),
    "Abs": (1, lambda node, x: _abs(x)),
    "Sign": _plain(Op.SIGN),
    "Floor": _whole(Op.FLOOR),
    "Ceil": _whole(Op.CEIL),
    "Round": _whole(Op.RINT),
    "Rint": _whole(Op.RINT),
    "Square": (1, lambda node, x: x * x),
    "Sqrt": _plain(Op.SQRT),
    "Rsqrt": (1, lambda node, x: constant(1.0) / apply(Op.SQRT, x)),
    "Reciprocal": (1, lambda node, x: constant(1.0) / x),
    # Transcendental functions.
    "Exp": (1, lambda node, x: apply(Op.EXP, _scaled(_affine(node, x), _log_of_base(node)))),
    "Log": (1, lambda node, x: _scaled(apply(Op.LOG, _affine(node, x)), 1 / _log_of_base(node))),
    "Expm1": _plain(Op.EXPM1),
    "Log1p": _plain(Op.LOG1P),
    "Erf": _plain(Op.ERF),
    "Erfc": _plain(Op.ERFC),
    "Sin": _plain(Op.SIN),
    "Cos": _plain(Op.COS),
    "Tan": _plain(Op.TAN),
    "Asin": _plain(Op.ASIN),
    "ACos": _plain(Op.ACOS),
    "Atan": (1, lambda node, x: apply(Op.ATAN2, x, 1.0)),
    "Atan2": _plain(Op.ATAN2, 2),
    "Sinh": _plain(Op.SINH),
    "Cosh": _plain(Op.COSH),
    "Tanh": _plain(Op.TANH),
    "Asinh": _plain(Op.ASINH),
    "Acosh": _plain(Op.ACOSH),
    "Atanh": _plain(Op.ATANH),
    # Activations.
    "Relu": (1, lambda node, x: _maximum(x, 0)),
    "Relu6": (1, lambda node, x: _clip(x, 0, 6)),
    "PRelu": (2, lambda node, x, slope: _select(x < 0, x * slope, x)),
    "LeakyRelu": (
        1,
        lambda node, x: _select(x < 0, x * node.attr("negative_slope", float, 0.0), x),
    ),
    "Elu": (1, lambda node, x: _elu(x, node.attr("alpha", float, 1.0))),
    "Selu": (1, lambda node, x: _elu(x, 1.6732632423543772) * 1.0507009873554805),
    "Sigmoid": _plain(Op.SIGMOID),
    "HSigmoid": (1, lambda node, x: _hard_sigmoid(x)),
    "HSwish": (1, lambda node, x: x * _hard_sigmoid(x)),
    "Gelu": (1, _gelu),
    "FastGelu": (1, lambda node, x: x * apply(Op.SIGMOID, x * 1.702)),
    "Softplus": (1, lambda node, x: _softplus(x)),
    "Softsign": (1, lambda node, x: x / (_abs(x) + 1.0)),
    "Mish": (1, lambda node, x: x * apply(Op.TANH, _softplus(x))),
    "BNInfer": (5, _batch_norm),
    # Comparisons and logic.
    "Equal": _plain(Op.EQUAL, 2),
    "NotEqual": _plain(Op.NOT_EQUAL, 2),
    "Less": _plain(Op.LESS, 2),
    "LessEqual": _plain(Op.LESS_EQUAL, 2),
    "Greater": (2, lambda node, x, y: x > y),
    "GreaterEqual": (2, lambda node, x, y: apply(Op.LESS_EQUAL, y, x)),
    "IsNan": (1, lambda node, x: apply(Op.NOT_EQUAL, x, x)),
    "IsInf": (1, lambda node, x: apply(Op.EQUAL, _abs(x), math.inf)),
    "IsFinite": (1, lambda node, x: _abs(x) < math.inf),
    "Select": _plain(Op.SELECT, 3),
    "LogicalNot": (1, lambda node, x: apply(Op.EQUAL, x, 0)),
    "LogicalAnd": (2, lambda node, x, y: truth(x) * truth(y)),
    "LogicalOr": (2, lambda node, x, y: apply(Op.MAX, truth(x), truth(y))),
    "LogicalXor": (2, lambda node, x, y: apply(Op.NOT_EQUAL, truth(x), truth(y))),
    "BitwiseAnd": _plain(Op.INT_AND, 2),
    "BitwiseOr": _plain(Op.INT_OR, 2),
    "BitwiseXor": _plain(Op.INT_XOR, 2),
    "Invert": (1, lambda node, x: apply(Op.INT_XOR, x, -1)),
}

# Their inputs after the first are vectors along its channel axis.
PER_CHANNEL: Final = frozenset({"BiasAdd", "PRelu", "BNInfer"})
