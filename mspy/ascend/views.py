"""Chains of reshapes and transposes in one canonical form, and what they do to blocked formats."""

import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from mspy.device import Chip, Format
from mspy.device.formats import TILE
from mspy.kernels import DeviceOp
from mspy.kernels.contract import BLOCKABLE
from mspy.kernels.storage import HD, ND, NZ, Ints
from mspy.kernels.use import Use


class Reordering(NamedTuple):
    """`x.reshape(split).transpose(perm)`, read in row-major order. The result's shape is apart.

    No axis has size 1, and axes that stay together are one. So a plain reshape has one axis at
    most, and equal views compare equal.
    """

    split: Ints
    perm: tuple[int, ...]

    @staticmethod
    def of(shape: Sequence[int], perm: Sequence[int] | None = None) -> "Reordering":
        """A transpose of an array of this shape, or without `perm` a reshape."""
        return _canonical(tuple(shape), None if perm is None else tuple(perm))

    @property
    def is_reshape(self) -> bool:
        return len(self.split) <= 1

    @property
    def permuted(self) -> Ints:
        return tuple(self.split[axis] for axis in self.perm)

    @property
    def run(self) -> int:
        """How many elements at a time stay together and in order."""
        if not self.split:
            return 1
        return self.split[-1] if self.perm[-1] == len(self.perm) - 1 else 1

    def inverse(self) -> "Reordering":
        return Reordering(
            self.permuted, tuple(self.perm.index(axis) for axis in range(len(self.perm)))
        )

    @functools.lru_cache(maxsize=4096)  # noqa: B019
    def then(self, other: "Reordering") -> "Reordering | None":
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
        return Reordering.of([sizes[piece] for piece in stored], [stored.index(p) for p in wanted])

    def padded(self, size: int, to: int) -> "Reordering | None":
        """The same view once each run of `size` elements has grown to `to`, if it splits none."""
        if size == to:
            return self
        if self.run % size:
            return None
        if size == 1:
            return Reordering.of((*self.split, to), (*self.perm, len(self.perm)))
        return Reordering((*self.split[:-1], self.split[-1] // size * to), self.perm)


@functools.lru_cache(maxsize=4096)
def _canonical(shape: Ints, perm: Ints | None) -> Reordering:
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
    return Reordering(
        tuple(math.prod(shape[axis] for axis in run) for run in stored),
        tuple(stored.index(run) for run in runs),
    )


def _cuts(shape: Ints) -> list[int]:
    return [math.prod(shape[:axis]) for axis in range(len(shape) + 1)]


def whole_tiles(size: int) -> int:
    return -(-size // TILE) * TILE


def swap_last_axes(shape: Ints) -> Reordering:
    rank = len(shape)
    return Reordering.of(shape, (*range(rank - 2), rank - 1, rank - 2))


class _TileRows(NamedTuple):
    """A blocked tensor as it is stored: [batch, lanes / 16, rows, 16], with padding."""

    batch: int
    rows: int
    lanes: int
    padded_rows: int
    to_rows: Reordering  # From the logical order to [batch, rows, lanes].

    @staticmethod
    def of(shape: Ints, format: Format) -> "_TileRows":
        if format is NZ:
            batch, rows = math.prod(shape[:-2]), shape[-2]
            return _TileRows(batch, rows, shape[-1], whole_tiles(rows), Reordering.of(shape))
        if format is ND:  # Stored as it is, which one tile's width of lanes would be too.
            size = math.prod(shape)
            return _TileRows(1, size // TILE, TILE, size // TILE, Reordering.of(shape))
        assert format is HD
        pixels = math.prod(shape[2:])
        return _TileRows(shape[0], pixels, shape[1], pixels, Reordering.of(shape, (0, 2, 3, 1)))

    @property
    def packing(self) -> Reordering:
        return Reordering.of(
            (self.batch, self.rows, whole_tiles(self.lanes) // TILE, TILE), (0, 2, 1, 3)
        )


@functools.lru_cache(maxsize=4096)
def stored_reordering(
    view: Reordering, before: Ints, source: Format, after: Ints, target: Format
) -> Reordering | None:
    """What `view` does to the stored elements, padding included, between two layouts.

    There is no answer if it would move data into the padding, or out of it.
    """
    if source is ND and target is ND:
        return view
    if ND in (source, target) and math.prod(before) % TILE:
        return None
    old, new = _TileRows.of(before, source), _TileRows.of(after, target)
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


def _chain(first: Reordering, second: Reordering, third: Reordering) -> Reordering | None:
    both = first.then(second)
    return both and both.then(third)


def stored_order(row: Use) -> Reordering | None:
    (x,), (y,) = row.inputs, row.outputs
    assert isinstance(row.op, Rearrange)
    return stored_reordering(row.op.order, x.shape, x.format, y.shape, y.format)


class Rearrange(DeviceOp):
    """A view: reshapes and transposes as one. It ends as an alias, or as a Transpose of tiles."""

    split: Ints
    perm: Ints
    confusion: bool  # Whether it was made of a Reshape and a Transpose.

    @staticmethod
    @functools.lru_cache(maxsize=1024)
    def of(order: Reordering, confusion: bool = False) -> "Rearrange":
        return Rearrange(split=order.split, perm=order.perm, confusion=confusion)

    @functools.cached_property
    def order(self) -> Reordering:
        return Reordering(self.split, self.perm)

    @property
    def display_name(self) -> str:
        return "Reshape" if self.order.is_reshape else "Transpose"

    def rows(self, use: Use, chip: Chip) -> list[Use]:
        rows, ports = [use.uniform(ND)], use.inputs + use.outputs
        fits = self.confusion and all(x.dtype in BLOCKABLE and x.fills(NZ) for x in ports)
        return [*rows, use.uniform(NZ)] if fits and stored_order(use.uniform(NZ)) else rows

    def more_rows(self, use: Use, chip: Chip) -> Iterable[Use]:
        sides = ((ND, *x.blocked_formats) for x in use.inputs + use.outputs)
        for source, target in (
            itertools.product(*sides) if use.outputs[0].dtype in BLOCKABLE else ()
        ):
            stored = stored_order(row := use.row([source], target))
            if stored and (stored.is_reshape or stored.run % (TILE * TILE) == 0):
                yield row
