"""From any export to a folder that ATC takes."""

import contextlib
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Final, NamedTuple

from mspy.cann.aipp import Aipp
from mspy.cann.changes import Change
from mspy.cann.dialect import in_dialect
from mspy.cann.names import named_as_atc
from mspy.cann.options import AtcOptions
from mspy.cann.outputs import with_out_nodes
from mspy.cann.shapes import MAX_PROFILES, Shapes
from mspy.cann.toolkit import toolkit
from mspy.checking.measures.judge import Judge, Metrics
from mspy.checking.metrics import Marks
from mspy.checking.samples import Feeder, Sample, Samples, evenly_spaced
from mspy.checking.seeding import seeded_samples
from mspy.checking.subject import all_nodes
from mspy.device import DEFAULT_SOC
from mspy.formats.loading import load
from mspy.ir import Graph
from mspy.passes.defaults import frozen_defaults
from mspy.passes.inference import require_graph, typed
from mspy.passes.simplify import simplify
from mspy.porting.atc import target_of
from mspy.porting.decoders.job import DecoderJob
from mspy.porting.decoders.texts import TextOptions
from mspy.porting.preparing import folder as files
from mspy.porting.preparing.comparing import difference, padding_effect
from mspy.porting.preparing.report import Preparation
from mspy.porting.preparing.shaping import completed, shaped, with_bound_inputs
from mspy.porting.preparing.tail import cut_at, open_ended
from mspy.porting.preparing.trials import Workbench, renamed
from mspy.porting.quantising.job import Int8Job, require_quantisable
from mspy.porting.rescaling.input_ranges import parse_input_range
from mspy.support.errors import UnsupportedError, UsageError
from mspy.support.files import StrPath, require_outside

PROFILES: Final = 4  # Huawei advises three or four.
_MOST_COMPARED: Final = 8  # Samples on which the written model is held to the given one.
_COMPARED_BEFORE_INT8: Final = 2  # The check of the int8 model holds it to the given one too.


def prepare(
    graph: Graph | StrPath,
    output: StrPath,
    inputs: Samples | None = None,
    soc_version: str = DEFAULT_SOC,
    *,
    max_profiles: int = PROFILES,
    int8: str | None = None,
    cache_length: int | None = None,
    text: StrPath | Sequence[StrPath] | None = None,
    tokenizer: StrPath | None = None,
    bind: Mapping[str, Any] | None = None,
    feedback: Mapping[str, str] | None = None,
    metric: Metrics | None = None,
    reference: Graph | StrPath | None = None,
    mean: Iterable[float] | None = None,
    std: Iterable[float] | None = None,
    pixel_format: str | None = None,
    input_range: str | Mapping[str, tuple[float, float]] | None = None,
    min_cosine: float = Marks().min_cosine,
    max_distance: float = Marks().max_distance,
    **atc: Any,
) -> Preparation:
    """Write a folder with a model that ATC takes and that does its task on the chip, if it can.

    The samples and ATC's options are given as to `check`. docs/prepare.md has the rest,
    docs/int8.md has `int8`, and docs/decoders.md has `cache_length`, `text` and `tokenizer`.
    """
    for model in graph, reference:
        if isinstance(model, str | os.PathLike):
            require_outside(output, model)
    return job_for(
        load(graph) if isinstance(graph, str | os.PathLike) else graph,
        with_aipp(AtcOptions.of(soc_version, **atc), mean, std, pixel_format),
        inputs,
        Marks(min_cosine, max_distance),
        TextOptions(cache_length, text, tokenizer),
        max_profiles=max_profiles,
        int8=int8,
        bind=bind,
        feedback=feedback,
        metric=metric,
        reference=reference,
        input_range=input_range,
    ).run(output)


def job_for(
    graph: Graph,
    options: AtcOptions,
    inputs: Samples | None,
    marks: Marks,
    texts: TextOptions,
    **wishes: Any,
) -> "Job | DecoderJob":
    """`wishes` are the keywords of a `Job`. A decoder with a cache takes none of them."""
    if texts.first_given and texts.cache_length is None:
        raise UsageError(
            "--text and --tokenizer are for a decoder with a cache", hint="add --cache_length"
        )
    made = {name: wish not in (None, {}) for name, wish in wishes.items()}
    made["max_profiles"] = wishes["max_profiles"] != PROFILES
    texts.exclude(**made)
    if texts.cache_length is None:
        return Job(graph, options, inputs, marks, **wishes)
    return DecoderJob(graph, options, inputs, texts, marks)


def with_aipp(
    options: AtcOptions,
    mean: Iterable[float] | None,
    std: Iterable[float] | None,
    pixel_format: str | None,
) -> AtcOptions:
    if mean is None and std is None and pixel_format is None:
        return options
    if options.aipp:
        raise UsageError(
            "--insert_op_conf and --mean, --std or --pixel_format exclude each other",
            hint="give the file alone, or let mspy write it",
        )
    aipp = Aipp.of(
        [0] if mean is None else mean, [1] if std is None else std, pixel_format or "rgb"
    )
    return options._replace(aipp=(aipp,))


class _Parts(NamedTuple):
    model: Graph
    tail: Graph | None
    changes: list[Change]


