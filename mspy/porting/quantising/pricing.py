"""What int8 saves, by the forecast."""

from collections.abc import Iterable, Sequence
from typing import Final

from mspy.ascend import Compiler, Target
from mspy.checking.subject import Subject
from mspy.ir import Array, Graph
from mspy.porting.quantising.writing import LayerPlan, with_plans
from mspy.support.progress import track

_LEAST_SAVING_US: Final = 0.1


class Forecaster:
    def __init__(self, graph: Graph, inputs: list[Array], target: Target) -> None:
        """The forecasts are for a run on these inputs."""
        self._graph, self._inputs, self._target = graph, inputs, target

    def microseconds(self, plans: Iterable[LayerPlan]) -> float:
        flat = Subject(with_plans(self._graph, list(plans))).along(self._inputs, {}).graph
        return Compiler(flat).summary(self._target).forecast_us or 0.0

    def paying(self, drafts: Sequence[Sequence[LayerPlan]]) -> list[tuple[LayerPlan, float]]:
        """Of each layer's drafts the first that saves time, if any does, and how much.

        A quantiser is cheaper behind an int8 product, so each is priced among all the others.
        """
        chosen = {each[0].layer.name: each[0] for each in drafts}
        time, savings = self.microseconds(chosen.values()), {}
        for first, *simpler in track(drafts, "forecasting each layer"):
            del chosen[name := first.layer.name]
            without = self.microseconds(chosen.values())
            for draft in first, *simpler:
                time = time if draft is first else self.microseconds([*chosen.values(), draft])
                if time < without - _LEAST_SAVING_US:
                    chosen[name], savings[name] = draft, without - time
                    break
            else:
                time = without
        return [(plan, savings[name]) for name, plan in chosen.items()]
