"""ONNX's quantised models in CANN's form of int8, and in floats where that cannot say them."""

from collections.abc import Callable, Iterator, Sequence
from typing import Final, NamedTuple

import numpy as np

from mspy.cann.changes import Change
from mspy.cann.fused_integers import as_pairs, is_fused
from mspy.cann.onnx_form import onnx_name
from mspy.ir import Array, Graph, Node, Operator, Value, run_node
from mspy.ir.dtypes import FLOAT16, FLOAT32, INT8, INT32, INTEGERS, UINT8
from mspy.passes.folding import nested_graphs
from mspy.passes.inference import infer
from mspy.passes.legalise import decomposed, legalise
from mspy.passes.rewriting import working_copy
from mspy.primitives.contract.build import current_builder
from mspy.primitives.contract.op import Op
from mspy.primitives.math.arithmetic import Add, ClipByValue, Mul
from mspy.primitives.math.cast import Cast
from mspy.primitives.math.products import Gemm, MatMul
from mspy.primitives.nn import ascend_int8 as int8
from mspy.primitives.nn.convolution import Conv, Convolution
from mspy.primitives.nn.quantization import (
    ConvInteger,
    DequantizeLinear,
    DynamicQuantizeLinear,
    MatMulInteger,
    QuantizeLinear,
    Quantizing,
)

# They only pick or move the elements of their first input, so a scale passes through.
_MOVES: Final = (
    "Flatten", "Gather", "MaxPool", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze",
)  # fmt: skip
LEAST_SCALE: Final = 2.0**-14  # It and its inverse are normal float16 numbers.
_MOST_BIAS: Final = 2**30  # The rest of int32 is for the sum.
_SHIFTS: Final = {INT8: 0, UINT8: 128}


class _Grid(NamedTuple):
    """Floats that are rounded to int8 and widened again."""

    x: Value
    scale: float
    offset: int

    def quantised(self, reader: Node) -> Value:
        builder = current_builder()
        builder.name = f"{reader.name}.quant"
        inverse = float(FLOAT32.type(1 / self.scale))
        y = int8.AscendQuant(scale=inverse, offset=float(self.offset))(self.x)
        builder.name = reader.name
        return y


def is_quantised(node: Node) -> bool:
    return isinstance(node.op, Quantizing | DynamicQuantizeLinear) or is_fused(node)


def in_cann_int8(graph: Graph) -> tuple[Graph, list[Change]]:
    """The graph, or a rewritten copy. What has no form here stays, to be refused."""
    if not any(is_quantised(node) for each in nested_graphs(graph) for node in each.nodes):
        return graph, []
    graph, log = working_copy(as_pairs(graph)), _Log()
    for kinds, spelling in [
        ((Mul,), log.dynamic_product),
        ((DequantizeLinear,), _before_its_move),
        ((Conv, Gemm, MatMul), log.product),
        ((DequantizeLinear,), log.dequantiser),
        ((QuantizeLinear,), log.in_floats),
    ]:
        _respell(graph, kinds, spelling)
    changes = [Change(rule, tuple(nodes), why) for (rule, why), nodes in log.entries.items()]
    return infer(graph), changes


def _respell(
    graph: Graph, kinds: Sequence[type], spelling: Callable[[Node], Value | Sequence[Value] | None]
) -> None:
    legalise(graph, lambda node: type(node.op) not in kinds, [spelling])


