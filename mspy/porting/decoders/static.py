"""A decoder whose cache grows becomes one with a fixed number of slots."""

from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np

from mspy.cann.changes import Change
from mspy.ir import Dim, Graph, TensorType, Value, infer_graph, symbol
from mspy.ir.dtypes import FLOATS, INT64
from mspy.passes.folding import nested_graphs
from mspy.passes.inference import infer
from mspy.passes.legalise import legalise, remove_dead
from mspy.porting.decoders.attention import NEVER, spell_attention, visible_keys
from mspy.porting.decoders.crossing import hide_free_slots, in_branch
from mspy.porting.decoders.interface import (
    BRANCH,
    ENCODER,
    KEPT_LOGITS,
    MASK,
    PLACES,
    POSITIONS,
    ROWS,
    TOKENS,
    DecoderPorts,
    recognised,
)
from mspy.porting.decoders.places import read_band_tables, read_positions
from mspy.porting.decoders.running import chunk_for
from mspy.primitives.builder import Builder
from mspy.primitives.contract.build import constant
from mspy.primitives.contrib.family import finite
from mspy.primitives.contrib.ort_products import OrtMatMulNBits
from mspy.primitives.math.arithmetic import Add
from mspy.primitives.math.cast import Cast
from mspy.primitives.math.logic import Select
from mspy.primitives.nn.attention import Attention
from mspy.primitives.tensor.generate import iota
from mspy.primitives.tensor.indexing import Gather
from mspy.primitives.tensor.slicing import Concat, StridedSliceOnnx
from mspy.support.text import byte_size

_END = 2**31 - 1
Cleaner: TypeAlias = Callable[[Graph], Graph]  # It must inline calls and decided branches.


def static_forms(
    given: Graph, decoder: DecoderPorts, slots: int, clean: Cleaner
) -> Iterator[tuple[Graph, list[Change]]]:
    """Forms that may equal the model, the plainest first. Only a run can tell which one does."""
    graph, had_tables = _with_slots(given, decoder, slots, clean)
    message = f"ATC compiles fixed shapes: {slots:,} slots, of which only the new rows are returned"
    changes = [Change("cache", (), message), *_widening(graph)]
    if MASK not in decoder.dtypes:
        changes.append(Change("mask", (), f"it gains `{MASK}`, to hide the cache's free slots"))
    message = f"it counted positions from its cache's length, and must read `{POSITIONS}`"
    counted = [*changes, Change("positions", (), message)]
    yield graph, counted if had_tables else changes
    graph = graph.copy()
    if read_positions(graph, recognised(graph), _input(graph, POSITIONS), slots):
        yield clean(graph), counted


def with_all_logits(given: Graph, decoder: DecoderPorts) -> Graph | None:
    """A copy that scores every token, if the model cuts all but the last off before its head."""
    at = given.output_names.index(decoder.logits)
    if _length(given.outputs[at]) == _length(_input(given, TOKENS)):
        return None
    graph, sized = given.copy(), infer(given, decoder.shapes(decoder.slots or 1, 2))
    twins = dict(zip(sized.nodes, graph.nodes, strict=True))
    last = value = sized.outputs[at]
    while (node := value.producer) and value.tensor.ranked:
        if value.shape[:-1] not in ((1,), (1, 1)):
            break
        last = value if value.rank == 3 else last
        sources = [x for x in node.inputs if x and x.constant is None]
        if len(sources) != 1:
            break
        value = sources[0]
        if isinstance(node.op, StridedSliceOnnx | Gather) and _length(value) == 2:
            whole = twins[node].inputs[0]
            assert last.producer and whole
            twins[last.producer].output.replace_uses(whole)
            remove_dead(graph)
            _forget_declared_types(graph)
            return infer(graph)
    return None


def _length(x: Value) -> Dim | None:
    return x.shape[1] if x.tensor.ranked and x.rank > 1 else None


def _forget_declared_types(graph: Graph) -> None:
    for each in nested_graphs(graph):
        for value in (y for node in each.nodes for y in node.outputs):
            value.declared = None


