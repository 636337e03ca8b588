"""Which dtypes each Ascend type has a kernel for, on a chip's AI Core and on its AI CPU.

A table that lacks a type proves nothing, since ATC's passes rewrite types. So an answer is None
wherever the tables do not settle it.
"""

import functools
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Final, Literal, TypeAlias

from mspy.cann.toolkit import Toolkit, shipped_text
from mspy.support.errors import FileError
from mspy.support.files import read_json

Row: TypeAlias = tuple[str, str]  # The dtypes read and written, by name.
Place: TypeAlias = Literal["core", "cpu", "nowhere"]

_CORE_FILES: Final = "opp/built-in/op_impl/ai_core/tbe/config/{0}/aic-{0}-ops-info*.json"
_CPU_FILES: Final = "opp/built-in/op_impl/aicpu/{}/config/*.json"
_CPU_LIBRARIES: Final = ("aicpu_kernel", "tf_kernel")
_WHOLE_TOOLKIT: Final = "install the whole toolkit for this chip, or leave out `--cann_home`"
_SHORT_KINDS: Final = {"f": "float", "bf": "bfloat", "i": "int", "u": "uint"}
_CANN_DTYPES: Final = {"float": "float32", "double": "float64", "bf16": "bfloat16"}
# What runs for a type, where that is not just the type with and without a final D.
_FORMS: Final = {
    "AvgPool": ("AvgPoolV2",),
    "Concat": ("ConcatD",),
    "ConcatD": ("ConcatD",),
    "Conv2D": ("Conv2D",),
    "Conv2DBackpropInputD": ("Conv2DBackpropInputD", "Conv2DTransposeD"),
    "Conv2DTranspose": ("Conv2DTransposeD",),
    "Conv3DTranspose": ("Conv3DTransposeD",),
    "Expand": ("Expand", "ExpandD", "BroadcastTo"),
    "GridSampler2D": ("GridSampler2D", "GridSample"),
    "MaxPool": ("MaxPoolV3",),
    "Split": ("SplitD",),
    "SplitD": ("SplitD",),
    "StridedSliceV2": ("StridedSliceV2", "StridedSlice", "StridedSliceD"),
    "TopK": ("TopK", "TopKD", "TopKV2", "TopKV2D"),
}


@functools.cache
def forms(ascend_type: str) -> tuple[str, ...]:
    """The types that may run for this one. One that ends in D has its constants as attributes."""
    plain = re.sub(r"(?<![a-z][23])D$", "", ascend_type)
    return _FORMS.get(ascend_type, (plain, f"{plain}D"))


def data_port(ascend_type: str) -> int:
    """The input whose dtype a row names."""
    return int(ascend_type in ("Select", "SelectV2"))


class KernelTable:
    """The kernels of one series of chips. A type maps to None where code decides its dtypes."""

    def __init__(self) -> None:
        self.core: dict[str, frozenset[Row] | None] = {}
        self.cpu: dict[str, frozenset[str] | None] = {}
        self.white: set[str] = set()  # The mixed modes lower these types,
        self.black: set[str] = set()  # and never these.

    def rows(self, ascend_type: str) -> frozenset[Row] | None:
        """Those of the AI Core, over all the type's forms."""
        found = [self.core[form] for form in forms(ascend_type) if form in self.core]
        if found:
            return None if None in found else frozenset(row for rows in found for row in rows or ())
        # Where other chips have it on the AI Core and this one on the AI CPU, no pass is at work.
        moved = any(form in shipped_types() and form in self.cpu for form in forms(ascend_type))
        return frozenset() if moved else None

    def knows(self, ascend_type: str) -> bool:
        return any(form in self.core for form in forms(ascend_type))

    def cpu_reads(self, ascend_type: str, dtype: str) -> bool:
        found = (self.cpu[form] for form in forms(ascend_type) if form in self.cpu)
        return any(dtypes is None or dtype in dtypes for dtypes in found)

    def place(self, ascend_types: Iterable[str], dtype: str) -> Place | None:
        """The best place that a node of this dtype has, if it may be any of these types."""
        rows = {name: self.rows(name) for name in ascend_types}
        if any(read == dtype for each in rows.values() for read, _ in each or ()):
            return "core"
        if not rows or None in rows.values():
            return None
        return "cpu" if any(self.cpu_reads(name, dtype) for name in rows) else "nowhere"


