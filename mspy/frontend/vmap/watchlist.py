"""What a function can read besides its arrays, so that a change there has it traced again."""

import functools
import operator
import random
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain, starmap
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, Final

import numpy as np

from mspy.frontend.tracing.recording import same_bits
from mspy.ir import Array

_LIBRARIES: Final = sys.stdlib_module_names - {"types", "argparse"} | {"mspy", "numpy"}
_GENERATORS: Final = np.random.Generator, np.random.RandomState, random.Random
_UNSET: Final = object()


class Watchlist:
    """Closures, globals and containers, and the attributes that the code reached has names for."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self._places: list[tuple[Callable[[], Iterable[Any]], list[Any]]] = []
        self._arrays: list[tuple[Array, Array]] = []
        self._names = {"__call__", "__wrapped__"}
        self._holders: list[tuple[Any, set[str]]] = []  # Each with the names looked up so far.
        reached, pending = dict[int, Any](), list(roots)
        while pending or (pending := self._new_attributes()):
            if id(thing := pending.pop()) not in reached:
                reached[id(thing)] = thing
                pending += self._parts(thing)
        self._draws = "random" in self._names or any(
            isinstance(getattr(x, "__self__", x) if callable(x) else x, _GENERATORS)
            for x in reached.values()
        )

    @property
    def unchanged(self) -> bool:
        """Never, if the function may draw numbers: each call is owed new ones."""
        same = chain(starmap(_still_holds, self._places), starmap(same_bits, self._arrays))
        return not self._draws and all(same)

    def forget_what_changed(self) -> None:
        """What the function writes itself, such as a log, is no reason to trace it again."""
        self._places = [place for place in self._places if _still_holds(*place)]
        self._arrays = [pair for pair in self._arrays if same_bits(*pair)]

    def _watch(self, read: Callable[[], Iterable[Any]]) -> list[Any]:
        self._places.append((read, found := list(read())))
        return found

    def _parts(self, thing: Any) -> list[Any]:
        match thing:
            case np.ndarray():
                owner = thing.base if isinstance(thing.base, np.ndarray) else thing
                if owner.flags.writeable and not thing.dtype.hasobject:
                    self._arrays.append((thing, thing.copy("K")))
            case tuple() | frozenset():
                return list(thing)
            case list() | set():
                return self._watch(thing.__iter__)
            case dict():
                return self._watch(lambda: (*thing, *thing.values()))
            case MethodType():
                return [thing.__func__, thing.__self__]
            case functools.partial():
                return [thing.func, thing.args, thing.keywords]
            case property() | staticmethod() | classmethod():
                return [thing.fget if isinstance(thing, property) else thing.__func__]
            case FunctionType() if not _is_library(thing.__module__):
                names, cells = set(_names_in(thing.__code__)), thing.__closure__ or ()
                self._names |= names
                used = self._watch(lambda: (*map(_held, cells), *map(thing.__globals__.get, names)))
                return [*used, thing.__defaults__, thing.__kwdefaults__]
            case ModuleType() | type():
                if not _is_library(getattr(thing, "__module__", thing.__name__)):
                    self._holders.append((thing, set()))
                    return list(getattr(thing, "__bases__", ()))
            case _ if not _is_library(type(thing).__module__):
                self._holders.append((thing, set()))
                return [type(thing)]
            case _:
                return [_attributes(thing).get("__wrapped__")]
        return []

    def _new_attributes(self) -> list[Any]:
        found = []
        for holder, asked in self._holders:
            if names := self._names - asked:
                asked |= names
                found += self._watch(functools.partial(_looked_up, holder, names))
        return found


def _still_holds(read: Callable[[], Iterable[Any]], before: list[Any]) -> bool:
    now = list(read())
    return len(now) == len(before) and all(map(operator.is_, now, before))


def _is_library(module: Any) -> bool:
    return str(module).partition(".")[0] in _LIBRARIES


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
        elif isinstance(constant, str) and constant.isidentifier():  # For `getattr`.
            yield constant


def _held(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _UNSET


def _attributes(holder: Any) -> Mapping[str, Any]:
    return getattr(holder, "__dict__", {})


def _looked_up(holder: Any, names: Iterable[str]) -> Iterator[Any]:
    own, slots = _attributes(holder), getattr(type(holder), "__slots__", ())
    return (getattr(holder, x, _UNSET) if x in slots else own.get(x, _UNSET) for x in names)
