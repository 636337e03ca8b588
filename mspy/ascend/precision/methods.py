"""Chooses how each kernel computes inside.

On the device that depends on ATC's layouts and fused groups. Here it is settled before mspy's own
are chosen, from where ATC would put them, so that `layout` and `fuse` never change a bit.
"""

import functools
from typing import Final

from mspy import kernels as k
from mspy.ascend.graph import DeviceGraph, DeviceNode, DeviceValue, nodes_of, uses_in
from mspy.ascend.target import Target
from mspy.ascend.views import Rearrange
from mspy.emulator.methods import Situation, method_for, runs_along_whole_tiles
from mspy.kernels.use import Use

_TYPES: Final[dict[type, tuple[str, tuple[str, ...]]]] = {  # In kernel JSON, and in ATC's options.
    k.LayerNorm: ("LayerNorm", ("LayerNorm", "LayerNormV3")),
    k.ReduceSum: ("ReduceSum", ()),
    k.ReduceMean: ("ReduceMean", ("ReduceMean",)),
    k.RealDiv: ("RealDiv", ()),
    k.Reciprocal: ("Reciprocal", ()),
    k.Sqrt: ("Sqrt", ("Sqrt",)),
    k.Softmax: ("Softmax", ("SoftmaxV2",)),
    k.GeLU: ("Gelu", ("Gelu",)),
    **dict.fromkeys((k.Sigmoid, k.CommonLSTM, k.CommonGRU), ("Sigmoid", ("Sigmoid",))),
}
HAVE_METHODS: Final = frozenset(_TYPES)


def method_key(node: DeviceNode) -> tuple[object, ...]:
    """What stays of a node when later stages make it anew."""
    return type(node.op), node.name, node.origins, node.output.dtype


def choose_methods(graph: DeviceGraph, target: Target) -> DeviceGraph:
    modes, chip = dict(target.impl_modes), target.chip
    # The 910B's products take plain operands.
    asks = chip.family != "910B" and any(type(op) is k.Softmax for op in graph.distinct_ops)
    tiled = _left_in_tiles(graph) if asks else set()
    method_of = functools.cache(
        lambda kernel, dtype, *rest: method_for(Situation(kernel, dtype, chip, *rest))
    )
    for node in nodes_of(graph, tuple(_TYPES)):
        if type(op := node.op) in _TYPES:
            x, (kernel, names) = node.inputs[0], _TYPES[type(op)]
            asked = [modes[name] for name in (*node.origins, *names, "*") if name in modes]
            in_cell = isinstance(op, k.RecurrentKernel)  # Its gates follow an Add, in y's dtype.
            graph.source.methods[method_key(node)] = method_of(
                kernel,
                (node.source.outputs if in_cell else node.source.inputs)[0].dtype,
                asked[0] if asked else "",
                isinstance(op, k.Softmax)
                and x in tiled
                and runs_along_whole_tiles(x.shape, op.axis),
                not in_cell and x.producer is not None and x.producer.op.fusion == "cube",
            )
    return graph


def _left_in_tiles(graph: DeviceGraph) -> set[DeviceValue]:
    """What products leave in FRACTAL_NZ."""
    tiled = {node.output for node in nodes_of(graph, k.ProductKernel)}
    keeping = set(filter(_keeps_tiles, uses_in(graph)))
    for node in graph.nodes:
        if node.source in keeping and not tiled.isdisjoint(node.inputs):
            tiled.add(node.output)
    return tiled


def _keeps_tiles(use: Use) -> bool:
    if isinstance(use.op, Rearrange):
        return use.op.order.is_reshape and use.inputs[0].shape[-2:] == use.outputs[0].shape[-2:]
    return use.op.fusion == "pointwise"
