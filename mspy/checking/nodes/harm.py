"""Which overflows matter.

Each overflow is replayed by itself in an otherwise exact run, and its effect is followed until it
dies out, as a mask's does in a softmax, or shows in an output or a decision. A deep model has
hundreds, so only the first few are followed to the end.
"""

from collections.abc import Callable, Mapping
from typing import Any, Final

from mspy.checking.exact import Live, Results, release_weights, run_wide, running_exactly
from mspy.checking.metrics import Marks, as_the_chip_holds, deviation, is_real
from mspy.checking.nodes._placement import Placement
from mspy.checking.nodes._readings import Reading
from mspy.device import Chip
from mspy.ir import Array, Graph, Node, Value
from mspy.ir.dtypes import FLOAT16
from mspy.support.errors import Error
from mspy.support.progress import track

NOTABLE_SHARE: Final = 0.1  # An overflow is a cause if it alone uses this much of the allowance.
_DIED_OUT: Final = 1e-7
_FOLLOWED: Final = 3  # The effects that are followed to the end, at any one time.
_STRETCH: Final = 96  # The nodes after which any other is judged by what it has done so far.

Effect = dict[Value, Any]  # The live values that one overflow has changed.


def harmful_overflows(
    graph: Graph,
    inputs: list[Array],
    readings: Mapping[Node, Reading],
    placement: Placement,
    chip: Chip,
    marks: Marks,
    shows: Callable[[Value, Array, Array], bool],
) -> set[Node]:
    """`shows` tells whether an output of the graph is notably changed, from its exact array."""
    sites = {node for node, reading in readings.items() if reading.overflowed}
    if not sites:
        return set()
    exact, effects, harmful = Live(graph, inputs), dict[Node, Effect](), set[Node]()
    starts, notable = dict[Node, int](), NOTABLE_SHARE * marks.max_distance
    with running_exactly():
        for position, node in enumerate(track(graph.nodes, "following overflows")):
            arguments, results, dead = exact.step(node)
            for site, effect in effects.items():
                try:
                    _follow(effect, node, arguments, results)
                except Error:
                    harmful.add(site)
            if node in sites:
                reading = readings[node]
                damaged = _replayed(node, arguments, results, reading, placement, chip, marks)
                effects[node], starts[node] = _changed(node, damaged, results), position
            shown = [y for y in node.outputs if y.is_output]
            for rank, (site, effect) in enumerate(list(effects.items())):
                if any(y in effect and shows(y, effect[y], exact.get(y)) for y in shown):
                    harmful.add(site)
                for value in (*dead, *(y for y in shown if not y.users)):
                    effect.pop(value, None)
                if rank >= _FOLLOWED and position - starts[site] >= _STRETCH:
                    pairs = ((ours, exact.get(x)) for x, ours in effect.items() if is_real(ours))
                    if any(not deviation(*pair).distance < notable for pair in pairs):
                        harmful.add(site)
                    effect.clear()
                if site in harmful or not effect:
                    del effects[site]
            release_weights(node, arguments, dead)
    return harmful


def _replayed(
    node: Node,
    arguments: list[Any],
    results: Results,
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

    try:
        pairs = zip(node.inputs, arguments, strict=True)
        given = [a if x and x.producer in placement.unrounded else held(a) for x, a in pairs]
        return list(map(held, run_wide(node, given)))
    except Error:
        return list(results)


def _follow(effect: Effect, node: Node, arguments: list[Any], results: Results) -> None:
    if any(x in effect for x in node.inputs):
        given = [
            effect.get(x, array) if x else None
            for x, array in zip(node.inputs, arguments, strict=True)
        ]
        effect |= _changed(node, run_wide(node, given), results)


def _changed(node: Node, damaged: Any, results: Results) -> Effect:
    return {
        value: ours
        for value, ours, theirs in zip(node.outputs, damaged, results, strict=False)
        if not is_real(ours) or not deviation(ours, theirs).distance < _DIED_OUT
    }
