"""Which nodes cannot overflow float16, whatever the input."""

from mspy.checking.metrics import FLOAT16_MAX
from mspy.checking.subject import all_nodes
from mspy.device import Chip
from mspy.ir import Graph, Node, Value
from mspy.passes.inference import typed
from mspy.passes.rules.facts import is_float
from mspy.porting.rescaling.bounds import Bounds
from mspy.porting.rescaling.input_ranges import InputRanges


def sums_narrowly(chip: Chip) -> bool:
    """Whether ReduceMean scales each term, and adds them up, in float16."""
    return chip.family in ("310", "310B")


def proven_nodes(
    graph: Graph, input_range: InputRanges | None = None, chip: Chip | None = None
) -> dict[str, bool]:
    """By name, for each node that reads or gives floats. With no chip it holds for them all.

    A proven node reads and gives only what float16 holds, unless another has overflowed before it.
    """
    graph = typed(graph)
    bounds = Bounds(graph, input_range or {}, chip is None or sums_narrowly(chip))
    verdicts: dict[str, bool] = {}
    for node in all_nodes(graph):
        peaks = [bounds[x].box.peak for x in node.inputs if x and is_float(x)]
        peaks += map(bounds.peak, filter(is_float, _needed_outputs(node)))
        if peaks:
            verdicts[node.name] = verdicts.get(node.name, True) and max(peaks) <= FLOAT16_MAX
    return verdicts


def _needed_outputs(node: Node) -> list[Value]:
    return [y for y in node.outputs if y.use_count or not y.index]
