"""Copies as loop nests (csrc/vector/copy.h).

A copy is given as independent walks, each a list of offsets in the source and one in the target.
Their regularities are found here, so that no operator needs to know about any layout.
"""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Final, NamedTuple, TypeAlias

import numpy as np

from mspy.emulator.binding import Launch, Operand
from mspy.emulator.exports import CONSTANTS, Struct
from mspy.emulator.vector.params import Operands, Params
from mspy.emulator.vector.views import StridedAxis
from mspy.ir.dtypes import Array
from mspy.support.limits import require_memory

_PLACE, _LOOP, _NEST, _INDICES = map(Struct, ("place", "loop", "nest", "indices"))
_UNIT_BYTES: Final = 16384
_MOST_NESTS: Final = 256  # For one copy. Past that, tables are the cheaper way.
_FILLER_ITEMS: Final = 64


class Even(NamedTuple):
    """Evenly spaced offsets."""

    first: int
    stride: int
    size: int


Offsets: TypeAlias = Even | Array
Walk: TypeAlias = tuple[Offsets, Offsets]


class CopyLoop(NamedTuple):
    """Strides count elements. With a table, they only say how far apart its places tend to be."""

    size: int
    source: int
    target: int
    table: Array | None = None  # Pairs of offsets.
    gathered: bool = False


class _Piece(NamedTuple):
    source: int
    target: int
    loops: tuple[CopyLoop, ...] = ()


def offsets(axis: StridedAxis, indices: range | Array | None = None) -> Offsets:
    """Where some indices of an axis lie; by default, all."""
    indices = range(axis.size) if indices is None else indices
    if isinstance(indices, range):
        if not axis.block:
            step = indices.step if len(indices) > 1 else 0
            return Even(indices.start * axis.stride, step * axis.stride, len(indices))
        indices = listed(Even(indices.start, indices.step if len(indices) > 1 else 0, len(indices)))
    places: Array = indices * axis.stride + indices // (axis.block or 1) * axis.jump
    return places


def all_offsets(axes: Sequence[StridedAxis]) -> Offsets:
    """Where the elements of some axes lie, in row-major order."""
    if len(axes) == 1:
        return offsets(axes[0])
    _require_table(math.prod(axis.size for axis in axes))
    places = np.zeros(1, np.int64)
    for axis in axes:
        places = np.add.outer(places, listed(offsets(axis))).ravel()
    return places


def listed(places: Offsets) -> Array:
    if not isinstance(places, Even):
        return places
    _require_table(places.size)
    return places.first + places.stride * np.arange(places.size, dtype=np.int64)


def _require_table(size: int) -> None:
    require_memory(64 * size, "the table of a kernel that moves data")


def _pieces(source: Offsets, target: Offsets) -> list[_Piece]:
    if isinstance(source, Even) and isinstance(target, Even):
        loop = CopyLoop(source.size, source.stride, target.stride)
        return [_Piece(source.first, target.first, (loop,))]
    return _factored(np.stack([listed(source), listed(target)], 1))


def _factored(places: Array) -> list[_Piece]:
    """A few nests of strided loops that visit these pairs of offsets, or else a table."""
    size, first = len(places), places[0].tolist()
    if size == 1:
        return [_Piece(*first)]
    steps = np.diff(places, axis=0)
    breaks = np.flatnonzero((steps != steps[0]).any(1)) + 1
    if not len(breaks):
        return [_Piece(*first, (CopyLoop(size, *steps[0].tolist()),))]  # type: ignore[call-arg]
    for period in (int(breaks[0]), 16, 32, int(np.gcd.reduce(breaks))):
        if 1 < period <= size // 2:
            whole = size - size % period
            rows = places[:whole].reshape(-1, period, 2)
            pattern = rows[0] - rows[0, 0]
            if (rows - rows[:, :1] == pattern).all():
                pieces = _combined([_factored(rows[:, 0]), _factored(pattern)])
                return pieces + (_factored(places[whole:]) if whole < size else [])
    if len(breaks) <= 2:
        return _factored(places[: breaks[0]]) + _factored(places[breaks[0] :])
    return [_tabled(places)]


