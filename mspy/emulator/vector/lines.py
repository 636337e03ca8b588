"""Operators that work along some axes of a tensor: normalisations, reductions and scans."""

import enum
import math
from typing import Final

from mspy.device import Format
from mspy.emulator.binding import Context, Launch, binds
from mspy.emulator.vector.group import mode_of
from mspy.emulator.vector.opcodes import Mode, Op, type_code
from mspy.emulator.vector.panels import Panels
from mspy.emulator.vector.values import Value, apply, constant
from mspy.emulator.vector.views import axis_of
from mspy.ir.dtypes import FLOAT16, FLOAT32, INT64
from mspy.tbe import Kernel, Node

_CHUNK: Final = 256  # MS_CHUNK.
_CACHED_BYTES: Final = 2**19
_SCATTERED_WIDTH: Final = 16
_LINES_PER_VECTOR: Final = 8  # Addresses that fit in the room of one.


class Reduction(enum.IntEnum):
    """ms_reduction."""

    SUM = 0
    PRODUCT = 1
    LARGEST = 2
    SMALLEST = 3

    def neutral(self, integer: bool) -> float:
        return ((0, 1, -(2**63), 2**63 - 1) if integer else (0.0, 1.0, -math.inf, math.inf))[self]


_REDUCTIONS: Final = {
    "ReduceSum": Reduction.SUM,
    "ReduceMean": Reduction.SUM,
    "ReduceProd": Reduction.PRODUCT,
    "ReduceMax": Reduction.LARGEST,
    "ReduceMin": Reduction.SMALLEST,
    "ReduceAny": Reduction.LARGEST,
    "ReduceAll": Reduction.SMALLEST,
}
_EXTREMES: Final = {"Argmax": Reduction.LARGEST, "Argmin": Reduction.SMALLEST}
_SCANS: Final = {"CumSum": Reduction.SUM, "CumProd": Reduction.PRODUCT}


def _leader(kernel: Kernel, *types: str) -> Node:
    return next(node for node in kernel.nodes if node.type in types)


def _axes(node: Node, *axes: int) -> set[int]:
    return {axis_of(node, axis, len(node.input(0).ori_shape)) for axis in axes}


def _computed(panels: Panels) -> Value:
    return Value(Op.INPUT, dtype=INT64 if panels.integer else FLOAT32)


@binds("Softmax", "LogSoftmax")
def bind_softmax(kernel: Kernel, context: Context) -> list[Launch]:
    node = _leader(kernel, "Softmax", "LogSoftmax")
    panels = Panels(kernel, node, context, _axes(node, *node.ints("axis", (-1,))))
    panels.use_floats()
    effects = panels.result(panels.group(node.output(), collapsed=False), Value(Op.INPUT))
    x = node.input(0)
    # A line of such a tensor lies in many short pieces, which no CPU's prefetcher follows.
    scattered = x.format is Format.FRACTAL_NZ and x.nbytes > _CACHED_BYTES
    panels.cut([effects], narrowest=_SCATTERED_WIDTH if scattered else 4)
    panels.looks_ahead = not (scattered and panels.across)
    vectors = panels.length * panels.width
    lines = 0 if panels.looks_ahead else vectors
    return panels.launch(
        "softmax",
        -math.inf,
        panels.program(panels.whole, effects),
        type_code(FLOAT16 if x.dtype == FLOAT16 else FLOAT32),
        *(node.type == "LogSoftmax", lines, panels.units),
        scratch_vectors=vectors + lines // _LINES_PER_VECTOR + 2,
    )


