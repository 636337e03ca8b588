"""A decoder as it was given, with its texts: the reference for its form with a fixed cache."""

import os
from typing import Final

import numpy as np

from mspy.cann.changes import Change
from mspy.cann.names import named_as_atc
from mspy.checking.metrics import deviation
from mspy.checking.samples import Feeder, Sample, Samples
from mspy.checking.subject import Subject
from mspy.device import Chip
from mspy.ir import Graph, TensorType
from mspy.passes.defaults import frozen_defaults
from mspy.passes.inference import infer, require_graph, typed
from mspy.passes.weights import Spill
from mspy.porting.decoders import texts
from mspy.porting.decoders.attention import with_whole_caches
from mspy.porting.decoders.crossing import Crossing
from mspy.porting.decoders.interface import ROWS, TOKENS, recognised, vocabulary_size
from mspy.porting.decoders.running import Continuation, ExactHost, chunk_for, pieces, read_whole
from mspy.porting.decoders.static import Cleaner, static_forms, with_all_logits
from mspy.porting.decoders.texts import Passage, TextOptions, Vocabulary
from mspy.porting.preparing.comparing import TOLERANCE, Difference
from mspy.support.errors import Error, LimitError, UnsupportedError, UsageError
from mspy.support.limits import require_memory
from mspy.support.progress import track
from mspy.support.text import byte_size

_FEWEST_SLOTS: Final = 4
_SEEDED: Final = 128
_LONGEST_PART: Final = 512  # Of a text file, if no cache length is given.


def samples_for(graph: Graph, inputs: Samples | None) -> list[Sample]:
    """A bare array of integers is a text. A list with other arrays is one sample."""
    listed = inputs if isinstance(inputs, list | tuple) else [inputs]
    if listed and all(isinstance(x, np.ndarray) and x.dtype.kind in "iu" for x in listed):
        inputs = [{TOKENS: each} for each in listed]
    return [] if inputs is None else Feeder(graph).samples(inputs)


def as_parsed(graph: Graph) -> Graph:
    require_graph(graph)
    return typed(with_whole_caches(frozen_defaults(named_as_atc(graph))))


