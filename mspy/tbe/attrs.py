"""Attribute values: their types in a registry record and in kernel JSON."""

import math
import reprlib
import struct
from collections.abc import Callable
from typing import Any, Final, NamedTuple

from mspy.tbe.fields import plain


def _integer(value: Any, low: int = -(2**63)) -> int:
    if type(value) is not int or not low <= value < low + 2**64:
        raise ValueError(
            f"{reprlib.repr(value)} is not {'a' if low else 'an unsigned'} 64-bit integer"
        )
    return value


def _float32(value: Any) -> float:
    if type(value) not in (int, float):
        raise ValueError(f"{reprlib.repr(value)} is not a number")
    try:
        return float(struct.unpack("<f", struct.pack("<f", float(value)))[0])
    except OverflowError:
        return math.inf if value > 0 else -math.inf


def _boolean(value: Any) -> bool:
    if type(value) is not bool:
        raise ValueError(f"{reprlib.repr(value)} is not true or false")
    return value


def _string(value: Any) -> str:
    if type(value) is not str:
        raise ValueError(f"{reprlib.repr(value)} is not a string")
    return "FRACTAL_Z" if value == "FracZ" else value


class AttrType(NamedTuple):
    dtype: str  # Its name in kernel JSON.
    item: Callable[[Any], Any]
    depth: int = 0  # How many lists enclose an item.
    parse: Callable[[str], Any] | None = None  # Reads a record's default.

    def coerce(self, value: Any, sequence: Callable[[Any], Any] = list) -> Any:
        """The value as the JSON holds it. Raises ValueError if it is of another type."""
        value = plain(value)
        if self.depth == 0:
            return self.item(value)
        items = value if isinstance(value, list) else [value]
        if self.depth > 1 and not all(isinstance(plain(row), list) for row in items):
            raise ValueError(f"{reprlib.repr(value)} is not a list of lists")
        inner = self._replace(depth=self.depth - 1)
        return sequence(inner.coerce(item, sequence) for item in items)

    def default(self, text: str) -> Any:
        """A record's default, or None where it stands for no value. Raises ValueError."""
        if not text or (text == "None" and self.item is _integer):
            return None
        if self.parse is None:
            raise ValueError(f"a {self.dtype} cannot have a default")
        return self.parse(text)


ATTR_TYPES: Final = {
    "int": AttrType("int32", _integer, parse=lambda text: _integer(int(text))),
    "Int64": AttrType("int64", _integer, parse=lambda text: _integer(int(text))),
    "float": AttrType("float32", _float32, parse=lambda text: _float32(float(text))),
    "bool": AttrType("bool", _boolean, parse=lambda text: text == "true"),
    "str": AttrType("str", _string, parse=str),
    "listInt": AttrType(
        "list_int32", _integer, 1, lambda text: [_integer(int(item)) for item in text.split(",")]
    ),
    "listFloat": AttrType("list_float32", _float32, 1),
    "listUInt64": AttrType("list_uint64", lambda value: _integer(value, low=0), 1),
    "listListInt": AttrType("list_list_int64", _integer, 2),
}
ATTR_DTYPES: Final = {kind.dtype: kind for kind in ATTR_TYPES.values()}
