"""Typed access to JSON from outside, with errors that say where the fault is."""

import contextlib
import json
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any, Final, TypeAlias, TypeVar

import numpy as np

from mspy.device.formats import UNKNOWN, Format, Shape, format_named
from mspy.ir.dtypes import Array
from mspy.support.errors import Error, FileError, UsageError
from mspy.support.limits import MAX_ELEMENTS, MAX_RANK

Json: TypeAlias = dict[str, Any]

T = TypeVar("T")

_KINDS: Final = {str: "a string", int: "an integer", bool: "true or false", list: "a list"}


class Fields:
    """One JSON object. A key that holds null counts as missing."""

    __slots__ = ("error", "values", "where")

    def __init__(self, values: object, where: str, error: type[Error] = UsageError) -> None:
        self.where, self.error = where, error
        if not isinstance(values, dict | Mapping):
            raise self.fault(f"it should be an object, not {reprlib.repr(values)}")
        self.values: Mapping[str, Any] = values

    def __contains__(self, key: str) -> bool:
        return self.values.get(key) is not None

    def fault(self, cause: str, hint: str | None = None) -> Error:
        return self.error(f"{self.where}: {cause}", hint=hint)

    def get(self, key: str, kind: type[T], default: T | None = None) -> T:
        """The value of a key, which may be missing only if there is a default."""
        value: Any = self.values.get(key)
        if type(value) is kind:
            return value
        if value is None:
            if default is None:
                raise self.fault(f"`{key}` is missing")
            return default
        value = plain(value)
        if type(value) is not kind:
            raise self.fault(f"`{key}` should be {_KINDS[kind]}, not {reprlib.repr(value)}")
        return value

    def child(self, value: object, label: str) -> "Fields":
        return Fields(value, f"{self.where}, {label}", self.error)

    def part(self, key: str) -> "Fields":
        """The object under a key. A missing one is empty."""
        return self.child(self.values[key] if key in self else {}, key)

    def children(self, key: str, default: Sequence[Any] | None = None) -> list["Fields"]:
        items = self.get(key, list, None if default is None else list(default))
        return [self.child(item, f"{key}[{i}]") for i, item in enumerate(items)]

    def choice(self, key: str, options: Sequence[str], default: str | None = None) -> str:
        if (value := self.get(key, str, default)) not in options:
            known = ", ".join(filter(None, options))
            raise self.fault(f"`{key}` cannot be {reprlib.repr(value)}", f"use one of {known}")
        return value

    def shape(self, key: str, default: Shape | None = None) -> Shape:
        dims = tuple(map(plain, self.get(key, list, None if default is None else list(default))))
        # Blocking adds up to two dims to a logical shape.
        if len(dims) > MAX_RANK + 2 or not all(
            type(dim) is int and UNKNOWN <= dim <= MAX_ELEMENTS for dim in dims
        ):
            raise self.fault(
                f"`{key}` is not a shape: {reprlib.repr(list(dims))}",
                f"give up to {MAX_RANK} sizes, with -1 for an unknown one",
            )
        return dims

    def array(self, key: str, values: Sequence[Any], dtype: str, size: int) -> Array:
        """The flat list under `key` as an array, which must lose nothing but float precision."""
        values = [plain(value) for value in values]
        kinds = (int, float) if dtype.startswith("float") else (int,)
        if len(values) == size and all(type(value) in kinds for value in values):
            with contextlib.suppress(OverflowError), np.errstate(over="ignore"):
                return np.array(values, dtype)
        raise self.fault(f"`{key}` should hold {size} values of {dtype}")

    def format(self, key: str, default: str | None = None) -> Format:
        name = self.get(key, str, default)
        try:
            return format_named(name)
        except UsageError as error:
            raise self.fault(error.message, error.hint) from None


def plain(value: Any) -> Any:
    """What JSON would make of the tuples, enums and NumPy values that Python callers pass."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, str | np.dtype):
        return str(value)
    return list(value) if isinstance(value, tuple) else value


def parse_json(text: str, where: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        cause = "it nests too deeply" if isinstance(error, RecursionError) else error
        raise FileError(
            f"{where} is not JSON: {cause}", hint="check that the file is complete"
        ) from None
