"""How far the outputs move when one layer alone is in int8."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, Final

import numpy as np

from mspy import loops
from mspy.checking.exact import Results, at_least, run_wide
from mspy.checking.metrics import deviation, is_real
from mspy.checking.subject import Subject
from mspy.checking.unfolding import Unfolded
from mspy.ir import Array, Value
from mspy.ir.dtypes import FLOAT32
from mspy.porting.quantising.quantiser import along
from mspy.porting.quantising.writing import LayerPlan
from mspy.support.errors import Error
from mspy.support.limits import free_memory_bytes
from mspy.support.progress import track

_BROKEN: Final = 1e3  # The distance of a run that stops, or is not finite.


def sensitivities(
    subject: Subject,
    plans: Sequence[LayerPlan],
    feeds: Iterable[list[Array]],
    ignored: Collection[str],
) -> dict[str, float]:
    """By layer, the root mean square of the worst output's relative distance, in float32."""
    judged = [k for k, name in enumerate(subject.graph.output_names) if name not in ignored]
    squares, count = {plan.layer.name: 0.0 for plan in plans}, 0
    for inputs in feeds:
        unfolded, expected = subject.run(inputs)
        with np.errstate(all="ignore"), loops.RecycledMemory(free_memory_bytes()):
            for name, actual in _Forks(unfolded, plans).outputs(inputs):
                apart = (_distance(actual and actual[k], expected[k]) for k in judged)
                squares[name] += max(apart, default=0.0) ** 2
        count += 1
    return {name: math.sqrt(total / max(count, 1)) for name, total in squares.items()}


class _Forks:
    """One exact run, from which another forks at each layer and goes on with it in int8."""

    def __init__(self, unfolded: Unfolded, plans: Sequence[LayerPlan]) -> None:
        self._graph, self._nodes, self._outputs = (g := unfolded.graph), g.nodes, unfolded.outputs
        self._names = [unfolded.sites[node][0].name for node in self._nodes]
        self._plans = {name: plan for plan in plans for name in plan.layer.names}
        last = {x: k for k, node in enumerate(self._nodes) for x in (*node.outputs, *node.inputs)}
        self._dying: list[list[Value]] = [[] for _ in self._nodes]
        for x, k in last.items():
            if x is not None and x.constant is None and not x.is_output:
                self._dying[k].append(x)

    def outputs(self, inputs: list[Array]) -> Iterable[tuple[str, list[Any] | None]]:
        arrays = dict(zip(self._graph.inputs, map(at_least, inputs), strict=True))
        forked = set[str]()
        for k in track(range(len(self._nodes)), "ranking the layers"):
            if (plan := self._plans.get(self._names[k])) and plan.layer.name not in forked:
                forked.add(plan.layer.name)
                yield plan.layer.name, self._finished(dict(arrays), k, plan)
            self._step(arrays, k, None)

    def _finished(self, arrays: dict[Value, Any], start: int, plan: LayerPlan) -> list[Any] | None:
        try:
            for k in range(start, len(self._nodes)):
                self._step(arrays, k, plan)
        except Error:  # An index has left its range.
            return None
        return [at_least(_get(arrays, y)) for y in self._outputs]

    def _step(self, arrays: dict[Value, Any], k: int, plan: LayerPlan | None) -> None:
        node = self._nodes[k]
        arguments: list[Any] = [x and _get(arrays, x) for x in node.inputs]
        if plan and self._plans.get(self._names[k]) is plan:
            results = _in_int8(plan, self._names[k], arguments[0])
        else:
            results = run_wide(node, arguments)
        arrays.update(zip(node.outputs, results, strict=False))
        for x in self._dying[k]:
            del arrays[x]


def _in_int8(plan: LayerPlan, name: str, x: Array) -> Results:
    k = plan.layer.names.index(name)
    product, (weight, scales, bias) = plan.layer.products[k], plan.weights[k]
    levels = plan.quantiser.levels(x) - plan.quantiser.offset
    y = product.op.results([levels, loops.cast(weight, FLOAT32)])[0]
    factors, terms = (along(each, product.output_axis) for each in (scales, bias))
    return (loops.multiply_add(y, factors, terms),)


def _get(arrays: Mapping[Value, Any], x: Value) -> Any:
    return arrays[x] if x.constant is None else x.constant


def _distance(actual: Any, expected: Any) -> float:
    if not is_real(expected):
        return 0.0
    return min(deviation(actual, expected).distance, _BROKEN) if is_real(actual) else _BROKEN
