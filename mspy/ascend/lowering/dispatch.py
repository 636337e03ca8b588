"""Finds the rule for an operator. One that has none is lowered as its decomposition."""

from collections.abc import Callable, Sequence
from typing import Any, Final, TypeAlias, TypeVar

from mspy import kernels as k
from mspy.ascend.graph import DeviceValue
from mspy.ascend.host import Declined
from mspy.ascend.lowering._walk import fetch, is_plannable, lower_by
from mspy.ascend.lowering.builder import Emitter
from mspy.ir import Operator, TensorType, Type, Value
from mspy.primitives.contract.op import DECLARED, Op
from mspy.primitives.decomposition import decomposition

# Takes the builder, the operator and its inputs, and gives its outputs, or the first of them.
Rule: TypeAlias = Callable[..., DeviceValue | Sequence[DeviceValue]]
R = TypeVar("R", bound=Rule)

_RULES: Final[dict[type, Rule]] = {}


def lowers(*operators: type[Operator]) -> Callable[[R], R]:
    """Register the rule of these operators, or of these families. It may raise `Declined`."""

    def register(rule: R) -> R:
        _RULES.update(dict.fromkeys(operators, rule))
        return rule

    return register


def namesake(op: Operator) -> Any:
    """The class of the kernel that has the operator's name."""
    return k.KERNELS[type(op).__name__]


def has_lowering(operator: type[Op]) -> bool:
    """Whether it has a rule or a decomposition. Some of its nodes may still go to the AI CPU."""
    return rule_of(operator) is not decomposed or operator.decompose is not Op.decompose


def rule_of(operator: type[Operator]) -> Rule:
    """An operator takes its family's rule, but not that of another operator that it extends."""
    own, *bases = operator.__mro__
    families = (base for base in bases if DECLARED.get(base.__name__) is not base)
    return next(filter(None, map(_RULES.get, (own, *families))), decomposed)


def decomposed(b: Emitter, op: Op, *inputs: DeviceValue | None) -> list[DeviceValue]:
    given = [x and _operand(x) for x in inputs]
    parts = decomposition(op, given, b.node.name)
    if parts is None or not all(is_plannable(y.type) for n in parts.nodes for y in n.outputs):
        raise Declined("mspy has no AI Core kernel for it")
    arguments = iter(parts.inputs)
    tensors = {
        operand if isinstance(operand, Value) else next(arguments): x
        for operand, x in zip(given, inputs, strict=True)
        if x
    }
    for part in parts.nodes:
        tensors |= lower_by(rule_of(type(part.op)), b, part, tensors)
    return [fetch(tensors, value) for value in parts.outputs]


def composite(b: Emitter, op: Op, *inputs: DeviceValue | None) -> list[DeviceValue]:
    """The decomposition as one kernel has it: float32 inside, and rounded once."""
    with b.widened():
        results = decomposed(b, op, *inputs)
    return [b.rounded(y) for y in results]


def _operand(x: DeviceValue) -> Value | Type:
    return TensorType(x.dtype, x.shape) if x.constant is None else Value.of(x.constant, x.name)
