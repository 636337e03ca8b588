"""MindSpore's primitives, each spelled out in mspy's own operators.

A spelling is a function whose parameters are the primitive's inputs, in the order of MindSpore 2.x.
What a call leaves out is taken from the attribute of the same name, which is how 1.x gives it.
"""

import functools
import importlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from mspy.ir import Value
from mspy.support.errors import ModelError, UnsupportedError, UsageError

_FAMILIES = (
    "elementwise", "shapes", "indexing", "reductions", "layers", "losses", "windows", "patches",
    "sequences", "effects", "graph_kernel",
)  # fmt: skip
_Rule = TypeVar("_Rule", bound=Callable[..., Any])


class Spelling(NamedTuple):
    rule: Callable[..., Any]
    writes: tuple[int, ...]
    """The inputs that it may write. The rule gets a `Target` for each."""
    loads: bool
    """Whether the rule gets tensors for its other refs, and no monads."""


_SPELLINGS: dict[str, Spelling] = {}


def spells(
    *names: str, writes: tuple[int, ...] = (), loads: bool = True
) -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        _SPELLINGS.update(dict.fromkeys(names, Spelling(rule, writes, loads)))
        return rule

    return register


@functools.cache
def spellings() -> Mapping[str, Spelling]:
    for family in _FAMILIES:
        importlib.import_module(f"{__name__}.{family}")
    return _SPELLINGS


def spelling(name: str) -> Spelling | None:
    """A view, such as `TransposeView`, gives what the primitive without that suffix does."""
    return spellings().get(name) or spellings().get(name.removesuffix("View"))


def emit(name: str, inputs: Sequence[Any], attributes: Mapping[str, Any] | None = None) -> Any:
    """Add the nodes for one primitive to the graph that is being built, and give its result.

    Inputs and results are terms: values, Python data, and tuples of those. A name that has no
    spelling is that of a declared operator, whose attributes may also come as trailing inputs.
    """
    from mspy.primitives.mindspore.terms import Target, is_monad, loaded, mapped

    def as_term(given: Any) -> Any:
        if isinstance(given, list):
            return tuple(map(as_term, given))
        if isinstance(given, np.ndarray | np.generic):
            return Value.of(np.asarray(given))
        return given

    known, terms = spelling(name), [mapped(x, as_term) for x in inputs]
    if known is None:
        return emit_declared(name, terms, attributes or {})
    if known.loads:
        terms = [
            (x if isinstance(x, Target) else Target(x)) if i in known.writes else mapped(x, loaded)
            for i, x in enumerate(terms)
            if not is_monad(x)
        ]
    code = known.rule.__code__
    if len(terms) > code.co_argcount and not code.co_flags & _VARIADIC:
        raise UnsupportedError(f"mspy knows it with {code.co_argcount} inputs, not {len(terms)}")
    named = code.co_varnames[
        min(len(terms), code.co_argcount) : code.co_argcount + code.co_kwonlyargcount
    ]
    options = {key: mapped(x, as_term) for key, x in (attributes or {}).items() if key in named}
    try:
        return known.rule(*terms, **options)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        # The inputs come from a file, and may be of any kind.
        raise ModelError(f"its inputs or attributes do not suit {name}: {error}") from None


_VARIADIC = 0x04  # The flag of a code object that takes *args.


def emit_declared(name: str, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> Any:
    from mspy.primitives.mindspore.terms import is_number, tensor
    from mspy.primitives.registry import operator_named
    from mspy.primitives.tuples import Literal

    declared = operator_named(name)
    count = int(min(declared.arity[1], len(inputs)))
    unset = [key for key in declared.defaults if key not in attributes]
    if len(inputs) - count > len(unset):
        raise UsageError(f"{name} takes at most {count + len(unset)} inputs")
    given = {key: x for key, x in attributes.items() if key in declared.defaults}
    op = declared(**given, **dict(zip(unset, inputs[count:], strict=False)))

    def operand(x: Any) -> Value | None:
        if x is None or isinstance(x, Value):
            return x
        return (
            tensor(x)
            if op.tensors_only and (is_number(x) or isinstance(x, tuple))
            else Literal.of(x)()
        )

    results = op.multi(*map(operand, inputs[:count]))
    return results[0] if len(results) == 1 else results
