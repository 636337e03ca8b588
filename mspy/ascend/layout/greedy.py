"""A re-implementation of MindSpore 1.x selection: one pass that looks at producers alone."""

from typing import Final

from mspy import kernels as k
from mspy.ascend.graph import DeviceGraph, nodes_of, read_as, settle
from mspy.ascend.layout._edges import settle_in_order
from mspy.ascend.layout.rows import baseline_rows
from mspy.device import Chip, Format
from mspy.kernels.storage import HD, ND, NZ
from mspy.kernels.use import Use, remembered

_FEATURE_MAP: Final = 10
_CLAIMED_CONSTANT: Final = 2
_FREE_CONSTANT: Final = 1


def select_greedily(graph: DeviceGraph, chip: Chip) -> DeviceGraph:
    casts = [(node, node.source) for node in nodes_of(graph, k.Cast)]
    settle_in_order(graph, lambda use, given: _best(use, chip, *[x and x.format for x in given]))
    # A Cast of the model's own stays plain if all its readers are.
    for node, plain in casts:
        if all(kind.format is ND for kind in read_as(graph, node.output)):
            settle(node, plain)
    return graph


@remembered
def _best(use: Use, chip: Chip, *formats: Format | None) -> Use:
    """The first of the best rows. The precision mode has settled dtypes, so they do not score."""
    given = [format or ND for format in formats]
    weights = [
        _FEATURE_MAP if not constant else _CLAIMED_CONSTANT if format else _FREE_CONSTANT
        for constant, format in zip(use.constant, formats, strict=True)
    ]
    preferred = _preferred_format(use, given)

    def score(row: Use) -> tuple[int, int, int]:
        ports = list(zip(weights, [x.format for x in row.inputs], given, strict=True))
        return (
            sum(weight for weight, format, producers in ports if format is producers),
            sum(weight for weight, format, _ in ports if format is preferred)
            + sum(y.format is preferred for y in row.outputs),
            sum(weight for weight, format, _ in ports if format is ND),
        )

    return max(baseline_rows(use, chip), key=score)


def _preferred_format(use: Use, given: list[Format]) -> Format:
    preferred, seen_blocked = HD, False
    for constant, format in zip(use.constant, given, strict=True):
        if not constant and format is not ND and not seen_blocked:
            preferred, seen_blocked = format, True
        if format not in (preferred, ND):
            preferred = ND
    ranks = {x.rank for x in use.inputs if x.rank >= 2}
    if preferred is NZ or ranks <= {4}:
        return preferred
    return Format.NDC1HWC0 if 5 in ranks else ND
