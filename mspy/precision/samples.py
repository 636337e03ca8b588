"""The inputs that a check runs on: the user's, or seeded ones that are valid for the model."""

from collections.abc import Mapping, Sequence
from typing import Any, Final, NamedTuple, TypeAlias

import numpy as np

from mspy.ir import Array, Graph, TensorType, Value
from mspy.ir.dtypes import BOOL, INTEGERS
from mspy.passes.inference import InputShapes, infer, require_static_inputs
from mspy.passes.inputs import Inputs, bind_inputs
from mspy.passes.interpreter import run
from mspy.primitives.cast import Cast
from mspy.primitives.indexing import Gather, GatherD
from mspy.primitives.movement import Movement
from mspy.primitives.shape import Identity, Reshaping
from mspy.support.errors import Error, InputError
from mspy.support.limits import require_memory

# One set of inputs, or a list of sets that are each given by name.
Samples: TypeAlias = Inputs | Sequence[Mapping[str, Any]]

_IMAGE_SIZES: Final = (1, 3, 224, 224)
_LENGTH: Final = 128


class Sample(NamedTuple):
    graph: Graph  # Typed, at this sample's shapes. Samples of the same shapes share one.
    arrays: list[Array]


def given_samples(graph: Graph, inputs: Samples, input_shape: InputShapes | None) -> list[Sample]:
    several = (
        isinstance(inputs, list | tuple) and inputs and all(isinstance(x, Mapping) for x in inputs)
    )
    wanted = [
        (x.name, x.type) for x in (infer(graph, input_shape) if input_shape else graph).inputs
    ]
    graphs: dict[tuple[Any, ...], Graph] = {}
    samples = []
    for each in inputs if several else [inputs]:
        arrays = bind_inputs(wanted, each)[0]
        shapes = tuple(np.shape(array) for array in arrays)
        if shapes not in graphs:
            graphs[shapes] = _fixed(
                graph, {x.name: s for x, s in zip(graph.inputs, shapes, strict=True)}
            )
        samples.append(Sample(graphs[shapes], arrays))
    return samples


def seeded_sample(graph: Graph, input_shape: InputShapes | None) -> Sample:
    """Floats are standard normal, indices span their table, and other integers are 1."""
    graph = infer(graph, input_shape)
    try:
        graph = _fixed(graph, _usual_shapes(graph))
    except Error:
        require_static_inputs(graph)
        raise
    rng = np.random.default_rng(0)
    arrays = [_drawn(x, rng) for x in graph.inputs]
    if any(x.dtype in INTEGERS for x in graph.inputs) and not _runs(graph, arrays):
        # The model computes its indices from them, so only the smallest are sure to be in range.
        for fill in 1, 0:
            arrays = [np.full_like(x, fill) if x.dtype in INTEGERS else x for x in arrays]
            if _runs(graph, arrays):
                break
    return Sample(graph, arrays)


def _fixed(graph: Graph, shapes: Mapping[str, Sequence[int]]) -> Graph:
    """A copy in which each value has its own name, by which the device's tensors are known."""
    graph = infer(graph, shapes) if shapes else infer(graph.copy())
    taken = {x.name for x in graph.inputs}
    for node in graph.nodes:
        for value in node.outputs:
            stem = value.name = value.name or f"{node.name}:{value.index}"
            while value.name in taken:
                value.name = f"{stem}~{len(taken)}" if value.name == stem else f"{value.name}~"
            taken.add(value.name)
    return graph


def _usual_shapes(graph: Graph) -> dict[str, list[int]]:
    sizes: dict[Any, int] = {}
    for x in graph.inputs:
        for axis, dim in enumerate(x.shape):
            image = x.rank == 4 and (x.shape[1] in (1, 3) or not isinstance(x.shape[1], int))
            usual = _IMAGE_SIZES[axis] if image else _LENGTH if axis else 1
            sizes.setdefault(dim, dim if isinstance(dim, int) else usual)
    return {x.name: [sizes[dim] for dim in x.shape] for x in graph.inputs}


def _drawn(x: Value, rng: np.random.Generator) -> Array:
    shape = x.tensor.static_shape
    require_memory(8 * x.tensor.nbytes // x.dtype.itemsize, f"the input `{x.name}`")
    if x.dtype == BOOL:
        return np.ones(shape, BOOL)
    if x.dtype not in INTEGERS:
        return np.asarray(rng.standard_normal(shape)).astype(x.dtype)
    if rows := _rows_indexed_by(x):
        return np.asarray(rng.integers(0, min(rows, np.iinfo(x.dtype).max), shape), x.dtype)
    if x.dtype.itemsize == 1 and x.rank >= 3:  # Pixels.
        return rng.integers(np.iinfo(x.dtype).min, np.iinfo(x.dtype).max, shape, x.dtype, True)
    return np.ones(shape, x.dtype)


def _rows_indexed_by(x: Value) -> int | None:
    """The size of the smallest axis that the input's elements index, if they index any."""
    sizes, pending, seen = [], [x], {x}
    while pending:
        value = pending.pop()
        for user in value.users:
            op, data = user.op, user.inputs[0]
            if isinstance(op, Gather | GatherD) and data and user.inputs[1] is value:
                if isinstance(data.type, TensorType) and data.type.is_static:
                    sizes.append(data.type.static_shape[op.axis])
            elif isinstance(op, Cast | Identity | Movement | Reshaping):
                fresh = set(user.outputs) - seen
                seen |= fresh
                pending += fresh
    return min(sizes, default=None)


def _runs(graph: Graph, arrays: list[Array]) -> bool:
    try:
        run(graph, arrays)
    except InputError:
        return False
    except Error:
        return True  # Not the inputs' fault. The check reports it.
    return True
