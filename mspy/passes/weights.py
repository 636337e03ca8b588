"""Handling arrays that may be larger than memory."""

import hashlib
import mmap
import tempfile
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from mspy import loops
from mspy.ir import Array
from mspy.ir.dtypes import NATIVE
from mspy.support.errors import FileError

_CHUNK_BYTES = 1 << 22
_SEGMENT_BYTES = 1 << 30


def _mapping(array: Array) -> mmap.mmap | None:
    """The read-only file mapping that holds the array, if one does."""
    owner: Any = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    return owner if isinstance(owner, mmap.mmap) and memoryview(owner).readonly else None


def release_pages(array: Array) -> None:
    """Let go of the memory behind a mapped array. It is read from its file again when needed."""
    if array.nbytes >= mmap.PAGESIZE and (mapping := _mapping(array)) is not None:
        origin = byte_bounds(np.frombuffer(mapping, np.uint8))[0]
        start, end = (address - origin for address in byte_bounds(array))
        start -= start % mmap.PAGESIZE
        mapping.madvise(mmap.MADV_DONTNEED, start, end - start)


def chunks(array: Array) -> Iterator[Array]:
    """The array's bytes in C order, a few megabytes at a time, releasing the pages behind them."""
    if array.flags.c_contiguous:  # As every empty array is.
        flat = array.reshape(-1).view(np.uint8)
        for start in range(0, len(flat), _CHUNK_BYTES):
            yield (chunk := flat[start : start + _CHUNK_BYTES])
            release_pages(chunk)
        return
    row = array.nbytes // len(array)
    rows = max(_CHUNK_BYTES // row, 1)
    for start in range(0, len(array), rows):
        part = array[start : start + rows]
        if row > _CHUNK_BYTES:
            yield from chunks(part[0])
        else:
            packed = loops.copy(part) if part.dtype in NATIVE else part.copy()
            yield packed.reshape(-1).view(np.uint8)
    release_pages(array)


def digest(array: Array) -> bytes:
    state = hashlib.sha256()
    for chunk in chunks(array):
        state.update(chunk.data)
    return state.digest()


class Spill:
    """Moves arrays out of memory, into nameless temporary files that stay mapped."""

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._segment = memoryview(b"")
        self._used = 0

    def store(self, array: Array) -> Array:
        try:
            if self._file is None or self._used + array.nbytes > len(self._segment):
                self._file = self._new_segment(max(array.nbytes, _SEGMENT_BYTES))
            self._file.seek(start := self._used)
            self._file.writelines(chunk.data for chunk in chunks(array))
            self._file.flush()
        except OSError as error:
            raise FileError(
                f"cannot keep folded weights in a temporary file: {error.strerror}",
                hint="set TMPDIR to a folder with more free space",
            ) from None
        self._used += array.nbytes + -array.nbytes % mmap.PAGESIZE
        return np.frombuffer(self._segment, array.dtype, array.size, start).reshape(array.shape)

    def _new_segment(self, size: int) -> IO[bytes]:
        self.close()
        file = tempfile.TemporaryFile()  # noqa: SIM115
        file.truncate(size)
        self._segment = memoryview(mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ))
        self._used = 0
        return file

    def close(self) -> None:
        """What was stored stays readable."""
        if self._file is not None:
            self._file.close()
        self._file = None

    __del__ = close
