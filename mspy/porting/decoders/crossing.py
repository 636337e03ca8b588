"""An encoder-decoder model's decoder: what it takes from the encoder, and the mask it lacks."""

from collections.abc import Iterator, Mapping, Sequence
from typing import cast

import numpy as np

from mspy.checking.samples import Sample
from mspy.checking.subject import Subject
from mspy.ir import Array, Graph, TensorType, Value
from mspy.passes.inference import infer
from mspy.passes.legalise import builder_at, remove_dead
from mspy.passes.simplify import simplify
from mspy.passes.weights import Spill
from mspy.porting.decoders.attention import NEVER, visible_keys
from mspy.porting.decoders.interface import (
    BRANCH,
    ENCODER_MASK,
    ROWS,
    DecoderPorts,
)
from mspy.porting.decoders.texts import Context, Passage, passages_in
from mspy.primitives.contrib.family import finite
from mspy.primitives.math.logic import Select
from mspy.primitives.nn.softmax import Softmax
from mspy.primitives.tensor.shape import Squeeze
from mspy.support.errors import InputError, UnsupportedError


class Crossing:
    """The samples as texts, each with all that the decoder takes from the encoder."""

    def __init__(self, graph: Graph, decoder: DecoderPorts) -> None:
        kinds = {x.name: x.tensor for x in graph.inputs}
        self._keys = [x for x in decoder.context if kinds[x].rank == 4]
        self._computes = BRANCH in decoder.dtypes
        wanted = [x for x in decoder.context if not (self._computes and x in self._keys)]
        self._graph, self._decoder, self._wanted = graph, decoder, wanted
        self._spill = Spill()  # The keys of one text can take hundreds of megabytes.

    def read(self, samples: Sequence[Sample]) -> tuple[DecoderPorts, list[Passage], Graph | None]:
        """The ports at the samples' length, the texts, and the model that computes the keys."""
        texts = [each for sample in samples for each in self._passages(sample)]
        length = max(x.shape[_along(x.ndim)] for text in texts for x in text.context.values())
        shapes = {}
        for name, shape in self._decoder.context.items():
            axis = _along(len(shape))
            size = length if shape[axis] < 0 else shape[axis]
            shapes[name] = (1, *shape[1:axis], size, *shape[axis + 1 :])
        decoder = self._decoder._replace(context=shapes)
        texts = [text._replace(context=_padded(text.name, text.context, shapes)) for text in texts]
        if not self._computes:
            return decoder, texts, None
        cross = self._cross_model(decoder)
        subject = Subject(cross)

        def with_keys(context: Context) -> Context:
            keys = subject.run([context[x.name] for x in cross.inputs])[1]
            return {**context, **dict(zip(self._keys, map(self._spill.store, keys), strict=True))}

        return decoder, [text._replace(context=with_keys(text.context)) for text in texts], cross

    def _passages(self, sample: Sample) -> list[Passage]:
        texts = list(passages_in(sample))
        wanted = [x for x in self._graph.inputs if x.name in self._wanted]
        arrays = {x: self._spill.store(y) for x, y in _from_encoder(sample, wanted, len(texts))}
        return [
            text._replace(context={name: array[k : k + 1] for name, array in arrays.items()})
            for k, text in enumerate(texts)
        ]

    def _cross_model(self, decoder: DecoderPorts) -> Graph:
        """A merged export computes the keys and values in the branch for the first token."""
        graph = simplify(
            infer(in_branch(self._graph, False), decoder.shapes(0, 1)), inline_functions=True
        )
        outputs = dict(zip(graph.output_names, graph.outputs, strict=True))
        names = [name.replace("past_key_values", "present") for name in self._keys]
        if outputs.keys() >= set(names):
            graph.set_outputs([outputs[name] for name in names], names)
            remove_dead(graph)
            graph.inputs[:] = [x for x in graph.inputs if x.users]
            if all(x.name in self._wanted for x in graph.inputs):
                return graph
        raise UnsupportedError(
            f"the model does not compute `{names[0]}` from the encoder's output alone",
            hint="prepare the export's decoder_with_past_model.onnx",
        )


