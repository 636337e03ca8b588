"""Converts constants to the device's formats and dtypes, each once."""

from collections import deque
from collections.abc import Sequence
from typing import Any, Final, TypeAlias

import numpy as np

from mspy.ascend.graph import DeviceValue
from mspy.device import to_device
from mspy.emulator.plan import ALIGNMENT, aligned_bytes
from mspy.ir.dtypes import FLOATS, NATIVE, Array, DType
from mspy.kernels.storage import ND, NZ, DeviceType
from mspy.passes.weights import Spill, digest, release_pages
from mspy.support.errors import FileError
from mspy.support.limits import require_memory
from mspy.support.progress import track

_SAMPLES: Final = 16
_MOST_ALIKE: Final = 2  # Pruned weights agree in their samples, and are told apart by digests.
_OLDEST: Final = 3
# A model's first weights stay in memory, so that most models need no disk.
_BYTES_IN_MEMORY: Final = 256 << 20
_SMALLEST_IN_FILE: Final = 16 << 10
# Up to here a constant is known by its bytes, and is converted together with others of its type.
_SMALL_BYTES: Final = 8 << 10

_Kind: TypeAlias = tuple[
    DeviceType, DType, bool
]  # On the device, on the host, and if it saturates.


class Weights:
    """Remembers its results by content, so profiles and recompiled programs share them.

    Those of a large model go to a temporary file, and stay mapped.
    """

    def __init__(self) -> None:
        self._known: dict[tuple[Any, ...], list[tuple[Array, Array]]] = {}
        self._ages: dict[int, int] = {}  # For each result, the programs made since its last use.
        self._bytes_in_memory = 0
        # Recompiling asks for the very same arrays. They are held, so that their ids stay theirs.
        self._by_identity: dict[tuple[Any, ...], tuple[Array, Array]] = {}
        self._asked: dict[tuple[Any, ...], tuple[Array, Array]] = {}  # Those of this program.
        self._spill: Spill | None = Spill()
        # A file cannot give back part of its room, so what is in it is never written again.
        self._in_file: dict[tuple[Any, ...], list[Array]] = {}
        # The small ones of this program, and then of each recent one.
        self._small = deque[dict[_Kind, dict[bytes, Array]]]([{}], _OLDEST + 1)

    def age(self) -> None:
        """Forget what recent programs did not need, such as masks that were folded for a shape."""
        self._ages = {key: age + 1 for key, age in self._ages.items() if age < _OLDEST}
        self._by_identity, self._asked = self._asked, {}
        self._small.appendleft({})
        for key, similar in list(self._known.items()):
            similar[:] = [pair for pair in similar if id(pair[1]) in self._ages]
            if not similar:
                del self._known[key]
        kept = (stored for similar in self._known.values() for _, stored in similar)
        self._bytes_in_memory = sum(stored.nbytes for stored in kept if stored.flags.writeable)

    def converted(self, tensors: Sequence[DeviceValue], saturates: bool) -> list[Array]:
        """Each constant's bytes on the device. Equal constants give the very same array."""
        alike: dict[_Kind, list[DeviceValue]] = {}
        for x in tensors:
            alike.setdefault((x.type, _data(x).dtype, saturates), []).append(x)
        found: dict[DeviceValue, Array] = {}
        for kind, members in alike.items():
            if _stacks(*kind[:2]):
                found.update(zip(members, self._stacked(kind, members), strict=True))
        for x in track([x for x in tensors if x not in found], "converting weights"):
            found[x] = self._alone(x, saturates)
        return list(map(found.__getitem__, tensors))

    def _stacked(self, kind: _Kind, members: list[DeviceValue]) -> list[Array]:
        contents, known = [_data(x).tobytes() for x in members], dict[bytes, Array]()
        for program in self._small:
            known |= program.get(kind, {})
        if fresh := [content for content in dict.fromkeys(contents) if content not in known]:
            stack = np.frombuffer(b"".join(fresh), kind[1]).reshape(len(fresh), *kind[0].shape)
            known.update(zip(fresh, _convert_each(stack, kind[0], kind[2]), strict=True))
        stored = list(map(known.__getitem__, contents))
        self._small[0].setdefault(kind, {}).update(zip(contents, stored, strict=True))
        return stored

    def _alone(self, tensor: DeviceValue, saturates: bool) -> Array:
        data = _data(tensor)
        key = id(data), tensor.type, saturates
        pair = self._by_identity.get(key) or (data, self._by_content(data, tensor, saturates))
        self._asked[key] = pair
        self._ages[id(pair[1])] = 0
        return pair[1]

    def _by_content(self, data: Array, tensor: DeviceValue, saturates: bool) -> Array:
        sample = data.flat[:: max(data.size // _SAMPLES, 1)].tobytes() if data.size else b""
        key: tuple[Any, ...] = (tensor.type, saturates, data.dtype, data.shape, sample)
        stored = self._find(key, data)
        if stored is None and len(self._known[key]) >= _MOST_ALIKE:
            stored = self._find(key := (*key, digest(data)), data)
        if stored is None:
            stored = self._keep(key, _convert(data, tensor, saturates))
            self._known[key].append((data, stored))
        return stored

    def _find(self, key: tuple[Any, ...], data: Array) -> Array | None:
        similar = self._known.setdefault(key, [])
        return next((stored for source, stored in similar if _equal(source, data)), None)

    def _keep(self, key: tuple[Any, ...], stored: Array) -> Array:
        has_room = self._bytes_in_memory + stored.nbytes <= _BYTES_IN_MEMORY
        if self._spill and not has_room and stored.nbytes >= _SMALLEST_IN_FILE:
            similar = self._in_file.setdefault(key, [])
            mapped = next((other for other in similar if _equal(other, stored)), None)
            try:
                if mapped is None:
                    similar.append(mapped := self._spill.store(stored))
                return mapped
            except FileError:  # Memory may have the room that the disk lacks.
                self._spill = None
        self._bytes_in_memory += stored.nbytes
        return stored


def _equal(first: Array, second: Array) -> bool:
    if first.__array_interface__ == second.__array_interface__:
        return True
    bits = np.dtype(f"u{first.itemsize}" if first.itemsize <= 8 else f"V{first.itemsize}")
    return np.array_equal(first.view(bits), second.view(bits))


def _data(constant: DeviceValue) -> Array:
    assert constant.constant is not None
    return constant.constant


def _stacks(kind: DeviceType, source: DType) -> bool:
    """Whether it is small, and a leading axis would leave its layout as it is."""
    batches = kind.format is ND or (kind.format is NZ and kind.rank >= 2)
    small = 0 < kind.size * source.itemsize <= _SMALL_BYTES and kind.nbytes < _SMALLEST_IN_FILE
    return batches and small and source in NATIVE and kind.dtype in NATIVE


def _convert_each(stack: Array, kind: DeviceType, saturates: bool) -> Array:
    """An aligned row of bytes for each array."""
    count, stride = len(stack), kind.nbytes + -kind.nbytes % ALIGNMENT
    rows = aligned_bytes(count * stride).reshape(count, stride)[:, : kind.nbytes]
    rows[:] = _to_device(stack, kind, saturates).reshape(count, -1).view(np.uint8)
    return rows


def _convert(data: Array, tensor: DeviceValue, saturates: bool) -> Array:
    require_memory(tensor.type.nbytes, f"the constant `{tensor.name}`")
    stored = aligned_bytes(tensor.type.nbytes)
    _to_device(data, tensor.type, saturates, stored.view(tensor.dtype))
    release_pages(data)
    return stored


def _to_device(data: Array, kind: DeviceType, saturates: bool, out: Array | None = None) -> Array:
    """A finite value that is too large becomes the largest one, on every chip."""
    dtype = kind.dtype
    clamp = dtype in FLOATS and dtype.itemsize < data.dtype.itemsize
    if clamp and not saturates and not (finite := np.isfinite(data)).all():
        clamped = to_device(data, ND, dtype=dtype, saturate=True)
        data, clamp = np.where(finite, clamped, to_device(data, ND, dtype=dtype)), False
    return to_device(data, kind.format, kind.groups, dtype=dtype, saturate=clamp, out=out)
