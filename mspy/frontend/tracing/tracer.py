"""What a traced function computes with: stand-ins for arrays, and mutable parameters."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from mspy.frontend.tracing.views import VIEWING, TracedView
from mspy.ir import Array, Dim, DType, Shape, TensorType, Value
from mspy.primitives.control.state import Cell
from mspy.support.errors import UnsupportedError, UsageError

if TYPE_CHECKING:
    from mspy.frontend.tracing.recording import Trace

# What stands in for each NumPy function, ufunc and indexing operator. Filled by `implements`.
IMPLEMENTED: dict[Any, Callable[..., Any]] = {}
_REDUCTIONS: dict[tuple[str, str], Callable[..., Any]] = {
    ("add", "reduce"): np.sum,
    ("multiply", "reduce"): np.prod,
    ("maximum", "reduce"): np.max,
    ("minimum", "reduce"): np.min,
    ("logical_or", "reduce"): np.any,
    ("logical_and", "reduce"): np.all,
    ("add", "accumulate"): np.cumsum,
    ("multiply", "accumulate"): np.cumprod,
}
_METHODS = (
    "all any argmax argmin argpartition argsort astype choose clip copy cumprod cumsum diagonal "
    "dot max mean min nonzero prod ravel repeat round searchsorted squeeze std sum swapaxes take "
    "trace var"
)
_MAKE_A_TRACER = "make that array with mspy.ops.zeros, or with np.zeros_like of a tracer"
_unnamed = itertools.count()


class UnknownValue(UsageError, TypeError):
    """Python or NumPy asked for the elements of a tracer."""


def _method(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: function(self, *args, **kwargs)


def _varargs(arguments: tuple[Any, ...]) -> Any:
    listed = len(arguments) == 1 and (arguments[0] is None or np.iterable(arguments[0]))
    return arguments[0] if listed else arguments


class Traceable(np.lib.mixins.NDArrayOperatorsMixin):
    """The interface of an array. Operators and methods go by way of NumPy's own functions."""

    type: TensorType
    # True where it stands for a Python number, whose dtype gives way to an array's.
    weak = False

    def overwrite(self, value: Any) -> None:
        raise NotImplementedError

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def ndim(self) -> int:
        return self.type.rank

    @property
    def size(self) -> Dim:
        return self.type.size

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> Dim:
        return self.size * self.itemsize

    T = property(_method(np.transpose))
    mT = property(_method(np.matrix_transpose))

    real, imag, flat = (property(_method(f)) for f in (np.real, np.imag, np.ravel))
    conj = conjugate = _method(np.conjugate)

    def reshape(self, *shape: Any, **options: Any) -> Any:
        return _call(np.reshape, (self, _varargs(shape)), options)

    def transpose(self, *axes: Any) -> Any:
        return _call(np.transpose, (self, _varargs(axes) if axes else None), {})

    def flatten(self, order: str = "C") -> Any:
        return IMPLEMENTED[np.ravel](self, order)

    def compress(self, condition: Any, axis: int | None = None) -> Any:
        return IMPLEMENTED[np.compress](condition, self, axis)

    def view(self, dtype: Any = None) -> Any:
        return self[...] if dtype is None else IMPLEMENTED["bitcast"](self, dtype)

    def fill(self, value: Any) -> None:
        self[...] = value

    def sort(self, *args: Any, **kwargs: Any) -> None:
        self.overwrite(IMPLEMENTED[np.sort](self, *args, **kwargs))

    def __round__(self, ndigits: int | None = None) -> Any:
        rounded = IMPLEMENTED[np.round](self, ndigits or 0)
        return rounded.astype(int) if ndigits is None else rounded

    def __getitem__(self, index: Any) -> Any:
        return _call("getitem", (self, index), {})

    def __setitem__(self, index: Any, value: Any) -> None:
        window = value.window if isinstance(value, Tracer) else None
        if window is None or not window.is_item(self, index):  # `x[i] += 1` has written already.
            self.overwrite(IMPLEMENTED["setitem"](self, index, value))

    def __len__(self) -> int:
        if not self.shape or not isinstance(self.shape[0], int):
            raise UnknownValue(f"{self.type} has no fixed length", hint="use `x.shape[0]`")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        (out, *_), name = options.pop("out", (None,)), ufunc.__name__
        if method == "__call__":
            where = options.pop("where", True)
            result = _call(ufunc, inputs, options)
            if where is not True and out is not None:
                result = np.where(where, result, out)
        elif method == "outer":
            result = ufunc(inputs[0][..., *[None] * np.ndim(inputs[1])], inputs[1], **options)
        elif (name, method) in _REDUCTIONS:
            result = _REDUCTIONS[name, method](*inputs, **{"axis": 0, **options})
        else:
            result = _call(f"{name}.{method}", inputs, options)
        if out is not inputs[0] or isinstance(out, Parameter):
            return _stored(result, out)
        # `y += x` only rebinds the name where y is a scalar, or an array that cannot hold a tracer.
        if not out.ndim:
            return result
        if isinstance(out, Tracer):
            return _stored(result, out)
        if isinstance(result, Tracer):
            result.owner.outdate(out)
        return _fitted(result, out)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        out = kwargs.pop("out", None)
        return _stored(_call(function, args, kwargs), out)


