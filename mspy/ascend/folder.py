"""What a program consists of, and how a compiled folder stores it."""

import contextlib
import itertools
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Final, NamedTuple

import msgspec
import numpy as np

from mspy.ascend.graph import KernelLaunch
from mspy.ascend.memory import aligned
from mspy.ascend.summary import Summary
from mspy.emulator.manifest import HostStep, Manifest
from mspy.formats.stored import (
    StoredArray,
    StoredGraph,
    fetch_graph,
    fetch_inline,
    store_graph,
    store_inline,
)
from mspy.ir import Array, Graph, infer_graph
from mspy.ir.dtypes import NATIVE
from mspy.support.errors import Error
from mspy.support.files import StrPath
from mspy.support.folders import FolderKind, OpenFolder, content_crc32
from mspy.support.records import Count, Record
from mspy.tbe import dumps

_KERNELS: Final = "kernels"
_WEIGHTS: Final = "weights.bin"
_MAX_INLINE: Final = 1024  # Bytes of an array that stands in program.json itself.
_KEY: Final = re.compile(r"\w{1,200}", re.ASCII)


class Variant:
    """The plan for one set of input shapes. `launches` has what each step came from.

    A folder does not keep those. The summary may be left to work out, since a trial never asks.
    """

    def __init__(
        self,
        manifest: Manifest,
        summary: Summary | Callable[[], Summary],
        launches: tuple[KernelLaunch, ...] = (),
    ) -> None:
        self.manifest, self._summary, self.launches = manifest, summary, launches

    @property
    def summary(self) -> Summary:
        if callable(summary := self._summary):
            summary = self._summary = summary()
        return summary


class Contents(NamedTuple):
    soc_version: str
    precision_mode: str
    variants: Sequence[Variant]
    documents: Mapping[str, Mapping[str, Any]]  # The JSON of each distinct kernel.
    weights: Sequence[Array | memoryview]  # The regions that manifests refer to.
    host_graphs: Mapping[str, Graph]  # What each host step computes.


class _Extent(Record):
    offset: Count
    nbytes: Count


class _Profile(Record):
    manifest: Manifest
    summary: Summary


class _Index(Record):
    soc_version: str
    precision_mode: str
    weights: tuple[_Extent, ...]
    profiles: tuple[_Profile, ...]
    host_graphs: dict[str, StoredGraph]
    weights_crc32: Count | None = None  # The first release wrote none.
    kernels_crc32: dict[str, Count] = msgspec.field(default_factory=dict)


def _tag_steps(index: dict[str, Any]) -> None:
    """Version 1 tells a kernel step from a host step by its fields."""
    with contextlib.suppress(KeyError, TypeError):  # Reading the index then says what is wrong.
        for profile in index["profiles"]:
            for step in profile["manifest"]["steps"]:
                step["type"] = "kernel" if "kernel" in step else "host"


COMPILED: Final = FolderKind(
    noun="compiled program",
    command="compile",
    remedy="compile the model again",
    index_file="program.json",
    required=(_KERNELS,),
    optional=r"weights\.bin|kernels/\w+_[0-9a-f]{16}\.json",
    migrations=[_tag_steps],
    checksummed=True,
)


def write(contents: Contents, path: StrPath) -> None:
    regions = list(contents.weights)

    def store(array: Array) -> StoredArray:
        """Subgraphs on the AI CPU may hold weights of their own."""
        if array.nbytes <= _MAX_INLINE or array.dtype not in NATIVE:
            return store_inline(array)
        regions.append(np.ascontiguousarray(array).reshape(-1).view(np.uint8))
        return StoredArray(array.dtype.name, array.shape, region=len(regions) - 1)

    hosted = {key: store_graph(graph, store) for key, graph in contents.host_graphs.items()}
    sizes = [region.nbytes for region in regions]
    places = tuple(map(_Extent, itertools.accumulate(map(aligned, sizes), initial=0), sizes))
    profiles = tuple(_Profile(variant.manifest, variant.summary) for variant in contents.variants)
    with COMPILED.writing(path) as folder:
        (folder.path / _KERNELS).mkdir()
        texts = {key: dumps(document, indent=4) for key, document in contents.documents.items()}
        for key, text in texts.items():
            folder.write_text(f"{_KERNELS}/{key}.json", text + "\n")
        checksums = (
            folder.write_bytes(_WEIGHTS, _spaced(regions)),
            {key: content_crc32(json.loads(text)) for key, text in texts.items()},
        )
        folder.write_index(
            _Index(
                contents.soc_version, contents.precision_mode, places, profiles, hosted, *checksums
            )
        )


def _spaced(regions: Sequence[Array | memoryview]) -> Iterator[bytes | memoryview]:
    gap = 0
    for region in regions:
        yield bytes(gap)
        yield region.data if isinstance(region, np.ndarray) else region
        gap = aligned(region.nbytes) - region.nbytes


def read(path: StrPath) -> Contents:
    with COMPILED.reading(path) as folder:
        index = folder.read_index(_Index)
        manifests = [profile.manifest for profile in index.profiles]
        if len(set(map(_interface, manifests))) != 1:
            raise ValueError("it must have profiles, all with the same inputs, outputs and state")
        keys = dict.fromkeys(key for manifest in manifests for key in manifest.kernels)
        for key in itertools.filterfalse(_KEY.fullmatch, keys):
            raise ValueError(f"`{key}` cannot be the name of a kernel file")
        nbytes = max((place.offset + place.nbytes for place in index.weights), default=0)
        data = folder.map_weights(_WEIGHTS, nbytes, index.weights_crc32)
        regions = [data[place.offset :][: place.nbytes] for place in index.weights]
        used = (b.region for each in manifests for b in each.buffers if b.space == "weights")
        return Contents(
            index.soc_version,
            index.precision_mode,
            [Variant(profile.manifest, profile.summary) for profile in index.profiles],
            {key: _document(folder, index, key) for key in keys},
            regions[: max(used, default=-1) + 1],  # The rest belong to host graphs.
            _host_graphs(folder, index, regions),
        )


def _document(folder: OpenFolder, index: _Index, key: str) -> dict[str, Any]:
    document = folder.read_object(name := f"{_KERNELS}/{key}.json")
    folder.require_unchanged(name, document, index.kernels_crc32.get(key))
    return document


def _interface(manifest: Manifest) -> object:
    names = tuple(port.name for port in (*manifest.inputs, *manifest.outputs))
    return names, tuple(state._replace(in_place=False) for state in manifest.states)


def _host_graphs(
    folder: OpenFolder, index: _Index, regions: Sequence[memoryview]
) -> dict[str, Graph]:
    """Each is typed here, so that an edited one is refused before its kernels see any data."""

    def fetch(stored: StoredArray) -> Array:
        return (
            fetch_inline(stored) if stored.region is None else stored.over(regions[stored.region])
        )

    graphs = {}
    steps = (step for profile in index.profiles for step in profile.manifest.steps)
    for step in (step for step in steps if isinstance(step, HostStep)):
        if step.key not in index.host_graphs:
            raise folder.damaged(f"nothing says what the host step `{step.name}` computes")
        graph = graphs[step.key] = fetch_graph(index.host_graphs[step.key], fetch)
        try:
            infer_graph(graph)
            given = [(x.dtype.name, x.shape) for x in graph.inputs]
        except Error as error:
            raise folder.damaged(f"in the host step `{step.name}`, {error.message}") from None
        wanted = [(port.dtype, port.shape) for port in step.input_ports]
        if given != wanted or len(graph.outputs) != len(step.outputs):
            raise folder.damaged(f"the host step `{step.name}` does not fit its graph")
    return graphs
