"""Seeing to it that what a command writes destroys nothing."""

import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Final

import click

from mspy.cli import console
from mspy.formats.loading import weights_files
from mspy.formats.saving import save_as
from mspy.ir import Graph
from mspy.support.errors import FileError, UsageError
from mspy.support.files import Judge, require_outside

# What compiled and sharded folders consist of.
_STORED: Final = (
    "program.json", "kernels", "weights.bin", "plan.json", "strategy.json", "weights",
)  # fmt: skip
_RENAME: Final = "give the output another name"


def require_safe_outputs(
    *files: str, folder: str | None = None, in_place: str | None = None, reads: Iterable[Path] = ()
) -> None:
    """Before any long work, check the running command's outputs, named by their parameters.

    Every other path on the command line counts as read, with the weights of a model and the files
    in a folder. So do `reads`. An output may have the very name of the parameter `in_place`, and
    so replace it.
    """
    given = {name: _paths(value) for name, value in click.get_current_context().params.items()}
    written = [path for name in files for path in given.pop(name)]
    folders = given.pop(folder) if folder else []
    for path in written:
        if path.is_dir():
            raise FileError(f"the output `{path}` is a folder", hint="give the name of a file")
        if not _real(path).parent.is_dir():
            raise FileError(f"the folder of `{path}` does not exist", hint="create it first")
    # A device or a pipe is written to, and not replaced.
    written = [path for path in written if path.is_file() or not path.exists()]
    _require_apart(written, folders)
    if not any(path.exists() for path in written + folders):
        return
    spared = {_entry(path) for path in given.get(in_place or "", ())}
    for source in itertools.chain(*given.values(), reads):
        for read in _files_of(source):
            what = f"`{read}`" if read == source else f"`{read}`, a part of `{source}`"
            for path in written:
                if _same(path, read) and not (read == source and _entry(path) in spared):
                    raise UsageError(f"the output `{path}` would overwrite {what}", hint=_RENAME)
            for path in folders:
                require_outside(path, read, what)


def save_model(graph: Graph, path: Path, suffix: str, judge: Judge | None = None) -> None:
    """Save a model, and name the weights files that only the model it replaces was reading."""
    earlier = weights_files(path)
    save_as(graph, path, suffix, judge)
    for file in sorted(earlier and earlier - weights_files(path)):
        if file.exists():
            name = os.path.relpath(file)
            console.note(f"note: `{path}` does not need `{name}`: delete it if no other model does")


def _require_apart(written: list[Path], folders: list[Path]) -> None:
    for first, second in itertools.combinations(written + folders, 2):
        if _same(first, second):
            raise UsageError(f"the outputs `{first}` and `{second}` are one file", hint=_RENAME)
    for path, folder in itertools.product(written, folders):
        if any(_real(path).is_relative_to(_real(folder) / name) for name in _STORED):
            raise UsageError(
                f"the output `{path}` is a part of the output `{folder}`", hint=_RENAME
            )
        if _real(folder).is_relative_to(_real(path)):
            raise UsageError(f"the output `{folder}` lies within the output `{path}`", hint=_RENAME)


def _paths(value: object) -> list[Path]:
    values: Iterable[object] = value if isinstance(value, tuple | list) else [value]
    return [each for each in values if isinstance(each, Path)]


def _files_of(source: Path) -> Iterator[Path]:
    if not source.is_dir():
        yield from (source, *weights_files(source))
    elif any((source / index).exists() for index in ("program.json", "plan.json")):
        for name in _STORED:
            yield from (source / name, *(source / name).glob("*"))
    else:
        yield from source.iterdir()


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _entry(path: Path) -> Path:
    """The name itself, even if it is a link's."""
    return _real(path.parent) / path.name


def _same(first: Path, second: Path) -> bool:
    if first.exists() and second.exists():
        return first.samefile(second)
    return _real(first) == _real(second)
