"""Which overflows matter.

Each overflow is replayed by itself in an otherwise exact run, and its effect is followed until it
dies out, as a mask's does in a softmax, or reaches an output.
"""

from collections.abc import Mapping
from typing import Any, Final

import numpy as np

from mspy.device import Chip
from mspy.ir import Array, Graph, Node, Value, run_node
from mspy.ir.dtypes import FLOAT16
from mspy.precision.lockstep import Live, Reading
from mspy.precision.metrics import Marks, as_the_chip_holds, deviation, is_real
from mspy.precision.placement import Placement
from mspy.support.errors import Error
from mspy.support.progress import track

# An overflow is a cause if it alone uses this share of what the marks allow.
_NOTABLE_SHARE: Final = 0.1
_DIED_OUT: Final = 1e-7

Effect = dict[Value, Any]  # The live values that one overflow has changed.


def harmful_overflows(
    graph: Graph,
    inputs: list[Array],
    readings: Mapping[Node, Reading],
    placement: Placement,
    chip: Chip,
    marks: Marks,
) -> set[Node]:
    sites = {node for node, reading in readings.items() if reading.overflowed}
    if not sites:
        return set()
    exact, effects, broken = Live(graph, inputs), dict[Node, Effect](), set[Node]()
    with np.errstate(all="ignore"):
        for node in track(graph.nodes, "following overflows"):
            arguments, results, dead = exact.step(node)
            for site, effect in list(effects.items()):
                try:
                    _follow(effect, node, arguments, results)
                except Error:
                    broken.add(site)
                    effect.clear()
                for value in dead:
                    effect.pop(value, None)
                if not effect:
                    del effects[site]
            if node in sites:
                damaged = _replayed(
                    node, arguments, results, readings[node], placement, chip, marks
                )
                effects[node] = _changed(node, damaged, results)
    return broken | {
        site
        for site, effect in effects.items()
        if marks.worst_share((effect[y], exact.get(y)) for y in graph.outputs if y in effect)
        >= _NOTABLE_SHARE
    }


def _replayed(
    node: Node,
    arguments: list[Any],
    results: tuple[Any, ...],
    reading: Reading,
    placement: Placement,
    chip: Chip,
    marks: Marks,
) -> list[Any]:
    """The node's results as its own overflow leaves them."""
    if reading.inner_damage is not None:
        # Where its inputs were already ruined, the overflow is a consequence and not a cause.
        sound = reading.inputs_error < marks.max_distance
        return [results[0] + reading.inner_damage if sound else results[0]]
    dtype = placement.dtypes.get(node, FLOAT16)

    def held(array: Any) -> Any:
        return as_the_chip_holds(array, dtype, chip.saturates)

    return list(map(held, run_node(node, list(map(held, arguments)))))


def _follow(effect: Effect, node: Node, arguments: list[Any], results: tuple[Any, ...]) -> None:
    if any(x in effect for x in node.inputs):
        given = [
            effect.get(x, array) if x else None
            for x, array in zip(node.inputs, arguments, strict=True)
        ]
        effect |= _changed(node, run_node(node, given), results)


def _changed(node: Node, damaged: Any, results: tuple[Any, ...]) -> Effect:
    return {
        value: ours
        for value, ours, theirs in zip(node.outputs, damaged, results, strict=False)
        if not is_real(ours) or not deviation(ours, theirs).distance < _DIED_OUT
    }
