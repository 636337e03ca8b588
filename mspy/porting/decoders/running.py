"""Feeding a text to a decoder: as given, or prepared, exactly or on the emulator."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Final, NamedTuple, cast

import numpy as np

from mspy.ascend import Compiler, Rows, Target
from mspy.cann.options import AtcOptions
from mspy.cann.shapes import Shapes
from mspy.checking.exact import at_least
from mspy.checking.subject import Subject
from mspy.emulator.state import State
from mspy.ir import Array, Graph
from mspy.porting.decoders.interface import (
    BRANCH,
    KEPT_LOGITS,
    POSITIONS,
    ROWS,
    DecoderPorts,
    recognised,
)
from mspy.porting.decoders.texts import NO_CONTEXT, Context, Passage

_CHUNK: Final = 32


class Continuation(NamedTuple):
    """What a decoder makes of a text."""

    logits: Array  # [tokens, vocabulary]
    caches: list[Array]  # Each with a row for each token.


def read_whole(subject: Subject, decoder: DecoderPorts, text: Passage) -> Continuation:
    """The exact run of a decoder whose cache grows, on all the tokens at once if it takes them."""
    fed = {cache.past: np.zeros(cache.shape(0), cache.dtype) for cache in decoder.caches}
    switches = (x for x in subject.graph.inputs if x.name in (BRANCH, *KEPT_LOGITS))
    fed |= {x.name: np.zeros([1] * x.rank, x.dtype) for x in switches}
    # A decoder_with_past is traced on one token, and may let several see each other.
    stepwise = decoder.context and BRANCH not in decoder.dtypes
    logits = []
    for k, piece in enumerate(text.tokens[:, None] if stepwise else [text.tokens]):
        outputs = _exactly(subject, {**fed, **text.context, **decoder.step(piece, k, k)})
        fed |= {x.past: outputs[x.present] for x in decoder.caches}
        logits.append(outputs[decoder.logits][0])
    whole = np.concatenate(logits) if stepwise else logits[0]
    return Continuation(whole, [fed[x.past] for x in decoder.caches])


def chunk_for(slots: int) -> int:
    """How many tokens of the prompt one run takes."""
    return min(_CHUNK, slots // 2)


def profiles(decoder: DecoderPorts, slots: int, chunk: int) -> Shapes:
    return Shapes.covering(decoder.shapes(slots, new) for new in (1, chunk))


def with_profiles(options: AtcOptions, decoder: DecoderPorts, slots: int) -> AtcOptions:
    shapes = profiles(decoder, slots, chunk_for(slots))
    return options._replace(shapes=shapes, input_format="ND").verified()


def pieces(tokens: Array, chunk: int, steps: int = 0) -> Iterator[Array]:
    """Whole chunks, and then single tokens: at least `steps` of them."""
    whole = max(len(tokens) - steps, 0) // chunk * chunk
    yield from tokens[:whole].reshape(-1, chunk)
    yield from tokens[whole:, None]


class Host(ABC):
    """The loop around a prepared decoder. It holds the cache."""

    _cache: dict[str, Array] | State

    def __init__(self, graph: Graph) -> None:
        self.decoder = recognised(graph)
        self.slots, self.filled = cast(int, self.decoder.slots), 0
        self._context = NO_CONTEXT

    def read(self, tokens: Array) -> Array:
        """The logits behind each of these tokens, which the cache then holds too."""
        fed = self.decoder.step(tokens, self.filled, self.slots)
        logits = self._run({**fed, **self._context}, len(tokens))
        self.filled += len(tokens)
        return logits.squeeze(0)

    def restart(self, context: Context = NO_CONTEXT) -> None:
        """Begin a text."""
        self.filled, self._context = 0, {x: context[x] for x in self.decoder.context}
        self._empty_cache()

    @property
    def caches(self) -> Iterator[Array]:
        """The filled rows of each. They hold until the next run."""
        return (self._cache[x.past][:, :, : self.filled] for x in self.decoder.caches)

    @abstractmethod
    def _empty_cache(self) -> None: ...

    @abstractmethod
    def _run(self, fed: dict[str, Array], new: int) -> Array: ...


class ExactHost(Host):
    _cache: dict[str, Array]

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self._subject = Subject(graph)
        self._empty_cache()

    def _empty_cache(self) -> None:
        caches = self.decoder.caches
        self._cache = {x.past: np.zeros(x.shape(self.slots), at_least(x.dtype)) for x in caches}

    def _run(self, fed: dict[str, Array], new: int) -> Array:
        outputs = _exactly(self._subject, fed | self._cache)
        for x in self.decoder.caches:
            self._cache[x.past][:, :, self.filled : self.filled + new] = outputs[x.present]
        return outputs[self.decoder.logits]


class EmulatedHost(Host):
    """The cache stays in the device's form, and a run writes its new rows into it."""

    _cache: State

    def __init__(self, graph: Graph, target: Target, chunk: int) -> None:
        super().__init__(graph)
        shapes = profiles(self.decoder, self.slots, chunk)
        feedback = {x.present: Rows(x.past, ROWS, POSITIONS) for x in self.decoder.caches}
        compiler = Compiler(graph, shapes.fixed, None, shapes.as_dynamic_dims, feedback=feedback)
        self.program = compiler.compile(target)
        self._empty_cache()

    def _empty_cache(self) -> None:
        self._cache = self.program.new_state()

    def _run(self, fed: dict[str, Array], new: int) -> Array:
        return self.program.run(fed, state=self._cache)[self.decoder.logits]


def _exactly(subject: Subject, fed: dict[str, Array]) -> dict[str, Array]:
    outputs = subject.run([fed[x.name] for x in subject.graph.inputs])[1]
    return dict(zip(subject.graph.output_names, outputs, strict=True))
