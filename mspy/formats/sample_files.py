"""Finding the samples in the files and folders that a user names.

A .npz file is a whole sample. A .npy file, a .bin file or a picture is one array, whose input is
told by its place in a list with commas, as in msame and ais_bench, or by its name or its folder's.
"""

import os
import re
import warnings
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple, TypeAlias

from mspy.formats import pictures
from mspy.formats.arrays import is_numpy_file, load_arrays
from mspy.formats.raw_arrays import load_raw
from mspy.ir import Array, Type
from mspy.support.errors import Error, FileError, InputError, ModelWarning
from mspy.support.files import StrPath
from mspy.support.text import counted

InputTypes: TypeAlias = Mapping[str, Type | None]
_Roles: TypeAlias = dict[str, Path]
"""For some of the inputs, the file that holds it, or a folder with a file for each sample."""

_ONE_ARRAY = (".bin", ".npy", *pictures.SUFFIXES)
_DROPPINGS = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "lost+found")
_NUMBERED = re.compile(r"(|.*_)input_?(\d+)", re.IGNORECASE)
_PROMPT = "input_ids"
_LISTED = 6


class _Inputs:
    def __init__(
        self,
        types: InputTypes,
        optional: Collection[str],
        readers: Mapping[str, pictures.PictureReader],
    ) -> None:
        self.types = types
        found = {name: readers.get(name) or pictures.bytes_reader(x) for name, x in types.items()}
        self.readers = {name: reader for name, reader in found.items() if reader}
        self.required = [name for name in types if name not in optional]
        counts = Counter(map(_plain, types))
        # Longest first, so that `mask` is not found at the end of `pad_mask`.
        self.by_plain_name = {
            _plain(name): name
            for name in sorted(types, key=len, reverse=True)
            if counts[_plain(name)] == 1
        }

    def in_order(self, count: int) -> list[str] | None:
        """The inputs that so many unnamed arrays stand for: all, or all that have no default."""
        choices = list(self.types), self.required
        return next((names for names in choices if len(names) == count), None)

    def named(self, stem: str) -> str | None:
        return stem if stem in self.types else self.by_plain_name.get(_plain(stem))

    def listing(self, folder: Path) -> list[Path]:
        """Pictures beside arrays are what those were made from, and no samples."""
        paths = _listing(folder)
        others = {path for path in paths if not pictures.is_picture(path)}
        if self.readers and all(map(Path.is_dir, others)):
            return paths
        lacking = self.readers.keys() - {self.named(_stem(path)) for path in others}
        return [path for path in paths if path in others or self.named(_stem(path)) in lacking]

    def array(self, name: str, path: Path) -> Array:
        if not pictures.is_picture(path):
            return _only_array(path)
        if name not in self.readers:
            raise pictures.takes_no_pictures(path)
        return self.readers[name](path)

    def __str__(self) -> str:
        names = ", ".join(self.required[:_LISTED]) + (", ..." if self.required[_LISTED:] else "")
        return f"the model takes {counted(len(self.required), 'input')}{names and ': '}{names}"


class SampleFile(NamedTuple):
    """One sample, not yet read."""

    name: str
    """The path, as the user would name it."""
    paths: tuple[Path, ...]
    inputs: _Inputs
    gives: tuple[str, ...] = ()
    """The input in each of the paths. Empty for one file that speaks for itself."""

    def load(self, types: InputTypes | None = None) -> dict[str, Array]:
        """The arrays by input name. Some inputs may be missing, and a .npz may name others.

        With `types`, raw files are read as those, and not as the types that they were found by.
        """
        if not (self.gives or is_raw(self.paths[0]) or pictures.is_picture(self.paths[0])):
            return self._by_name(load_arrays(self.paths[0]))
        gives = self.gives or (_lone_input(self.paths[0], self.inputs),)
        files = dict(zip(gives, self.paths, strict=True))
        raw = {name: path for name, path in files.items() if is_raw(path)}
        arrays = {x: self.inputs.array(x, path) for x, path in files.items() if x not in raw}
        arrays |= load_raw(raw, types or self.inputs.types, arrays)
        return {name: arrays[name] for name in gives}

    def _by_name(self, arrays: dict[str, Array] | list[Array]) -> dict[str, Array]:
        if isinstance(arrays, dict):
            return arrays
        if len(arrays) == 1:
            return {_lone_input(self.paths[0], self.inputs): arrays[0]}
        if (names := self.inputs.in_order(len(arrays))) is None:
            raise InputError(
                f"`{self.name}` holds {len(arrays)} unnamed arrays, but {self.inputs}",
                hint="save them by name, as in `np.savez(path, input_ids=ids, mask=mask)`",
            )
        return dict(zip(names, arrays, strict=True))


