"""`check` for a decoder with a cache, on whole texts."""

import contextlib
import dataclasses
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Final

from mspy.cann.objections import PREPARE, Objection, merged
from mspy.cann.options import AtcOptions
from mspy.cann.shapes import Shapes
from mspy.checking.measures.judge import Judge
from mspy.checking.metrics import Marks
from mspy.checking.parsing import objections_to
from mspy.checking.report import Fix, Mode, Report
from mspy.checking.samples import Sample, Samples
from mspy.checking.subject import all_nodes
from mspy.ir import Graph
from mspy.passes.tidy import tidy
from mspy.porting.atc import target_of
from mspy.porting.concluding import Concluded, fix_of_nothing
from mspy.porting.decoders.given import GivenDecoder, as_parsed, samples_for
from mspy.porting.decoders.interface import MASK, ROWS, TOKENS, DecoderPorts, recognised
from mspy.porting.decoders.judging import Hearing, TextJudge
from mspy.porting.decoders.running import chunk_for, profiles, with_profiles
from mspy.porting.decoders.texts import TextOptions, unfit_for_texts
from mspy.support.errors import Error, InputError, ModelWarning

_ROUNDS: Final = 3  # Of the search. Each goes by the run at which the last one's fix went wrong.
_GROWS: Final = Objection(
    "growing_cache",
    (),
    "the model works only with a cache that grows, so the command is for one prompt. The verdict "
    "is that of the same nodes on a cache of fixed length",
    f"{PREPARE} with --cache_length",
)


def text_check(
    graph: Graph,
    options: AtcOptions,
    wishes: TextOptions,
    inputs: Samples | None,
    marks: Marks,
    **others: object,
) -> "TextCheck | None":
    """None unless whole texts are asked for, or all that is given. `others` stand against them."""
    asked, parsed, ports = wishes.first_given, graph, None
    with contextlib.suppress(*() if asked else (Error,)):
        ports = recognised(parsed := as_parsed(graph))
    if ports is None:
        return None
    slots = _slots_in(options.shapes.for_model(parsed), ports)
    if slots and wishes.cache_length in (None, slots):
        options = options._replace(shapes=Shapes())
    others |= unfit_for_texts(options)
    wishes.exclude(**others)
    wishes = wishes._replace(cache_length=slots) if slots else wishes
    if asked:
        return TextCheck(graph, inputs, options, wishes, marks)
    if any(others.values()) or not _are_texts(parsed, ports, inputs):
        return None
    try:
        return TextCheck(graph, inputs, options, wishes, marks)
    except InputError:
        raise
    except Error as error:
        message = f"each text is run as one prompt, since {error.message}"
        warnings.warn(message, ModelWarning, stacklevel=3)
        return None


def _slots_in(shapes: Shapes, ports: DecoderPorts) -> int | None:
    """If these are the profiles of a step and a chunk, as in a prepared folder's command."""
    cases = shapes.cases
    if len(past := cases[0].get(ports.caches[0].past, ())) != 4 or past[ROWS] < 4:
        return None
    own = profiles(ports, past[ROWS], chunk_for(past[ROWS]))
    return past[ROWS] if len(cases) == 2 and all(map(own.takes, cases)) else None


def _are_texts(graph: Graph, ports: DecoderPorts, inputs: Samples | None) -> bool:
    """Seeded inputs suit a cache that grows. A prepared one needs seeded tokens."""
    tokens = next(x for x in graph.inputs if x.name == TOKENS).tensor
    if not tokens.ranked or tokens.rank != 2 or isinstance(tokens.shape[1], int):
        return False
    if "logit" not in ports.logits.lower():  # A model with a cache may give hidden states.
        return False
    if inputs is None:
        return bool(ports.slots) and not ports.context

    def is_text(sample: Sample) -> bool:
        shapes = {name: getattr(x, "shape", None) for name, x in sample.load().items()}
        own = shapes.keys() - ports.context.keys()
        return own == {TOKENS} or (own == {TOKENS, MASK} and shapes[MASK] == shapes[TOKENS])

    return all(map(is_text, samples_for(graph, inputs)))