def _widening(graph: Graph) -> Iterator[Change]:
    """What packed weights cost, since ATC has no product that reads them."""
    packed = {node.name: node.op for node in graph.nodes if isinstance(node.op, OrtMatMulNBits)}
    if packed:
        wide = byte_size(sum(2 * op.K * op.N for op in packed.values()))
        narrow = byte_size(sum(op.bits * op.K * op.N for op in packed.values()) / 8)
        message = f"ATC reads no packed weights: their {narrow} become {wide} in float16"
        yield Change("packed_weights", tuple(packed), message)


def _with_slots(
    given: Graph, decoder: DecoderPorts, slots: int, clean: Cleaner
) -> tuple[Graph, bool]:
    """The graph, and whether it cut its masks from tables that do not serve a fixed cache."""
    graph = in_branch(given, True)  # A cache of fixed length is never empty.
    graph = infer(graph, decoder.shapes(slots, -1))
    _forget_declared_types(graph)
    _take_usual_inputs(graph, decoder, slots)
    infer_graph(graph)
    if BRANCH in decoder.dtypes or MASK not in decoder.dtypes:
        graph = clean(graph)
    # These count their keys' places inside, where no rewrite reaches.
    legalise(graph, lambda node: not _counts_keys(node.op, MASK in decoder.dtypes))
    mask, positions = _input(graph, MASK), _input(graph, POSITIONS)
    if had_tables := read_band_tables(graph, positions, slots, slots + chunk_for(slots)):
        infer_graph(graph)
    spell_attention(graph, mask, positions, slots)
    if MASK not in decoder.dtypes:
        usual = decoder._replace(dtypes=dict.fromkeys((TOKENS, MASK, POSITIONS), INT64))
        hide_free_slots(graph, usual, mask, positions, slots)
    named = zip(graph.output_names, graph.outputs, strict=True)
    outputs = {name: y for name, y in named if ENCODER not in name}
    for cache in decoder.caches:
        with Builder(graph, name=f"{cache.present}/new_rows", origins=()):
            past = _input(graph, cache.past)
            outputs[cache.present] = _new_rows(outputs[cache.present], past, slots)
    graph.set_outputs(outputs.values(), outputs)
    remove_dead(graph)
    graph = clean(graph)
    graph.inputs[:] = [x for x in graph.inputs if x.users or x.name not in decoder.context]
    return graph, had_tables


def _take_usual_inputs(graph: Graph, decoder: DecoderPorts, slots: int) -> None:
    """Tokens, a mask and positions. The model's other inputs beside its cache follow."""
    others = [x for x in graph.inputs if x.name in (PLACES, *KEPT_LOGITS)]
    others += [_input(graph, MASK)] if decoder.masks_pairs else []
    for x in others:
        graph.inputs.remove(x)
    # The file's own names for dims may tie the cache's length to the mask's.
    new, at = symbol("sequence"), graph.inputs.index(_input(graph, TOKENS))
    for name, size in (TOKENS, new), (MASK, symbol("total")), (POSITIONS, new):
        if all(x.name != name for x in graph.inputs):
            graph.inputs.insert(at + 1, Value(name, TensorType(INT64, None)))
        at = graph.inputs.index(x := _input(graph, name))
        x.type = TensorType(x.dtype, (1, size))
    with Builder(graph, next(iter(graph.nodes), None), "cache/inputs", ()):
        for x in others:
            if x.name == PLACES:  # Where the rows are stored, as a model would count them.
                made = Add()(iota(new, x.dtype), slots)
            elif x.name == MASK:
                made = visible_keys(_input(graph, MASK), _input(graph, POSITIONS), slots)
                if x.dtype in FLOATS:
                    made = Select()(made, constant(0, x.dtype), finite(NEVER, x.dtype))
            else:
                made = Value.of(np.zeros([1] * x.rank, x.dtype))
            x.replace_uses(made if made.dtype == x.dtype else Cast(to=x.dtype)(made))


def _counts_keys(op: object, is_masked: bool) -> bool:
    return isinstance(op, Attention) and (op.left_window_size >= 0 or not is_masked)


def _new_rows(present: Value, past: Value, slots: int) -> Value:
    if (node := present.producer) and isinstance(node.op, Concat) and len(node.inputs) == 2:
        first, new = node.inputs
        if first is past and new:
            return new
    rows: Value = StridedSliceOnnx()(present, [slots], [_END], [ROWS])
    return rows


def _input(graph: Graph, name: str) -> Value:
    return next(x for x in graph.inputs if x.name == name)