def find_samples(
    sources: Sequence[StrPath],
    inputs: InputTypes,
    optional: Collection[str] = (),
    readers: Mapping[str, pictures.PictureReader] | None = None,
) -> list[SampleFile]:
    """The samples in order.

    `inputs` are those that files may give, in the model's order. The `optional` ones have defaults.
    `readers` make an input's array of a picture, where its type does not tell how.
    """
    wanted = _Inputs(inputs, optional, readers or {})
    samples: list[SampleFile] = []
    for are_lists, run in groupby(map(_parts, sources), key=lambda parts: len(parts) > 1):
        if are_lists:
            samples += (sample for parts in run for sample in _from_list(parts, wanted))
        else:
            samples += _from_paths([path for (path,) in run], wanted)
    return samples


def _parts(source: StrPath) -> list[Path]:
    text = os.fspath(source)
    parts = [text] if os.path.lexists(text) else [part.strip() for part in text.split(",")]
    # A shell expands only the `~` that begins a word.
    paths = [Path(p if os.path.lexists(p) else os.path.expanduser(p)) for p in parts if p]  # noqa: PTH111
    for path in list(map(str, paths)) or [text]:
        if not os.path.exists(path):  # noqa: PTH110, since Path.exists raises on some names.
            raise FileError(
                f"cannot read the inputs `{path}`: No such file or directory",
                hint="check the path and its permissions",
            )
    return paths


def _from_list(parts: list[Path], inputs: _Inputs) -> list[SampleFile]:
    """Paths joined by commas: one for each input, or else samples of their own."""
    names = inputs.in_order(len(parts))
    if all(_is_whole(path, inputs) for path in parts):
        return _from_paths(parts, inputs)
    named = {name: path for path in parts if (name := inputs.named(_stem(path)))}
    if len(named) == len(parts):
        return _paired(named, inputs)
    if names is None and len(inputs.required) < 2:
        return _from_paths(parts, inputs)
    listed = ",".join(map(str, parts))
    if names is None:
        raise InputError(
            f"`{listed}` lists {len(parts)} paths, but {inputs}",
            hint="list one file or folder for each input, in that order; spaces part the samples",
        )
    roles = dict(zip(names, parts, strict=True))
    for name, path in named.items():
        if roles.get(name) != path and not _NUMBERED.fullmatch(name):
            raise InputError(
                f"`{listed}` has `{path}` in the place of another input than `{name}`",
                hint=f"list them in order: {inputs}",
            )
    return _paired(roles, inputs)


def _from_paths(
    paths: Sequence[Path], inputs: _Inputs, within: tuple[Path, ...] = ()
) -> list[SampleFile]:
    """Paths that stand side by side: on the command line, or `within` nested folders."""
    pieces = dict.fromkeys(path for path in paths if not _is_whole(path, inputs))
    groups = _grouped(list(pieces), inputs)
    if (
        len(inputs.types) == 1
    ):  # Any array is a sample, unless the folder is one and holds its outputs.
        is_sample = len(within) > 1 or any(_stem(path) == "output_0" for path in paths)
        groups = groups if within and is_sample else []
    group_of = {path: roles for roles in groups for path in roles.values()}
    has_files = any(not path.is_dir() for path in paths)
    samples, skipped = [], []
    for path in paths:
        if roles := group_of.get(path):
            if path == next(iter(roles.values())):
                alone = within and len(groups) == 1 and not path.is_dir()
                samples += _paired(roles, inputs, str(within[-1]) if alone else None)
        elif within and ((groups and path in pieces) or (has_files and path.is_dir())):
            skipped.append(path)
        elif not path.is_dir():
            samples.append(SampleFile(str(path), (path,), inputs))
        elif not any(path.samefile(outer) for outer in within):
            found = _from_paths(inputs.listing(path), inputs, (*within, path))
            if not (found or within):
                raise _no_samples(path)
            samples += found
    if skipped := [path for path in skipped if not path.is_dir() or inputs.listing(path)]:
        more = f" and {len(skipped) - 1} more" if skipped[1:] else ""
        message = f"skipping `{skipped[0]}`{more}: not laid out like the inputs in the same folder"
        warnings.warn(message, ModelWarning, stacklevel=2)
    return samples


def _grouped(paths: Sequence[Path], inputs: _Inputs) -> list[_Roles]:
    """The paths that are named after inputs, by sample."""
    groups: dict[tuple[Path, str], _Roles] = {}
    numbered: dict[tuple[Path, str], list[Path]] = {}
    for path in paths:
        if match := _NUMBERED.fullmatch(_plain(_stem(path))):
            numbered.setdefault((path.parent, match[1]), []).append(path)
    for key, members in numbered.items():
        if all(inputs.named(_stem(path)) for path in members):
            continue
        if (names := inputs.in_order(len(members))) and len(set(map(_stem, members))) == len(names):
            groups[key] = dict(zip(names, sorted(members, key=_natural), strict=True))
        elif 1 < len(members) < len(inputs.required):
            raise InputError(
                f"`{members[0]}` is one of {len(members)} numbered inputs, but {inputs}",
                hint="give them all, or name each after its input",
            )
    placed = {path for roles in groups.values() for path in roles.values()}
    for path in paths:
        if path not in placed and (role := _role(path, inputs)):
            name, key = role
            earlier = groups.setdefault(key, {}).setdefault(name, path)
            if earlier != path and len(inputs.types) > 1:
                raise InputError(
                    f"both `{earlier}` and `{path}` give the input `{name}`",
                    hint="keep one of them",
                )
    return list(groups.values())