class Job:
    """A model and its samples, not yet prepared."""

    def __init__(
        self,
        graph: Graph,
        options: AtcOptions,
        inputs: Samples | None,
        marks: Marks,
        *,
        max_profiles: int,
        int8: str | None,
        bind: Mapping[str, Any] | None,
        feedback: Mapping[str, str] | None,
        metric: Metrics | None,
        reference: Graph | StrPath | None,
        input_range: str | Mapping[str, tuple[float, float]] | None,
    ) -> None:
        require_graph(graph)
        if not isinstance(max_profiles, int) or not 1 <= max_profiles <= MAX_PROFILES:
            hint = f"give 1 to {MAX_PROFILES}"
            raise UsageError(f"there cannot be {max_profiles!r} profiles", hint=hint)
        self._max_profiles, self._int8 = max_profiles, int8
        self._chip, self._seeded = target_of(options.verified()).chip, inputs is None
        self._size = _size(graph)
        graph = typed(frozen_defaults(with_out_nodes(named_as_atc(graph), options.out_nodes)))
        self._changes = [Change("out_nodes", (), "--out_nodes: cut there")] * bool(
            options.out_nodes
        )
        self._marks, self._metric = marks, metric
        Judge(graph.output_names, metric, self._marks)  # Refuses a wrong metric before any work.
        other = load(reference) if isinstance(reference, str | os.PathLike) else reference
        self._judging = {"feedback": feedback, "metric": metric, "reference": other, "marks": marks}
        feeder = Feeder(graph, options, bind, feedback)
        self.samples = seeded_samples(feeder) if inputs is None else feeder.samples(inputs)
        if int8 is not None:
            require_quantisable(int8, target_of(options), 0 if self._seeded else len(self.samples))
        self._plain = completed(feeder, self.samples)
        # Without the shapes, since a sample is not yet padded to any profile.
        loose = Feeder(feeder.graph, options._replace(shapes=Shapes()), bind, feedback)
        self._given, changes = with_bound_inputs(loose, self.samples[0])
        self._changes += changes
        left = tuple(entry for entry in feeder.shapes.inputs if entry[0] not in feeder.bound)
        self._options = options._replace(out_nodes=(), shapes=feeder.shapes._replace(inputs=left))
        self._ranges = parse_input_range(input_range, self._given)

    def run(self, output: StrPath) -> Preparation:
        files.PREPARED.require_writable(output)
        given, ranges = self._given, self._ranges
        feeder = Feeder(given, self._options._replace(shapes=Shapes()))
        # Ranges take data-dependent shapes as they are. Profiles need them cut off.
        stays_open = self._chip.takes_open_shapes and not self._options.shapes.profiles
        is_open = bool(open_ended(given, feeder.feed(self._plain[0], {}, {}).inputs))
        shapes, plain, samples, changes = shaped(
            given, self._plain, self._options, self._max_profiles, not (is_open and stays_open)
        )
        options = self._options._replace(
            shapes=shapes, precision_mode=target_of(self._options).mode
        )
        cut_on = samples[0] if is_open and not stays_open else None
        parts = self._parts(options.verified(), feeder, cut_on)
        options = options._replace(keep_dtype=renamed(options.keep_dtype, given, parts.model))
        with files.PREPARED.writing(output) as folder:
            bench = Workbench(folder, given, parts.tail, samples, self._seeded, self._judging)
            trial, repairs = bench.settled(parts.model, options, ranges)
            whole, apart, padding = bench.whole(trial.graph), None, None
            compared = _MOST_COMPARED if self._int8 is None else _COMPARED_BEFORE_INT8
            with contextlib.suppress(UnsupportedError):  # The check lists what cannot be run.
                apart = difference(whole, feeder, evenly_spaced(samples, compared))
                pairs = [] if samples is plain else list(zip(plain, samples, strict=True))
                padding = padding_effect(feeder, pairs, self._metric, self._marks)
            int8 = None
            if self._int8 is not None and not trial.report.unsupported:
                bench.held_to(given)
                trial, int8 = Int8Job(bench, trial, samples).run(self._int8)
            return bench.finish(
                output,
                trial,
                apart,
                ranges,
                (*self._changes, *changes, *parts.changes),
                padding=padding,
                repairs=tuple(repairs),
                tail=files.TAIL if parts.tail else None,
                int8=int8,
            )

    def _parts(self, options: AtcOptions, feeder: Feeder, cut_on: Sample | None) -> _Parts:
        """The model in ATC's dialect, and the tail that is cut off where this sample shows."""
        graph, tail = simplify(self._given, options.shapes.fixed, inline_functions=True), None
        size = _size(graph)
        message = f"folded and merged {self._size:,} nodes into {size:,}, at these shapes"
        changes = [Change("simplify", (), message)] * (size != self._size)
        starts = open_ended(graph, feeder.feed(cut_on, {}, {}).inputs) if cut_on else []
        if starts and (cut := cut_at(graph, starts)):
            graph, tail = cut
            why = "profiles take" if self._chip.takes_open_shapes else f"{self._chip.name} takes"
            message = f"{why} no shape that depends on the data: cut off into {files.TAIL}"
            changes.append(Change("tail", tuple(node.name for node in tail.nodes), message))
        graph, more = in_dialect(graph, self._chip, toolkit(options.cann_home))
        return _Parts(graph, tail, [*changes, *more])


def _size(graph: Graph) -> int:
    return sum(1 for _ in all_nodes(graph))
