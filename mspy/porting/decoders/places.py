"""A model that counts positions from its cache's length is made to read them from an input.

In a cache of fixed length, that count says where a token is stored, and not where it stands in the
text. Exporters write it in many ways, so it is found by its values.
"""

import contextlib
from collections.abc import Iterator
from typing import Final, cast

import numpy as np

from mspy.checking.exact import run_wide
from mspy.ir import Array, Graph, Node, TensorType, Value
from mspy.passes.inference import infer
from mspy.passes.legalise import builder_at, remove_dead
from mspy.porting.decoders.interface import DecoderPorts
from mspy.primitives.math.arithmetic import Add, Sub
from mspy.primitives.math.cast import Cast
from mspy.primitives.math.logic import Greater, GreaterEqual, Less, LessEqual, LogicalAnd
from mspy.primitives.tensor.shape import ExpandDims, Identity, Reshape, Shape
from mspy.primitives.tensor.slicing import Concat, StridedSliceOnnx
from mspy.support.errors import InputError

_NEW: Final = 3
# These relate a key's place to a query's. Others, such as a Gather from the mask, mean its slot.
_RELATING: Final = (Add, Sub, Less, LessEqual, Greater, GreaterEqual)


def key_places(positions: Value, slots: int) -> Value:
    """The place in the text of each slot and new token, as [1, slots + new]."""
    return Concat(axis=1)(np.arange(slots, dtype=positions.dtype)[None], positions)


def read_positions(graph: Graph, decoder: DecoderPorts, positions: Value, slots: int) -> bool:
    """Rewrite the graph, whose cache has so many slots. False if it counts no positions."""
    counted = _from_shapes(graph, decoder, slots)
    queries = _equal_to(counted, np.arange(slots, slots + _NEW))
    keys = _equal_to(counted, np.arange(slots + _NEW))
    changed = False
    for node in graph.nodes:
        if isinstance(node.op, Shape) or node.output in queries or node.output in keys:
            continue
        inputs = list(node.inputs)
        for k, x in enumerate(inputs):
            if x and (x in queries or (x in keys and isinstance(node.op, _RELATING))):
                with builder_at(node):
                    places = positions if x in queries else key_places(positions, slots)
                    shape = [1 if size == 1 else -1 for size in counted[x].shape]
                    inputs[k] = Reshape()(Cast(to=x.dtype)(places), shape)
                node.set_inputs(inputs)
                changed = True
    return changed


def read_band_tables(graph: Graph, positions: Value, slots: int, most: int) -> bool:
    """GPT-2 and its kin cut their causal mask from a table with a row for each position.

    The mask is made from the positions where the table is a sliding window, or has fewer than
    `most` rows. False if there is no such table.
    """
    cuts = [
        (cut, window)
        for table in graph.constants
        if (window := _band_width(table.constant))
        and window < max(cast(int, table.shape[-1]), most)
        for cut in _cuts_of(table)
    ]
    for cut, window in cuts:
        with builder_at(cut):
            keys, queries = key_places(positions, slots), Reshape()(positions, [-1, 1])
            band = LogicalAnd()(LessEqual()(keys, queries), Greater()(keys, Sub()(queries, window)))
            band = ExpandDims()(band, list(range(rank))) if (rank := cut.output.rank - 2) else band
            cut.output.replace_uses(Cast(to=cut.output.dtype)(band))
    remove_dead(graph)
    return bool(cuts)


def _band_width(table: Array | None) -> int:
    """How many keys each query sees, if the array is a square mask that hides the future."""
    if table is None or table.ndim < 2 or table.size != (rows := table.shape[-1]) ** 2:
        return 0
    if rows <= _NEW or table.shape[-2] != rows or table.flat[0] != 1 or table.flat[1] != 0:
        return 0
    square = table.reshape(rows, rows)
    width = int(np.count_nonzero(square[-1]))
    band = np.tri(rows, dtype=bool) & ~np.tri(rows, k=-width, dtype=bool)
    return width if np.array_equal(square, band) else 0


def _cuts_of(table: Value, is_cut: bool = False) -> Iterator[Node]:
    """The last slice on each way from the table."""
    users = [node for node in table.users if node.inputs[0] is table]
    onward = [x for x in users if isinstance(x.op, StridedSliceOnnx | Identity | Cast)]
    for node in onward:
        yield from _cuts_of(node.output, is_cut or isinstance(node.op, StridedSliceOnnx))
    if is_cut and table.producer and len(onward) < len(table.users):
        yield table.producer


def _from_shapes(graph: Graph, decoder: DecoderPorts, slots: int) -> dict[Value, Array]:
    """What the values that depend on no input's data are, with a few new tokens."""
    known: dict[Value, Array] = {}
    sized = infer(graph, decoder.shapes(slots, _NEW))
    for node, twin in zip(graph.nodes, sized.nodes, strict=True):
        if isinstance(node.op, Shape):
            kind = twin.inputs[0] and twin.inputs[0].type
            if isinstance(kind, TensorType) and kind.is_static:
                known[node.output] = np.array(kind.shape[node.op.start : node.op.end], np.int64)
        elif {x in known for x in node.inputs if x and x.constant is None} == {True}:
            arguments = [x and known.get(x, x.constant) for x in node.inputs]
            # The count runs off a table that has just as many positions as there are slots.
            with contextlib.suppress(InputError):
                known.update(zip(node.outputs, run_wide(node, arguments), strict=False))
    return known


def _equal_to(values: dict[Value, Array], row: Array) -> set[Value]:
    return {x for x, array in values.items() if np.array_equal(np.squeeze(array), row)}
