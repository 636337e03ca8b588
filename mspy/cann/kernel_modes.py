"""What a user says about single kernels: `--op_precision_mode` and `--customize_dtypes`."""

import configparser
import re
from collections.abc import Iterable, Mapping
from typing import Final, NamedTuple

from mspy.support.errors import FileError, UsageError, did_you_mean
from mspy.support.files import StrPath, read_text

SELECTABLE: Final = (
    "high_precision", "high_performance", "high_precision_for_all", "high_performance_for_all",
)  # fmt: skip
_MODES: Final = (
    "high_precision", "high_performance", "super_performance", "keep_fp16", "norm_class",
    "support_out_of_bound_index", "enable_float_32_execution", "enable_hi_float_32_execution",
)  # fmt: skip
_BY_TYPE, _BY_NODE = "ByOpType", "ByNodeName"
_DTYPES: Final = (
    "float16", "bfloat16", "float32", "float64", "bool",
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
)  # fmt: skip
_DTYPE_SYNONYMS: Final = {"float": "float32", "double": "float64"}
_CUSTOM: Final = re.compile(
    r"(?:OpType::(?P<type>\w+)\s*::?|(?!OpType\s*::)(?P<node>.+)::)\s*"
    r"(?:InputDtype\s*:(?P<inputs>[\w, ]*?))?(?:OutputDtype\s*:(?P<outputs>[\w, ]*))?"
)

Pairs = tuple[tuple[str, str], ...]


class ImplModes(NamedTuple):
    """Which implementation of a kernel ATC is asked for."""

    selected: str | None = None  # `--op_select_implmode`.
    selected_types: tuple[str, ...] = ()  # Those that it is limited to.
    by_type: Pairs = ()  # This and the next are from `--op_precision_mode`.
    by_node: Pairs = ()

    @staticmethod
    def of(
        op_precision_mode: StrPath | Mapping[str, str] | None = None,
        op_select_implmode: str | None = None,
        optypelist_for_implmode: str | Iterable[str] | None = None,
    ) -> "ImplModes":
        """`op_precision_mode` is an INI file, or the mode of each Ascend type."""
        listed = optypelist_for_implmode or ()
        names = listed.split(",") if isinstance(listed, str) else listed
        types = tuple(filter(None, map(str.strip, names)))
        if op_select_implmode:
            _require_mode(op_select_implmode, SELECTABLE, "--op_select_implmode")
        if types and op_select_implmode not in SELECTABLE[:2]:
            raise UsageError(
                "--optypelist_for_implmode needs a mode for its types",
                hint="add --op_select_implmode high_precision or high_performance",
            )
        if op_precision_mode is None or isinstance(op_precision_mode, Mapping):
            by_type, by_node = tuple((op_precision_mode or {}).items()), Pairs()
        else:
            by_type, by_node = _read_modes(op_precision_mode)
        for name, mode in by_type + by_node:
            _require_mode(mode, _MODES, f"--op_precision_mode, for `{name}`")
        return ImplModes(op_select_implmode or None, types, by_type, by_node)

    @property
    def pairs(self) -> Pairs:
        """By Ascend type or by node, where `*` is every other type. A later pair overrides."""
        mode = (self.selected or "").removesuffix("_for_all")
        selected = [(name, mode) for name in self.selected_types or ["*"] if mode]
        return tuple(dict([*selected, *self.by_type, *self.by_node]).items())

    @property
    def text(self) -> str:
        """The file for `--op_precision_mode`, or nothing if none is needed."""
        return "".join(
            f"[{section}]\n" + "".join(f"{name}={mode}\n" for name, mode in pairs)
            for section, pairs in ((_BY_TYPE, self.by_type), (_BY_NODE, self.by_node))
            if pairs
        )


class CustomDtypes(NamedTuple):
    """A line of `--customize_dtypes`."""

    name: str  # A node's, or `OpType::` and an Ascend type, as in a keep_dtype file.
    inputs: tuple[str, ...]  # NumPy's names. An empty one leaves that operand alone.
    outputs: tuple[str, ...]

    def __str__(self) -> str:
        sides = ("InputDtype", self.inputs), ("OutputDtype", self.outputs)
        listed = ",".join(f"{side}:{','.join(dtypes)}" for side, dtypes in sides if dtypes)
        return f"{self.name}{':' if self.name.startswith('OpType::') else '::'}{listed}"


def read_custom_dtypes(path: StrPath) -> tuple[CustomDtypes, ...]:
    entries = []
    for number, line in enumerate(read_text(path, "customize_dtypes file").split("\n"), 1):
        if not (line := line.strip(" \t")) or line.startswith("#"):
            continue
        where = f"line {number} of `{path}`"
        found = _CUSTOM.fullmatch(line)
        sides = [_dtypes(found[x] or "", where) for x in ("inputs", "outputs")] if found else []
        if not found or not any(sides):
            raise FileError(
                f"{where} gives no node and dtypes",
                hint="write NODE::InputDtype:float16,int8,OutputDtype:float16, or begin it "
                "with OpType::Type:",
            )
        name = f"OpType::{found['type']}" if found["type"] else found["node"].strip(" \t")
        entries.append(CustomDtypes(name, *sides))
    return tuple(entries)


def _dtypes(listed: str, where: str) -> tuple[str, ...]:
    words = [word.strip() for word in listed.rstrip(", ").split(",")]
    names = tuple(_DTYPE_SYNONYMS.get(word, word) for word in words)
    if stray := next((name for name in names if name and name not in _DTYPES), None):
        raise FileError(
            f"`{stray}` in {where} is not a dtype",
            hint=f"{did_you_mean(stray, _DTYPES)}The dtypes are {', '.join(_DTYPES)}",
        )
    return names if any(names) else ()


def _read_modes(path: StrPath) -> tuple[Pairs, Pairs]:
    ini = configparser.ConfigParser(
        delimiters="=",
        inline_comment_prefixes="#",
        strict=False,
        interpolation=None,
        default_section="",  # ATC gives [DEFAULT] no meaning.
    )
    ini.optionxform = str  # type: ignore[assignment,method-assign]
    lines = read_text(path, "op_precision_mode file").split("\n")
    hint = f"write lines such as Gelu=high_precision, under [{_BY_TYPE}] or [{_BY_NODE}]"
    try:
        # Entries before any section are by type, and an indent continues no line.
        ini.read_file([f"[{_BY_TYPE}]", *(line.strip(" \t") for line in lines)])
    except configparser.ParsingError as error:
        message = f"line {error.errors[0][0] - 1} of `{path}` is not NAME=MODE"
        raise FileError(message, hint=hint) from None
    if stray := next((name for name in ini.sections() if name not in (_BY_TYPE, _BY_NODE)), None):
        raise FileError(f"`{path}` has the unknown section [{stray}]", hint=hint)
    return tuple(ini[_BY_TYPE].items()), tuple(ini[_BY_NODE].items() if _BY_NODE in ini else ())


def _require_mode(mode: str, known: tuple[str, ...], where: str) -> None:
    if mode not in known:
        raise UsageError(
            f"`{mode}` is not a mode of {where}",
            hint=f"{did_you_mean(str(mode), known)}The modes are {', '.join(known)}",
        )