@functools.lru_cache
def kernel_table(toolkit: Toolkit, series: str) -> KernelTable:
    """`series` is a chip's, as in `Ascend310P`."""
    return _shipped(series) if toolkit.home is None else _installed(toolkit.home, series)


@functools.cache
def _shipped_lines() -> list[list[str]]:
    return [line.split() for line in shipped_text("kernels.txt").splitlines() if line[0] != "#"]


@functools.cache
def shipped_types() -> frozenset[str]:
    """Those that some chip has on its AI Core."""
    return frozenset(line[1] for line in _shipped_lines() if line[0] == "core")


@functools.cache
def _shipped(series: str) -> KernelTable:
    table, short = KernelTable(), series.removeprefix("Ascend")
    for kind, name, *words in _shipped_lines():
        if kind == "core" and short in words[0].split(","):
            table.core[name] = None if "?" in words else frozenset(map(_row, words[1:]))
        elif kind == "cpu":
            table.cpu[name] = None if "?" in words else frozenset(_row(w)[0] for w in words)
        elif name == short:
            (table.white if kind == "white" else table.black).update(words)
    return table


@functools.cache
def _row(word: str) -> Row:
    names = re.sub(r"[a-z]+(?=\d)", lambda kind: _SHORT_KINDS[kind[0]], word).split(">")
    return names[0], names[-1]


def _installed(home: Path, series: str) -> KernelTable:
    table = KernelTable()
    for name, entry in _entries(home, _CORE_FILES.format(series.lower())):
        rows, known = _installed_rows(name, entry), table.core.get(name, frozenset())
        table.core[name] = None if rows is None or known is None else known | rows
        flag = _field(entry, "precision_reduce", "flag")
        if flag in ("true", "false"):
            (table.white if flag == "true" else table.black).add(name)
    if not table.core:
        raise FileError(f"the toolkit in `{home}` has no kernels for {series}", hint=_WHOLE_TOOLKIT)
    if table.core.get("Conv2D") is None:  # Code decides its rows, and only the shipped were read.
        table.core["Conv2D"] = _shipped(series).core["Conv2D"]
    for library in _CPU_LIBRARIES:
        for name, entry in _entries(home, _CPU_FILES.format(library)):
            read = _dtypes(_field(entry, f"input{data_port(name)}", "type"))
            others = table.cpu.get(name, frozenset())
            table.cpu[name] = None if not read or others is None else others.union(read)
    return table


def _entries(home: Path, pattern: str) -> Iterator[tuple[str, Mapping[str, Any]]]:
    for path in sorted(home.glob(pattern)):
        document = read_json(path, "table of kernels", _WHOLE_TOOLKIT)
        if not isinstance(document, dict) or any(type(x) is not dict for x in document.values()):
            raise FileError(f"`{path}` is not a table of kernels", hint=_WHOLE_TOOLKIT)
        yield from document.items()


def _installed_rows(name: str, entry: Mapping[str, Any]) -> frozenset[Row] | None:
    read = _dtypes(_field(entry, f"input{data_port(name)}", "dtype"))
    written = _dtypes(_field(entry, "output0", "dtype"))
    if not read or len(read) != len(written) or _field(entry, "dynamicFormat", "flag") == "true":
        return None
    return frozenset(zip(read, written, strict=True))


def _field(entry: Mapping[str, Any], section: str, key: str) -> str:
    part = entry.get(section)
    return str(part.get(key, "")).lower() if isinstance(part, dict) else ""


def _dtypes(listed: str) -> list[str]:
    names = (name.strip().removeprefix("dt_") for name in listed.split(","))
    return [_CANN_DTYPES.get(name, name) for name in names if name]
