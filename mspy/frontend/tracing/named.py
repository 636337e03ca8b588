"""Operators by name: as functions, as MindSpore's primitives, and node by node."""

import difflib
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from mspy.formats.mindir.reads import emit, emit_declared, read_rule
from mspy.frontend.tracing.promotion import converted, promoted
from mspy.frontend.tracing.recording import Trace, as_array, current_trace, staged, tensor
from mspy.frontend.tracing.trace import finish
from mspy.frontend.tracing.tracer import Parameter, Traceable
from mspy.ir import DEFAULT_FORMAT, Dim, Graph, TensorType, Type, Value, symbol
from mspy.ir.dtypes import BOOL, FLOAT32, FLOATS, as_dtype
from mspy.primitives import terms
from mspy.primitives.composite import Derived
from mspy.primitives.contract.op import Op
from mspy.primitives.contract.registry import operator_named, operators
from mspy.primitives.control.sequence import SequenceConstruct
from mspy.primitives.control.tuples import Literal
from mspy.primitives.elementwise import Elementwise
from mspy.primitives.math.logic import Select
from mspy.primitives.tensor.graph_kernel import graph_kernel_form
from mspy.support.errors import UsageError

_SYNONYMS = {"keep_dims": "keepdims", "eps": "epsilon", "negative_slope": "alpha", "dim": "axis"}
_ALIKE = 0.8
_REQUIRED = inspect.Parameter.empty
_POSITIONAL = {
    "Conv2D": [
        "out_channel",
        "kernel_size",
        "mode",
        "pad_mode",
        "pad",
        "stride",
        "dilation",
        "group",
    ],
    "OneHot": ["axis"],
    "Gather": ["batch_dims"],
    "CumSum": ["exclusive", "reverse"],
    "ReduceSum": ["keep_dims", "skip_mode"],
    **{f"Reduce{kind}": ["keep_dims"] for kind in ("All", "Any", "Max", "Mean", "Min", "Prod")},
}


def _is_tensor(x: Any) -> bool:
    return isinstance(x, Traceable | np.ndarray | np.generic)


def _refs(inputs: Iterable[Any]) -> list[Any]:
    return [current_trace().ref(x) if isinstance(x, Parameter) else x for x in inputs]


def _operands(op: Op, inputs: Sequence[Any]) -> list[Any]:
    """Python numbers take the dtype of the data where they are data, and are int64 as settings."""
    if isinstance(op, Select):
        return [converted(inputs[0], BOOL), *promoted(*inputs[1:])]
    first = next((tensor(x).dtype for x in inputs if _is_tensor(x)), FLOAT32)

    def operand(x: Any) -> Any:
        if x is None or _is_tensor(x):
            return x if x is None else tensor(x)
        if isinstance(op, Elementwise):
            return converted(x, first)
        given = tensor(x)
        floating = given.dtype in FLOATS and given.size
        return converted(given, first if first in FLOATS else FLOAT32) if floating else given

    return list(map(operand, inputs))


def _structured(x: Any) -> Any:
    """An input of an operator that takes more than tensors."""
    if isinstance(x, list | tuple) and x and all(map(_is_tensor, x)):
        return SequenceConstruct()(*map(_structured, x))
    if x is None or isinstance(x, Value):
        return x
    return Literal.of(x)() if isinstance(x, str | np.dtype) else current_trace().lift(tensor(x))


def apply_declared(op: Op, inputs: Sequence[Any]) -> Any:
    """The operator's result, or a tuple of them."""
    if op.tensors_only:
        results = staged(op.multi, *_operands(op, inputs))
    else:
        results = staged(lambda: op.multi(*map(_structured, _refs(inputs))))
    return results[0] if len(results) == 1 else results


def _setting(value: Any) -> Any:
    is_scalar_type = isinstance(value, type) and issubclass(value, np.generic)
    return np.dtype(value) if is_scalar_type else value


