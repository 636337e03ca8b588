"""The parser's rules on how a file is laid out: its names, its ends and its constants."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, Final

from mspy.cann.model_file import FileGraph
from mspy.cann.objections import IN_SOURCE, PREPARE, Objection
from mspy.formats._wire import Schema
from mspy.formats.onnx.schema import VALUE_INFO
from mspy.formats.onnx.tensors import EXTERNAL
from mspy.primitives.contract.onnx_names import DTYPE_NAMES

_TENSOR_HEAD: Final = Schema(data_type=(2, "int"), name=(8, "text"), data_location=(14, "int"))
KNOWN_DTYPES: Final = frozenset(DTYPE_NAMES[code] for code in (*range(1, 18), 19))


def unknown_dtype(dtype: str, name: str) -> Objection:
    return Objection("tensor_dtypes", (name,), f"ATC reads no constant of type {dtype}", PREPARE)


def no_ends(kind: str, graph: str = "the model") -> Objection:
    hint = f"export the model with at least one {kind}"
    return Objection("no_inputs_or_outputs", (), f"{graph} lists no {kind}", hint, "E16001")


def file_objections(main: FileGraph) -> Iterator[Objection]:
    """Those with a `certainty` are hazards."""
    if not main.proto.get("input"):
        yield no_ends("input")
    inputs = {VALUE_INFO.decode(raw).get("name", "") for raw in main.proto.get("input", ())}
    yield from _duplicates(main, inputs)
    for graph in main.with_branches():
        if not graph.proto.get("output"):
            yield no_ends("output", f"`{graph.prefix[:-1]}`" if graph.prefix else "the model")
        yield from _unread_constants(graph)
        for name, tensor in _tensors(graph):
            code = tensor.get("data_type", 0)
            if (dtype := DTYPE_NAMES.get(code, str(code))) not in KNOWN_DTYPES:
                yield unknown_dtype(dtype, name)
            if graph.prefix and tensor.get("data_location") == EXTERNAL:
                yield Objection(
                    "external_data",
                    (name,),
                    "ATC does not look beside the model for the external weights of a branch",
                    "keep the weights of branches inside the model's file, or in its main graph",
                    certainty=IN_SOURCE,
                )


def _duplicates(graph: FileGraph, inputs: set[str]) -> Iterator[Objection]:
    names = Counter([node.name for node in graph.nodes])
    names.update(graph.prefix + name for name in sorted(inputs - _initialized(graph)))
    if repeated := tuple(name for name, count in names.items() if count > 1):
        message = "two nodes share a name; inputs, and the names that ATC makes up, count too"
        yield Objection("duplicate_names", repeated, message, PREPARE, "E13009")
    for node in graph.ifs:
        # What either branch reads from outside becomes an input of both.
        captured = set[str]().union(*map(_captured, node.branches.values()))
        for branch in node.branches.values():
            yield from _duplicates(branch, captured)


def _initialized(graph: FileGraph) -> set[str]:
    tensors = map(_TENSOR_HEAD.decode, graph.proto.get("initializer", ()))
    return {tensor.get("name", "") for tensor in tensors}


def _captured(graph: FileGraph) -> set[str]:
    read = {name for node in graph.nodes for name in node.proto.get("input", ())}
    return read - {name for node in graph.nodes for name in node.outputs} - _initialized(graph)


def _unread_constants(graph: FileGraph) -> Iterator[Objection]:
    for node in graph.constants:
        if "value" not in node.attributes:
            message = "Constant becomes an empty tensor: ATC reads only its attribute `value`"
            yield Objection("constant_value_only", (node.name,), message, PREPARE, None, IN_SOURCE)


def _tensors(graph: FileGraph) -> Iterator[tuple[str, dict[str, Any]]]:
    for tensor in map(_TENSOR_HEAD.decode, graph.proto.get("initializer", ())):
        yield graph.prefix + tensor.get("name", ""), tensor
    for node in graph.constants:
        if "t" in (value := node.attributes.get("value", {})):
            yield node.name, _TENSOR_HEAD.decode(value["t"])
