"""An ONNX model as a graph."""

import contextlib
from pathlib import Path
from typing import Any

import numpy as np

from mspy.formats._wire import WireError
from mspy.formats.onnx import schema
from mspy.formats.onnx._repeats import SMALL_ATTRIBUTES, Repeats
from mspy.formats.onnx.schema import GraphSource, ModelSource, NodeSource
from mspy.formats.onnx.scope import Namespace, NotYetDefined
from mspy.formats.onnx.tensor_writer import TensorWriter
from mspy.formats.onnx.tensors import TensorReader
from mspy.formats.onnx.types import TypeReader
from mspy.ir import UNKNOWN, Array, DType, Graph, Operator, Value
from mspy.ir.dtypes import FLOAT32, INT64, STRING
from mspy.primitives.contract.op import Op
from mspy.primitives.contract.registry import onnx_operators
from mspy.primitives.contract.subgraphs import close
from mspy.primitives.control.flow import Call
from mspy.primitives.foreign import Foreign
from mspy.primitives.nn.ascend_int8 import settle_products
from mspy.support.errors import Error, LimitError, ModelError
from mspy.support.limits import MAX_NODES
from mspy.support.memory import collector_paused

Message = dict[str, Any]
# An operator, and the constant inputs, by position, that the file wrote as its attributes.
Reading = tuple[Operator, dict[int, Array]]

_CONSTANT_DTYPES = {"value_float": FLOAT32, "value_int": INT64, "value_string": STRING}
_EMPTY = memoryview(b"")
_FREE_EXPANSION = 200_000  # Nodes that functions may expand to, however small the file.


def read_onnx(data: memoryview, path: Path | None = None) -> Graph:
    """Read a serialised model. `path` is where its external data is looked for."""
    with collector_paused():
        return _OnnxReader(data, path).read()


def _domain(message: Message) -> str:
    domain: str = message.get("domain", "")
    return "" if domain == "ai.onnx" else domain


def _opsets(message: Message) -> dict[str, int]:
    imports = map(schema.OPSET.decode, message.get("opset_import", ()))
    return {_domain(entry): entry.get("version", 1) for entry in imports}


