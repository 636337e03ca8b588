"""Reading by mapping, and writing so that a failure leaves the earlier output whole."""

import contextlib
import mmap
import os
import shutil
import stat
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from mspy.support.errors import FileError

StrPath = str | os.PathLike[str]


def map_file(path: StrPath, what: str = "file") -> memoryview:
    """The file's bytes, mapped read-only. The mapping lives as long as any view of it."""
    try:
        mode = Path(path).stat().st_mode
        if not stat.S_ISREG(mode):  # Opening a pipe would hang.
            kind = "a folder" if stat.S_ISDIR(mode) else "not a regular file"
            raise FileError(f"`{path}` is {kind}", hint=f"give the path of the {what} itself")
        with Path(path).open("rb") as file:
            if os.fstat(file.fileno()).st_size == 0:
                return memoryview(b"")
            return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise FileError(
            f"cannot read the {what} `{path}`: {cause}", hint="check the path and its permissions"
        ) from None


def read_text(path: StrPath, what: str = "file") -> str:
    """A text file as editors save it: UTF-8 or UTF-16, with or without a BOM, any line ending."""
    data = bytes(map_file(path, what))
    if data[:2] in (b"\xff\xfe", b"\xfe\xff"):
        encoding = "utf-16"
    elif b"\0" in data[:2]:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    else:
        encoding = "utf-8-sig"
    try:
        return data.decode(encoding).replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        raise FileError(
            f"the {what} `{path}` is neither UTF-8 nor UTF-16 text (byte {error.start})",
            hint="save it as UTF-8",
        ) from None


def beside_model(model: StrPath, location: str) -> Path:
    """The weights file that a model names, which must lie in the model's own folder.

    A symlink may lead out of the folder only to where the model itself is stored, which is how a
    Hugging Face cache lays files out.
    """
    model = Path(model).absolute()
    path = model.parent / location
    plain = "\0" not in location and not (
        Path(location).is_absolute() or ".." in path.parts[len(model.parent.parts) :]
    )
    homes = (os.path.realpath(model.parent), Path(os.path.realpath(model)).parent)
    if not plain or not any(Path(os.path.realpath(path)).is_relative_to(home) for home in homes):
        raise FileError(
            f"the weights file `{location}` lies outside the folder of `{model.name}`",
            hint="put the weights beside the model, and have the model name them by a plain path",
        )
    return path


def unneeded(
    files: set[Path], model: Path, original: Path | None, named_by: Callable[[Path], set[Path]]
) -> set[Path]:
    """Of a replaced model's weights files, those that an `original` elsewhere does not read."""
    if files and original and original.exists() and not original.samefile(model):
        needed = {file.resolve() for file in named_by(original)}
        return {file for file in files if file.resolve() not in needed}
    return files


@contextlib.contextmanager
def replace_file(path: StrPath) -> Iterator[BinaryIO]:
    """Write beside `path`, and rename over it only once all is written."""
    target = Path(os.path.realpath(path))
    with _writing(path):
        if target.exists() and not target.is_file() and not target.is_dir():
            with target.open("wb") as file:  # Renaming over a device or pipe would replace it.
                yield file
            return
        scratch = _scratch_name(target)
        try:
            with scratch.open("xb") as file:
                yield file
            if target.is_file():
                shutil.copymode(target, scratch)
            scratch.replace(target)
        finally:
            scratch.unlink(missing_ok=True)


def require_replaceable(path: StrPath, ours: Callable[[Path], bool]) -> None:
    """Refuse an output folder that holds anything but an earlier output, as told by `ours`."""
    target = Path(path)
    with _writing(path):
        if target.exists() and not (
            target.is_dir() and (not any(target.iterdir()) or ours(target))
        ):
            raise FileError(
                f"`{path}` already exists, and holds files that mspy did not write",
                hint="choose a new or empty folder, or remove this one yourself",
            )


@contextlib.contextmanager
def replace_folder(path: StrPath, ours: Callable[[Path], bool]) -> Iterator[Path]:
    """Fill a folder beside `path`, and swap it in only once all is written."""
    require_replaceable(path, ours)
    target = Path(os.path.realpath(path))
    with _writing(path):
        scratch = _scratch_name(target)
        try:
            scratch.mkdir(parents=True)
            yield scratch
            if target.exists():
                _swap(scratch, target)
            else:
                scratch.rename(target)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def _swap(first: Path, second: Path) -> None:
    """Exchange two folders, in one step where the system can."""
    import ctypes

    at_cwd, exchange = -100, 2  # Linux's AT_FDCWD and RENAME_EXCHANGE.
    rename = getattr(ctypes.CDLL(None), "renameat2", None)
    if rename and rename(at_cwd, bytes(first), at_cwd, bytes(second), exchange) == 0:
        return
    aside = second.rename(_scratch_name(second))
    try:
        first.rename(second)
    except BaseException:
        aside.rename(second)
        raise
    aside.rename(first)


def _scratch_name(target: Path) -> Path:
    return target.parent / f".{target.name[:50]}.{os.urandom(4).hex()}.partial"


@contextlib.contextmanager
def _writing(path: StrPath) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FileError(
            f"cannot write `{path}`: {error.strerror or error}",
            hint="check that its folder exists, is writable and has free space",
        ) from None
