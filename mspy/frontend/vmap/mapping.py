"""vmap: a function or a graph of one sample becomes one of many."""

import functools
from collections.abc import Callable, Sequence
from itertools import chain, compress, count
from typing import Any, NamedTuple, overload

import numpy as np

from mspy import loops
from mspy.formats.onnx.schema import VALUE_INFO, GraphSource
from mspy.frontend.tracing import eager
from mspy.frontend.tracing.recording import Trace, active_trace, as_array, same_bits, tensor
from mspy.frontend.tracing.state import assign
from mspy.frontend.tracing.trace import argument_paths, finish
from mspy.frontend.tracing.tracer import Parameter, ParameterSlice, Tracer, UnknownValue
from mspy.frontend.tracing.trees import LEAF, Tree, flatten, leaves_like
from mspy.frontend.vmap.watchlist import Watchlist
from mspy.ir import Dim, Expr, Graph, Node, TensorType, Value, dims, run_graph, symbol
from mspy.passes.inference import typed
from mspy.passes.interpreter import owned
from mspy.primitives.builder import Builder
from mspy.primitives.contract.batching import Batched
from mspy.primitives.tensor.shape import spread
from mspy.primitives.vmap.vectorize import vectorize, warning_once
from mspy.support.errors import UnsupportedError, UsageError
from mspy.support.limits import memory_bytes

_CACHED_SIGNATURES = 64


@overload
def vmap(fn: Graph, in_axes: Any = 0, out_axes: Any = 0, axis_size: Any = None) -> Graph: ...
@overload
def vmap(
    fn: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0, axis_size: Any = None
) -> Callable[..., Any]: ...
def vmap(fn: Any, in_axes: Any = 0, out_axes: Any = 0, axis_size: Any = None) -> Any:
    """Map `fn` over an axis of its arguments, as `jax.vmap` does.

    A graph gives a graph whose inputs have the new axis. Its size is `axis_size`, which may be a
    dim's name, and by default is the symbolic dim `batch`.
    """
    size = as_size(axis_size, "axis_size")
    if isinstance(fn, Graph):
        return _map_graph(typed(fn).copy(), in_axes, out_axes, size)
    if not callable(fn):
        raise UsageError(f"vmap needs a function or a graph, not a {type(fn).__name__}")
    return functools.update_wrapper(_Mapped(fn, in_axes, out_axes, size), fn, updated=())


def as_size(size: Any, name: str) -> Dim | None:
    if size is None or isinstance(size, Expr):
        return size
    if isinstance(size, str) and size.isidentifier():
        return symbol(size)
    if isinstance(size, int | np.integer) and size >= 0:
        return int(size)
    raise UsageError(f"{name} is {size!r}", hint="give a whole number, or a name such as `batch`")


def fresh_symbol(graph: Graph) -> Expr:
    """`batch`, unless the graph has a dim of that name already."""
    shapes = (x.shape for x in graph.inputs if isinstance(x.type, TensorType) and x.type.ranked)
    taken = {leaf.text for shape in shapes for dim in shape for leaf in dims.leaves(dim)}
    names = chain(["batch"], (f"batch_{n}" for n in count(1)))
    return symbol(next(name for name in names if name not in taken))


def successor(sample: Graph) -> Graph:
    """An empty graph with all that the sample's file said, but for the types of its outputs."""
    source = sample.source
    if isinstance(source, GraphSource):
        untyped = (VALUE_INFO.without(info, "type") for info in source.outputs)
        source = source._replace(outputs=[memoryview(info) for info in untyped])
    return Graph(sample.name, sample.opset, source)


def prune(graph: Graph) -> None:
    for node in reversed(graph.nodes):
        if not node.op.effectful and not any(value.use_count for value in node.outputs):
            graph.remove(node)


def _axis(axis: Any, rank: int, option: str, name: str) -> int:
    if isinstance(axis, bool) or not isinstance(axis, int | np.integer):
        raise UsageError(f"{option} is {axis!r} for `{name}`", hint="an axis is an int or None")
    if not -rank <= axis < rank:
        raise UsageError(
            f"{option} is {axis} for `{name}`, which is out of range for its rank of {rank}",
            hint="give one of its axes, or None for a value that all samples share",
        )
    return int(axis) % rank


def _require_size(size: Dim | None) -> Dim:
    if size is None:
        raise UsageError("in_axes maps no argument", hint="map one, or give axis_size")
    return size