class _OnnxReader:
    def __init__(self, data: memoryview, path: Path | None) -> None:
        self.model = schema.MODEL.decode(data)
        self.tensors, self.types, self.native = TensorReader(path), TypeReader(), onnx_operators()
        ir_version = self.model.get("ir_version", 0)
        self.source = ModelSource(data, self.tensors, ir_version, _opsets(self.model))
        self.functions = {
            (_domain(function), function.get("name"), function.get("overload", "")): function
            for function in map(schema.FUNCTION.decode, self.model.get("functions", ()))
        }
        self.readings: dict[tuple[Any, ...], Reading] = {}
        self.constant_nodes: list[str] = []
        self.nodes_read = 0
        self.most_nodes = min(MAX_NODES, _FREE_EXPANSION + len(data) // 8)

    def read(self) -> Graph:
        if "graph" not in self.model:
            raise WireError("it holds no graph")
        if not self.source.opsets:
            raise WireError("it names no opset")
        return self.graph(self.model["graph"], None).graph

    def graph(self, message: memoryview, parent: Namespace | None) -> Namespace:
        proto = schema.GRAPH.decode(message)
        outputs = proto.get("output", [])
        opsets = parent.opsets if parent else self.source.opsets
        source = GraphSource(self.source, message, outputs, self.constant_nodes)
        graph = Graph(proto.get("name", ""), opsets.get(""), source)
        scope = (
            Namespace(graph, opsets, parent.depth + 1, parent, parent.arguments)
            if parent
            else Namespace(graph, opsets)
        )
        for field, read in (
            ("initializer", self.tensors.read),
            ("sparse_initializer", self.tensors.read_sparse),
        ):
            for tensor in proto.get(field, ()):
                name, array = read(tensor)
                value = scope.values[name] = Value.of(array, name)
                value.trainable = True
                value.source = tensor if field == "initializer" else schema.SparseSource(tensor)
        scope.values[""] = None
        for raw in proto.get("input", ()):
            info = schema.VALUE_INFO.decode(raw)
            name = info.get("name", "")
            known = scope.values.get(name)
            if known is None or known.constant is None:
                value = graph.add_input(
                    name, self.types.read(info.get("type", b""), None if parent else name)
                )
                value.source = raw
                scope.define(name, value)
            elif parent is None and self.source.ir_version >= schema.DEFAULTS_SINCE:
                kind = self.types.of_default(info.get("type", b""), known.tensor)
                value = scope.values[name] = graph.add_input(name, kind)
                value.source, value.default = raw, known
        self.nodes(proto.get("node", ()), scope)
        for raw in [*proto.get("value_info", ()), *outputs]:
            info = schema.VALUE_INFO.decode(raw)
            made = scope.values.get(info.get("name", ""))
            if made is not None and made.producer is not None:
                made.source, made.declared = raw, self.types.read(info.get("type", b""))
        self.finish(scope, [schema.VALUE_INFO.decode(raw).get("name", "") for raw in outputs])
        return scope

    def finish(self, scope: Namespace, names: list[str]) -> None:
        values = [scope.lookup(name, scope.graph.name or "the graph") for name in names]
        if None in values:
            raise ModelError(f"an output of the graph `{scope.graph.name}` is missing")
        scope.graph.set_outputs(filter(None, values), names)
        settle_products(scope.graph)

    def nodes(self, messages: list[memoryview], scope: Namespace) -> None:
        """Add the nodes in an order in which they can run, whatever their order in the file."""
        scope.messages = messages
        plain = not self.functions and self.nodes_read + len(messages) <= self.most_nodes
        repeats = Repeats(scope, self.readings if plain else {})
        added, position = set[int](), 0  # Of those that the short cut left.
        while position < len(messages):
            count = repeats.add_from(position, self.nodes_read, added)
            position, self.nodes_read = position + count, self.nodes_read + count
            if position < len(messages):
                self.after_its_sources(position, scope, added)
                position += 1

    def after_its_sources(self, position: int, scope: Namespace, added: set[int]) -> None:
        stack, waiting, messages = [position], set[int](), scope.messages
        while stack:
            position = stack[-1]
            if position in added:
                stack.pop()
                continue
            proto = schema.NODE.decode(messages[position])
            missing = [
                n for n in proto.get("input", ()) if n not in scope.values and n in scope.producers
            ]
            if not missing:
                try:
                    self.node(proto, messages[position], scope)
                    added.add(position)
                    continue
                except NotYetDefined as error:  # Raised from inside one of its subgraphs.
                    if error.scope is not scope:
                        raise
                    missing = [error.name]
            waiting.add(position)
            for name in missing:
                if scope.producers[name] in waiting:
                    raise ModelError(
                        f"the graph has a cycle: `{name}` depends on itself",
                        hint="export the model again",
                    )
                stack.append(scope.producers[name])

    def node(self, proto: Message, message: memoryview, scope: Namespace) -> None:
        self.nodes_read += 1
        if self.nodes_read > self.most_nodes:
            raise LimitError(f"the model has, or expands to, more than {self.most_nodes:,} nodes")
        op_type, outputs = proto.get("op_type", ""), proto.get("output", [])
        name = proto.get("name") or f"{op_type}_{self.nodes_read - 1}"
        while outputs and not outputs[-1] and op_type != "Split":
            outputs.pop()
        inputs = [scope.lookup(input_name, name) for input_name in proto.get("input", ())]
        source = NodeSource(op_type, message, len(inputs), bool(proto.get("name")))
        try:
            if not outputs:
                raise ModelError("it has no outputs")
            attributes = self.attribute_messages(proto, scope)
            if op_type == "Constant" and not _domain(proto):
                scope.define(outputs[0], Value.of(self.constant(attributes), outputs[0]))
                self.constant_nodes.append(name)
                return
            op = self.operator(proto, attributes, inputs, scope)
        except Error as error:
            if error.node is None:
                error.node, error.message = name, f"`{name}` ({op_type}): {error.message}"
            raise
        if not isinstance(op, Foreign):
            while inputs and inputs[-1] is None:
                inputs.pop()
        node = scope.graph.add(op, inputs, len(outputs), name)
        node.source = source if scope.arguments is None else None
        for output_name, value in zip(outputs, node.outputs, strict=True):
            if output_name:
                value.name = output_name
                scope.define(output_name, value)

    def attribute_messages(self, proto: Message, scope: Namespace) -> list[Any]:
        """The node's attributes, with references to those of the calling node resolved."""
        messages: list[Any] = proto.get("attribute", [])
        if scope.arguments is None:
            return messages
        resolved = []
        for message in messages:
            attribute = schema.ATTRIBUTE.decode(message)
            if not (reference := attribute.get("ref_attr_name")):
                resolved.append(message)
            elif reference in scope.arguments:
                content = schema.ATTRIBUTE.without(scope.arguments[reference], "name")
                resolved.append(schema.ATTRIBUTE.encode(name=attribute.get("name")) + content)
        return resolved

    def constant(self, messages: list[memoryview]) -> Array:
        name, value = self.attribute(messages[0], None, []) if messages else ("", None)
        if isinstance(value, np.ndarray):
            return value
        dtype = _CONSTANT_DTYPES.get(name.removesuffix("s"))
        if dtype is None or (array := _listed(value, dtype)) is None:
            raise ModelError("it holds no value")
        return array

    def attribute(
        self, message: memoryview, scope: Namespace | None, subgraphs: list[Namespace]
    ) -> tuple[str, Any]:
        attribute = schema.ATTRIBUTE.decode(message)
        field = schema.ATTRIBUTE_FIELDS.get(attribute.get("type", 0))
        field = field or next((f for f in schema.ATTRIBUTE_FIELDS.values() if f in attribute), "")
        value: Any = attribute.get(field)
        if field in ("g", "graphs") and scope is not None:
            inner = [
                self.graph(graph, scope)
                for graph in ([value or _EMPTY] if field == "g" else value or ())
            ]
            subgraphs += inner
            value = inner[0].graph if field == "g" else tuple(each.graph for each in inner)
        elif field in ("t", "sparse_tensor"):
            value = (self.tensors.read if field == "t" else self.tensors.read_sparse)(
                value or _EMPTY
            )[1]
        elif field.endswith("s") and field != "s":
            value = tuple(value.tolist() if isinstance(value, np.ndarray) else value or ())
        elif value is None:  # Some writers leave out a value that is zero.
            value = {"f": 0.0, "i": 0, "s": ""}.get(field)
        return attribute.get("name", ""), value

    def operator(
        self, proto: Message, messages: list[Any], inputs: list[Value | None], scope: Namespace
    ) -> Operator:
        """The node's operator. Appends to `inputs` what it takes beyond those in the file."""
        op_type, domain, count = proto.get("op_type", ""), _domain(proto), len(proto["output"])
        if function := self.functions.get((domain, op_type, proto.get("overload", ""))):
            return self.call(function, messages, inputs, scope)
        small = sum(map(len, messages)) <= SMALL_ATTRIBUTES
        key = (
            (op_type, domain, count, scope.opsets.get(domain), *map(bytes, messages))
            if small
            else ()
        )
        if (reading := self.readings.get(key)) is None:
            subgraphs: list[Namespace] = []
            attributes = dict(self.attribute(message, scope, subgraphs) for message in messages)
            declared = (onnx_operators(domain) if domain else self.native).get(op_type)
            captures = close(*(inner.captures for inner in subgraphs))
            opset = scope.opsets.get("", 1)
            if declared is not None:
                reading = _native(declared, attributes, opset, count, len(captures))
            if reading is None:
                read = {name: value for inner in subgraphs for name, value in inner.outer.items()}
                captures = list(read.values())
                foreign = Foreign(
                    op_type=op_type,
                    domain=domain,
                    opsets=tuple(scope.opsets.items()),
                    protos=tuple(map(self.self_contained, messages)),
                    num_outputs=count,
                    captured=tuple(read),
                    has_subgraphs=bool(subgraphs),
                )
                reading = foreign, {}
            elif op_type == "Loop":
                inputs += [None] * (2 - len(inputs))
            inputs += captures
            if small and not subgraphs:
                self.readings[key] = reading
        op, moved = reading
        for position, array in moved.items():
            inputs += [None] * (position + 1 - len(inputs))
            inputs[position] = Value.of(array)
        return op

    def self_contained(self, attribute: memoryview) -> bytes:
        """With its external tensors inside, so that it can be run and stored anywhere."""
        return bytes(TensorWriter(reader=self.tensors).copied("attribute", bytes(attribute)))

    def call(
        self, function: Message, messages: list[Any], inputs: list[Value | None], caller: Namespace
    ) -> Call:
        """Each call gets its own copy of the body, with its attributes filled in."""
        given = [*function.get("attribute_proto", ()), *messages]
        arguments = {schema.ATTRIBUTE.decode(message).get("name", ""): message for message in given}
        opsets = caller.opsets | _opsets(function)
        body = Graph(function["name"], opsets.get(""))
        scope, names = (
            Namespace(body, opsets, caller.depth + 1, None, arguments),
            function.get("input", []),
        )
        if len(inputs) > len(names):
            raise ModelError(f"it passes {len(inputs)} inputs to a function of {len(names)}")
        for position, name in enumerate(names):
            present = position < len(inputs) and inputs[position] is not None
            scope.define(name, body.add_input(name, UNKNOWN) if present else None)
        self.nodes(function.get("node", []), scope)
        self.finish(scope, function.get("output", []))
        return Call(body=body)


def _listed(value: object, dtype: DType) -> Array | None:
    """An attribute's numbers or strings as an array. None if it holds anything else."""
    kinds = str if dtype == STRING else int | float
    if all(isinstance(item, kinds) for item in (value if isinstance(value, tuple) else [value])):
        with contextlib.suppress(OverflowError, ValueError):  # Inf or NaN for an integer.
            return np.array(value, dtype)
    return None


def _native(
    declared: type[Op], attributes: Message, opset: int, outputs: int, captures: int
) -> Reading | None:
    assert declared.onnx is not None
    moved = {}
    for old in declared.onnx.moved:
        if opset < old.since and old.attribute in attributes:
            if (array := _listed(attributes.pop(old.attribute), old.dtype)) is None:
                raise ModelError(f"its attribute `{old.attribute}` must hold numbers")
            moved[old.position] = np.atleast_1d(array) if old.dtype == INT64 else array
    for name, count in ("num_outputs", outputs), ("captures", captures):
        if name in declared.defaults:
            attributes[name] = count
    op = declared.from_onnx(attributes, opset)
    return None if op is None else (op, moved)