class GivenDecoder:
    """Its cache may grow, or be that of a prepared decoder already."""

    def __init__(
        self, graph: Graph, inputs: Samples | None, options: TextOptions, chip: Chip
    ) -> None:
        slots, text, tokenizer = options
        if slots is not None and (not isinstance(slots, int) or slots < _FEWEST_SLOTS):
            raise UsageError(
                f"a cache cannot have {slots!r} slots",
                hint=f"give the most tokens of a prompt and its answer, at least {_FEWEST_SLOTS}",
            )
        if bool(text) != bool(tokenizer):
            raise UsageError("--text and --tokenizer need each other", hint="give both")
        self.graph = graph = as_parsed(graph)
        self.ports = recognised(graph)
        self._changes: list[Change] = []
        if whole := with_all_logits(graph, self.ports):
            self.graph = graph = whole
            self._changes.append(Change("logits", (), "it scored only the last token, and now all"))
        self.is_prepared = self._returns_new_rows()
        if self.is_prepared and slots not in (None, self.ports.slots):
            raise UsageError(
                f"the model's cache has {self.ports.slots:,} slots already, and not {slots:,}",
                hint="give that --cache_length, or prepare the export again",
            )
        slots = slots or self.ports.slots
        self._require_room(chip, slots or 0)
        self.samples = samples_for(graph, inputs)
        self._subject, self._spill = Subject(graph), Spill()
        self.cross: Graph | None = None
        passages = self._passages_in_samples(bool(text))
        self._context = passages[0].context if passages else texts.NO_CONTEXT
        self._size = size = vocabulary_size(graph, self.ports.logits) or self._size_by_running()
        if text and tokenizer:
            vocabulary = Vocabulary(tokenizer, size)
            for path in [text] if isinstance(text, str | os.PathLike) else text:
                passages += vocabulary.passages(path, slots or _LONGEST_PART)
        self.seeded = not passages
        self.passages = passages or [texts.seeded_passage(min(slots or _SEEDED, _SEEDED), size)]
        self.slots = slots or max(_FEWEST_SLOTS, *(len(x.tokens) for x in self.passages))
        for passage in self.passages:
            texts.require_fit(passage, self.slots, size)
        self._probed: tuple[Passage, Continuation] | None = None

    def _returns_new_rows(self) -> bool:
        if not self.ports.slots:
            return False
        sized = infer(self.graph, self.ports.shapes(self.ports.slots, 1))
        kind = sized.outputs[sized.output_names.index(self.ports.caches[0].present)].type
        return isinstance(kind, TensorType) and kind.ranked and kind.shape[ROWS] == 1

    def _require_room(self, chip: Chip, slots: int) -> None:
        """Before any long work. Compiling counts the activations too."""
        rows = sum(x.heads * x.size for x in self.ports.caches)
        sizes = (x.constant.size for x in self.graph.constants if x.constant is not None)
        weights, cache = 2 * sum(sizes), 2 * rows * slots
        if weights + cache > chip.memory_bytes:
            raise LimitError(
                f"in float16 the weights take {byte_size(weights)} and the cache "
                f"{byte_size(cache)}, and {chip.name} has {byte_size(chip.memory_bytes)}",
                hint="give a smaller --cache_length, or take a smaller model or a larger chip",
            )
        require_memory(2 * cache, "the cache")

    def _passages_in_samples(self, has_text: bool) -> list[Passage]:
        if not self.ports.context:
            return [each for sample in self.samples for each in texts.passages_in(sample)]
        if has_text or not self.samples:
            raise UsageError(
                "the decoder of an encoder-decoder model is checked on the encoder's output",
                hint=f"give --inputs that hold it beside `{TOKENS}`, and no --text",
            )
        self.ports, passages, self.cross = Crossing(self.graph, self.ports).read(self.samples)
        return passages

    def _size_by_running(self) -> int:
        text = Passage("one token", np.zeros(1, int), self._context)
        return int(self._read(text).logits.shape[-1])

    def _read(self, passage: Passage) -> Continuation:
        if not self.is_prepared:
            return read_whole(self._subject, self.ports, passage)
        host = ExactHost(self.graph)
        host.restart(passage.context)
        logits = list(map(host.read, pieces(passage.tokens, chunk_for(host.slots))))
        return Continuation(np.concatenate(logits), list(host.caches))

    def _exact(self, passage: Passage) -> tuple[Passage, Continuation]:
        logits, caches = self._read(passage)
        if logits.shape != (len(passage.tokens), self._size):
            raise UnsupportedError(
                f"`{self.ports.logits}` does not have a row of scores for each of `{TOKENS}`",
                hint="export the model so that it returns the logits of all positions",
            )
        store = self._spill.store
        return passage, Continuation(store(logits), list(map(store, caches)))

    def read_texts(self) -> list[tuple[Passage, Continuation]]:
        """In float32."""
        return list(map(self._exact, track(self.passages, "running exactly")))

    def static(self, clean: Cleaner) -> tuple[Graph, list[Change]]:
        """The first form with a cache of fixed length that equals the model in float32."""
        if self.is_prepared:
            return self.graph, [*self._changes]
        self._probe()  # Its faults are the model's own.
        why = ""
        for graph, changes in static_forms(self.graph, self.ports, self.slots, clean):
            try:
                if (apart := self.difference(graph)).equal:
                    return graph, [*changes, *self._changes]
                why = f"its logits are {apart.distance:.3g} from the given model's, in float32"
            except Error as error:
                why = error.message
        raise UnsupportedError(
            f"the decoder does not work with a cache of {self.slots:,} slots: {why}",
            hint="give a --cache_length of no more than it has positions, and export it so that "
            "it takes them from `position_ids` and hides what `attention_mask` hides",
        )

    def _probe(self) -> tuple[Passage, Continuation]:
        if self._probed is None:
            probe = texts.seeded_passage(chunk_for(self.slots) + 2, self._size)
            self._probed = self._exact(probe._replace(context=self._context))
        return self._probed

    def difference(self, static: Graph) -> Difference:
        """A step, a chunk and a step, on the form's own cache. Then the cache's last slot."""
        (probe, exact), host = self._probe(), ExactHost(static)
        host.restart(probe.context)
        logits = np.concatenate([host.read(piece) for piece in np.split(probe.tokens, [1, -1])])
        distance = deviation(logits, exact.logits).distance
        host.filled = self.slots - 1
        host.read(probe.tokens[:1])  # Fails if the model has fewer positions.
        return Difference(distance, self.ports.logits, probe.name, distance <= TOLERANCE)