def _common_size(sizes: dict[str, Dim], stated: Dim | None) -> Dim:
    """A name as `axis_size` stands for whatever number the arguments have."""
    first, size = next(iter(sizes.items()), ("", stated))
    origin = f"that of `{first}`"
    if stated is not None and not (isinstance(stated, Expr) and isinstance(size, int)):
        size, origin = stated, "axis_size"
    for name, own in sizes.items():
        if own != size:
            raise UsageError(
                f"the mapped axis of `{name}` has size {own}, but {origin} is {size}",
                hint="mapped axes must have one size; in_axes None shares an argument",
            )
    return _require_size(size)


def _placed(results: Sequence[Batched], axes: Sequence[Any], names: Any, size: Dim) -> list[Value]:
    outputs = []
    for y, axis, name in zip(results, axes, names, strict=True):
        if axis is None and y.mapped:
            raise UsageError(
                f"out_axes is None for `{name}`, which differs from sample to sample",
                hint="give the axis on which to stack it",
            )
        if axis is None or (type(axis) is int and axis == 0):  # Its rank may be unknown.
            outputs.append(y.value if axis is None or y.axis == 0 else spread(y, size))
        else:
            outputs.append(spread(y, size, _axis(axis, y.rank + 1, "out_axes", name)))
    return outputs


def _axes_by_name(axes: Any, names: Sequence[str], option: str) -> list[Any]:
    kind = dict if isinstance(axes, dict) else tuple
    return leaves_like(Tree(kind, tuple(names), (LEAF,) * len(names)), axes, option, prefix=True)


def _map_graph(sample: Graph, in_axes: Any, out_axes: Any, size: Dim | None) -> Graph:
    named = in_axes if isinstance(in_axes, dict) else {}
    names = [x.name for x in sample.inputs if x.default is None or x.name in named]
    by_name = dict(zip(names, _axes_by_name(in_axes, names, "in_axes"), strict=True))
    axes = [by_name.get(x.name) for x in sample.inputs]
    if size is None and any(axis is not None for axis in axes):
        size = fresh_symbol(sample)
    size = _require_size(size)
    graph, arguments = successor(sample), []
    for x, axis in zip(sample.inputs, axes, strict=True):
        graph.inputs.append(twin := x.clone())
        if axis is not None:
            if not isinstance(x.type, TensorType):
                raise UsageError(f"in_axes maps `{x.name}`, but {x.type} is not a tensor")
            axis = _axis(axis, x.rank + 1, "in_axes", x.name)
            twin.type = x.type.with_shape((*x.shape[:axis], size, *x.shape[axis:]))
            twin.declared = twin.default = None
        arguments.append(Batched(twin, axis))
    names = sample.output_names
    with Builder(graph):
        results = vectorize(sample, arguments, size, ragged="stack")
        outputs = _placed(results, _axes_by_name(out_axes, names, "out_axes"), names, size)
    graph.set_outputs(outputs, names)
    graph.typed = True
    prune(graph)
    return graph


def _label(path: Sequence[Any]) -> str:
    return f"{path[0]}{''.join(f'[{key!r}]' for key in path[1:])}"


class _Recorded(NamedTuple):
    graph: Graph
    nesting: Tree
    constants: dict[Value, Any]
    nodes: list[Node]
    memory: int
    watchlist: Watchlist

    def run(self, arrays: Sequence[Any]) -> Any:
        with np.errstate(all="ignore"), loops.RecycledMemory(self.memory):
            results = run_graph(self.graph, arrays, self.nodes, None, self.constants)
        return self.nesting.build(owned(results, [*arrays, *self.constants.values()]))


