"""Reading by mapping, and writing so that a failure leaves the earlier output whole."""

import contextlib
import json
import mmap
import os
import shutil
import stat
import tempfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from mspy.support.errors import FileError, UsageError

StrPath = str | os.PathLike[str]
Judge = Callable[[memoryview], None]

_CHECKED_BYTES = 1 << 22
_clean_ups: list[Callable[[], None]] = []


def map_file(path: StrPath, what: str = "file") -> memoryview:
    """The file's bytes, mapped read-only. The mapping lives as long as any view of it."""
    with _reading(path, what), Path(path).open("rb") as file:
        if os.fstat(file.fileno()).st_size == 0:
            return memoryview(b"")
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def checksum(mapped: memoryview) -> int:
    """The CRC-32 of what `map_file` gave. Its pages are let go again as they are read."""
    value = 0
    for start in range(0, len(mapped), _CHECKED_BYTES):
        value = zlib.crc32(part := mapped[start : start + _CHECKED_BYTES], value)
        if isinstance(mapped.obj, mmap.mmap):
            mapped.obj.madvise(mmap.MADV_DONTNEED, start, len(part))
    return value


def read_text(path: StrPath, what: str = "file") -> str:
    """A UTF-8 text file, with or without a BOM, with any line ending."""
    with _reading(path, what):
        try:
            text = Path(path).read_text("utf-8-sig")
        except UnicodeDecodeError as error:
            raise _not_text(path, what, f"byte {error.start} is not valid") from None
    if "\0" in text:
        raise _not_text(path, what, "it has zero bytes")
    return text


def read_json(path: StrPath, what: str = "file", hint: str | None = None) -> Any:
    try:
        return json.loads(bytes(map_file(path, what)))
    except (ValueError, RecursionError) as error:
        cause = "it is not UTF-8 text" if isinstance(error, UnicodeError) else error
        raise FileError(f"the {what} `{path}` is not JSON: {cause}", hint=hint) from None


def _not_text(path: StrPath, what: str, cause: str) -> FileError:
    return FileError(
        f"the {what} `{path}` is not UTF-8 text: {cause}",
        hint="save it as UTF-8, and not as UTF-16 (Windows's `Unicode`), GBK or ANSI",
    )


@contextlib.contextmanager
def _reading(path: StrPath, what: str) -> Iterator[None]:
    try:
        mode = Path(path).stat().st_mode
        if not stat.S_ISREG(mode):  # Opening a pipe would hang.
            kind = "a folder" if stat.S_ISDIR(mode) else "not a regular file"
            raise FileError(f"`{path}` is {kind}", hint=f"give the path of the {what} itself")
        yield
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise FileError(
            f"cannot read the {what} `{path}`: {cause}", hint="check the path and its permissions"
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


@contextlib.contextmanager
def replace_file(
    path: StrPath, judge: Judge | None = None, companions: Sequence[Path] = ()
) -> Iterator[BinaryIO]:
    """Write beside `path`, and rename over it only once all is written.

    `judge` sees the bytes as written, and may refuse them by raising. `companions` are new files
    and folders that the caller makes meanwhile. They stay only if `path` is replaced.
    """
    with _writing(path):
        given, target = Path(path), Path(os.path.realpath(path))
        # Renaming over a device or pipe would replace it.
        is_stream = given.exists() and not given.is_file() and not given.is_dir()
        if is_stream and judge is None:
            with given.open("wb") as file:
                yield file
            return
        scratch = _scratch_name(Path(tempfile.gettempdir(), given.name) if is_stream else target)

        def clean_up() -> None:
            if scratch.exists():  # The rename alone decides, so no signal can fall in between.
                _remove([*companions, scratch])

        with _finally(clean_up):
            with scratch.open("xb") as file:
                yield file
            if judge is not None:
                judge(map_file(scratch))
            if is_stream:
                given.write_bytes(map_file(scratch))
                return
            if target.is_file():
                shutil.copymode(target, scratch)
            scratch.replace(target)


def make_folder(path: StrPath) -> None:
    with _writing(path):
        Path(path).mkdir(parents=True, exist_ok=True)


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
        scratch, aside = _scratch_name(target), _scratch_name(target)
        new_parents = [parent for parent in target.parents if not parent.exists()]

        def clean_up() -> None:
            if aside.exists() and not target.exists():
                aside.rename(target)
            for leftover in scratch, aside:
                shutil.rmtree(leftover, ignore_errors=True)
            _remove(new_parents)

        with _finally(clean_up):
            scratch.mkdir(parents=True)
            yield scratch
            if not target.exists():
                scratch.rename(target)
            elif not _exchanged(scratch, target):
                target.rename(aside)
                scratch.rename(target)


def discard_unfinished() -> None:
    """Clean up after every write that is under way, for a process that is about to end."""
    for clean_up in _clean_ups[::-1]:
        with contextlib.suppress(OSError):
            clean_up()


@contextlib.contextmanager
def _finally(clean_up: Callable[[], None]) -> Iterator[None]:
    """A signal can cut a `finally` clause short, so `discard_unfinished` knows of this one too."""
    _clean_ups.append(clean_up)
    try:
        yield
    finally:
        clean_up()
        _clean_ups.remove(clean_up)


def _remove(paths: Sequence[Path]) -> None:
    """Remove files, and folders that are empty."""
    for path in paths:
        with contextlib.suppress(OSError):
            path.rmdir() if path.is_dir() else path.unlink()


def _exchanged(first: Path, second: Path) -> bool:
    """Exchange two folders in one step, if the system can."""
    import ctypes

    at_cwd, exchange = -100, 2  # Linux's AT_FDCWD and RENAME_EXCHANGE.
    rename = getattr(ctypes.CDLL(None), "renameat2", None)
    return rename is not None and rename(at_cwd, bytes(first), at_cwd, bytes(second), exchange) == 0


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


def require_outside(folder: StrPath, file: StrPath, what: str = "") -> None:
    """That replacing the folder spares a file that is read, and any link that it is read by."""
    places = os.path.realpath(file), Path(os.path.realpath(Path(file).parent), Path(file).name)
    if any(Path(place).is_relative_to(os.path.realpath(folder)) for place in places):
        raise UsageError(
            f"the output `{folder}` would replace the folder that holds {what or f'`{file}`'}",
            hint="move it out of the folder, or give the output another name",
        )
