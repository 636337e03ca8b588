"""What a traced function computes with: stand-ins for arrays, and mutable parameters."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from mspy.ir import Array, Dim, DType, Shape, TensorType, Value
from mspy.primitives.state import Cell
from mspy.support.errors import UnsupportedError, UsageError

if TYPE_CHECKING:
    from mspy.frontend.recording import Trace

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

    all, any = _method(np.all), _method(np.any)
    argmax, argmin, argsort = _method(np.argmax), _method(np.argmin), _method(np.argsort)
    astype, copy = _method(np.astype), _method(np.copy)
    clip, round = _method(np.clip), _method(np.round)
    cumprod, cumsum = _method(np.cumprod), _method(np.cumsum)
    diagonal, dot, trace = _method(np.diagonal), _method(np.dot), _method(np.trace)
    flatten, ravel, squeeze = _method(np.ravel), _method(np.ravel), _method(np.squeeze)
    max, min, prod, sum = _method(np.max), _method(np.min), _method(np.prod), _method(np.sum)
    mean, std, var = _method(np.mean), _method(np.std), _method(np.var)
    nonzero, repeat, take = _method(np.nonzero), _method(np.repeat), _method(np.take)
    swapaxes = _method(np.swapaxes)

    def reshape(self, *shape: Any, **options: Any) -> Any:
        return IMPLEMENTED[np.reshape](self, _varargs(shape), **options)

    def transpose(self, *axes: Any) -> Any:
        return IMPLEMENTED[np.transpose](self, _varargs(axes) if axes else None)

    def __getitem__(self, index: Any) -> Any:
        return IMPLEMENTED["getitem"](self, index)

    def __setitem__(self, index: Any, value: Any) -> None:
        self.overwrite(IMPLEMENTED["setitem"](self, index, value))

    def __len__(self) -> int:
        if not self.shape or not isinstance(self.shape[0], int):
            raise UnknownValue(f"{self.type} has no fixed length", hint="use `x.shape[0]`")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        (out, *_), name = options.pop("out", (None,)), ufunc.__name__
        if (name, method) in _REDUCTIONS:
            result = _REDUCTIONS[name, method](*inputs, **{"axis": 0, **options})
        elif method == "outer":
            result = ufunc(inputs[0][..., *[None] * np.ndim(inputs[1])], inputs[1], **options)
        else:
            suffix = "" if method == "__call__" else f".{method}"
            result = _call(name + suffix, None if suffix else ufunc, inputs, options)
        if isinstance(out, Traceable) and not out.weak:
            if not np.can_cast(result.dtype, out.dtype, "same_kind") or result.ndim != out.ndim:
                raise UsageError(f"{out.type} cannot take {result.type} in place", hint="use `=`")
            out.overwrite(result.astype(out.dtype))
            return out
        if out is not None and out is not inputs[0]:  # `array += tracer` only rebinds the name.
            raise UsageError(f"`out` of numpy.{name} is an array", hint="use the call's result")
        return result

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return _call(function.__name__, function, args, kwargs)


def _call(name: str, function: Any, args: Any, kwargs: Any) -> Any:
    if function not in IMPLEMENTED:
        raise UnsupportedError(
            f"numpy.{name} cannot be traced",
            hint="write it with mspy.ops, or make it an operator with mspy.ops.register",
        )
    return IMPLEMENTED[function](*args, **kwargs)


class Tracer(Traceable):
    """A value of the graph that is being recorded. No two tracers share memory."""

    def __init__(self, owner: Trace, value: Value, weak: bool = False) -> None:
        self.owner, self.value, self.weak = owner, value, weak

    @property
    def type(self) -> TensorType:  # type: ignore[override]
        return self.value.tensor

    def overwrite(self, value: Tracer) -> None:
        self.owner, self.value = value.owner, value.value

    def _known(self, wanted: str, hint: str) -> Any:
        if self.type.concrete is None or self.size != 1:
            raise UnknownValue(f"a traced {self.type} has no {wanted} until it runs", hint=hint)
        return self.type.concrete[0]

    def item(self) -> Any:
        return self._known("value", "keep it as a tensor, and use `astype` to convert it")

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
            hint="use np.stack for np.array([...]), and mspy.ops.take(array, i, 0) for array[i]",
        )

    def __repr__(self) -> str:
        return f"Tracer({self.value.type})"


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

    def __bool__(self) -> bool:
        return bool(IMPLEMENTED[np.asarray](self))

    def __repr__(self) -> str:
        return f"Parameter({self.name!r}, {self.type})"
