"""Where facts about CANN come from: the tables that mspy ships, or a user's installed toolkit."""

import functools
import os
import re
from collections.abc import Iterator
from importlib import resources
from pathlib import Path
from typing import Final

from mspy.support.errors import FileError
from mspy.support.files import StrPath, map_file, read_text

ONNX_DOMAIN: Final = "ai.onnx"  # ATC's name for the empty domain.
_SHIPPED_RELEASE: Final = "CANN's source of August 2026, with the kernels of 8.1.RC1"
_VERSION_FILE: Final = "opp/version.info"
_BUILT_IN_PLUGINS: Final = "opp/built-in/framework/onnx"
_VENDORS_PLUGINS: Final = "opp/vendors/*/framework/onnx"
_WHERE: Final = "give the folder that holds `opp`, such as /usr/local/Ascend/ascend-toolkit/latest"
# A parser's key is DOMAIN::OPSET::OPERATOR. Searching from the colons on keeps the scan linear.
_KEY_TAIL: Final = re.compile(rb"::(\d{1,4})::(\w+)")
_KEY_DOMAIN: Final = re.compile(rb"[\w.]+\Z")
_LONGEST_DOMAIN: Final = 100

# By domain and operator, then by opset: the Ascend types that the parser can build.
Parsers = dict[tuple[str, str], dict[int, tuple[str, ...]]]


class Toolkit:
    """One release of CANN. Each table is read when it is first needed."""

    def __init__(self, home: Path | None) -> None:
        self.home = home  # None for the shipped tables.

    @functools.cached_property
    def release(self) -> str:
        if self.home is None:
            return _SHIPPED_RELEASE
        lines = read_text(self.home / _VERSION_FILE, "toolkit's version file").splitlines()
        fields = {key.strip(): v.strip() for key, _, v in (line.partition("=") for line in lines)}
        number = fields.get("version_dir") or fields.get("Version")
        return f"CANN {number}" if number else f"the CANN in {self.home}"

    def parses(self, domain: str, opset: int, op_type: str) -> bool:
        """Whether there is a parser for exactly this key: ATC tries no older opset."""
        return opset in self._versions(domain, op_type)

    def opsets(self, domain: str, op_type: str) -> tuple[int, ...]:
        """Those at which the operator parses, in rising order."""
        return tuple(sorted(self._versions(domain, op_type)))

    def ascend_types(self, domain: str, opset: int, op_type: str) -> tuple[str, ...]:
        """Every type that a node may parse to, helpers included. Empty where none is known.

        An opset that does not parse gets the types of the nearest one that does.
        """
        return _nearest(self._versions(domain, op_type), opset)

    @functools.cached_property
    def newest_opset(self) -> int:
        """The last opset at which ordinary models parse."""
        return max(self.opsets(ONNX_DOMAIN, "Add") or _shipped_parsers()[ONNX_DOMAIN, "Add"])

    def _versions(self, domain: str, op_type: str) -> dict[int, tuple[str, ...]]:
        return self._parsers.get((domain or ONNX_DOMAIN, op_type), {})

    @functools.cached_property
    def _parsers(self) -> Parsers:
        return _shipped_parsers() if self.home is None else _installed_parsers(self.home)

    def __repr__(self) -> str:
        return f"<Toolkit, {self.release}>"


def toolkit(cann_home: StrPath | None = None) -> Toolkit:
    """The toolkit installed in `cann_home`, or else the facts that mspy ships."""
    if cann_home is None:
        return _toolkit(None)
    if not os.path.isfile(Path(cann_home, _VERSION_FILE)):  # noqa: PTH113, as it never raises.
        raise FileError(
            f"`{cann_home}` is not a CANN toolkit: it has no {_VERSION_FILE}", hint=_WHERE
        )
    return _toolkit(Path(cann_home).resolve())


def shipped_text(name: str) -> str:
    """A table in this package's `data` folder."""
    return resources.files("mspy.cann").joinpath("data", name).read_text("utf-8")


_toolkit = functools.lru_cache(Toolkit)


def _nearest(versions: dict[int, tuple[str, ...]], opset: int) -> tuple[str, ...]:
    return versions[min(versions, key=lambda each: abs(each - opset))] if versions else ()


@functools.cache
def _shipped_parsers() -> Parsers:
    parsers: Parsers = {}
    for line in shipped_text("parsers.txt").splitlines():
        if not line.startswith("#"):
            domain, op_type, spans, types = line.split()
            versions = parsers.setdefault((domain, op_type), {})
            for span in spans.split(","):
                first, _, last = span.partition("-")
                opsets = range(int(first), int(last or first) + 1)
                versions |= dict.fromkeys(opsets, tuple(types.split(",")))
    return parsers


def _installed_parsers(home: Path) -> Parsers:
    """A toolkit has no table of them. Its libraries hold the keys as strings, but not the types."""
    parsers: Parsers = {}
    for folder in _BUILT_IN_PLUGINS, _VENDORS_PLUGINS:
        for library in home.glob(f"{folder}/*.so*"):
            for domain, opset, op_type in _keys(map_file(library, "ONNX plugin")):
                types = _nearest(_shipped_parsers().get((domain, op_type), {}), opset)
                parsers.setdefault((domain, op_type), {})[opset] = types
    if not parsers:
        raise FileError(
            f"the toolkit in `{home}` has no ONNX parsers in {_BUILT_IN_PLUGINS}",
            hint="install the whole toolkit, or leave out `--cann_home`",
        )
    return parsers


def _keys(library: memoryview) -> Iterator[tuple[str, int, str]]:
    for tail in _KEY_TAIL.finditer(library):
        start = max(0, tail.start() - _LONGEST_DOMAIN)
        if domain := _KEY_DOMAIN.search(library, start, tail.start()):
            yield domain[0].decode(), int(tail[1]), tail[2].decode()