def _tabled(places: Array) -> _Piece:
    source, target = (np.ptp(places, axis=0) // len(places) + 1).tolist()
    return _Piece(0, 0, (CopyLoop(len(places), source, target, places),))


def _combined(choices: Iterable[Sequence[_Piece]]) -> list[_Piece]:
    return [
        _Piece(
            sum(piece.source for piece in pieces),
            sum(piece.target for piece in pieces),
            tuple(
                loop for piece in pieces for loop in piece.loops if loop.size > 1 or loop.gathered
            ),
        )
        for pieces in itertools.product(*choices)
    ]


def _strided(loop: CopyLoop) -> bool:
    return loop.table is None and not loop.gathered


def _arranged(loops: Sequence[CopyLoop]) -> tuple[int, list[CopyLoop]]:
    """How many adjacent elements move as one item, and the loops around that, innermost first."""
    merged = [CopyLoop(1, 1, 1)]
    for loop in sorted(loops, key=lambda loop: abs(loop.target)):
        inner = merged[-1]
        spans = inner.size * inner.source, inner.size * inner.target
        if _strided(inner) and _strided(loop) and (loop.source, loop.target) == spans:
            merged[-1] = inner._replace(size=inner.size * loop.size)
        else:
            merged.append(loop)
    item, *around = merged
    # CopyLoop 0 writes neighbours and loop 1 reads them, so together they use whole cache lines.
    around[1:] = sorted(around[1:], key=lambda loop: abs(loop.source))
    if long := next((i for i, loop in enumerate(around) if loop.size >= 4), 0):
        around.insert(0, around.pop(long))
    if len(around) == 1 and around[0].size * item.size > _UNIT_BYTES:
        around.insert(0, CopyLoop(1, 0, 0))
    return item.size, around + [CopyLoop(1, 0, 0)] * (2 - len(around))


def _span(places: Offsets) -> tuple[int, int]:
    if isinstance(places, Even):
        last = places.first + places.stride * (places.size - 1)
        return min(places.first, last), max(places.first, last)
    return int(places.min()), int(places.max())


class Copies:
    """The copies of one launch, which must not write the same element twice."""

    def __init__(self, itemsize: int) -> None:
        self._itemsize = itemsize
        self._operands = Operands()
        self._nests: list[tuple[int, int, _Piece]] = []

    def add(
        self,
        source: Operand,
        target: Operand,
        walks: Sequence[Walk],
        gathered: CopyLoop | None = None,
    ) -> None:
        assert all(read.size == written.size for read, written in walks)
        if any(read.size == 0 for read, _ in walks):
            return
        for operand, side in zip((source, target), zip(*walks, strict=True), strict=False):
            low, high = map(sum, zip(*map(_span, side), strict=True))
            assert low >= 0 and (gathered or high * self._itemsize < operand.nbytes)
        choices = [_pieces(*walk) for walk in walks]
        if math.prod(map(len, choices)) > _MOST_NESTS:
            choices = [
                pieces if len(pieces) == 1 else [_tabled(np.stack(list(map(listed, walk)), 1))]
                for pieces, walk in zip(choices, walks, strict=True)
            ]
        if gathered:
            choices.append([_Piece(0, 0, (gathered,))])
        numbers = self._operands.number(source), self._operands.number(target)
        self._nests += [(*numbers, piece) for piece in _combined(choices)]

    def fill(self, value: Array, target: Operand, places: Sequence[Offsets]) -> None:
        """Write one value, in short rows from a row of it where the target has such."""
        walks: list[Walk] = []
        row_taken = False
        for written in places:
            row = not row_taken and 1 < written.size <= _FILLER_ITEMS and _is_row(written)
            row_taken |= row
            walks.append((Even(0, int(row), written.size), written))
        self.add(np.full(_FILLER_ITEMS, value, value.dtype), target, walks)

    def launch(self) -> list[Launch]:
        return self._launch("copy", self._new_params(), bytes(_INDICES.nbytes))

    def launch_gather(
        self, indices: Operand, width: int, places: Walk, axis: StridedAxis
    ) -> list[Launch]:
        """`places` are those of the indices, each `width` bytes, and of the slices that they
        select from `axis`."""
        params, size = self._new_params(), self._itemsize
        table = _place_table(listed(places[0]) * width, listed(places[1]) * size)
        head = _INDICES.pack(
            count=places[0].size,
            operand=self._operands.number(indices),
            bytes=width,
            table=params.append(table),
            extent=axis.size,
            stride=axis.stride * size,
            shift=max(0, axis.block.bit_length() - 1),
            jump=axis.jump * size,
        )
        fault = f"the index {{value}} is out of range for an axis of size {axis.size}"
        return [
            launch._replace(scratch=len(table) + _PLACE.nbytes, fault=fault)
            for launch in self._launch("gather", params, head)
        ]

    def _new_params(self) -> Params:
        """For a `copy`: its indices, and an int64 for each nest."""
        return Params(_INDICES.nbytes + 8 * len(self._nests))

    def _launch(self, routine: str, params: Params, head: bytes) -> list[Launch]:
        size, units, moved, nests = self._itemsize, 0, 0, []
        for source, target, piece in self._nests:
            item, loops = _arranged(piece.loops)
            # Enough rows to use the cache lines that are read, and to be worth the bookkeeping.
            chunk = max(-(-64 // (item * size)), _UNIT_BYTES // (item * size * loops[0].size))
            count = -(-loops[1].size // chunk) * math.prod(loop.size for loop in loops[2:])
            nest = _NEST.pack(
                units=count,
                chunk=chunk,
                item=item * size,
                operand=_place(source, target),
                offset=_place(piece.source * size, piece.target * size),
                rank=len(loops),
            )
            for loop in loops:
                table = CONSTANTS["MS_GATHERED"] if loop.gathered else 0
                if loop.table is not None:
                    table = params.append(_place_table(*(loop.table * size).T))
                stride = _place(loop.source * size, loop.target * size)
                nest += _LOOP.pack(size=loop.size, stride=stride, table=table)
            nests.append(params.append(nest))
            units += count
            moved += item * size * math.prod(loop.size for loop in loops)
        if not units:
            return []
        grain = max(1, 2 * _UNIT_BYTES * units // moved)
        packed = params.after(head + np.array(nests, np.int64).tobytes())
        return [Launch(routine, packed, self._operands.all(), units, grain, copied=moved)]


def _place(source: int, target: int) -> bytes:
    return _PLACE.pack(**{"from": source, "to": target})


def _place_table(sources: Array, targets: Array) -> bytes:
    return _PLACE.table(**{"from": sources, "to": targets}).tobytes()


def _is_row(places: Offsets) -> bool:
    return bool((np.diff(listed(places)) == 1).all())
