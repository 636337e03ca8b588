"""Compiling, from a lowered graph on: a list of stages, and what each of them ensures."""

from collections.abc import Callable, Iterator
from typing import Final, NamedTuple, cast

from mspy import kernels as k
from mspy.ascend import rewrites
from mspy.ascend.editing import pruned
from mspy.ascend.flow.boundary import PLAIN, Boundary, open_boundary
from mspy.ascend.flow.regions import RegionOp
from mspy.ascend.flow.updates import defer_updates
from mspy.ascend.fusion import fuse
from mspy.ascend.graph import ALIAS, DeviceGraph, DeviceNode, PortRounding, storage
from mspy.ascend.layout import insert_conversions, select_layouts
from mspy.ascend.layout.rows import device_rows
from mspy.ascend.precision.assignment import assign_precision
from mspy.ascend.precision.methods import choose_methods
from mspy.ascend.target import Target
from mspy.ascend.views import Rearrange
from mspy.ir.dtypes import FLOATS
from mspy.kernels.storage import DeviceType
from mspy.kernels.use import Use


class Settings(NamedTuple):
    target: Target
    layout: str = "global"
    fuse: bool = True
    boundary: Boundary = PLAIN


# Gives the nodes that break what a stage ensures.
Verifier = Callable[[DeviceGraph, Settings], Iterator[DeviceNode]]


class Stage(NamedTuple):
    """The first gives a copy of the lowered graph, which the others may edit."""

    name: str
    run: Callable[[DeviceGraph, Settings], DeviceGraph]
    ensures: Verifier


def is_well_formed(graph: DeviceGraph, _: Settings) -> Iterator[DeviceNode]:
    """Each node reads what is made before it, and its `Use` describes it."""
    made = set(graph.inputs)
    for node in graph.nodes:
        use, inputs = node.source, node.inputs
        if not (
            all(x in made or x.constant is not None for x in inputs)
            and type(use.op) is type(node.op)
            and use.outputs == tuple(y.type for y in node.outputs)
            and [(x.shape, x.type.model, x.constant is not None) for x in inputs]
            == [(x.shape, x.model, c) for x, c in zip(use.inputs, use.constant, strict=True)]
        ):
            yield node
        made.update(node.outputs)


def has_float_rows(graph: DeviceGraph, settings: Settings) -> Iterator[DeviceNode]:
    """The inside of a composite kernel is float32 on any chip."""
    for node in graph.nodes:
        if isinstance(node.op, k.KernelOp) and not isinstance(node.op, k.Cast):
            row = node.source.inputs[0].dtype, node.output.dtype
            rows = [*node.op.float_rows(settings.target.chip), ("float32", "float32")]
            if all(dtype in FLOATS for dtype in row) and (row[0].name, row[1].name) not in rows:
                yield node
        elif isinstance(node.op, PortRounding):
            yield node


def has_format_rows(graph: DeviceGraph, settings: Settings) -> Iterator[DeviceNode]:
    for node in graph.nodes:
        use, rows = node.source, device_rows(node.source.row(()), settings.target.chip)
        if (use.inputs, use.outputs) not in [(row.inputs, row.outputs) for row in rows]:
            yield node


def edges_agree(graph: DeviceGraph, _: Settings) -> Iterator[DeviceNode]:
    for node in graph.nodes:
        given = tuple(x.type for x in node.inputs)
        if given != node.source.inputs or isinstance(node.op, Rearrange):
            yield node


def launches_can_run(graph: DeviceGraph, _: Settings) -> Iterator[DeviceNode]:
    made, left = set(graph.inputs), set(graph.nodes)
    for launch in graph.source.launches:
        if not all(storage(x) in made or x.constant is not None for x in launch.inputs):
            yield launch.nodes[0]
        made.update(launch.outputs)
        left.difference_update(launch.nodes)
    yield from (node for node in left if node.op is not ALIAS)


def _assign_precision(lowered: DeviceGraph, settings: Settings) -> DeviceGraph:
    """The bodies of an If or a Loop go through all the stages here, once their inputs are known."""

    def staged(node: DeviceNode, given: list[DeviceType], target: Target) -> Use:
        inner = Settings(target, settings.layout, settings.fuse)

        def stage(body: DeviceGraph, boundary: Boundary) -> DeviceGraph:
            return run_stages(body, inner._replace(boundary=boundary))

        return cast(RegionOp, node.op).staged(node.source, given, inner, stage)

    return pruned(assign_precision(lowered, settings.target, settings.boundary.arriving, staged))


STAGES: Final = (
    Stage("assign precision", _assign_precision, has_float_rows),
    Stage("share integer work", rewrites.share_integer_work, has_float_rows),
    Stage("merge views", rewrites.merge_views, has_float_rows),
    Stage("absorb biases", rewrites.absorb_biases, has_float_rows),
    Stage("narrow views", rewrites.narrow_views, has_float_rows),
    Stage("open the boundary", lambda g, s: open_boundary(g, s.boundary), has_float_rows),
    Stage("choose methods", lambda g, s: choose_methods(g, s.target), has_float_rows),
    Stage(
        "select layouts", lambda g, s: select_layouts(g, s.target.chip, s.layout), has_format_rows
    ),
    Stage("insert conversions", lambda g, s: insert_conversions(g, s.layout), edges_agree),
    Stage("fuse", lambda g, s: fuse(g, s.target.chip, s.fuse), launches_can_run),
    Stage("defer updates", defer_updates, launches_can_run),
)

VERIFYING = False  # The tests set it.


def run_stages(lowered: DeviceGraph, settings: Settings) -> DeviceGraph:
    """The graph as it runs, with its launches in its notes. The lowered graph is left as it is."""
    graph = lowered
    _verify("lower", graph, settings, is_well_formed)
    for name, run, ensures in STAGES:
        graph = run(graph, settings)
        _verify(name, graph, settings, is_well_formed, ensures)
    return graph


def _verify(stage: str, graph: DeviceGraph, settings: Settings, *verifiers: Verifier) -> None:
    for verifier in verifiers if VERIFYING else ():
        for node in verifier(graph, settings):
            raise AssertionError(f"after `{stage}`, {node.label} breaks {verifier.__name__}")
