"""`check`, as Python's users call it."""

from collections.abc import Mapping
from typing import Any

from mspy.cann.options import AtcOptions
from mspy.checking.measures.judge import Metrics
from mspy.checking.metrics import Marks
from mspy.checking.report import Report
from mspy.checking.samples import Samples
from mspy.device import DEFAULT_SOC
from mspy.ir import Graph
from mspy.porting.concluding import check_with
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
    fix: bool = False,
    min_cosine: float = Marks().min_cosine,
    max_distance: float = Marks().max_distance,
    **atc: Any,
) -> Report:
    """Whether the model still does its task on the chip and, if not, where it goes wrong.

    `inputs` is one set of inputs, a list of dicts, or files and folders. Without it, seeded inputs
    are used. `fix` also searches for nodes to keep in float32. The other keywords are ATC's
    options, such as `precision_mode` and `input_shape`: see docs/atc.md and docs/check.md.
    """
    options = AtcOptions.of(soc_version, **atc)
    marks = Marks(min_cosine, max_distance)
    return check_with(graph, inputs, options, bind, feedback, metric, reference, marks, fix)
