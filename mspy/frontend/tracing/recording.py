"""Where operators go: into the graph that is being traced or, outside a trace, to their kernels."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from typing import Any, Self, TypeAlias, TypeVar

import numpy as np

from mspy.frontend.tracing.tracer import IMPLEMENTED, Parameter, Traceable, Tracer
from mspy.ir import Array, Expr, Graph, Operator, TensorType, Value, run_node
from mspy.ir.dtypes import NATIVE
from mspy.primitives.builder import Builder
from mspy.primitives.contract.build import Operand, current_builder
from mspy.primitives.contract.op import Op
from mspy.primitives.contract.subgraphs import Captures
from mspy.primitives.control import state
from mspy.support.errors import UnsupportedError, UsageError

Tensor: TypeAlias = Any  # A tracer in a trace, an array outside one.
Function = TypeVar("Function", bound=Callable[..., Any])

# Keywords of NumPy's that say how an array is stored or checked, and not what it holds.
_MEMORY_OPTIONS = {"casting", "copy", "device", "like", "order", "overwrite_input", "subok"}
_ARRAY_NAMES = {"a", "arr", "array", "ary", "tup"}  # What NumPy calls a first argument.

_active: ContextVar[Trace | None] = ContextVar("trace", default=None)
active_trace = _active.get


class Trace(Builder):
    """Records one graph. What a subgraph reads from its `parent` becomes a trailing input."""

    def __init__(self, graph: Graph, parent: Trace | None = None) -> None:
        super().__init__(graph)
        self.parent = parent
        self.captures = Captures(graph)
        self._constants: dict[int, Value] = {}
        self._refs: dict[state.Cell, Value] = {}
        self._entries: list[Any] = []
        # By id, the caller's arrays and their copies, which later writes to them do not reach.
        self.snapshots: dict[int, tuple[Array, Array]] = {}
        # By the id of their memory's owner, the arrays that `+=` could not put a tracer into.
        self._outdated: dict[int, list[Array]] = {}
        if parent is not None:
            self._name_counts, self.snapshots = parent._name_counts, parent.snapshots
            self._outdated = parent._outdated

    def __enter__(self) -> Self:
        self._entries.append(_active.set(self))
        return super().__enter__()

    def __exit__(self, *_: object) -> None:
        _active.reset(self._entries.pop())
        super().__exit__()

    def wrap(self, value: Value) -> Tensor:
        return Tracer(self, value)

    def lift(self, operand: Any, near: Sequence[Value] = ()) -> Value:
        if isinstance(operand, Tracer):
            if operand.owner is self:
                return operand.value
            if self.parent is None:
                raise UsageError(
                    f"{operand} is used outside the function that made it",
                    hint="return it from that function instead of storing it elsewhere",
                )
            return self.capture(self.parent.lift(operand))
        if isinstance(operand, Parameter):
            return state.Load()(self.ref(operand))
        if isinstance(operand, np.ndarray):
            if any(np.shares_memory(operand, x) for x in self._outdated.get(_owner(operand), ())):
                raise UsageError(
                    "an array is read after a traced value was put into it under another name",
                    hint="start from `ops.asarray(array)`, or write `y = y + x` to keep it",
                )
            operand = self._frozen(operand)
            if id(operand) not in self._constants:
                self._constants[id(operand)] = Value.of(operand)
            return self._constants[id(operand)]
        try:
            return super().lift(operand, near)
        except UnsupportedError:  # No tensor here has the symbolic dim, but one outside may.
            if self.parent is None:
                raise
            with self.parent:
                return self.capture(self.parent.lift(operand))

    def outdate(self, array: Array) -> None:
        self._outdated.setdefault(_owner(array), []).append(array)

    def _frozen(self, array: Array) -> Array:
        if not array.flags.writeable:
            return array
        _, copy = self.snapshots.get(id(array), (None, None))
        if copy is None or not same_bits(array, copy):
            copy = array.copy("K")
            copy.flags.writeable = False
            self.snapshots[id(array)] = array, copy
        return copy

    def capture(self, outer: Value) -> Value:
        return self.captures.of(outer) if outer.constant is None else self.lift(outer.constant)

    def ref(self, parameter: Parameter) -> Value:
        if self.parent is not None:
            return self.capture(self.parent.ref(parameter))
        if parameter.cell not in self._refs:
            if any(cell.name == parameter.name for cell in self._refs):
                raise UsageError(
                    f"two parameters are called `{parameter.name}`", hint="rename one of them"
                )
            (self._refs[parameter.cell],) = self.emit(state.Parameter(cell=parameter.cell), ())
        return self._refs[parameter.cell]


class _Eager(Trace):
    """Runs each node as it is added."""

    def __init__(self) -> None:
        super().__init__(Graph())
        self._results: dict[Value, Any] = {}

    def __enter__(self) -> Self:
        return Builder.__enter__(self)

    def __exit__(self, *_: object) -> None:
        Builder.__exit__(self)

    def _frozen(self, array: Array) -> Array:
        return array

    def _result(self, value: Value | None) -> Any:
        return None if value is None else self._results.get(value, value.constant)

    def emit(self, op: Operator, operands: Iterable[Operand]) -> tuple[Value, ...]:
        outputs, node = super().emit(op, operands), self.added[-1]
        with np.errstate(all="ignore"):
            results = run_node(node, list(map(self._result, node.inputs)))
        for value, result in zip(outputs, results, strict=False):
            self._results[value] = result
            if isinstance(result, np.ndarray) and isinstance(value.type, TensorType):
                value.type = TensorType.of(result).with_format(value.type.format)
        return outputs

    def wrap(self, value: Value) -> Tensor:
        result = self._result(value)
        return result.array if isinstance(result, state.Cell) else result


def _owner(array: Array) -> int:
    return id(array if array.base is None else array.base)


def same_bits(a: Array, b: Array) -> bool:
    bits = np.dtype(f"u{a.itemsize}") if a.dtype.kind in "fV" and a.itemsize <= 8 else a.dtype
    return a.dtype == b.dtype and np.array_equal(a.view(bits), b.view(bits))


def current_trace() -> Trace:
    """What takes the nodes, inside `staged` or a traced function."""
    builder = current_builder()
    assert isinstance(builder, Trace)
    return builder


def staged(build: Callable[..., Any], *operands: Any) -> Any:
    """Call `build`, which emits nodes, with values in place of the tensors among `operands`."""
    with active_trace() or _Eager() as trace:

        def lifted(x: Any) -> Any:
            if type(x) in (list, tuple):
                return type(x)(map(lifted, x))
            return trace.lift(x) if isinstance(x, Traceable | np.ndarray) else x

        def wrapped(y: Any) -> Any:
            if type(y) in (list, tuple):
                return type(y)(map(wrapped, y))
            return trace.wrap(y) if isinstance(y, Value) else y

        return wrapped(build(*map(lifted, operands)))


def bind(op: Op, *operands: Any) -> Tensor:
    """Apply an operator. Ints and symbolic dims, alone or listed, stand for int64 tensors."""
    return staged(op, *operands)


def as_array(x: Any) -> Array:
    """Plain data as an array that a graph can hold."""
    array = np.asarray(x)
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    if array.dtype not in NATIVE and array.dtype.kind != "V" and not isinstance(x, np.ndarray):
        raise UsageError(f"a {type(x).__name__} is not an array of numbers", hint="pass an array")
    return array


def tensor(x: Any) -> Tensor:
    """Whatever NumPy takes for an array, or a parameter, or a symbolic dim, as a tensor."""
    if isinstance(x, Tracer):
        return x
    if isinstance(x, Parameter):
        return staged(lambda value: value, x)
    if isinstance(x, Expr):
        return weakened(staged(lambda: current_trace().lift(x)))
    if isinstance(x, list | tuple) and _holds_tracers(x):
        return IMPLEMENTED[np.stack](x)
    return as_array(x)


def _dim_as_tensor(dim: Expr) -> Tensor:
    return None if active_trace() is None else tensor(dim)


Expr.as_tensor = _dim_as_tensor  # type: ignore[method-assign, assignment]


def _holds_tracers(x: Any) -> bool:
    if isinstance(x, list | tuple):
        return any(map(_holds_tracers, x))
    return isinstance(x, Traceable | Expr)


def weakened(x: Tensor, weak: bool = True) -> Tensor:
    return Tracer(*x.current(), weak) if isinstance(x, Tracer) else x


def implements(*originals: Any) -> Callable[[Function], Function]:
    """Makes a function the stand-in for NumPy's. Arguments that it lacks give a clear error."""

    def register(function: Function) -> Function:
        code = function.__code__
        idle = _MEMORY_OPTIONS - set(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])

        @functools.wraps(function)
        def checked(*args: Any, **kwargs: Any) -> Any:
            if not args and (first := _ARRAY_NAMES & kwargs.keys()) and "b" not in kwargs:
                args = (kwargs.pop(first.pop()),)
            for name in idle & kwargs.keys():
                del kwargs[name]
            try:
                return function(*args, **kwargs)
            except TypeError as error:
                _require_fit(function, args, kwargs)
                # Some functions pass their keywords on. Any other TypeError is a fault of ours.
                if not any(f"unexpected keyword argument '{key}'" in str(error) for key in kwargs):
                    raise
                raise UnsupportedError(f"`{function.__name__}` cannot be traced: {error}") from None

        IMPLEMENTED.update(dict.fromkeys(originals, checked))
        return function

    return register


def _require_fit(function: Callable[..., Any], args: Any, kwargs: Any) -> None:
    signature = inspect.signature(function)
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        raise UnsupportedError(
            f"`{function.__name__}` cannot be traced with these arguments: {error}",
            hint=f"it takes {', '.join(signature.parameters)}",
        ) from None