def _role(path: Path, inputs: _Inputs) -> tuple[str, tuple[Path, str]] | None:
    """The input that a path is named after, and what it shares with the rest of its sample."""
    if name := inputs.named(_stem(path)):
        return name, (path.parent, "")
    if len(inputs.types) == 1:
        return None
    stem = _plain(_stem(path))
    for plain, name in inputs.by_plain_name.items():  # `007_mask.bin`, or `mask_007.bin`.
        for rest in stem.removesuffix(f"_{plain}"), stem.removeprefix(f"{plain}_"):
            if rest != stem:
                return name, (path.parent, rest)
    if not path.is_dir() and (name := inputs.named(path.parent.name)):
        return name, (path.parent.parent, stem)
    return None


def _paired(roles: _Roles, inputs: _Inputs, name: str | None = None) -> list[SampleFile]:
    """Folders pair their files by order. A file beside folders belongs to every sample."""
    roles = {given: roles[given] for given in inputs.types if given in roles}
    columns = {path: _files(path, inputs) for path in roles.values() if path.is_dir()}
    counts = {len(files) for files in columns.values()}
    if len(counts) > 1:
        sizes = ", ".join(f"`{path}` has {len(files)}" for path, files in columns.items())
        raise InputError(
            f"the inputs' folders hold different numbers of files: {sizes}",
            hint="give each folder one file for each sample",
        )
    rows = [
        tuple(columns[path][index] if path in columns else path for path in roles.values())
        for index in range(max(counts, default=1))
    ]
    label = None if columns else name
    return [SampleFile(label or ",".join(map(str, row)), row, inputs, tuple(roles)) for row in rows]


def _files(folder: Path, inputs: _Inputs) -> list[Path]:
    if files := [path for path in inputs.listing(folder) if not path.is_dir()]:
        return files
    raise _no_samples(folder)


def _listing(folder: Path) -> list[Path]:
    """A folder's sample files and subfolders, with 2 before 10."""
    try:
        paths = [
            path
            for path in folder.iterdir()
            if not (path.name.startswith(".") or path.name in _DROPPINGS)
            and (path.suffix.lower() in (*_ONE_ARRAY, ".npz") or path.is_dir())
        ]
    except OSError as error:
        raise FileError(
            f"cannot read the folder `{folder}`: {error.strerror}", hint="check its permissions"
        ) from None
    return sorted(paths, key=_natural)


def _natural(path: Path) -> tuple[list[str | int], str]:
    pieces = re.split(r"(\d+)", _stem(path).casefold())
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], path.name


def _is_whole(path: Path, inputs: _Inputs) -> bool:
    """Whether a path holds whole samples, and so is not one input's share of them."""
    if not path.is_dir():
        return path.suffix.lower() not in _ONE_ARRAY
    members = inputs.listing(path)
    if not any(member.suffix.lower() in _ONE_ARRAY for member in members):
        return True
    if inputs.named(path.name):
        return False
    stems = {_plain(_stem(member)) for member in members}
    return len(stems & inputs.by_plain_name.keys()) > 1


def _plain(name: str) -> str:
    """A name less what a file's name cannot hold, such as the slash and colon of `scope/x:0`."""
    return re.sub(r"\W", "_", name).strip("_")


def _stem(path: Path) -> str:
    return path.stem if path.suffix.lower() in _ONE_ARRAY else path.name


def is_raw(path: Path) -> bool:
    return path.suffix.lower() == ".bin" and not is_numpy_file(path)


def _only_array(path: Path) -> Array:
    arrays = load_arrays(path)
    if len(arrays) != 1:
        raise InputError(
            f"`{path}` stands for one input, but holds {counted(len(arrays), 'array')}",
            hint="give a whole sample by itself, with no commas",
        )
    return next(iter(arrays.values() if isinstance(arrays, dict) else arrays))


def _lone_input(path: Path, inputs: _Inputs) -> str:
    if names := inputs.in_order(1):
        return names[0]
    if _PROMPT in inputs.types:
        return _PROMPT
    raise InputError(
        f"`{path}` holds one unnamed array, but {inputs}",
        hint="name each file after its input, or join them by commas in that order: `a.bin,b.bin`",
    )


def _no_samples(folder: Path) -> Error:
    if picture := next(filter(pictures.is_picture, folder.rglob("[!.]*")), None):
        return pictures.takes_no_pictures(picture)
    return FileError(
        f"the folder `{folder}` holds no .npz, .npy or .bin files, and no pictures",
        hint="save the model's inputs there, as in `np.savez(path, input_ids=ids, mask=mask)`",
    )
