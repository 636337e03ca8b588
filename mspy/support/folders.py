"""The folders that mspy writes: an index in JSON, which has a version, and files beside it.

A folder is replaced whole or not at all, and only if it holds nothing of the user's.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Final, NamedTuple, TypeVar

from mspy.support.errors import FileError, ModelError
from mspy.support.files import (
    StrPath,
    checksum,
    map_file,
    read_json,
    replace_folder,
    require_replaceable,
)
from mspy.support.records import from_data, to_data

T = TypeVar("T")

_MALFORMED: Final = (ArithmeticError, LookupError, ModelError, RecursionError, ValueError)


class FolderKind(NamedTuple):
    noun: str
    command: str  # The one that writes it.
    remedy: str  # For a damaged one.
    index_file: str
    required: tuple[str, ...]  # What else every such folder has.
    optional: str  # A pattern for all other paths in it.
    # The first takes the data of an index from version 1 to 2, in place, and so on.
    migrations: Sequence[Callable[[dict[str, Any]], None]] = ()
    sealed: bool = False  # Whether the index holds a digest of itself, and so cannot be edited.
    checksummed: bool = False  # Whether it holds its CRC-32, without which it opens unchecked.

    @property
    def version(self) -> int:
        return len(self.migrations) + 1

    def require_writable(self, path: StrPath) -> None:
        """Refuse an output folder before the work, not after."""
        require_replaceable(path, self._is_all_ours)

    @contextlib.contextmanager
    def writing(self, path: StrPath) -> Iterator[OpenFolder]:
        """An empty folder, which takes the place of `path` if the block ends well."""
        with replace_folder(path, self._is_all_ours) as scratch:
            yield OpenFolder(self, scratch)

    @contextlib.contextmanager
    def reading(self, path: StrPath) -> Iterator[OpenFolder]:
        """Within the block, a ValueError or the like is put down to the index."""
        if not Path(path, self.index_file).exists():
            what = f"has no {self.index_file}" if Path(path).is_dir() else "is not a folder"
            raise FileError(
                f"`{path}` is not a {self.noun}: it {what}",
                hint=f"give the folder that `mspy {self.command} -o` wrote",
            )
        folder = OpenFolder(self, Path(path))
        try:
            yield folder
        except _MALFORMED as error:
            cause = getattr(error, "message", error)
            raise folder.damaged(f"{self.index_file} cannot be read: {cause}") from None

    def _is_all_ours(self, path: Path) -> bool:
        known = (self.index_file, *self.required)
        names = (entry.relative_to(path).as_posix() for entry in path.rglob("*"))
        return (
            (path / self.index_file).is_file()
            and all((path / name).exists() for name in self.required)
            and all(name in known or re.fullmatch(self.optional, name) for name in names)
            and b'"format_version"' in bytes(map_file(path / self.index_file)[:4096])
        )


class OpenFolder:
    def __init__(self, kind: FolderKind, path: Path) -> None:
        self._kind, self._given = kind, path
        self.path = path.absolute()  # Files may be read long after the folder was opened.
        self._checked = False  # Whether the index has a checksum, and so vouches for other files.

    def damaged(self, cause: str) -> FileError:
        message = f"the {self._kind.noun} in `{self._given}` is damaged: {cause}"
        return FileError(message, hint=self._kind.remedy)

    def write_index(self, index: object) -> None:
        data = {"format_version": self._kind.version} | to_data(index)
        if self._kind.sealed:
            data["sha256"] = digest(data)
        text = json.dumps(data).encode()
        last = b', "crc32": %d' % zlib.crc32(text) if self._kind.checksummed else b""
        self.write_bytes(self._kind.index_file, [memoryview(text)[:-1], last, b"}\n"])

    def read_index(self, record: type[T]) -> T:
        """The index as this release would write it, whichever release did."""
        kind, data = self._kind, self.read_object(self._kind.index_file)
        version = data.get("format_version")
        if type(version) is not int or version < 1:
            raise self.damaged(f"{kind.index_file} has no valid `format_version`")
        if version > kind.version:
            raise FileError(
                f"`{self._given}` has format_version {version}, and this mspy reads up to "
                f"{kind.version}",
                hint=f"upgrade mspy, or {kind.command} the model again with this one",
            )
        if kind.sealed and data.get("sha256") != digest(data):
            raise self.damaged(f"{kind.index_file} has been changed since it was written")
        self._checked = kind.checksummed and "crc32" in data
        if self._checked:
            self.require_unchanged(kind.index_file, data, data.pop("crc32"))
        for migrate in kind.migrations[version - 1 :]:
            migrate(data)
        return from_data(record, data)

    def require_unchanged(self, name: str, data: object, crc32: object) -> None:
        if self._checked and content_crc32(data) != crc32:
            error = self.damaged(f"{name} has been changed since it was written")
            error.hint = (
                f"{error.hint}. To keep an edit, remove `crc32` from {self._kind.index_file}"
            )
            raise error

    def write_text(self, name: str, text: str) -> None:
        self.write_bytes(name, [text.encode()])

    def read_object(self, name: str) -> dict[str, Any]:
        try:
            data = read_json(self.path / name)
        except FileError as error:
            raise self.damaged(error.message) from None
        if not isinstance(data, dict):
            raise self.damaged(f"{name} is not a JSON object")
        return data

    def write_bytes(self, name: str, parts: Iterable[bytes | memoryview]) -> int:
        """Gives the file's CRC-32."""
        path, crc32 = self.path / name, 0
        path.parent.mkdir(exist_ok=True)
        with path.open("wb") as file:
            for part in parts:
                file.write(part)
                crc32 = zlib.crc32(part, crc32)
        return crc32

    def map_weights(self, name: str, nbytes: int, crc32: int | None) -> memoryview:
        try:
            data = map_file(self.path / name, "weights file")
        except FileError as error:
            raise self.damaged(error.message) from None
        if len(data) != nbytes:
            raise self.damaged(f"{name} has {len(data):,} bytes, and should have {nbytes:,}")
        if crc32 is not None and crc32 != checksum(data):
            raise self.damaged(f"{name} has been changed since it was written")
        return data


def content_crc32(data: object) -> int:
    """Of what a JSON file says, whatever its spacing and line endings."""
    return zlib.crc32(json.dumps(data).encode())


def digest(index: dict[str, Any]) -> str:
    content = {key: value for key, value in index.items() if key != "sha256"}
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
