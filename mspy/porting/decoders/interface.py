"""Which of a decoder's inputs and outputs is which."""

import re
from collections.abc import Mapping
from typing import Final, NamedTuple

import numpy as np

from mspy.ir import Array, DType, Graph, TensorType, Value
from mspy.ir.dtypes import FLOATS, INTEGERS
from mspy.primitives.contrib.ort_decoding import OrtGroupQueryAttention
from mspy.support.errors import UnsupportedError

TOKENS, MASK, POSITIONS, BRANCH = "input_ids", "attention_mask", "position_ids", "use_cache_branch"
# The first is like the positions, without a batch. The second is 0 for the logits of all tokens.
PLACES, KEPT_LOGITS = "cache_position", ("num_logits_to_keep", "logits_to_keep")
ENCODER, ENCODER_MASK = "encoder", "encoder_attention_mask"
ROWS: Final = 2  # The axis of a cache that has a row for each token.
_EXPORT: Final = "export it with its cache, as by optimum's task `text-generation-with-past`"


class CachePort(NamedTuple):
    """The keys or the values of one layer."""

    past: str
    present: str
    heads: int
    size: int
    dtype: DType

    def shape(self, rows: int) -> tuple[int, ...]:
        return 1, self.heads, rows, self.size


class DecoderPorts(NamedTuple):
    logits: str
    caches: tuple[CachePort, ...]
    dtypes: Mapping[str, DType]  # Of the tokens, and of the inputs that follow from them.
    context: Mapping[str, tuple[int, ...]]  # The inputs from an encoder. An open size is -1.
    slots: int | None  # If the model fixes how many its cache has.
    masks_pairs: bool  # Whether the mask has a row for each query, and so hides the future too.

    def shapes(self, slots: int, new: int) -> dict[str, tuple[int, ...]]:
        """With a cache of so many slots. A size of -1 stays open."""
        total = -1 if -1 in (slots, new) else slots + new
        mask = (1, 1, new, total) if self.masks_pairs else (1, total)
        rows = {TOKENS: (1, new), MASK: mask, POSITIONS: (1, new), PLACES: (new,)}
        shapes: dict[str, tuple[int, ...]] = {x: rows[x] for x in self.dtypes if x in rows}
        shapes |= self.context
        return shapes | {cache.past: cache.shape(slots) for cache in self.caches}

    def step(self, tokens: Array, filled: int, slots: int) -> dict[str, Array]:
        """The inputs beside the cache, for these tokens behind `filled` others."""
        new, places = len(tokens), filled + np.arange(len(tokens))
        mask = np.repeat([1, 0, 1], [filled, slots - filled, new])[None]
        if self.masks_pairs:
            mask = (mask * np.tri(new, slots + new, slots, int))[None, None]
            if (dtype := self.dtypes[MASK]) in FLOATS:  # It is added to the scores.
                mask = np.where(mask, 0, np.finfo(dtype).min)
        made = {TOKENS: tokens[None], MASK: mask, POSITIONS: places[None], PLACES: places}
        return {x: made[x].astype(dtype) for x, dtype in self.dtypes.items() if x in made}


def recognised(graph: Graph) -> DecoderPorts:
    """The ports of a typed graph, or an error that says why it is no decoder."""
    inputs = {x.name: x for x in graph.inputs}
    if TOKENS not in inputs or getattr(inputs[TOKENS].type, "dtype", None) not in INTEGERS:
        raise _no_decoder(f"it has no integer input `{TOKENS}`")
    context = {name: _context_shape(inputs.pop(name)) for name in list(inputs) if ENCODER in name}
    pasts = [x for x in inputs.values() if _is_cache(x) and x.name != MASK]
    if not pasts:
        raise _no_decoder("no input is a cache of the shape [batch, heads, tokens, size]")
    plain = {name: x for name, x in inputs.items() if x not in pasts}
    known = TOKENS, MASK, POSITIONS, PLACES, BRANCH, *KEPT_LOGITS
    if stray := next((x for x in plain if x not in known), None):
        raise _no_decoder(f"its input `{stray}` is neither tokens, mask, positions nor cache")
    logits = "logits" if "logits" in graph.output_names else graph.output_names[0]
    others = [y for y in graph.output_names if y != logits and ENCODER not in y]
    presents = _presents([x.name for x in pasts], others)
    caches = tuple(map(_port, pasts, presents))
    dtypes, slots = {name: x.dtype for name, x in plain.items()}, pasts[0].shape[ROWS]
    pairs = MASK in plain and plain[MASK].tensor.ranked and plain[MASK].rank == 4
    return DecoderPorts(
        logits, caches, dtypes, context, slots if isinstance(slots, int) else None, pairs
    )


def vocabulary_size(graph: Graph, logits: str) -> int | None:
    kind = graph.outputs[graph.output_names.index(logits)].type
    size = kind.shape[-1] if isinstance(kind, TensorType) and kind.ranked and kind.rank else None
    return size if isinstance(size, int) else None


def _context_shape(x: Value) -> tuple[int, ...]:
    if not (isinstance(x.type, TensorType) and x.type.ranked and 2 <= x.rank <= 4):
        raise _no_decoder(f"`{x.name}` is {x.type}, which is no output of an encoder")
    return tuple(size if isinstance(size, int) else -1 for size in x.shape)


def _is_cache(x: Value) -> bool:
    return isinstance(x.type, TensorType) and x.type.ranked and x.rank == 4 and x.dtype in FLOATS


def _presents(pasts: list[str], outputs: list[str]) -> list[str]:
    """The output that continues each cache: by its name, or else in order."""

    def place(name: str) -> str:
        return re.sub(r"^(past|present)(_key_values?)?", "", name)

    by_place = {place(name): name for name in outputs}
    if all(place(name) in by_place for name in pasts):
        return [by_place[place(name)] for name in pasts]
    if len(outputs) != len(pasts):
        raise _no_decoder(f"it takes {len(pasts)} caches, and returns {len(outputs)} beside logits")
    return outputs


def _port(past: Value, present: str) -> CachePort:
    _, heads, _, size = past.shape
    for node in past.users:  # onnxruntime-genai's builder may leave the size open.
        query, key = (*node.inputs, None)[:2]
        if isinstance(op := node.op, OrtGroupQueryAttention) and query and query.tensor.ranked:
            packed = 0 if key else 2 * op.kv_num_heads
            heads = op.kv_num_heads
            size = size if isinstance(size, int) else query.shape[-1] // (op.num_heads + packed)
    if not (isinstance(heads, int) and isinstance(size, int)):
        raise _no_decoder(f"`{past.name}` is {past.type}, with no fixed heads and size")
    return CachePort(past.name, present, heads, size, past.dtype)


def _no_decoder(why: str) -> UnsupportedError:
    return UnsupportedError(f"the model is no decoder with a cache: {why}", hint=_EXPORT)
