"""Messages whose weights stay where they are until the file is written."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from mspy.formats._wire import Schema
from mspy.formats.onnx.schema import ENTRY, TENSOR
from mspy.formats.onnx.tensors import EXTERNAL, PACKED_BITS
from mspy.ir import Array
from mspy.ir.dtypes import STRING
from mspy.passes.weights import chunks
from mspy.primitives.onnx_names import code_of
from mspy.support.files import replace_file
from mspy.support.progress import track

MAX_MESSAGE_BYTES = 2**31 - 2**20  # Protocol Buffers reads no larger message.
_INLINE_BYTES = 1024  # Smaller tensors are never external: shape inference must read them.
_ALIGNMENT = 4096  # Of external tensors, so that runtimes can map them.
_DATA_FIELDS = (
    "float_data",
    "int32_data",
    "string_data",
    "int64_data",
    "double_data",
    "uint64_data",
)


class Pieces:
    """A message as a list of bytes and arrays."""

    def __init__(self, *parts: bytes | Array) -> None:
        self.parts: list[bytes | Array] = []
        self.size = 0
        for part in parts:
            self.append(part)

    def append(self, part: bytes | Array) -> None:
        self.parts.append(part)
        self.size += len(part) if isinstance(part, bytes) else _stored_size(part)

    def nest(self, schema: Schema, field: str, inner: Pieces | bytes) -> Pieces:
        """Add a field that holds another message."""
        if isinstance(inner, bytes):
            self.append(schema.header(field, len(inner)) + inner)
        else:
            self.append(schema.header(field, inner.size))
            self.parts += inner.parts
            self.size += inner.size
        return self


def write_message(path: Path, message: Pieces) -> None:
    with replace_file(path) as file:
        file.writelines(buffers(track(message.parts, f"writing {path.name}")))


def buffers(parts: Iterable[bytes | Array]) -> Iterator[Any]:
    """The bytes of a message's parts, a few megabytes at most at a time."""
    for part in parts:
        if isinstance(part, bytes):
            yield part
        elif bits := PACKED_BITS.get(code_of(part.dtype)):
            yield from _packed(part, bits)
        else:
            yield from (chunk.data for chunk in chunks(part))


def _stored_size(array: Array) -> int:
    return -(-array.size * PACKED_BITS.get(code_of(array.dtype), 8 * array.itemsize) // 8)


def _packed(array: Array, bits: int) -> Iterator[Any]:
    left = np.zeros(0, np.uint8)  # Bits that have not yet filled a byte.
    for chunk in chunks(array):
        spread = np.append(left, np.unpackbits(chunk[:, None], 1, bits, "little"))
        whole, left = np.split(spread, [len(spread) // 8 * 8])
        yield np.packbits(whole, bitorder="little").data
    yield np.packbits(left, bitorder="little").data


class TensorWriter:
    """With a `location`, large tensors go into `external`, the content of the file of that name."""

    def __init__(self, location: str | None = None) -> None:
        self.location, self.external = location, Pieces()

    def tensor(self, array: Array, name: str = "", source: memoryview | None = None) -> Pieces:
        """A TensorProto. `source` is the one that the array was read from."""
        size, code = _stored_size(array), code_of(array.dtype)
        head = TENSOR.encode(dims=array.shape, data_type=code, name=name or None)
        is_external = self.location is not None and size > _INLINE_BYTES
        if source is not None:
            placed = "raw_data", "external_data", "data_location"
            listed = len(source) < size and not is_external
            if listed and not TENSOR.decode(source).keys() & placed:  # Small numbers pack tighter.
                return Pieces(TENSOR.without(source, "name"), TENSOR.encode(name=name or None))
            head += TENSOR.without(source, "dims", "data_type", "name", *placed, *_DATA_FIELDS)
        if array.dtype == STRING:
            return Pieces(head, TENSOR.encode(string_data=array.ravel().tolist()))
        if size <= _INLINE_BYTES and code not in PACKED_BITS:
            return Pieces(head + TENSOR.encode(raw_data=array.tobytes()))
        if not is_external:
            return Pieces(head + TENSOR.header("raw_data", size), array)
        self.external.append(bytes(-self.external.size % _ALIGNMENT))
        place = {"location": self.location, "offset": self.external.size, "length": size}
        self.external.append(array)
        entries = [ENTRY.encode(key=key, value=str(value)) for key, value in place.items()]
        return Pieces(head, TENSOR.encode(external_data=entries, data_location=EXTERNAL))
