"""NumPy's indexing: ints, slices, None, Ellipsis, integer arrays and masks."""

from typing import Any

import numpy as np

from mspy.frontend import shaping
from mspy.frontend.promotion import converted
from mspy.frontend.recording import Tensor, bind, implements, tensor
from mspy.frontend.shaping import END
from mspy.frontend.tracer import Traceable
from mspy.frontend.ufuncs import clip, where
from mspy.ir import Dim, Expr, dims
from mspy.ir.dtypes import BOOL, INT32, INT64, INTEGERS
from mspy.primitives._shapes import axis_index
from mspy.primitives.indexing import Gather, GatherD, GatherNd, NonZero, TensorScatterUpdate
from mspy.primitives.slicing import StridedSliceOnnx
from mspy.support.errors import UsageError

_WHOLE = slice(None)


class BadIndex(UsageError, IndexError):
    pass


@implements(np.nonzero)
def nonzero(x: Any) -> tuple[Tensor, ...]:
    return shaping.unstack(bind(NonZero(), tensor(x)))


def _as_index(entry: Any) -> Any:
    if entry is None or entry is Ellipsis or isinstance(entry, slice):
        return entry
    index = np.zeros(0, INT64) if isinstance(entry, list) and not entry else tensor(entry)
    if index.dtype not in INTEGERS and (index.dtype != BOOL or not index.ndim):
        raise BadIndex(f"an index is {index.dtype}", hint="use integers, slices or a mask")
    return index


def _is_tensor(entry: Any) -> bool:
    return isinstance(entry, Traceable | np.ndarray)


def _positions(index: Tensor, length: Dim) -> Tensor:
    """Indices for Gather, checked now if they are known."""
    if isinstance(index, np.ndarray) and isinstance(length, int) and index.size:
        for extreme in int(index.min()), int(index.max()):
            if not -length <= extreme < length:
                raise BadIndex(f"index {extreme} is out of range for an axis of size {length}")
    return index if index.dtype in (INT32, INT64) else converted(index, INT64)


def _per_axis(x: Tensor, entries: list[Any]) -> list[Any]:
    """One entry for each axis, old or new: Ellipsis is spelt out, and masks become positions."""
    spans = (
        entry.ndim if _is_tensor(entry) and entry.dtype == BOOL else 1
        for entry in entries
        if entry is not None and entry is not Ellipsis
    )
    spare, dots = x.ndim - sum(spans), sum(entry is Ellipsis for entry in entries)
    if spare < 0 or dots > 1:
        raise BadIndex(f"there are too many indices for the shape {list(x.shape)}")
    spelt: list[Any] = []
    for entry in entries if dots else [*entries, Ellipsis]:
        axis = sum(earlier is not None for earlier in spelt)
        if entry is Ellipsis:
            spelt += [_WHOLE] * spare
        elif not _is_tensor(entry):
            spelt.append(entry)
        elif entry.dtype != BOOL:
            spelt.append(_positions(entry, x.shape[axis]))
        elif any(map(dims.known_unequal, entry.shape, x.shape[axis:])):
            raise BadIndex(f"a mask of {list(entry.shape)} does not fit {list(x.shape)}")
        else:
            spelt += np.nonzero(entry)
    return spelt


def _apply_slices(x: Tensor, entries: list[Any]) -> Tensor:
    rows = []
    for axis, entry in enumerate(entries):
        if isinstance(entry, slice) and any(
            bound is not None for bound in (entry.start, entry.stop, entry.step)
        ):
            step = 1 if entry.step is None else entry.step.__index__()
            first, last = (0, END) if step > 0 else (-1, -END)
            start = first if entry.start is None else entry.start
            if isinstance(start, int) and step < 0 and dims.known_less(start, -x.shape[axis]):
                start, last, entry = 0, 0, slice(0)  # ONNX would clamp it to the first element.
            rows.append((start, last if entry.stop is None else entry.stop, axis, step))
    return bind(StridedSliceOnnx(), x, *map(_vector, zip(*rows, strict=True))) if rows else x