for _name in _METHODS.split():
    setattr(Traceable, _name, _method(getattr(np, _name)))


def _call(function: Any, args: Any, kwargs: Any) -> Any:
    if function not in IMPLEMENTED:
        home = getattr(function, "__module__", None) or "numpy"
        raise UnsupportedError(
            f"{home}.{getattr(function, '__name__', function)} cannot be traced",
            hint="write it with mspy.ops, or make it an operator with mspy.ops.register",
        )
    stand_in = IMPLEMENTED[function]
    result = stand_in(*args, **kwargs)
    if type(result) is not Tracer:
        return result
    result = result.detached()  # A stand-in may have made views of its own.
    if function in VIEWING and args and isinstance(args[0], Tracer) and result.ndim:
        result.window = TracedView.of(args[0], function, stand_in, args[1:], kwargs)
    return result


def _fitted(result: Any, out: Any) -> Any:
    if not np.can_cast(result.dtype, out.dtype, "same_kind"):
        raise UsageError(f"{out.dtype} cannot take {result.dtype} in place", hint="use `=`")
    return np.broadcast_to(result.astype(out.dtype), out.shape)


def _stored(result: Any, out: Any) -> Any:
    if out is None:
        return result
    writable(out).overwrite(_fitted(result, out))
    return out


def writable(x: Any) -> Traceable:
    if not isinstance(x, Traceable):
        raise UsageError("a NumPy array cannot hold traced values", hint=_MAKE_A_TRACER)
    return x


class Tracer(Traceable):
    """A value of the graph that is being recorded. Writing to it swaps the value for a new one."""

    def __init__(self, owner: Trace, value: Value, weak: bool = False) -> None:
        self.held, self.weak = (owner, value), weak
        self.window: TracedView | None = None

    def current(self) -> tuple[Trace, Value]:
        if self.window is not None and self.window.is_stale:
            self.held = self.window.read().held
        return self.held

    @property
    def owner(self) -> Trace:
        return self.current()[0]

    @property
    def value(self) -> Value:
        return self.current()[1]

    @property
    def type(self) -> TensorType:  # type: ignore[override]
        return self.held[1].tensor  # A write never changes it.

    def detached(self, memo: Any = None) -> Tracer:
        """The same value, which writes to this tracer or to its views no longer reach."""
        return Tracer(*self.current(), self.weak)

    __copy__ = __deepcopy__ = detached

    def overwrite(self, value: Tracer) -> None:
        self.held = value.current()
        if self.window is not None:
            self.window.write(value)

    def _known(self, wanted: str, hint: str) -> Any:
        known = self.value.tensor.concrete
        if known is None or self.size != 1:
            raise UnknownValue(f"a traced {self.type} has no {wanted} until it runs", hint=hint)
        return known[0]

    def item(self) -> Any:
        hint = "keep it as a tensor, and use NumPy's functions on it in place of Python's"
        return self._known("value", f"{hint}; to store it in an array, {_MAKE_A_TRACER}")

    def tolist(self) -> Any:
        return [row.tolist() for row in self] if self.ndim else self.item()

    def __contains__(self, element: Any) -> bool:
        return bool(np.any(self == element))

    def __bool__(self) -> bool:
        hint = "use mspy.ops.cond for `if`, mspy.ops.while_loop for `while`, or np.where"
        return bool(self._known("truth value", hint))

    def __index__(self) -> int:
        hint = "use mspy.ops.take to index an array, or mspy.ops.fori_loop to count"
        return int(self._known("value", hint).__index__())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        raise UnknownValue(
            f"a traced {self.type} cannot become a NumPy array",
            hint="use np.stack for np.array([...]), and mspy.ops where NumPy meets the tracer only "
            "as an index, a size or a list's member: ops.take(array, i, 0), ops.full(3, x)",
        )

    def __repr__(self) -> str:
        return f"Tracer({self.value.type})"


class ParameterSlice(Tracer):
    """One sample's part of a mapped parameter. vmap stores what it holds at the end."""

    def assign(self, value: Any) -> None:
        IMPLEMENTED["assign"](self, value)


class Parameter(Traceable):
    """An array that traced graphs read when they run, and may write with `mspy.ops.assign`."""

    def __init__(self, value: Any, name: str | None = None, requires_grad: bool = True) -> None:
        self.cell = Cell(name or f"parameter_{next(_unnamed)}", np.asarray(value), requires_grad)
        self.type = TensorType(self.cell.array.dtype, self.cell.array.shape)

    @property
    def name(self) -> str:
        return self.cell.name

    @property
    def value(self) -> Array:
        """What it holds now."""
        return self.cell.array

    def assign(self, value: Any) -> None:
        IMPLEMENTED["assign"](self, value)

    overwrite = assign

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return np.array(IMPLEMENTED[np.asarray](self), dtype, copy=copy)

    def __float__(self) -> float:
        return float(IMPLEMENTED[np.asarray](self))

    def __bool__(self) -> bool:
        return bool(IMPLEMENTED[np.asarray](self))

    def __repr__(self) -> str:
        return f"Parameter({self.name!r}, {self.type})"
