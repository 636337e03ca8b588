"""Inferring the type of every value, and fixing the shapes of a graph's inputs."""

import re
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from mspy.ir import Dim, Expr, Graph, TensorType, Value, declared_values, dims
from mspy.passes.declared import infer_despite_declared_shapes
from mspy.support.errors import UsageError, did_you_mean
from mspy.support.memory import collector_paused

# ATC's syntax, or the same as a mapping. A dim of -1 stays open.
InputShapes: TypeAlias = str | Mapping[str, Sequence[int]]

_SYNTAX = 'write it as "name:1,3,224,224;other:1,10"'


def infer(graph: Graph, input_shape: InputShapes | None = None) -> Graph:
    """Give every value its shape, dtype and format.

    Types are facts about a graph, so they are noted on the graph itself. With `input_shape` the
    result is a copy whose inputs have those shapes.
    """
    require_graph(graph)
    with collector_paused():
        if input_shape:
            graph = _with_input_shapes(graph, input_shape)
        infer_despite_declared_shapes(graph)
    return graph


def typed(graph: Graph) -> Graph:
    """The graph, inferred unless it already is."""
    require_graph(graph)
    return graph if graph.typed else infer(graph)


def require_graph(given: object) -> None:
    if not isinstance(given, Graph):
        raise UsageError(
            f"a Graph is needed, not a {type(given).__name__}",
            hint="get one from mspy.load(path) or mspy.trace(function, *examples)",
        )


def parse_input_shape(text: str) -> dict[str, tuple[int, ...]]:
    """Read ATC's `--input_shape`. A range such as `1~10` is an open dim, like -1."""
    shapes = {}
    for entry in filter(str.strip, text.split(";")):
        name, colon, listed = (part.strip() for part in entry.rpartition(":"))
        sizes = [size.strip() for size in listed.split(",")] if listed else []
        if not colon or not name:
            raise UsageError(f"`{entry.strip()}` in the input shapes names no input", hint=_SYNTAX)
        for size in sizes:
            if not re.fullmatch(r"-1|\d{1,18}(\s*~\s*(-1|\d+))?", size, re.ASCII):
                raise UsageError(f"`{size}` in the shape of `{name}` is not a size", hint=_SYNTAX)
        if name in shapes:
            raise UsageError(f"the input shapes give `{name}` twice", hint="give each input once")
        shapes[name] = tuple(-1 if "~" in size else int(size) for size in sizes)
    return shapes


def input_shape_text(graph: Graph, open_dim: int = -1) -> str:
    """The graph's input shapes in ATC's syntax."""

    def entry(value: Value) -> str:
        shape = (
            value.shape if isinstance(value.type, TensorType) and value.type.ranked else [open_dim]
        )
        return f"{value.name}:{','.join(str(d if isinstance(d, int) else open_dim) for d in shape)}"

    return ";".join(map(entry, graph.inputs))


def require_static_inputs(graph: Graph) -> None:
    unfixed = [x for x in graph.inputs if not (isinstance(x.type, TensorType) and x.type.is_static)]
    if unfixed:
        raise UsageError(
            "the model has open dims: " + ", ".join(f"`{x.name}` is {x.type}" for x in unfixed),
            hint=f'add --input_shape "{input_shape_text(graph)}", with a size for each -1',
        )


def _with_input_shapes(graph: Graph, input_shape: InputShapes) -> Graph:
    shapes = parse_input_shape(input_shape) if isinstance(input_shape, str) else input_shape
    if not isinstance(shapes, Mapping):
        hint = f"give a dict of shapes by name, or {_SYNTAX}"
        raise UsageError("input_shape does not say which input has which shape", hint=hint)
    graph = graph.copy()
    inputs = {value.name: value for value in graph.inputs}
    sizes: dict[str, Dim] = {}
    for name, shape in shapes.items():
        if name not in inputs:
            raise UsageError(
                f"the input shapes name `{name}`, which is not an input of the model",
                hint=f"{did_you_mean(name, inputs)}its inputs are {', '.join(inputs) or 'none'}",
            )
        inputs[name].type = _fixed(inputs[name], shape, sizes)
    for value in graph.inputs:  # A dim that two inputs share need be given only once.
        value.type = value.type and value.type.substitute(sizes)
    for value in declared_values(graph):
        value.declared = value.declared and value.declared.substitute(sizes)
    return graph


def _fixed(value: Value, shape: Sequence[int], sizes: dict[str, Dim]) -> TensorType:
    kind, name = value.tensor, value.name
    if not all(hasattr(size, "__index__") and size >= -1 for size in shape):
        raise UsageError(
            f"the shape {list(shape)} of `{name}` is not made of sizes", hint="use whole numbers"
        )
    if not kind.ranked:
        return kind.with_shape(
            dims.symbol(f"{name}_dim{a}") if n == -1 else n for a, n in enumerate(shape)
        )
    if len(shape) != kind.rank:
        raise UsageError(
            f"the shape {list(shape)} does not fit `{name}`, which is {kind}",
            hint=f"give it {kind.rank} dims",
        )
    for axis, (dim, size) in enumerate(zip(kind.shape, shape, strict=True)):
        if size == -1:
            continue
        if isinstance(dim, int) and dim != size:
            mend = (
                "`mspy batch` frees a batch of 1"
                if (axis, dim) == (0, 1)
                else "export it with that dim open"
            )
            raise UsageError(
                f"dim {axis} of `{name}` is fixed at {dim} in the model, so it cannot be {size}",
                hint=f"give {dim}, or change the model: {mend}",
            )
        if isinstance(dim, Expr) and dim.name and sizes.setdefault(dim.name, int(size)) != size:
            raise UsageError(
                f"the dim `{dim.name}` is given as {sizes[dim.name]} and, for `{name}`, as {size}",
                hint="dims of one name must be equal",
            )
    return kind.with_shape(
        dim if size == -1 else size for dim, size in zip(kind.shape, shape, strict=True)
    )