def _vector(bounds: tuple[Any, ...]) -> Any:
    if any(isinstance(bound, Traceable) for bound in bounds):
        return shaping.stack([converted(bound, INT64) for bound in bounds])
    return [b if isinstance(b, Expr) else max(-END, min(b.__index__(), END)) for b in bounds]


@implements("getitem")
def getitem(x: Any, index: Any) -> Tensor:
    x = shaping.asarray(x)
    given = list(map(_as_index, index if isinstance(index, tuple) else [index]))
    entries = _per_axis(x, given)
    x = shaping.expand_dims(x, [axis for axis, entry in enumerate(entries) if entry is None])
    x = _apply_slices(x, entries)
    picks = {axis: entry for axis, entry in enumerate(entries) if _is_tensor(entry)}
    scalars = [axis for axis, entry in picks.items() if not entry.ndim]
    for axis in reversed(scalars):
        x = bind(Gather(axis=axis), x, picks[axis])
    arrays = {a - sum(s < a for s in scalars): entry for a, entry in picks.items() if entry.ndim}
    if not arrays:
        return x
    # The arrays' dims take their place if nothing stands between them, and else go in front.
    places = [at for at, entry in enumerate(given) if _is_tensor(entry)]
    place = min(picks) if places[-1] - places[0] == len(places) - 1 else 0
    if len(arrays) == 1:
        ((at, indices),) = arrays.items()
        x, rank = bind(Gather(axis=at), x, indices), indices.ndim
    else:
        tuples = shaping.stack(shaping.broadcast_arrays(*arrays.values()), -1, dtype=INT64)
        x = bind(GatherNd(), shaping.moveaxis(x, list(arrays), range(len(arrays))), tuples)
        at, rank = 0, tuples.ndim - 1
    return shaping.moveaxis(x, range(at, at + rank), range(place, place + rank))


@implements("setitem")
def setitem(x: Any, index: Any, value: Any) -> Tensor:
    """A copy of `x` after `x[index] = value`."""
    x = tensor(x)
    value = converted(value, x.dtype)
    if _is_tensor(index) and index.dtype == BOOL and not value.ndim:  # No shape depends on it.
        mask = shaping.expand_dims(index, range(index.ndim, x.ndim))
        return where(shaping.broadcast_to(mask, x.shape), value, x)
    places = getitem(shaping.reshape(shaping.arange(x.size), x.shape), index)
    value = shaping.squeeze(value, range(value.ndim - places.ndim))
    updates = shaping.ravel(shaping.broadcast_to(value, places.shape))
    flat = bind(TensorScatterUpdate(), shaping.ravel(x), shaping.ravel(places)[:, None], updates)
    return shaping.reshape(flat, x.shape)


@implements(np.take)
def take(x: Any, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Tensor:
    x = shaping.ravel(x) if axis is None else tensor(x)
    length, indices = x.shape[axis_index(axis or 0, x.ndim)], _as_index(indices)
    if mode != "raise":
        indices = indices % length if mode == "wrap" else clip(indices, 0, length - 1)
    return bind(Gather(axis=axis or 0), x, _positions(indices, length))


@implements(np.take_along_axis)
def take_along_axis(x: Any, indices: Any, axis: int | None = -1) -> Tensor:
    x, indices = shaping.ravel(x) if axis is None else tensor(x), _as_index(indices)
    axis = axis_index(axis or 0, x.ndim)
    if x.ndim != indices.ndim:
        raise BadIndex(f"indices of {list(indices.shape)} do not fit {list(x.shape)}")
    shape = [b if a == 1 else a for a, b in zip(x.shape, indices.shape, strict=True)]
    x, indices = (
        shaping.broadcast_to(y, [*shape[:axis], y.shape[axis], *shape[axis + 1 :]])
        for y in (x, _positions(indices, x.shape[axis]))
    )
    return bind(GatherD(axis=axis), x, indices)