class _Log:
    """The spellings that the user is told of."""

    def __init__(self) -> None:
        self.entries: dict[tuple[str, str], dict[str, None]] = {}

    def note(self, rule: str, why: str, node: Node) -> None:
        self.entries.setdefault((rule, why), {}).update(dict.fromkeys(node.origins or [node.name]))

    def product(self, node: Node) -> Value | None:
        x, weight, bias = (*node.inputs, None)[:3]
        if (source := _made_by(weight, DequantizeLinear)) is None or _floats(weight) is None:
            return None
        op, grid = node.op, _grid(_made_by(x, DequantizeLinear))
        assert weight is not None
        axis = 0 if isinstance(op, Conv) or getattr(op, "transB", False) else 1
        stored, biases = _symmetric(source, axis), _floats(bias)
        plain = weight.rank in ((3, 4) if isinstance(op, Conv) else (2,))
        plain &= op.settings.keys().isdisjoint(("alpha", "beta", "transpose_a", "transpose_b"))
        plain &= not bias or (biases is not None and biases.shape == (weight.shape[axis],))
        if grid is None:
            why = "its input has no one 8-bit scale that float16 holds"
        elif stored is None:
            why = "its weight is not symmetric 8-bit, by tensor or by output channel"
        elif not plain:
            why = "the cube has no int8 kernel of this form"
        else:
            self.note("int8", "ATC takes AscendQuant and AscendDequant: kept the scales", node)
            scales = stored[1] * FLOAT32.type(grid.scale)
            return on_the_cube(node.name, op, grid.quantised(node), stored[0], scales, biases)
        self.note("int8_to_float", f"{why}: computed in floats", node)
        return None

    def dequantiser(self, node: Node) -> Value | Sequence[Value] | None:
        if (weight := _floats(node.output)) is not None:
            self.note("int8_to_float", "no int8 product reads this constant: dequantised", node)
            return Value.of(weight)
        if grid := _grid(node):
            self.note("int8", "ATC takes AscendQuant and AscendAntiQuant: kept the scale", node)
            widen = int8.AscendAntiQuant(scale=grid.scale, offset=float(grid.offset))
            return widen(grid.quantised(node))
        if pair := _pair(node):
            x, scale, zero = pair
            limits = np.iinfo(zero.dtype)
            ends = (np.array((n - int(zero)) * scale, x.dtype) for n in (limits.min, limits.max))
            why = "AscendQuant cannot hold this scale or width: clipped to its range, not rounded"
            self.note("int8_to_float", why, node)
            return ClipByValue()(x, *ends)
        return self.in_floats(node)

    def in_floats(self, node: Node) -> Sequence[Value] | None:
        if (results := decomposed(node)) is not None:
            self.note("int8_to_float", "CANN has no such quantiser: spelled out in floats", node)
        return results

    def dynamic_product(self, node: Node) -> Value | None:
        """Cast(product of bytes) * (the input's scale * the weight's), as onnxruntime writes it."""
        for sums, scales in _both_ways(node):
            cast = _made_by(sums, Cast)
            product = cast and _made_by(cast.inputs[0], MatMulInteger, ConvInteger)
            quantiser = product and _made_by(product.inputs[0], DynamicQuantizeLinear)
            if not product or not quantiser:
                continue
            _, weight, x_zero, zero = (*product.inputs, None, None)[:4]
            pairs = _both_ways(_made_by(scales, Mul))
            scale = next((b.constant for a, b in pairs if a is quantiser.outputs[1]), None)
            stored, points = weight and weight.constant, zero.constant if zero else np.zeros(())
            if x_zero is not quantiser.outputs[2] or scale is None or stored is None:
                continue
            by_column = isinstance(product.op, MatMulInteger) and stored.ndim > 1
            if points is None or any(
                x.ndim > 1 or (x.size > 1 and not by_column) for x in (scale, points)
            ):
                continue
            why = "CANN has no scale that is chosen at run time: computed in floats"
            self.note("int8_to_float", why, product)
            op = Conv(**product.op.settings) if isinstance(product.op, Conv) else MatMul()
            current_builder().name = product.name
            return op(
                quantiser.inputs[0], (stored.astype(FLOAT32) - points.astype(FLOAT32)) * scale
            )
        return None


def on_the_cube(
    name: str, op: Operator, x: Value, weight: Array, scales: Array, bias: Array | None
) -> Value:
    """The product of an AscendQuant's result. `scales` turn its sums into floats.

    AMCT gives only convolutions a scale for each channel. A product's come in a Mul.
    """
    assert x.producer is not None and x.producer.inputs[0] is not None
    builder, dtype, ratios, whole = current_builder(), x.producer.inputs[0].dtype, None, None
    if not isinstance(op, Convolution) and scales.size > 1:
        # The scale of a channel of zeros is arbitrary, and must not set the others' range.
        live = weight.any(axis=1 if getattr(op, "transB", False) else 0)
        scales = np.where(live, scales, scales.min())
        ratios, scales = scales / scales.max(), scales.max(keepdims=True)
    elif bias is not None and not isinstance(op, MatMul):
        if isinstance(op, Conv):
            weight, scales = _with_room_for(bias, weight, scales)
        if (np.abs(steps := np.rint(bias / scales.astype(float))) <= _MOST_BIAS).all():
            whole, bias = steps.astype(INT32), None

    def named(suffix: str, each: Op, *inputs: Value | Array | None) -> Value:
        builder.name = name + suffix
        return each(*inputs)

    product = int8.IN_BYTES[type(op)](offset=int(x.producer.op.attributes["offset"]), **op.settings)
    y = named("", product, x, weight, whole)
    axis = -1 if isinstance(op, MatMul) else 1
    dequantiser = int8.AscendDequant(axis=axis, dtype=int(dtype == FLOAT16))
    y = named(".dequant", dequantiser, y, int8.packed_scales(scales))
    y = y if ratios is None else named(".scales", Mul(), y, ratios.astype(dtype))
    if bias is not None:
        y = named(".bias", Add(), y, bias.astype(dtype).reshape(-1, *[1] * (weight.ndim - 2)))
    return y