class TextCheck:
    """The model's own nodes, on a cache of fixed length. Nothing else about it is changed."""

    def __init__(
        self,
        graph: Graph,
        inputs: Samples | None,
        options: AtcOptions,
        wishes: TextOptions,
        marks: Marks,
    ) -> None:
        self._graph, self._marks, self._target = graph, marks, target_of(options.verified())
        Judge((), None, marks)  # Refuses wrong marks before any work.
        self._given = given = GivenDecoder(graph, inputs, wishes, self._target.chip)
        self.samples = given.samples
        self._model, changes = given.static(tidy)
        self._grows = any(x.rule in ("mask", "positions") for x in changes)
        self._ports = recognised(self._model)
        options = options._replace(precision_mode=self._target.mode)
        self._options = with_profiles(options, self._ports, given.slots)

    def concluded(
        self, fix: bool = False, proven: Callable[[Fix], object] = lambda _: None
    ) -> Concluded:
        """The refusals, the hazards and the shapes are those of the model as given."""
        judge = TextJudge(self._given, self._ports, self._marks)
        heard = judge.hear(self._model, self._target)
        report, options = judge.report(self._model, self._options, heard), self._own_options()
        refusals, hazards = objections_to(as_parsed(self._graph), self._target)
        kernels = report.summary.refusals if report.summary else ()
        report = dataclasses.replace(
            report,
            input_shape=options.shapes.text,
            refusals=merged([*refusals, *self._target.refusals, *kernels]),
            hazards=(*hazards, *[_GROWS] * self._grows),
            fix=self._fix(judge, report, heard, proven) if fix else None,
        )
        return Concluded(report, options)

    def _own_options(self) -> AtcOptions:
        given, slots = self._given, self._given.slots
        prompt = max(len(passage.tokens) for passage in given.passages)
        sizes = [(0, prompt)] if self._grows else [(slots, 1), (slots, chunk_for(slots))]

        def case(slots: int, new: int) -> Mapping[str, Any]:
            shapes = given.ports.shapes(slots, new)
            return {x.name: shapes.get(x.name, (1,) * x.rank) for x in given.graph.inputs}

        shapes = Shapes.covering(case(*each) for each in sizes)
        return self._options._replace(shapes=shapes, input_format="ND" if shapes.option else None)

    def _fix(
        self,
        judge: TextJudge,
        report: Report,
        heard: Hearing | None,
        proven: Callable[[Fix], object],
    ) -> Fix:
        """Single runs lead the search, and nothing is offered that the texts have not passed."""
        if report.accurate is not False or report.unsupported:
            return fix_of_nothing(report)
        fix, modes = Fix(passed=False), tuple[Mode, ...]()
        for _ in range(_ROUNDS):
            if (found := judge.search(self._model, self._options, heard)) is None:
                break
            modes = modes or found.modes
            if not found.passed:
                fix = found
                break
            kept = self._own_names(found.keep_dtype)
            before, heard = heard, judge.hear(self._model, self._target._replace(keep_dtype=kept))
            if heard and heard.accurate:
                basis = (
                    f"found on single runs, and it holds on all {heard.total.positions:,} tokens"
                )
                proven(fix := found._replace(keep_dtype=kept, outputs=heard.outputs, basis=basis))
                break
            if not (heard and before) or heard.worst_run.name == before.worst_run.name:
                break
        return fix._replace(modes=tuple(self._heard_mode(judge, mode) for mode in modes))

    def _own_names(self, names: Iterable[str]) -> tuple[str, ...]:
        """A node that the cache brought in is not in the user's file."""
        own = {node.name for node in all_nodes(self._given.graph)}
        origins = {n.name: n.origins for n in all_nodes(self._model) if n.name not in own}
        return tuple(dict.fromkeys(x for name in names for x in origins.get(name, (name,))))

    def _heard_mode(self, judge: TextJudge, mode: Mode) -> Mode:
        if not mode.passed:
            return mode
        options = self._options._replace(
            soc_version=mode.soc_version,
            precision_mode=mode.precision_mode,
            keep_dtype=(),
            modify_mixlist=None,
        )
        if (heard := judge.hear(self._model, target_of(options), hasty=True)) is None:
            return mode._replace(passed=False)
        return mode._replace(
            passed=heard.accurate, relative_distance=heard.outputs[0].relative_distance
        )