class _Mapped:
    """In a trace it adds nodes. On arrays it runs a graph, traced once per signature."""

    def __init__(self, fn: Callable[..., Any], in_axes: Any, out_axes: Any, size: Any) -> None:
        self.fn, self.in_axes, self.out_axes, self.size = fn, in_axes, out_axes, size
        self.graphs: dict[Any, _Recorded] = {}

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else functools.partial(self, instance)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if (outer := active_trace()) is not None:
            return self.stage(outer, *flatten((args, kwargs)))
        plain = not kwargs and all(type(x) is np.ndarray and x.dtype.isnative for x in args)
        signature: Any = plain and tuple([(x.dtype, x.shape) for x in args])
        if plain and (entry := self.cached(signature)):  # The usual call needs no tree.
            return entry.run(args)
        leaves, tree = flatten((args, kwargs))
        leaves = [as_array(x) if hasattr(type(x), "__array_interface__") else x for x in leaves]
        signature = signature if plain else (tree, *map(_signature, leaves))
        traced = list(map(_is_array, leaves))
        if (entry := self.cached(signature)) is None:
            try:
                entry = self.record(leaves, tree, traced)
            except (UnknownValue, UnsupportedError):
                # The function may need the elements of a shared array. No such graph is kept.
                mapped = [axis is not None for axis in self.axes(tree)]
                if traced == mapped:
                    raise
                traced = [a and b for a, b in zip(traced, mapped, strict=True)]
                return self.record(leaves, tree, traced).run(list(compress(leaves, traced)))
            if len(self.graphs) >= _CACHED_SIGNATURES:
                self.graphs.pop(next(iter(self.graphs)), None)
            self.graphs[signature] = entry
        return entry.run(list(compress(leaves, traced)))

    def cached(self, signature: Any) -> _Recorded | None:
        if (entry := self.graphs.get(signature)) and entry.watchlist.unchanged:
            return entry
        self.graphs.pop(signature, None)
        return None

    def record(self, leaves: list[Any], tree: Tree, traced: list[bool]) -> _Recorded:
        watched = Watchlist([self.fn, *(x for x in leaves if not _is_array(x))])
        with Trace(graph := Graph("vmap")) as trace:
            given = [
                trace.wrap(graph.add_input("", TensorType(x.dtype, x.shape))) if on else x
                for x, on in zip(leaves, traced, strict=True)
            ]
            results, nesting = flatten(self.stage(trace, given, tree))
        finish(graph, list(map(trace.lift, results)), map(str, range(len(results))))
        prune(graph)
        eager.prepare(graph)
        # Arrays that the function closes over are read in place, unless it changed them itself.
        live = {id(copy): x for x, copy in trace.snapshots.values() if same_bits(x, copy)}
        constants = {x: live.get(id(x.constant), x.constant) for x in graph.constants}
        watched.forget_what_changed()
        return _Recorded(graph, nesting, constants, graph.nodes, memory_bytes(), watched)

    def axes(self, tree: Tree) -> list[Any]:
        positional, keywords = tree.children
        axes = leaves_like(positional, self.in_axes, "in_axes", prefix=True)
        return axes + leaves_like(keywords, 0, "in_axes", prefix=True)

    def stage(self, outer: Trace, leaves: list[Any], tree: Tree) -> Any:
        names = list(map(_label, argument_paths(self.fn, tree)))
        sample, sizes = Trace(Graph("sample"), outer), {}
        arguments, given, slices = [], [], []
        for x, axis, name in zip(leaves, self.axes(tree), names, strict=True):
            if axis is None:  # The function captures it, if it is a tracer.
                given.append(x.detached() if isinstance(x, Tracer) else x)
                continue
            if not _is_array(x) and not isinstance(x, Tracer | Parameter):
                raise UsageError(
                    f"in_axes maps `{name}`, but a {type(x).__name__} is not an array",
                    hint="give None as its axis",
                )
            value = outer.lift(tensor(x))
            arguments.append(mapped := Batched(value, _axis(axis, value.rank, "in_axes", name)))
            sizes[name] = value.shape[axis]
            row = sample.graph.add_input("", mapped.type)
            if isinstance(x, Parameter | ParameterSlice):
                slices.append((x, axis, row, part := ParameterSlice(sample, row)))
                given.append(part)
            else:
                given.append(sample.wrap(row))
        size = _common_size(sizes, self.size)
        with warning_once():
            with sample:
                args, kwargs = tree.build(given)
                results, nesting = flatten(self.fn(*args, **kwargs))
                writes = [(x, axis, part) for x, axis, row, part in slices if part.value is not row]
                ends = [*results, *(part for _, _, part in writes)]
                sample.graph.set_outputs([sample.lift(tensor(y)) for y in ends])
            prune(sample.graph)
            arguments += [Batched(value, None) for value in sample.captures.inner]
            batched = vectorize(sample.graph, arguments, size, ragged="stack")
        for x, axis, _ in reversed(writes):
            assign(x, outer.wrap(spread(batched.pop(), size, axis)))
        out_axes = leaves_like(nesting, self.out_axes, "out_axes", prefix=True)
        outputs = _placed(batched, out_axes, map(_label, nesting.paths("output")), size)
        return nesting.build(map(outer.wrap, outputs))


def _is_array(x: Any) -> bool:
    return isinstance(x, np.ndarray | np.generic)


def _signature(x: Any) -> Any:
    """Arrays count by type. Anything else is part of the traced function, so it counts by value."""
    if _is_array(x):
        return x.dtype, x.shape
    if isinstance(x, int | float | complex | str):
        return type(x), repr(x)
    return _Identity(x)


class _Identity:
    """Holds an object, so that its address stays its own while a cache has it."""

    def __init__(self, held: Any) -> None:
        self.held = held

    def __hash__(self) -> int:
        return id(self.held)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.held is self.held
