"""A re-implementation of MindSpore 1.x selection: one pass that looks at producers alone."""

from typing import Final

from mspy.ascend.graph import HD, ND, NZ, DeviceGraph, Op, Tensor
from mspy.ascend.layout.rows import Row, baseline_rows
from mspy.device import Chip, Format

_FEATURE_MAP: Final = 10
_CLAIMED_CONSTANT: Final = 2
_FREE_CONSTANT: Final = 1


def select_greedily(graph: DeviceGraph, chip: Chip) -> dict[Op, Row]:
    formats: dict[Tensor, Format] = dict.fromkeys(graph.inputs.values(), ND)
    rows = {}
    for op in graph.ops:
        candidates = baseline_rows(op, chip)
        row = rows[op] = candidates[0] if len(candidates) == 1 else _best(op, candidates, formats)
        for x, format in zip(op.inputs, row.inputs, strict=True):
            formats.setdefault(x, format)  # A constant's first reader claims it.
        formats.update(zip(op.outputs, row.outputs, strict=True))

    # A Cast of the model's own stays plain if all its readers are.
    readers = graph.readers()
    for op in graph.ops:
        if op.kind == "Cast" and all(
            reader is None or rows[reader].inputs[position] is ND
            for reader, position in readers[op.output]
        ):
            rows[op] = Row((ND,), (ND,))
    return rows


def _best(op: Op, candidates: list[Row], formats: dict[Tensor, Format]) -> Row:
    """The first of the best rows. The precision mode has settled dtypes, so they do not score."""
    given = [formats.get(x, ND) for x in op.inputs]
    weights = [
        _FEATURE_MAP if x.data is None else _CLAIMED_CONSTANT if x in formats else _FREE_CONSTANT
        for x in op.inputs
    ]
    preferred = _preferred_format(op, given)

    def score(row: Row) -> tuple[int, int, int]:
        ports = list(zip(weights, row.inputs, given, strict=True))
        return (
            sum(weight for weight, format, producers in ports if format is producers),
            sum(weight for weight, format, _ in ports if format is preferred)
            + row.outputs.count(preferred),
            sum(weight for weight, format, _ in ports if format is ND),
        )

    return max(candidates, key=score)


def _preferred_format(op: Op, given: list[Format]) -> Format:
    preferred, seen_blocked = HD, False
    for x, format in zip(op.inputs, given, strict=True):
        if x.data is None and format is not ND and not seen_blocked:
            preferred, seen_blocked = format, True
        if format not in (preferred, ND):
            preferred = ND
    ranks = {x.rank for x in op.inputs if x.rank >= 2}
    if preferred is NZ or ranks <= {4}:
        return preferred
    return Format.NDC1HWC0 if 5 in ranks else ND