@binds("LayerNorm")
def bind_layer_norm(kernel: Kernel, context: Context) -> list[Launch]:
    node = _leader(kernel, "LayerNorm")
    (first,) = _axes(node, node.attr("begin_norm_axis", int))
    panels = Panels(kernel, node, context, range(first, len(node.input(0).ori_shape)))
    panels.use_floats()
    group = panels.group(node.output(), collapsed=False)
    gamma, beta = (group.value(node.input(i), node) for i in (1, 2))
    effects = panels.result(group, apply(Op.FMA, Value(Op.INPUT), gamma, beta))
    moments: list[list[Value]] = [[], []]
    for stores, tensor in zip(moments, node.outputs[1:], strict=False):
        if tensor is not None:
            # No result depends on their rounding, so an overflow here is not the node's.
            group = panels.group(tensor, collapsed=True)
            group.define(node, tensor, Value(Op.INPUT), counted=False)
            stores += group.finish()[0]
    panels.cut([effects, *moments])
    return panels.launch(
        "layer_norm",
        0.0,
        panels.program(panels.whole, effects),
        panels.program(panels.whole, panels.mask(0.0)),
        *(panels.program(panels.collapsed, stores) for stores in moments),
        node.attr("epsilon", float, 1e-12),
    )


def _launch_reduction(
    routine: str,
    panels: Panels,
    reduction: Reduction,
    sink: bytes,
    *,
    partials: tuple[Mode, int] = (Mode.AS_IS, 0),
    direction: tuple[bool, bool] = (False, False),
    scratch_vectors: int | None = None,
) -> list[Launch]:
    """`partials` is how partial results round to float16, and the node that counts it."""
    dtype = INT64 if panels.integer else FLOAT32 if partials[0] is Mode.AS_IS else FLOAT16
    fields = (reduction, type_code(dtype), *partials, *direction)
    neutral = reduction.neutral(panels.integer)
    return panels.launch(routine, neutral, sink, *fields, scratch_vectors=scratch_vectors)


@binds(*_REDUCTIONS)
def bind_reduction(kernel: Kernel, context: Context) -> list[Launch]:
    node = _leader(kernel, *_REDUCTIONS)
    x, y = node.input(0), node.output()
    panels = Panels(
        kernel, node, context, _axes(node, *node.ints("axis", ()) or range(len(x.ori_shape)))
    )
    exact = _computed(panels)
    if node.type == "ReduceMean":
        count = constant(panels.extent)
        exact = apply(Op.INT_TRUNCATE_DIV, exact, count) if panels.integer else exact / count
    effects = panels.result(panels.group(y, collapsed=True), exact)
    panels.cut([effects])
    # A float16 sum is the vector unit's own, whose every partial is a float16. The others widen.
    narrow = node.type == "ReduceSum" and x.dtype == y.dtype == FLOAT16
    position = next(i for i, other in enumerate(kernel.nodes) if other is node)
    return _launch_reduction(
        "reduce",
        panels,
        _REDUCTIONS[node.type],
        panels.program(panels.collapsed, effects),
        partials=(mode_of(FLOAT16, context) if narrow else Mode.AS_IS, position),
        scratch_vectors=(_CHUNK + panels.length // _CHUNK + 1) * panels.width,
    )


@binds(*_EXTREMES)
def bind_extreme(kernel: Kernel, context: Context) -> list[Launch]:
    node = _leader(kernel, *_EXTREMES)
    panels = Panels(kernel, node, context, _axes(node, node.attr("axis", int)))
    group = panels.group(node.output(), collapsed=True)
    effects = panels.result(group, Value(Op.INPUT, dtype=INT64))
    panels.cut([effects], widest=1)
    sink = panels.program(panels.collapsed, effects)
    return _launch_reduction("find_extreme", panels, _EXTREMES[node.type], sink)


@binds(*_SCANS)
def bind_scan(kernel: Kernel, context: Context) -> list[Launch]:
    node = _leader(kernel, *_SCANS)
    panels = Panels(kernel, node, context, _axes(node, node.attr("axis", int, 0)))
    effects = panels.result(panels.group(node.output(), collapsed=False), _computed(panels))
    panels.cut([effects], widest=1)
    direction = node.attr("exclusive", bool, False), node.attr("reverse", bool, False)
    sink = panels.program(panels.whole, effects)
    return _launch_reduction("accumulate", panels, _SCANS[node.type], sink, direction=direction)
