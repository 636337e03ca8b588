"""What a run of reshapes and transposes does, and the fewest steps that do the same.

A view lists runs of a source's elements, outermost first, each as its length and its stride in the
source. A reshape leaves a view as it is, and a transpose reorders its runs.
"""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple, TypeAlias

from mspy.ir import Dim, Shape, dims


class Run(NamedTuple):
    length: Dim
    stride: Dim


View: TypeAlias = list[Run]


class Permutation(NamedTuple):
    """Reshape to `shape`, then transpose by `order`."""

    shape: Shape
    order: tuple[int, ...]


def whole(shape: Shape) -> View:
    return _merged([Run(dims.product(shape), 1)])


def transposed(view: View, shape: Shape, order: Sequence[int]) -> View | None:
    """The view after a transpose of a tensor of that shape. None if an axis cuts a run unevenly."""
    axes = _by_axis(view, shape)
    return None if axes is None else _merged(chain.from_iterable(axes[axis] for axis in order))


def permutations(view: View, source: Shape, result: Shape) -> list[Permutation]:
    """Single transposes that give the view: from `source`, to `result`, and between any shapes."""
    ordered = _in_source_order(view)
    if ordered is None:
        return []
    found = []
    # The source as a view of the result.
    strides = {run: dims.product(r.length for r in view[i + 1 :]) for i, run in enumerate(view)}
    inverse = [Run(run.length, strides[run]) for run in ordered]
    if (order := _axis_order(inverse, source, result)) is not None:
        found.append(Permutation(source, order))
    if (back := _axis_order(view, result, source)) is not None:
        forth = tuple(map(back.index, range(len(back))))
        found.append(Permutation(tuple(result[axis] for axis in back), forth))
    return [
        *found,
        Permutation(tuple(run.length for run in ordered), tuple(map(ordered.index, view))),
    ]


def _merged(runs: Iterable[Run]) -> View:
    view: View = []
    for run in runs:
        if view and view[-1].stride == run.length * run.stride:
            view[-1] = Run(view[-1].length * run.length, run.stride)
        elif run.length != 1:
            view.append(run)
    return view


def _quotient(dividend: Dim, divisor: Dim) -> Dim | None:
    quotient = dividend // divisor
    return quotient if quotient * divisor == dividend else None


def _by_axis(view: View, shape: Shape) -> list[View] | None:
    """The runs that make up each axis."""
    rest, axes = list(view), list[View]()
    for dim in reversed(shape):
        axes.insert(0, [])
        while dim != 1:
            if not rest:
                return None
            run = rest.pop()
            if (left := _quotient(dim, run.length)) is None:
                if (outer := _quotient(run.length, dim)) is None:
                    return None
                rest.append(Run(outer, run.stride * dim))
                run, left = Run(dim, run.stride), 1
            axes[0].insert(0, run)
            dim = left
    return None if rest else axes


def _in_source_order(view: View) -> View | None:
    by_stride, ordered = {run.stride: run for run in view}, list[Run]()
    stride: Dim = 1
    while (run := by_stride.pop(stride, None)) is not None:
        ordered.insert(0, run)
        stride = stride * run.length
    return ordered if len(ordered) == len(view) else None


def _axis_order(view: View, shape: Shape, source: Shape) -> tuple[int, ...] | None:
    """The axes of `shape` as the view's source orders them, if each of them is a single run."""
    axes = _by_axis(view, shape)
    if axes is None or any(len(runs) > 1 for runs in axes):
        return None
    axis_of = {runs[0]: axis for axis, runs in enumerate(axes) if runs}
    if (ordered := _in_source_order(list(axis_of))) is None:
        return None
    order = [axis_of[run] for run in ordered]
    # Axes of 1 may go anywhere, so they go where the source has them.
    places = [axis for axis, dim in enumerate(source) if dim == 1]
    for count, axis in enumerate(axis for axis, runs in enumerate(axes) if not runs):
        order.insert(places[count] if count < len(places) else len(order), axis)
    return tuple(order)
