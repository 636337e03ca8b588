"""What commands print. Results go to stdout; progress, warnings and errors go to stderr.

All of it passes through here, because names in a model may hold terminal escapes.
"""

import contextlib
import json
import os
import sys
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import click

from mspy.support.errors import Error
from mspy.support.text import finite_json, printable

_QUIET_SECONDS = 1.0  # Work that ends sooner shows no progress.
# For errors that know no more particular mend.
_USUAL_HINTS = {
    "bad-file": "the file may be damaged: download, export or write it again",
    "bad-model": "check any shapes that you gave; if they are right, export the model again",
    "bad-input": "`mspy inspect` shows the inputs that a model takes",
    "bad-usage": "give the command `--help` to see its options",
    "unsupported": "export the model without this; docs/operators.md lists what mspy has",
    "over-limit": "use a smaller model or smaller shapes; docs/limits.md lists the limits",
}


def _safe(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def _message(text: str) -> str:
    """Its own further lines are indented. Any other end of a line came with a name."""
    return "\n  ".join(map(printable, text.split("\n  ")))


def say(text: str = "", **style: Any) -> None:
    """Print a result. `style` is click's, and applies only on a terminal."""
    _write(click.style(_safe(text), **style) if style else _safe(text), err=False)


def stream(text: str) -> None:
    """Print a piece of a result at once, with no end of line."""
    _write(_safe(text), err=False, nl=False)


def note(text: str, **style: Any) -> None:
    _write(click.style(_safe(text), **style) if style else _safe(text), err=True)


def _write(text: str, err: bool, nl: bool = True) -> None:
    encoding = getattr(sys.stderr if err else sys.stdout, "encoding", None) or "utf-8"
    try:
        click.echo(text.encode(encoding, "backslashreplace").decode(encoding), err=err, nl=nl)
    except OSError:
        if not err:  # A message that cannot be shown is no reason to stop the work.
            raise


def drop_unwritable_output() -> None:
    """Python flushes both streams as it exits, and a failure there changes the exit status."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def say_json(data: Any) -> None:
    """Print one JSON object."""
    click.echo(json.dumps(finite_json(data), indent=2))


def table(
    rows: Iterable[Sequence[object]], header: Sequence[str] = (), right: Collection[int] = ()
) -> None:
    """Print aligned columns. Those listed in `right` hold numbers."""
    cells = [
        [printable(str(cell)) for cell in row] for row in ([header] if header else []) + list(rows)
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for number, row in enumerate(cells):
        padded = (
            cell.rjust(widths[i]) if i in right else cell.ljust(widths[i])
            for i, cell in enumerate(row)
        )
        line = f"  {'  '.join(padded)}".rstrip()
        say(line, dim=True) if header and number == 0 else say(line)


def show_error(error: Error, as_json: bool = False) -> None:
    _write(
        f"{click.style(f'error[{error.code}]:', fg='red', bold=True)} {_message(error.message)}",
        err=True,
    )
    error.hint = error.hint or _USUAL_HINTS.get(error.code)
    if error.hint:
        _write(f"\n{click.style('hint:', fg='cyan', bold=True)} {_message(error.hint)}", err=True)
    if as_json:
        fields = {name: getattr(error, name) for name in ("code", "message", "hint", "node")}
        with contextlib.suppress(OSError):  # The error may be that stdout fails.
            say_json({"error": fields})


class _Bug(Error):
    code = "internal"


def show_bug(error: Exception, as_json: bool = False) -> None:
    import traceback

    note("".join(traceback.format_exception(error)))
    hint = "this is a bug in mspy and not in the model: please report it, with the lines above"
    show_error(_Bug(f"{type(error).__name__}: {error}", hint=hint), as_json)


def show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    _write(f"{click.style('warning:', fg='yellow', bold=True)} {_message(str(message))}", err=True)


def progress_bar(items: Collection[Any], label: str) -> Iterator[Any]:
    """A bar on a terminal, and a single line in a log, once the work has proved long."""
    remaining, started = iter(items), time.monotonic()
    for done, item in enumerate(remaining, 1):
        yield item
        if time.monotonic() - started > _QUIET_SECONDS and done < len(items):
            break
    else:
        return
    if sys.stderr and sys.stderr.isatty():
        from tqdm import tqdm

        yield from tqdm(remaining, printable(label), len(items), leave=False, initial=done)
    else:
        note(f"{label} ({done:,} of {len(items):,})...")
        yield from remaining
