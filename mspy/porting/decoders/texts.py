"""The texts that a decoder is checked on, as tokens."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any, Final, NamedTuple, TypeAlias

import numpy as np

from mspy.cann.options import AtcOptions
from mspy.cann.shapes import Shapes
from mspy.checking.samples import Sample
from mspy.ir import Array
from mspy.porting.decoders.interface import MASK, TOKENS
from mspy.support.errors import FileError, InputError, UsageError
from mspy.support.files import StrPath, read_json, read_text

LONGER: Final = "prepare the model with a larger --cache_length"
Context: TypeAlias = Mapping[str, Array]  # What a decoder takes from an encoder, by input.
NO_CONTEXT: Final[Context] = MappingProxyType({})


class TextOptions(NamedTuple):
    """What a user says about a decoder, beside its samples."""

    cache_length: int | None = None
    text: StrPath | Sequence[StrPath] | None = None
    tokenizer: StrPath | None = None

    @property
    def first_given(self) -> str | None:
        given = self._replace(text=self.text or None)._asdict()
        return next((name for name, value in given.items() if value is not None), None)

    def exclude(self, **others: object) -> None:
        """`others` are options that whole texts have no use for."""
        if self.first_given and (stray := next((x for x in others if others[x]), None)):
            raise UsageError(
                f"--{stray} and --{self.first_given} exclude each other",
                hint="leave it out: on whole texts, a decoder has its own inputs, profiles and "
                "measure",
            )


def unfit_for_texts(options: AtcOptions) -> dict[str, bool]:
    """Whether each of ATC's options is given that would change a decoder's inputs or outputs."""
    return {
        options.shapes.option or "input_shape": options.shapes != Shapes(),
        "input_format": options.input_format not in (None, "ND"),
        "out_nodes": bool(options.out_nodes),
        "insert_op_conf": bool(options.aipp),
    }


class Passage(NamedTuple):
    name: str
    tokens: Array
    context: Context = NO_CONTEXT


class Vocabulary:
    """A tokenizer.json, for a model that scores so many tokens."""

    def __init__(self, path: StrPath, size: int) -> None:
        try:
            from tokenizers import Tokenizer
        except ImportError:
            raise UsageError(
                "reading a tokenizer needs the `tokenizers` library",
                hint="pip install tokenizers",
            ) from None
        settings = read_json(path, "tokenizer")
        try:
            made: Any = Tokenizer.from_str(
                json.dumps(settings | {"truncation": None, "padding": None})
            )
            self._tokenizer = made.compile() if hasattr(made, "compile") else made  # From 1.0 on.
        except Exception as error:  # The library raises nothing narrower.
            hint = "give the tokenizer.json that came with the model"
            raise FileError(f"`{path}` is not a tokenizer: {error}", hint=hint) from None
        # A model may round its vocabulary up, and a tokenizer may have added tokens that it lacks.
        own, whole = (self._tokenizer.get_vocab_size(with_added_tokens=x) for x in (False, True))
        if own > size or whole < 0.9 * size:
            raise InputError(
                f"`{path}` has {whole:,} tokens, and the model has {size:,}",
                hint="give the tokenizer.json that came with the model",
            )
        self.special = {x["id"] for x in settings.get("added_tokens", ()) if x.get("special")}

    def tokens(self, text: str, marked: bool = True) -> Array:
        """If `marked`, with what the tokenizer puts around a text, such as <s>."""
        if any("\ud800" <= character <= "\udfff" for character in text):
            raise InputError("the text is not valid Unicode", hint="give it in UTF-8")
        return np.array(self._tokenizer.encode(text, add_special_tokens=marked).ids, np.int64)

    def text(self, tokens: Sequence[int]) -> str:
        return str(self._tokenizer.decode(list(tokens)))

    def passages(self, path: StrPath, slots: int) -> Iterator[Passage]:
        """The file, in parts that fit the cache. Each begins as a text does, as with <s>."""
        text = read_text(path, "text")
        tokens, bare = self.tokens(text), self.tokens(text, marked=False)
        if not len(bare):
            raise InputError(f"`{path}` holds no text", hint="give a few paragraphs")
        lead = tokens.tolist().index(bare[0])
        room = max(slots - lead, 1)
        for start in range(lead, len(tokens), room):
            name = f"{Path(path).name}, from token {start - lead}"
            yield Passage(name, np.concatenate([tokens[:lead], tokens[start : start + room]]))


def passages_in(sample: Sample) -> Iterator[Passage]:
    """Each row of the sample's tokens, without what its mask calls padding."""
    given = sample.load()
    rows = np.atleast_2d(given.get(TOKENS, ()))
    masks = np.atleast_2d(given.get(MASK, np.ones(rows.shape)))
    if rows.dtype.kind not in "iu" or rows.ndim != 2 or masks.shape != rows.shape:
        raise InputError(
            f"`{sample.name}` is no whole text",
            hint=f"give `{TOKENS}` alone, as integers of the shape [1, tokens]",
        )
    for k, (row, mask) in enumerate(zip(rows, masks, strict=True)):
        yield Passage(sample.name + f", row {k}" * (len(rows) > 1), row[mask != 0])


def seeded_passage(length: int, size: int) -> Passage:
    return Passage("seeded tokens", np.random.default_rng(0).integers(size, size=length))


def require_fit(passage: Passage, slots: int, size: int) -> None:
    name, tokens, _ = passage
    if not len(tokens):
        raise InputError(f"`{name}` has no tokens", hint="give at least one")
    if len(tokens) > slots:
        raise InputError(
            f"the cache is too short: it has {slots:,} slots, and `{name}` has "
            f"{len(tokens):,} tokens",
            hint=f"{LONGER}, or give a shorter text",
        )
    if (strays := tokens[(tokens < 0) | (tokens >= size)]).size:
        raise InputError(
            f"`{name}` has the token {strays[0]}, and the model's are 0 to {size - 1}",
            hint="use the model's own tokenizer",
        )
