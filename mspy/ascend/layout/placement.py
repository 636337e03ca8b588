"""Turns a choice of rows into a graph in which every tensor has its final format and dtype."""

from typing import Any, NamedTuple

from mspy.ascend.graph import ND, VIEW, DeviceGraph, Form, Op, Tensor
from mspy.ascend.layout.conversions import Layout, returned
from mspy.ascend.views import stored_view
from mspy.device import Format


class Placed(NamedTuple):
    """The graph has no views left: each became an alias or a Transpose."""

    graph: DeviceGraph
    causes: dict[Op, str]  # Why each TransData is there.


def place(layout: Layout) -> Placed:
    return _Placer(layout).run()


def _stored_as(tensor: Tensor, form: Form, **changes: Any) -> Tensor:
    return tensor.variant(**form._asdict(), **changes)


def _cuts_within_tiles(op: Op, x: Tensor, y: Tensor) -> bool:
    """Whether all that a Slice drops becomes padding, which may hold anything."""
    return x.form == y.form and x.nbytes == y.nbytes and not any(op.attrs["begin"])


def _plain_name(format: Format) -> str:
    return "NCHW" if format is ND else str(format)


class _Placer:
    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.routes = dict(layout.routes())
        self.producers = layout.graph.producers()
        self.made: dict[tuple[Tensor, Form], Tensor] = {}
        self.ops: list[Op] = []
        self.causes: dict[Op, str] = {}

    def run(self) -> Placed:
        graph = self.layout.graph
        self.made.update(((x, returned(x)), x) for x in graph.inputs.values())
        for op in graph.ops:
            row = self.layout.rows[op]
            inputs = [self.fetch(x, row.reads(op, index), op) for index, x in enumerate(op.inputs)]
            outputs = [_stored_as(y, row.writes(op, index)) for index, y in enumerate(op.outputs)]
            if op.kind == VIEW:
                self.add_view(op, inputs[0], outputs[0])
            elif op.kind == "Slice" and _cuts_within_tiles(op, inputs[0], outputs[0]):
                outputs[0].base = inputs[0].storage
            else:
                self.ops.append(op.replace(inputs=inputs, outputs=outputs))
            self.made.update(((y, z.form), z) for y, z in zip(op.outputs, outputs, strict=True))

        taken, results = set(graph.inputs.values()), {}
        for name, y in graph.outputs.items():
            result = self.fetch(y, returned(y), None)
            if result.size and (result.storage in taken or result.data is not None):
                source, result = result, result.variant(name=name, data=None)
                self.ops.append(Op("TensorMove", f"{name}/TensorMove", [source], [result], {}))
            taken.add(result.storage)
            results[name] = result
        return Placed(DeviceGraph(graph.inputs, self.ops, results), self.causes)

    def fetch(self, tensor: Tensor, form: Form, reader: Op | None) -> Tensor:
        """The tensor in this form. It is converted when the first reader needs it."""
        if (tensor, form) not in self.made:
            if tensor.data is not None:
                self.made[tensor, form] = _stored_as(tensor, form)
            else:
                source = self.fetch(tensor, self.routes[tensor][form], reader)
                self.made[tensor, form] = self.convert(tensor, source, form, reader)
        return self.made[tensor, form]

    def convert(self, tensor: Tensor, source: Tensor, form: Form, reader: Op | None) -> Tensor:
        result, producer = _stored_as(tensor, form), self.producers.get(tensor)
        kind = "Cast" if source.format is form.format else "TransData"
        attrs: dict[str, Any] = {}
        if kind == "TransData":
            attrs = {
                "src_format": _plain_name(source.format),
                "dst_format": _plain_name(form.format),
                "groups": form.groups,
            }
        # A Cast that narrows does so for its reader, which is where a value is lost.
        served = reader or producer
        origins = served.origins if served else ()
        op = Op(kind, f"{tensor.name}/{kind}", [source], [result], attrs, origins)
        self.ops.append(op)
        if kind == "TransData":
            self.causes[op] = self.cause(tensor, producer, reader)
        return result

    def cause(self, tensor: Tensor, producer: Op | None, reader: Op | None) -> str:
        start, end = f"the input `{tensor.name}` is plain", "outputs are plain"
        if producer:
            written = self.layout.rows[producer].outputs[producer.outputs.index(tensor)]
            start = f"`{producer.name}` ({producer.label}) writes {written}"
        if reader:
            read = self.layout.rows[reader].inputs[reader.inputs.index(tensor)]
            end = f"`{reader.name}` ({reader.label}) reads {read}"
        return f"{start}, and {end}"

    def add_view(self, op: Op, x: Tensor, y: Tensor) -> None:
        stored = stored_view(op.attrs["view"], x.shape, x.format, y.shape, y.format)
        assert stored is not None
        if stored.is_reshape:
            y.base = x.storage
            return
        # Blocked tensors are transposed as plain arrays of tiles.
        source = x.variant(shape=stored.split, format=ND, value=None, base=x.storage)
        value = y.value if y.format is ND else None
        y.base = y.variant(shape=stored.permuted, format=ND, value=value)
        attrs = {"perm": stored.perm}
        self.ops.append(Op("Transpose", op.name, [source], [y.base], attrs, op.origins))
