"""Progress of long work. The library only reports it; the command line chooses how to show it."""

import contextlib
from collections.abc import Callable, Collection, Iterable, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar, cast

T = TypeVar("T")
Display = Callable[[Collection[Any], str], Iterable[Any]]

_display: ContextVar[Display | None] = ContextVar("display", default=None)


def track(items: Collection[T], label: str) -> Iterable[T]:
    """Iterate over `items`, showing progress if someone asked to see it."""
    display = _display.get()
    return cast(Iterable[T], display(items, label)) if display else items


@contextlib.contextmanager
def shown_by(display: Display | None) -> Iterator[None]:
    token = _display.set(display)
    try:
        yield
    finally:
        _display.reset(token)
