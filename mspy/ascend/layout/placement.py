"""Makes every value have the type in which it is read. Each view becomes an alias or a kernel."""

import functools

from mspy import kernels as k
from mspy.ascend.graph import (
    ALIAS,
    DeviceGraph,
    DeviceNode,
    DeviceValue,
    add_node,
    storage,
    use_of,
    uses_in,
)
from mspy.ascend.layout._edges import meet_inputs, retyped
from mspy.ascend.layout.conversions import routes
from mspy.ascend.views import Rearrange, stored_order
from mspy.kernels import DeviceOp
from mspy.kernels.storage import ND, DeviceType
from mspy.kernels.use import Use, remembered


def insert_conversions(graph: DeviceGraph, layout: str) -> DeviceGraph:
    """Greedy selection casts as MindSpore does, so its TransData move the model's dtype."""
    converter = _Converter(graph, narrow=layout != "greedy")
    views = {u for u in uses_in(graph) if isinstance(u.op, Rearrange) or _cuts_within_tiles(u)}
    meet_inputs(graph, converter.fetch, views, converter.make_alias)

    taken, results = set(graph.inputs), list[DeviceValue]()
    for name, y, kind in zip(graph.output_names, graph.outputs, graph.source.returns, strict=True):
        y = converter.fetch(y, kind, None)
        source = graph.source.feeds.get(len(results))
        stays = source is not None and y is graph.inputs[source]
        if y.size and not stays and (storage(y) in taken or y.constant is not None):
            move = use_of(k.TensorMove(), [y], [kind])
            y = add_node(graph, move, [y], f"{name}/TensorMove", (), [y]).output
            y.name = name
        taken.add(storage(y))
        results.append(y)
    graph.set_outputs(results, graph.output_names)
    return graph


def _cuts_within_tiles(use: Use) -> bool:
    """Whether it is a Slice, and all that it drops becomes padding, which may hold anything."""
    if not isinstance(use.op, k.Slice) or any(use.op.begin):
        return False
    x, y = use.inputs[0], use.outputs[0]
    return (x.format, x.dtype, x.nbytes) == (y.format, y.dtype, y.nbytes)


@remembered
def _as_stored(view: Use) -> tuple[Use, ...]:
    """The alias that it becomes, after an alias and a Transpose if it moves any bytes."""
    (x,), (y,) = view.inputs, view.outputs
    stored = stored_order(view) if isinstance(view.op, Rearrange) else None
    if not stored or stored.is_reshape:
        return (ALIAS.at((x,), (y,), view.constant),)
    # Blocked arrays are transposed as plain arrays of tiles.
    source, result = x.with_shape(stored.split), y.with_shape(stored.permuted)
    return (
        ALIAS.at((x,), (source,), view.constant),
        k.Transpose(perm=stored.perm).at((source,), (result,), (False,)),
        ALIAS.at((result,), (y,), (False,)),
    )


@functools.lru_cache(maxsize=4096)
def _conversion(source: DeviceType, result: DeviceType) -> Use:
    before, after = ("NCHW" if x.format is ND else str(x.format) for x in (source, result))
    op = k.TransData(src_format=before, dst_format=after, groups=result.groups)
    return (k.Cast() if before == after else op).at((source,), (result,), (False,))


class _Converter:
    def __init__(self, graph: DeviceGraph, narrow: bool) -> None:
        self.graph, self.routes = graph, routes(graph, narrow)
        self.made: dict[tuple[DeviceValue, DeviceType], DeviceValue] = {}
        self.views: dict[DeviceNode, DeviceOp] = {}  # What each alias was.

    def make_alias(self, node: DeviceNode) -> None:
        self.views[node] = node.op
        *moves, alias = _as_stored(node.source)
        if moves:
            (x,), y, (spread, transpose) = node.inputs, node.output, moves
            tiles = add_node(self.graph, spread, [x], node.name, node.origins, (), node).output
            moved = add_node(self.graph, transpose, [tiles], node.name, node.origins, [y], node)
            tiles.name, moved.output.source = x.name, y.source if y.type.format is ND else None
            node.set_inputs(moved.outputs)
        node.set_op(ALIAS)
        node.source = alias

    def fetch(
        self,
        x: DeviceValue,
        kind: DeviceType,
        reader: DeviceNode | None,
        goal: DeviceType | None = None,
    ) -> DeviceValue:
        """The value in this type, on its way to `goal`. It is made for the first to need it."""
        if x.type is kind:
            return x
        if (x, kind) in self.made:
            return self.made[x, kind]
        if x.constant is not None:
            result = retyped(x, kind)
        else:
            source = self.fetch(x, self.routes[x][kind], reader, goal or kind)
            use = _conversion(source.type, kind)
            # A Cast that narrows does so for its reader, which is where a value is lost.
            served, name = reader or x.producer, f"{x.name}/{use.op.display_name}"
            origins = served.origins if served else ()
            node = add_node(self.graph, use, [source], name, origins, [x], reader)
            if source.type.format is not kind.format:
                self.graph.source.causes[node] = self.cause(x, goal or kind, reader)
            result = node.output
        self.made[x, kind] = result
        return result

    def cause(self, x: DeviceValue, goal: DeviceType, reader: DeviceNode | None) -> str:
        start = f"the input `{x.name}` is {'plain' if x.type.format is ND else x.type.format}"
        end = "outputs are plain" if goal.format is ND else f"it is handed on in {goal.format}"
        if source := x.producer:
            label = self.views.get(source, source.op).display_name
            start = f"`{source.name}` ({label}) writes {x.type.format}"
        if reader:
            end = f"`{reader.name}` ({reader.op.display_name}) reads {goal.format}"
        return f"{start}, and {end}"