def context_of(sample: Sample, model: Graph, decoder: DecoderPorts, cross: Graph | None) -> Context:
    """What a prepared decoder takes from the encoder. `cross` computes missing keys, exactly."""
    inputs = {x.name: x for x in model.inputs if x.name in decoder.context}
    if cross := None if sample.load().keys() >= inputs.keys() else cross:
        inputs = {x.name: x for x in (*cross.inputs, *inputs.values()) if x.rank < 4}
    shapes = {name: cast(tuple[int, ...], x.shape) for name, x in inputs.items()}
    context = _padded(sample.name, dict(_from_encoder(sample, [*inputs.values()], 1)), shapes)
    if not cross:
        return context
    keys = Subject(cross).run([context[x.name] for x in cross.inputs])[1]
    names = (name.replace("present", "past_key_values") for name in cross.output_names)
    return {**context, **dict(zip(names, keys, strict=True))}


def in_branch(given: Graph, cached: bool) -> Graph:
    """A copy that always takes one branch, if the model is a merged one."""
    graph = given.copy()
    for branch in [x for x in graph.inputs if x.name == BRANCH]:
        branch.replace_uses(Value.of(np.full([1] * branch.rank, cached, branch.dtype)))
        graph.inputs.remove(branch)
    return graph


def hide_free_slots(
    graph: Graph, decoder: DecoderPorts, mask: Value, positions: Value, slots: int
) -> None:
    """Self-attention is told from cross-attention by how many keys it weighs."""
    others = {size for shape in decoder.context.values() for size in shape}
    new = next(k for k in range(2, len(others) + 3) if slots + k not in others)
    sized, visible = infer(graph, decoder.shapes(slots, new)), None
    for node, twin in list(zip(graph.nodes, sized.nodes, strict=True)):
        if isinstance(node.op, Softmax) and (scores := node.inputs[0]):
            kind = twin.output.type
            if isinstance(kind, TensorType) and kind.ranked and kind.shape[-1] == slots + new:
                with builder_at(node):
                    visible = visible or Squeeze()(visible_keys(mask, positions, slots), [0, 1])
                    node.set_inputs([Select()(visible, scores, finite(NEVER, scores.dtype))])


def _along(rank: int) -> int:
    """The axis with a row for each of the encoder's positions."""
    return ROWS if rank == 4 else 1


def _from_encoder(
    sample: Sample, inputs: Sequence[Value], rows: int
) -> Iterator[tuple[str, Array]]:
    """The sample's array for each input, of any length."""
    given = sample.load()
    for x in inputs:
        array, axis = np.asarray(given.get(x.name, ())), _along(x.rank)
        sizes = (n if isinstance(n, int) else "size" for n in x.shape)
        shape = [rows if k == 0 else "length" if k == axis else n for k, n in enumerate(sizes)]
        fits = array.ndim == x.rank and array.size and array.dtype.kind in "biuf"
        pairs = zip(array.shape, shape, strict=False)
        if not fits or any(isinstance(n, int) and n != size for size, n in pairs):
            raise InputError(
                f"`{sample.name}` has no `{x.name}` of the shape [{', '.join(map(str, shape))}]",
                hint="give all that the decoder takes from the encoder",
            )
        yield x.name, array.astype(x.dtype)


def _padded(name: str, context: Context, shapes: Mapping[str, tuple[int, ...]]) -> Context:
    if all(x.shape == shapes[key] for key, x in context.items()):
        return context
    lengths = {x.shape[_along(x.ndim)] for x in context.values()}
    room = max(shapes[key][_along(x.ndim)] for key, x in context.items())
    if ENCODER_MASK not in shapes or len(lengths) > 1 or max(lengths) > room:
        raise InputError(
            f"what `{name}` has from the encoder is not all of the one length {room:,}",
            hint=f"give that length: only a model with `{ENCODER_MASK}` takes a shorter one",
        )
    return {
        key: np.pad(x, [(0, b - a) for a, b in zip(x.shape, shapes[key], strict=True)])
        for key, x in context.items()
    }
