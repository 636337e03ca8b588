"""`check`: on samples, or for a decoder with a cache on whole texts."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from mspy.cann.options import AtcOptions
from mspy.checking.measures.judge import Metrics
from mspy.checking.metrics import Marks
from mspy.checking.report import Report
from mspy.checking.samples import PROMPT, Sample, Samples
from mspy.device import DEFAULT_SOC
from mspy.ir import Graph, TensorType
from mspy.passes.inference import require_graph
from mspy.porting.concluding import Concluded, concluded, new_check
from mspy.porting.decoders.texts import TextOptions
from mspy.support.files import StrPath


def check(
    graph: Graph,
    inputs: Samples | None = None,
    soc_version: str = DEFAULT_SOC,
    *,
    bind: Mapping[str, Any] | None = None,
    feedback: Mapping[str, str] | None = None,
    metric: Metrics | None = None,
    reference: Graph | StrPath | None = None,
    cache_length: int | None = None,
    text: StrPath | Sequence[StrPath] | None = None,
    tokenizer: StrPath | None = None,
    fix: bool = False,
    min_cosine: float = Marks().min_cosine,
    max_distance: float = Marks().max_distance,
    **atc: Any,
) -> Report:
    """Whether the model still does its task on the chip and, if not, where it goes wrong.

    `inputs` is one set of inputs, a list of dicts, or files and folders. Without it, seeded inputs
    are used. `fix` also searches for nodes to keep in float32. The other keywords are ATC's
    options, such as `precision_mode` and `input_shape`: see docs/atc.md and docs/check.md.
    docs/decoders.md has `cache_length`, `text` and `tokenizer`.
    """
    options = AtcOptions.of(soc_version, **atc)
    marks, wishes = Marks(min_cosine, max_distance), TextOptions(cache_length, text, tokenizer)
    ready = begun(graph, options, wishes, inputs, bind, feedback, metric, reference, marks)
    return ready.conclude(fix).report


class Begun(NamedTuple):
    """A check whose samples are found, and not yet run."""

    samples: Sequence[Sample]
    conclude: Callable[..., Concluded]  # Takes `fix` and `proven`, as `concluded` does.


def begun(
    graph: Graph,
    options: AtcOptions,
    wishes: TextOptions,
    inputs: Samples | None,
    bind: Mapping[str, Any] | None,
    feedback: Mapping[str, str] | None,
    metric: Metrics | None,
    reference: Graph | StrPath | None,
    marks: Marks,
    costed: bool = True,
) -> Begun:
    """Unless it is `costed`, the report may lack its summary."""
    require_graph(graph)
    if wishes.first_given or _may_be_decoder(graph):
        from mspy.porting.decoders.checking import text_check  # Slow to import.

        others: dict[str, object] = {"bind": bind, "feedback": feedback, "metric": metric}
        others["reference"] = reference is not None
        if texts := text_check(graph, options, wishes, inputs, marks, **others):
            return Begun(texts.samples, texts.concluded)
    made = new_check(graph, inputs, options, bind, feedback, metric, reference, marks)
    made.costed = costed
    return Begun(made.samples, functools.partial(concluded, made, options))


def _may_be_decoder(graph: Graph) -> bool:
    tensors = (x.type for x in graph.inputs if isinstance(x.type, TensorType))
    has_cache = any(kind.ranked and kind.rank == 4 for kind in tensors)
    return has_cache and any(x.name == PROMPT for x in graph.inputs)
