"""Inputs and outputs as NumPy's .npz and .npy files. Nothing is unpickled."""

import warnings
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from mspy.ir import Array
from mspy.ir.dtypes import FLOAT32, INT8, STRING
from mspy.support.errors import FileError, LimitError, ModelWarning
from mspy.support.files import StrPath, map_file, replace_file
from mspy.support.limits import require_memory
from mspy.support.text import printable

_HINT = (
    'save the inputs by name, as in `np.savez("inputs.npz", input_ids=ids, attention_mask=mask)`'
)


def is_numpy_file(path: StrPath) -> bool:
    """Whether the content is that of a .npy or .npz file, whatever the name says."""
    head = bytes(map_file(path, "inputs file")[:6])
    return head == b"\x93NUMPY" or (head.startswith(b"PK\3\4") and zipfile.is_zipfile(path))


def load_arrays(path: StrPath) -> dict[str, Array] | list[Array]:
    """Arrays by name, or in order where the file gives them no names."""
    head = bytes(map_file(path, "inputs file")[:6])
    if not head.startswith((b"PK", b"\x93NUMPY")):
        raise FileError(f"`{path}` is not a .npz or .npy file", hint=_HINT)
    try:
        with Path(path).open("rb") as file:
            if not head.startswith(b"PK"):
                return [_read(file)]
            with zipfile.ZipFile(file) as archive:
                require_memory(sum(x.file_size for x in archive.infolist()), f"`{path}`, unpacked,")
                named = {n.removesuffix(".npy"): _read(archive.open(n)) for n in archive.namelist()}
    except LimitError:
        raise
    except Exception as error:  # Each decompressor, and each parser of a header, has its own.
        raise FileError(f"cannot read the arrays in `{path}`: {error}", hint=_HINT) from None
    unnamed = named and list(named) == [f"arr_{position}" for position in range(len(named))]
    return list(named.values()) if unnamed else named


def _read(file: IO[bytes]) -> Array:
    return np.lib.format.read_array(file, allow_pickle=False)


def save_arrays(path: StrPath, arrays: Mapping[str, Any]) -> None:
    """Write a .npz file. Members of lists and dicts are stored as `name.0` and `name.key`."""
    with replace_file(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in _flattened(arrays):
            with archive.open(f"{printable(name)}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, _storable(name, array), allow_pickle=False)


def _flattened(arrays: Mapping[str, Any]) -> Iterator[tuple[str, Array]]:
    for name, value in arrays.items():
        if isinstance(value, list | tuple):
            yield from _flattened({f"{name}.{index}": item for index, item in enumerate(value)})
        elif isinstance(value, dict):
            yield from _flattened({f"{name}.{key}": item for key, item in value.items()})
        elif isinstance(value, np.ndarray | np.generic | int | float | str):
            yield name, np.asarray(value)
        elif value is not None:
            warnings.warn(f"`{name}` is not an array, and is not saved", ModelWarning, stacklevel=2)


def _storable(name: str, array: Array) -> Array:
    if array.dtype == STRING:
        return array.astype(str)
    if array.dtype.type.__module__ == "numpy":
        return array
    wider = INT8 if "int" in array.dtype.name else FLOAT32
    message = f"`{name}` is saved as {wider}, since NumPy's files cannot say {array.dtype}"
    warnings.warn(message, ModelWarning, stacklevel=2)
    return array.astype(wider)