def _with_room_for(bias: Array, weight: Array, scales: Array) -> tuple[Array, Array]:
    """A filter that its bias dwarfs gets coarser steps, under which int32 holds that bias."""
    excess = np.abs(bias / scales.astype(float)) / _MOST_BIAS
    if excess.max() <= 1 or not np.isfinite(excess).all():
        return weight, scales
    factors = 2 ** np.ceil(np.log2(np.maximum(excess, 1)))
    coarser = np.rint(weight / factors.reshape(-1, *[1] * (weight.ndim - 1)))
    return coarser.astype(INT8), (scales * factors).astype(FLOAT32)


def _before_its_move(node: Node) -> Value | None:
    """Have floats moved, and not bytes. They are quantised again, which changes none."""
    x, scale, zero = (*node.inputs, None)[:3]
    move = x and x.producer
    if not x or not move or (onnx_name(move) or ("", ""))[1] not in _MOVES or len(move.outputs) > 1:
        return None
    if not scale or scale.constant is None or scale.constant.size > 1 or scale.constant.item() <= 0:
        return None
    if x.dtype not in _SHIFTS or scale.dtype != FLOAT32 or not isinstance(move.op, Op):
        return None
    zero = zero or Value.of(np.zeros((), x.dtype))
    source = move.inputs[0]
    builder = current_builder()
    builder.name = f"{node.name}.before"
    floats = DequantizeLinear()(source, scale, zero)
    builder.name = move.name
    y = move.op(floats, *move.inputs[1:])
    builder.name = node.name
    if source and source.constant is not None:
        return y
    return DequantizeLinear()(QuantizeLinear()(y, scale, zero), scale, zero)


def _made_by(x: Value | None, *kinds: type) -> Node | None:
    return x.producer if x and x.producer and type(x.producer.op) in kinds else None


def _both_ways(node: Node | None) -> Iterator[tuple[Value, Value]]:
    if node is not None:
        a, b = filter(None, node.inputs)
        yield from ((a, b), (b, a))


def _floats(x: Value | None) -> Array | None:
    """The elements of a constant, which may be stored quantised."""
    if (node := _made_by(x, DequantizeLinear, QuantizeLinear)) is None:
        return x.constant if x else None
    arrays = [_floats(each) for each in node.inputs if each]
    if any(each is None for each in arrays):
        return None
    return np.asarray(run_node(node, arrays)[0])


def _parameters(node: Node, stored: Value) -> tuple[Array, Array] | None:
    """A constant scale and zero point, as vectors."""
    _, scale, zero = (*node.inputs, None)[:3]
    points = zero.constant if zero else np.zeros(1, stored.dtype)
    if not scale or scale.constant is None or points is None or node.op.attributes["block_size"]:
        return None
    return (scale.constant.ravel(), points.ravel()) if (scale.constant > 0).all() else None


def _pair(dequantiser: Node | None) -> tuple[Value, float, Array] | None:
    """The floats, the one scale and the zero point, if it undoes the quantiser before it."""
    quantiser = dequantiser and _made_by(dequantiser.inputs[0], QuantizeLinear)
    if not dequantiser or not quantiser or quantiser.output.dtype not in INTEGERS:
        return None
    x = quantiser.inputs[0]
    ours, theirs = (_parameters(each, quantiser.output) for each in (quantiser, dequantiser))
    if not x or not ours or not theirs or ours[0].size > 1 or x.dtype != dequantiser.output.dtype:
        return None
    same = all(map(np.array_equal, ours, theirs)) and ours[1].dtype.kind in "iu"
    return (x, float(ours[0][0]), ours[1].reshape(())) if same else None


def _grid(dequantiser: Node | None) -> _Grid | None:
    if (pair := _pair(dequantiser)) is None:
        return None
    x, scale, zero = pair
    fits = x.dtype == FLOAT32 and zero.dtype in _SHIFTS and LEAST_SCALE <= scale <= 1 / LEAST_SCALE
    return _Grid(x, scale, int(zero) - _SHIFTS[zero.dtype]) if fits else None


def _symmetric(dequantiser: Node, axis: int) -> tuple[Array, Array] | None:
    """The weight as int8, and its scales along this axis."""
    stored = dequantiser.inputs[0]
    weight, parameters = _floats(stored), stored and _parameters(dequantiser, stored)
    if weight is None or not parameters or weight.dtype not in _SHIFTS:
        return None
    (scales, points), shift = parameters, _SHIFTS[weight.dtype]
    along = scales.size == 1 or dequantiser.op.attributes["axis"] % weight.ndim == axis
    if not along or (points != shift).any():
        return None
    return (weight.astype(np.int16) - shift).astype(INT8) if shift else weight, scales