def _configured(declared: type[Op], positional: Sequence[Any], named: Mapping[str, Any]) -> Op:
    if len(positional) > len(declared.defaults):
        raise UsageError(f"{declared.__name__} is given too many arguments")
    given = dict(zip(declared.defaults, positional, strict=False))
    for name, value in named.items():
        given[name if name in declared.defaults else _SYNONYMS.get(name, name)] = value
    for name, value in given.items():
        wants_dtype = "dtype" in declared.annotations.get(name, "").lower()
        given[name] = as_dtype(value) if wants_dtype and value is not None else value
    return declared(**given)


def as_function(declared: type[Op]) -> Callable[..., Any]:
    """The operator as a function of its inputs and then its attributes, by position or by name."""
    rule = declared.decompose if issubclass(declared, Derived) else declared.infer
    parameters = list(inspect.signature(rule).parameters.values())[1:]
    input_names = [p.name for p in parameters if p.kind == p.POSITIONAL_OR_KEYWORD]

    def function(*arguments: Any, **named: Any) -> Any:
        count = int(min(declared.arity[1], len(arguments)))
        inputs = list(arguments[:count])
        if declared.arity[1] == float("inf") and count == 1 and isinstance(inputs[0], list | tuple):
            inputs = list(inputs[0])
        if "axes" in input_names and "axis" in named and "axis" not in declared.defaults:
            named["axes"] = named.pop("axis")
        inputs += [named.pop(name, None) for name in input_names[len(inputs) :]]
        if "axes" in input_names and isinstance(inputs[at := input_names.index("axes")], int):
            inputs[at] = [inputs[at]]
        return apply_declared(_configured(declared, arguments[count:], named), inputs)

    function.__name__ = function.__qualname__ = declared.__name__
    function.__doc__ = declared.__doc__
    return function


