"""The way from a graph to a program."""

from collections.abc import Iterable, Mapping
from typing import Any

from mspy.ascend.assemble import Assembler, estimate
from mspy.ascend.cleaning import cleaned
from mspy.ascend.emission import Kernels
from mspy.ascend.flow.feedback import Feedback, connect, state_boundary
from mspy.ascend.folder import Contents
from mspy.ascend.graph import DeviceGraph
from mspy.ascend.layout import LAYOUTS
from mspy.ascend.lowering import lower
from mspy.ascend.patterns import FUSIONS, Fusion
from mspy.ascend.precision.naming import NodeNames
from mspy.ascend.profiles import BatchSizes, DynamicDims, static_graphs
from mspy.ascend.program import Program
from mspy.ascend.stages import Settings, run_stages
from mspy.ascend.summary import Summary
from mspy.ascend.target import DEFAULT_MODE, Target
from mspy.ascend.weights import Weights
from mspy.cann.names import named_as_atc
from mspy.device import DEFAULT_SOC
from mspy.emulator.cache import KernelCache
from mspy.ir import Graph
from mspy.passes.inference import InputShapes, require_graph
from mspy.support.errors import UsageError
from mspy.support.memory import collector_paused


class Stock:
    """What all compilations of one model share, whatever their shapes and targets."""

    def __init__(self, model: Graph) -> None:
        self.names = NodeNames(model)
        self.kernels, self.weights, self.cache = Kernels(), Weights(), KernelCache()


class Compiler:
    """A model at fixed shapes, to be compiled for any number of targets.

    Its programs share the lowered graph, the converted weights and the kernels.
    """

    def __init__(
        self,
        graph: Graph,
        input_shape: InputShapes | None = None,
        dynamic_batch_size: BatchSizes | None = None,
        dynamic_dims: DynamicDims | None = None,
        stock: Stock | None = None,
        feedback: Feedback | None = None,
    ) -> None:
        require_graph(graph)
        with collector_paused():
            graph = graph if stock else named_as_atc(graph)
            self.stock = stock or Stock(graph)
            static = static_graphs(graph, input_shape, dynamic_batch_size, dynamic_dims)
            # One for each profile.
            self.graphs = [cleaned(each, in_place=each is not graph) for each in static]
        self._feeds = connect(self.graphs, feedback)
        self._lowered: dict[tuple[Graph, tuple[Fusion, ...]], DeviceGraph] = {}

    def compile(
        self,
        target: Target,
        layout: str = "global",
        fuse: bool = True,
        fusions: tuple[Fusion, ...] = FUSIONS,
    ) -> Program:
        """`fuse` groups kernels, which changes no bit. `fusions` are ATC's passes, which do."""
        if layout not in LAYOUTS:
            raise UsageError(f"`{layout}` is not a layout", hint=f"use {' or '.join(LAYOUTS)}")
        parts = Assembler(target.chip, self.stock.kernels, self.stock.weights)
        with collector_paused():
            variants, boundary = [], state_boundary(self._feeds)
            for graph in self.graphs:
                staged = self._staged(graph, Settings(target, layout, fuse, boundary), fusions)
                variants.append(parts.add(staged))
                boundary = state_boundary(self._feeds, staged)
        self.stock.weights.age()
        shared = (parts.documents, parts.regions, parts.hosted)
        return Program(Contents(target.chip.name, target.mode, variants, *shared), self.stock.cache)

    def summary(self, target: Target) -> Summary:
        """What the default program costs at the first shapes. No weight is converted."""
        with collector_paused():
            settings = Settings(target, boundary=state_boundary(self._feeds))
            return estimate(self._staged(self.graphs[0], settings), target.chip)

    def fusions_made(self) -> set[Fusion]:
        """Those of ATC's passes that find their pattern in the model."""
        return {each for graph in self.graphs for each in self._lower(graph, FUSIONS).source.fused}

    def _staged(
        self, graph: Graph, settings: Settings, fusions: tuple[Fusion, ...] = FUSIONS
    ) -> DeviceGraph:
        settings = settings._replace(target=self.stock.names.resolved(settings.target))
        return run_stages(self._lower(graph, fusions), settings)

    def _lower(self, graph: Graph, fusions: tuple[Fusion, ...]) -> DeviceGraph:
        if (graph, fusions) not in self._lowered:
            self._lowered[graph, fusions] = lower(graph, self._feeds, fusions)
        return self._lowered[graph, fusions]


def compile(
    graph: Graph,
    soc_version: str = DEFAULT_SOC,
    input_shape: InputShapes | None = None,
    precision_mode: str = DEFAULT_MODE,
    keep_dtype: Iterable[str] | None = None,
    modify_mixlist: Mapping[str, Any] | None = None,
    layout: str = "global",
    fuse: bool = True,
    dynamic_batch_size: BatchSizes | None = None,
    dynamic_dims: DynamicDims | None = None,
    feedback: Feedback | None = None,
) -> Program:
    """Compile a graph to TBE kernels. The options are ATC's, and docs/compile.md has them all."""
    target = Target.of(soc_version, precision_mode, keep_dtype, modify_mixlist)
    compiler = Compiler(graph, input_shape, dynamic_batch_size, dynamic_dims, feedback=feedback)
    return compiler.compile(target, layout, fuse)
