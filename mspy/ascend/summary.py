"""What a compiled program costs, and where."""

from collections.abc import Iterable

from mspy.ascend.cost import estimate
from mspy.ascend.flow.flattening import FlatGraph
from mspy.ascend.flow.regions import Looping, RegionOp
from mspy.ascend.flow.updates import Update
from mspy.ascend.graph import DeviceNode, KernelLaunch
from mspy.ascend.host import HostCall
from mspy.cann.objections import Objection, merged
from mspy.device import Chip
from mspy.device.forecast import SPREAD, is_fitted
from mspy.support.limits import MAX_ELEMENTS
from mspy.support.records import Count, Record


class KernelCost(Record):
    name: str
    operators: str  # Joined by `+` in a fused kernel.
    estimated_us: float
    bound: str  # "cube", "vector" or "memory".
    flops: int
    nbytes: Count
    # In a run that takes the cheaper branches, and one trip of a loop whose trips are not known.
    runs: Count = 1
    # A folder that was compiled without a forecast has neither of these.
    category: str | None = None
    forecast_us: float | None = None


class Forecast(Record):
    """The likely time of one run, and an interval around it."""

    microseconds: float
    low_us: float
    high_us: float
    extrapolated: bool  # No published time from this family of chips is in the fit.


class Conversion(Record):
    """One TransData."""

    tensor: str
    source: str
    target: str
    nbytes: Count  # Read and written, padding included.
    cause: str


class Fallback(Record):
    """A node of the model that the AI Core does not run."""

    node: str
    operator: str
    reason: str
    hint: str


class Summary(Record):
    costs: tuple[KernelCost, ...]  # One for each step of a run.
    conversions: tuple[Conversion, ...]
    fallbacks: tuple[Fallback, ...]  # Those on the AI CPU.
    weight_bytes: Count
    activation_bytes: Count  # The arena, the inputs and the outputs.
    kernelless: tuple[Fallback, ...] = ()  # Those that the AI CPU lacks too.
    forecast: Forecast | None = None  # None only if a loaded folder has none.

    @property
    def refusals(self) -> tuple[Objection, ...]:
        return refusals_of(self.kernelless)

    @property
    def kernels(self) -> int:
        """Launches per run. Those of an If or a Loop count once each."""
        return len(self.costs)

    @property
    def transdata_bytes(self) -> int:
        return sum(conversion.nbytes for conversion in self.conversions)

    @property
    def aicpu(self) -> list[str]:
        return [fallback.node for fallback in self.fallbacks]

    @property
    def peak_memory_bytes(self) -> int:
        return self.weight_bytes + self.activation_bytes

    @property
    def estimated_us(self) -> float:
        """A lower bound on the time of one run."""
        return sum((cost.runs * cost.estimated_us for cost in self.costs), 0.0)

    @property
    def forecast_us(self) -> float | None:
        """The likely time of one run."""
        return self.forecast.microseconds if self.forecast else None

    def forecast_by_node(self) -> dict[str, float]:
        """The forecast's shares, each under the name of the node that leads its launches."""
        shares: dict[str, float] = {}
        for cost in self.costs:
            shares[cost.name] = shares.get(cost.name, 0.0) + cost.runs * (cost.forecast_us or 0)
        return shares


def refusals_of(kernelless: Iterable[Fallback]) -> tuple[Objection, ...]:
    """ATC stops at a node that has no kernel."""
    return merged(Objection("no_kernel", (x.node,), x.reason, x.hint) for x in kernelless)


def fallbacks_of(nodes: Iterable[DeviceNode], refused: bool = False) -> tuple[Fallback, ...]:
    works = (node.op.hosted for node in nodes if isinstance(node.op, HostCall))
    return tuple(Fallback(*x) for work in works if work.refused == refused for x in work.fallbacks)


def summarise(flat: FlatGraph, chip: Chip, weight_bytes: int, activation_bytes: int) -> Summary:
    costs = [_cost(_moved(flat, launch), chip, weight_bytes) for launch in flat.launches]
    for index in sorted(flat.regions, reverse=True):
        _count_runs(costs, flat.launches[index].nodes[0].op, flat.regions[index])
    conversions = tuple(
        Conversion(node.output.name, str(x.format), str(y.format), x.nbytes + y.nbytes, cause)
        for graph in flat.graphs
        for node, cause in graph.source.causes.items()
        for x, y in [node.source.inputs + node.source.outputs]
    )
    heads = [launch.nodes[0] for launch in flat.launches]
    fallbacks, kernelless = fallbacks_of(heads), fallbacks_of(heads, refused=True)
    sizes, forecast = (weight_bytes, activation_bytes), _forecast(costs, chip)
    return Summary(tuple(costs), conversions, fallbacks, *sizes, kernelless, forecast)


def _cost(launch: KernelLaunch, chip: Chip, weight_bytes: int) -> KernelCost:
    us, bound, flops, nbytes, category, forecast_us = estimate(launch, chip, weight_bytes)
    return KernelCost(launch.name, launch.label, us, bound, flops, nbytes, 1, category, forecast_us)


def _forecast(costs: list[KernelCost], chip: Chip) -> Forecast:
    likely = sum((cost.runs * (cost.forecast_us or 0) for cost in costs), 0.0)
    least = sum((cost.runs * cost.estimated_us for cost in costs), 0.0)
    return Forecast(likely, max(likely / SPREAD, least), likely * SPREAD, not is_fitted(chip))


def _moved(flat: FlatGraph, launch: KernelLaunch) -> KernelLaunch:
    """The launch with only the values whose bytes it moves itself."""
    node = launch.nodes[0]
    if isinstance(node.op, RegionOp):
        return launch._replace(inputs=(), outputs=())
    if isinstance(node.op, Update) and flat.owner(node.output) is flat.owner(node.inputs[0]):
        return launch._replace(inputs=node.inputs[1:], outputs=node.inputs[2:])
    return launch


def _count_runs(costs: list[KernelCost], op: RegionOp, regions: list[range]) -> None:
    cheapest = min(regions, key=lambda r: sum(costs[i].runs * costs[i].estimated_us for i in r))
    trips = op.trips if isinstance(op, Looping) and op.trips is not None else 1
    for region in regions:
        for index in region:
            runs = costs[index].runs * trips if region is cheapest else 0
            costs[index] = costs[index]._replace(runs=min(runs, MAX_ELEMENTS))