def _emit(name: str, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> Any:
    """One primitive, on values. It is MindSpore's, unless only mspy's has one of the attributes."""
    inputs = list(map(_setting, inputs))
    attributes = {
        key: _lifted([value])[0] if isinstance(value, Traceable) else _setting(value)
        for key, value in attributes.items()
    }
    if (result := graph_kernel_form(name, inputs, attributes)) is not None:
        return result
    if name == "OneHot" and "depth" in attributes:
        return emit(name, [*inputs[:1], attributes["depth"], *inputs[1:]], attributes)
    declared, known = operators().get(name), read_rule(name)
    parameters = inspect.signature(known.rule).parameters.values() if known else ()
    theirs = {each.name: each.default for each in parameters}
    if declared and (not known or attributes.keys() & declared.defaults.keys() - theirs.keys()):
        _require_no_slip(name, attributes, declared.defaults)
        given = list(map(terms.loaded, inputs)) if declared.tensors_only else inputs
        return emit_declared(name, given, attributes)
    _require_no_slip(name, attributes, theirs)
    return _as_values(emit(name, inputs, attributes))


def _require_no_slip(name: str, given: Mapping[str, Any], defaults: Mapping[str, Any]) -> None:
    """MindSpore's primitives carry idle attributes. A misspelt one would be lost among those."""
    unset = [x for x, value in defaults.items() if x not in given and value is not _REQUIRED]
    for stray in given.keys() - defaults.keys():
        close = difflib.get_close_matches(stray.lower(), unset, cutoff=_ALIKE)
        meant = next((x for x in (_SYNONYMS.get(stray), *close) if x in unset), None)
        if meant and not _is_default(given[stray], defaults[meant]):
            raise UsageError(f"{name} has no attribute `{stray}`", hint=f"write `{meant}`")


def _is_default(value: Any, default: Any) -> bool:
    return all(x == default for x in terms.leaves(tuple(value) if type(value) is list else value))


def _as_values(term: Any) -> Any:
    """A read rule may give Python numbers, as Shape's does. They become a tensor."""
    if all(map(terms.is_number, terms.leaves(term))):
        return terms.tensor(term)
    return tuple(map(_as_values, term)) if isinstance(term, tuple) else term


def _setting_names(name: str) -> list[str]:
    """The attributes that a primitive takes by position, in MindSpore's order where it has one."""
    if name in _POSITIONAL or (known := read_rule(name)) is None:
        return _POSITIONAL.get(name) or list(operator_named(name).defaults)
    parameters = inspect.signature(known.rule).parameters.values()
    return [p.name for p in parameters if p.default is not p.empty]


def _lifted(inputs: Iterable[Any]) -> list[Any]:
    trace = current_trace()
    return [
        tuple(_lifted(x))
        if isinstance(x, list | tuple)
        else trace.lift(tensor(x))
        if _is_tensor(x)
        else x
        for x in _refs(inputs)
    ]


class Primitive:
    """As in MindSpore: `Primitive("ReduceSum", keep_dims=True)(x, 1)`."""

    def __init__(self, name: str, /, *settings: Any, **attributes: Any) -> None:
        names = _setting_names(name) if settings else []
        if len(settings) > len(names):
            raise UsageError(f"{name} is given too many attributes", hint="give them by name")
        self.name, self.attributes = name, dict(zip(names, settings, strict=False)) | attributes

    def __call__(self, *inputs: Any) -> Any:
        return staged(lambda: _emit(self.name, _lifted(inputs), self.attributes))

    def __repr__(self) -> str:
        return f"Primitive({self.name!r}, {self.attributes})"


def as_class(name: str) -> Callable[..., Any]:
    """`Name(**attributes)(*inputs)`, or `Name(*inputs, **attributes)` in one step."""

    def make(*arguments: Any, **attributes: Any) -> Any:
        first = arguments[0] if arguments else None
        if any(map(_is_tensor, [*arguments, *(first if isinstance(first, list | tuple) else ())])):
            return Primitive(name, **attributes)(*arguments)
        return Primitive(name, *arguments, **attributes)

    make.__name__ = make.__qualname__ = name
    return make


class GraphBuilder:
    """Builds a graph node by node, under MindSpore's primitive names. Values come typed."""

    def __init__(self, name: str = "main") -> None:
        self._trace = Trace(Graph(name))

    def input(
        self,
        name: str,
        dtype: Any,
        shape: Iterable[Dim | str] | None = None,
        format: str = DEFAULT_FORMAT,
    ) -> Value:
        """`dtype` may be a whole type. A string in `shape` names a symbolic dim."""
        if any(x.name == name for x in self._trace.graph.inputs):
            raise UsageError(f"two inputs are called `{name}`", hint="rename one of them")
        if not isinstance(dtype, Type):
            sizes = [symbol(dim) if isinstance(dim, str) else dim for dim in shape or ()]
            dtype = TensorType(as_dtype(dtype), None if shape is None else sizes, format)
        return self._trace.graph.add_input(name, dtype)

    def constant(self, data: Any, name: str = "") -> Value:
        return Value.of(as_array(data), name)

    def add(
        self, primitive: str, /, *inputs: Any, name: str | None = None, **attributes: Any
    ) -> Any:
        """The primitive's output, or a tuple of them.

        Inputs are values, arrays, parameters and plain data. Settings may be attributes, as in
        MindSpore 1.x, or trailing inputs, as in 2.x.
        """
        with self._trace as trace:
            trace.name = name
            return _emit(primitive, _lifted(inputs), attributes)

    def finish(self, *outputs: Value, **named: Value) -> Graph:
        if stray := [x for x in (*outputs, *named.values()) if not isinstance(x, Value)]:
            raise UsageError(
                f"the output {stray[0]!r} is not a value", hint="unpack a tuple with *"
            )
        names = ["output"] if len(outputs) == 1 else [f"output_{i}" for i in range(len(outputs))]
        finish(self._trace.graph, [*outputs, *named.values()], [*names, *named])
        return self._trace.graph
