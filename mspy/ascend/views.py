"""Chains of reshapes and transposes in one canonical form, and what they do to blocked layouts."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from mspy.ascend.graph import HD, ND, NZ, Shape
from mspy.device import Format
from mspy.device.formats import TILE


class View(NamedTuple):
    """`x.reshape(split).transpose(perm)`, read in row-major order. The result's shape is apart.

    No axis has size 1, and axes that stay together are one. So a plain reshape has one axis at
    most, and equal views compare equal.
    """

    split: Shape
    perm: tuple[int, ...]

    @staticmethod
    def of(shape: Sequence[int], perm: Sequence[int] | None = None) -> "View":
        """A transpose of an array of this shape, or without `perm` a reshape."""
        axes = [axis for axis, size in enumerate(shape) if size != 1]
        order = axes if perm is None else [axis for axis in perm if shape[axis] != 1]
        following = dict(itertools.pairwise(axes))
        runs: list[list[int]] = []
        for axis in order:
            if runs and following.get(runs[-1][-1]) == axis:
                runs[-1].append(axis)
            else:
                runs.append([axis])
        stored = sorted(runs)
        return View(
            tuple(math.prod(shape[axis] for axis in run) for run in stored),
            tuple(stored.index(run) for run in runs),
        )

    @property
    def is_reshape(self) -> bool:
        return len(self.split) <= 1

    @property
    def permuted(self) -> Shape:
        return tuple(self.split[axis] for axis in self.perm)

    @property
    def run(self) -> int:
        """How many elements at a time stay together and in order."""
        if not self.split:
            return 1
        return self.split[-1] if self.perm[-1] == len(self.perm) - 1 else 1

    def inverse(self) -> "View":
        return View(self.permuted, tuple(self.perm.index(axis) for axis in range(len(self.perm))))

    def then(self, other: "View") -> "View | None":
        """This view followed by `other`, unless they cut the array in ways that do not nest."""
        ours, theirs = _cuts(self.permuted), _cuts(other.split)
        cuts = sorted({*ours, *theirs})
        if any(high % low for low, high in itertools.pairwise(cuts)):
            return None
        sizes = [high // low for low, high in itertools.pairwise(cuts)]

        def pieces(bounds: list[int], axis: int) -> range:
            return range(cuts.index(bounds[axis]), cuts.index(bounds[axis + 1]))

        stored = [piece for axis in self.inverse().perm for piece in pieces(ours, axis)]
        wanted = [piece for axis in other.perm for piece in pieces(theirs, axis)]
        return View.of([sizes[piece] for piece in stored], [stored.index(p) for p in wanted])

    def padded(self, size: int, to: int) -> "View | None":
        """The same view once each run of `size` elements has grown to `to`, if it splits none."""
        if size == to:
            return self
        if self.run % size:
            return None
        if size == 1:
            return View.of((*self.split, to), (*self.perm, len(self.perm)))
        return View((*self.split[:-1], self.split[-1] // size * to), self.perm)


def _cuts(shape: Shape) -> list[int]:
    return [math.prod(shape[:axis]) for axis in range(len(shape) + 1)]


def whole_tiles(size: int) -> int:
    return -(-size // TILE) * TILE


def swap_last_axes(shape: Shape) -> View:
    rank = len(shape)
    return View.of(shape, (*range(rank - 2), rank - 1, rank - 2))


class _Matrices(NamedTuple):
    """A blocked tensor as it is stored: [batch, lanes / 16, rows, 16], with padding."""

    batch: int
    rows: int
    lanes: int
    padded_rows: int
    to_rows: View  # From the logical order to [batch, rows, lanes].

    @staticmethod
    def of(shape: Shape, format: Format) -> "_Matrices":
        if format is NZ:
            batch, rows = math.prod(shape[:-2]), shape[-2]
            return _Matrices(batch, rows, shape[-1], whole_tiles(rows), View.of(shape))
        if format is ND:  # Stored as it is, which one tile's width of lanes would be too.
            size = math.prod(shape)
            return _Matrices(1, size // TILE, TILE, size // TILE, View.of(shape))
        assert format is HD
        pixels = math.prod(shape[2:])
        return _Matrices(shape[0], pixels, shape[1], pixels, View.of(shape, (0, 2, 3, 1)))

    @property
    def packing(self) -> View:
        return View.of((self.batch, self.rows, whole_tiles(self.lanes) // TILE, TILE), (0, 2, 1, 3))


@functools.lru_cache(maxsize=4096)
def stored_view(
    view: View, before: Shape, source: Format, after: Shape, target: Format
) -> View | None:
    """What `view` does to the stored elements, padding included, between two layouts.

    There is no answer if it would move data into the padding, or out of it.
    """
    if source is ND and target is ND:
        return view
    if ND in (source, target) and math.prod(before) % TILE:
        return None
    old, new = _Matrices.of(before, source), _Matrices.of(after, target)
    result = _chain(old.to_rows.inverse(), view, new.to_rows)
    if result and (old.lanes % TILE or new.lanes % TILE):
        if old.lanes != new.lanes:
            return None
        result = result.padded(old.lanes, whole_tiles(old.lanes))
    result = result and _chain(old.packing.inverse(), result, new.packing)
    if result and (old.rows != old.padded_rows or new.rows != new.padded_rows):
        if (old.rows, old.padded_rows) != (new.rows, new.padded_rows):
            return None
        result = result.padded(old.rows * TILE, old.padded_rows * TILE)
    return result


def _chain(first: View, second: View, third: View) -> View | None:
    both = first.then(second)
    return both and both.then(third)
