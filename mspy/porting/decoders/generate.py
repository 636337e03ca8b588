"""Text from a prepared decoder."""

import shlex
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Final, NamedTuple

import numpy as np

from mspy.ascend import Target
from mspy.cann.options import AtcOptions
from mspy.checking.samples import Feeder, Samples
from mspy.formats.loading import load
from mspy.ir import Array, Graph
from mspy.passes.inference import infer, typed
from mspy.porting.atc import target_of
from mspy.porting.decoders.crossing import context_of
from mspy.porting.decoders.interface import TOKENS, DecoderPorts, recognised, vocabulary_size
from mspy.porting.decoders.running import EmulatedHost, ExactHost, Host, pieces
from mspy.porting.decoders.texts import NO_CONTEXT, Context, Passage, Vocabulary, require_fit
from mspy.porting.preparing.folder import CROSS, MODEL, OPTION_FILES, PREPARED
from mspy.support.errors import UsageError
from mspy.support.files import StrPath, read_json

NEW_TOKENS: Final = 64
_NUMERIC: Final = ("op_select_implmode", "optypelist_for_implmode", "is_weight_clip")


class Generation(NamedTuple):
    text: str  # Without the prompt.
    tokens: list[int]
    stop: str  # "special_token", "max_new_tokens" or "cache_full".
    parts_at: int | None = None  # With `compare`: the first token that the exact run lacks.
    exact_text: str | None = None  # With `compare`.


def generate(
    folder: StrPath,
    tokenizer: StrPath,
    prompt: str,
    max_new_tokens: int = NEW_TOKENS,
    *,
    inputs: Samples | None = None,
    exact: bool = False,
    compare: bool = False,
    on_text: Callable[[str], object] | None = None,
) -> Generation:
    """Continue the prompt with the likeliest tokens, on the emulator or `exact`ly, in float32.

    `folder` is what `prepare` wrote with a `cache_length`. `on_text` gets each new piece of the
    text. `compare` also has the exact run continue the prompt. `inputs` is one sample of what a
    decoder takes from its encoder, if it has one. docs/decoders.md has the rest.
    """
    if not isinstance(max_new_tokens, int) or max_new_tokens < 1:
        raise UsageError(f"there cannot be {max_new_tokens!r} new tokens", hint="give 1 or more")
    if not isinstance(prompt, str):
        raise UsageError(f"the prompt is a {type(prompt).__name__}", hint="give it as text")
    if exact and compare:
        raise UsageError("--exact and --compare exclude each other", hint="--compare runs both")
    target, shapes = settings(folder)
    graph = load(Path(folder, MODEL))
    sized = infer(graph, shapes)
    decoder, chunk = recognised(sized), shapes[TOKENS][1]
    context = _context(Path(folder), sized, decoder, inputs)
    size = vocabulary_size(sized, decoder.logits) or 0
    vocabulary = Vocabulary(tokenizer, size)
    given = vocabulary.tokens(prompt, marked=not context)  # Those marks are the encoder's.
    require_fit(Passage("--prompt", given), shapes[decoder.caches[0].past][2], size)

    def continued(host: Host, hears: Callable[[str], object] | None) -> Generation:
        tokens, said, stop = list[int](), "", "cache_full"
        before = vocabulary.text(given.tolist())
        host.restart(context)

        def text() -> str:  # With the prompt, since a token's spaces may depend on what precedes.
            whole = vocabulary.text([*given.tolist(), *tokens])
            return whole[len(before) :] if whole.startswith(before) else vocabulary.text(tokens)

        for token in _likeliest(host, given, chunk):
            tokens.append(token)
            if token in vocabulary.special or len(tokens) == max_new_tokens:
                stop = "special_token" if token in vocabulary.special else "max_new_tokens"
                break
            # A character may take several tokens.
            if hears and (now := text().rstrip("\ufffd")).startswith(said) and now != said:
                hears(now[len(said) :])
                said = now
        if hears and (rest := text()[len(said) :]):
            hears(rest)
        return Generation(text(), tokens, stop)

    ours = continued(ExactHost(graph) if exact else EmulatedHost(graph, target, chunk), on_text)
    if not compare:
        return ours
    theirs = continued(ExactHost(graph), None)
    pairs = enumerate(zip(ours.tokens, theirs.tokens, strict=False))
    return ours._replace(
        parts_at=next((k for k, (a, b) in pairs if a != b), None), exact_text=theirs.text
    )


def _context(folder: Path, model: Graph, decoder: DecoderPorts, inputs: Samples | None) -> Context:
    if not decoder.context:
        if inputs is None:
            return NO_CONTEXT
        raise UsageError(f"the decoder in `{folder}` has no encoder", hint="leave --inputs out")
    cross = typed(load(folder / CROSS)) if (folder / CROSS).exists() else None
    samples = [] if inputs is None else Feeder(cross or model).samples(inputs)
    if len(samples) != 1:
        wanted = cross.inputs[0].name if cross else next(iter(decoder.context))
        raise UsageError(
            f"`{folder}` holds the decoder of an encoder-decoder model, which needs its encoder",
            hint=f"give --inputs with one sample of what that returns, such as `{wanted}`",
        )
    return context_of(samples[0], model, decoder, cross)


def _likeliest(host: Host, prompt: Array, chunk: int) -> Iterator[int]:
    for piece in pieces(prompt, chunk):
        logits = host.read(piece)
    yield (token := int(logits[-1].argmax()))
    while host.filled < host.slots:
        yield (token := int(host.read(np.array([token]))[-1].argmax()))


def settings(folder: StrPath) -> tuple[Target, dict[str, tuple[int, ...]]]:
    """What the folder's command compiles for, and the shapes of a chunk of the prompt."""
    with PREPARED.reading(folder) as opened:
        report = opened.read_object(PREPARED.index_file)
        try:
            if report.get("cache_length") is None:
                raise UsageError(
                    f"`{folder}` holds no decoder with a cache of fixed length",
                    hint="prepare the model with --cache_length",
                )
            words = (
                word.removeprefix("--").partition("=") for word in shlex.split(report["atc"] or "")
            )
            given: dict[str, Any] = {name: value for name, _, value in words if name in _NUMERIC}
            for option in "op_precision_mode", "customize_dtypes", "modify_mixlist":
                if (path := Path(folder, OPTION_FILES[option])).exists():
                    given[option] = read_json(path) if path.suffix == ".json" else path
            given |= {key: report[key] for key in ("precision_mode", "keep_dtype")}
            shapes = {name: tuple(shape) for name, shape in report["profiles"][-1].items()}
            return target_of(AtcOptions.of(report["soc_version"], **given)), shapes
        except (AttributeError, TypeError) as error:
            raise ValueError(error) from None
