"""CANN's form of int8: a quantiser, a product of bytes with an int32 bias, and a dequantiser.

The kernels here compute in float32. The device's float16 steps are in the emulator.
"""

from typing import Any, Final, Self

import numpy as np

from mspy import loops
from mspy.ir import Array, DType, Graph, Node, Operator, TensorType, Value
from mspy.ir.dtypes import FLOAT16, FLOAT32, FLOAT64, FLOATS, INT8, INT32, DTypeSet
from mspy.primitives.composite import batch_decomposed, batch_merged
from mspy.primitives.contract._shapes import axis_index, matmul_shape, same_dim
from mspy.primitives.contract.batching import Batched, NoBatchingRule, shared
from mspy.primitives.contract.onnx_names import Onnx
from mspy.primitives.contract.op import Op
from mspy.primitives.contract.operands import narrowed, require_rank
from mspy.primitives.contract.sharding import Signature
from mspy.primitives.math.arithmetic import Add
from mspy.primitives.math.cast import Cast
from mspy.primitives.math.products import Gemm, MatMul
from mspy.primitives.nn.convolution import Conv, Convolution, ConvTranspose
from mspy.primitives.nn.quantization import ConvInteger, MatMulInteger
from mspy.primitives.tensor.shape import move_axis, reshape
from mspy.support.errors import ModelError, UnsupportedError

_ROUNDINGS: Final = {"Round": np.rint, "Floor": np.floor, "Ceil": np.ceil, "Trunc": np.trunc}
_RESULTS: Final = {0: FLOAT32, 1: FLOAT16}  # By CANN's numbers.
_BYTES, _SUMS, _PACKED = DTypeSet(INT8), DTypeSet(INT32), DTypeSet(np.dtype(np.uint64))


def packed_scales(scales: Array) -> Array:
    return np.ravel(scales).astype(FLOAT32).view(np.uint32).astype(np.uint64)


def unpacked_scales(packed: Array) -> Array:
    if (packed >> np.uint64(32)).any():
        raise UnsupportedError(
            "its scales hold a weight offset or a shift in their upper 32 bits",
            hint="quantise the model with symmetric weights and no shift",
        )
    return packed.ravel().astype(np.uint32).view(FLOAT32)


def _float_numbered(code: int) -> DType:
    if code not in _RESULTS:
        raise ModelError("`dtype` must be 0 for float32, or 1 for float16")
    return _RESULTS[code]


class AscendScaling(Op, family=True):
    """One scale and one offset serve the tensor. `sqrt_mode` multiplies by the scale twice."""

    scale: float = 1.0
    offset: float = 0.0
    sqrt_mode: bool = False
    propagates = False

    def scaled(self, x: Array) -> Array:
        scale = FLOAT32.type(self.scale)
        return np.asarray(x * scale * scale if self.sqrt_mode else x * scale)

    def batch(self, x: Batched) -> Batched:
        return Batched(self(x.value), x.axis)

    def sharding(self, x: TensorType) -> Signature:
        return Signature.keeping(x.rank)

    @classmethod
    def from_onnx(cls, attributes: dict[str, Any], opset: int) -> Self | None:
        rest = dict(attributes)
        in_bytes = rest.pop("dst_type", "INT8") == "INT8" and rest.pop("quant_bit", 8) == 8
        return super().from_onnx(rest, opset) if in_bytes else None

    def to_onnx(self, opset: int) -> dict[str, Any] | None:
        return self.settings | {"scale": float(self.scale), "offset": float(self.offset)}


class AscendQuant(AscendScaling, onnx="AscendQuant"):
    """x * scale + offset, rounded and saturated to int8."""

    round_mode: str = "Round"

    def result_dtype(self, x: Any) -> DType:
        return INT8

    def infer(self, x: TensorType) -> TensorType:
        if self.round_mode not in _ROUNDINGS:
            raise ModelError(f"`round_mode` must be one of {', '.join(_ROUNDINGS)}")
        return TensorType(INT8, x.require(FLOATS).shape)

    def kernel(self, x: Array) -> Array:
        y = _ROUNDINGS[self.round_mode](self.scaled(narrowed(x, FLOAT32)) + self.offset)
        return loops.cast(np.asarray(np.clip(y, -128, 127)), INT8)


class AscendAntiQuant(AscendScaling, onnx="AscendAntiQuant"):
    """(x - offset) * scale."""

    dtype: int = 0

    def result_dtype(self, x: Any) -> DType:
        return _float_numbered(self.dtype)

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(self.result_dtype(x), x.require(_BYTES).shape)

    def kernel(self, x: Array) -> Array:
        y = self.scaled(loops.cast(x, FLOAT32) - self.offset)
        return narrowed(y, self.result_dtype(x))


class AscendDequant(Op, onnx="AscendDequant"):
    """Sums times float32 scales, which are the low halves of uint64s and run along `axis`."""

    axis: int = 1
    dtype: int = 0
    relu_flag: bool = False
    sqrt_mode: bool = False
    propagates = False

    def result_dtype(self, *inputs: Any) -> DType:
        return _float_numbered(self.dtype)

    def infer(self, x: TensorType, scales: TensorType) -> TensorType:
        if scales.require(_PACKED).size != 1:
            same_dim(scales.size, x.shape[axis_index(self.axis, x.rank)])
        return TensorType(self.result_dtype(), x.require(_SUMS).shape)

    def factors(self, packed: Array, rank: int) -> Array:
        """The scales, ready to broadcast against the sums."""
        scales = unpacked_scales(packed)
        if scales.size == 1:
            return scales.reshape(())
        return scales.reshape(-1, *[1] * (rank - axis_index(self.axis, rank) - 1))

    def kernel(self, x: Array, scales: Array) -> Array:
        y = loops.cast(x, FLOAT32) * self.factors(scales, x.ndim) ** (1 + self.sqrt_mode)
        return narrowed(np.asarray(np.maximum(y, 0) if self.relu_flag else y), self.result_dtype())

    def batch(self, x: Batched, scales: Batched) -> Batched:
        if scales.mapped:
            raise NoBatchingRule
        op = self if scales.type.size == 1 else self.replace(axis=x.physical(self.axis))
        return Batched(op(x.value, scales.value), x.axis)

    def sharding(self, x: TensorType, scales: TensorType) -> Signature | None:
        whole = Signature.keeping(x.rank)
        if scales.size == 1:
            return whole
        along = (whole.inputs[0], (axis_index(self.axis, x.rank),))
        return whole._replace(inputs=along) if scales.rank == 1 else None

    def to_onnx(self, opset: int) -> dict[str, Any] | None:
        return {name: value for name, value in self.settings.items() if name != "axis"}

    def onnx_takes(self, dtype: DType) -> bool:
        return dtype in _RESULTS.values()


class AscendProduct(Op, family=True):
    """The sum of (x - offset) * weight, plus a bias, in int32. Padding counts as the offset.

    A file has the float operator's name, and leaves the offset to the AscendQuant before it.
    """

    offset: int = 0
    propagates = False

    def result_dtype(self, *inputs: Any) -> DType:
        return INT32

    def check_operands(self, x: TensorType, weight: TensorType, bias: TensorType | None) -> None:
        if not -128 <= self.offset <= 127:
            raise ModelError(f"the offset {self.offset} is not an int8")
        x.require(_BYTES), weight.require(_BYTES), bias and bias.require(_SUMS)

    def to_onnx(self, opset: int) -> dict[str, Any] | None:
        return {name: value for name, value in self.settings.items() if name != "offset"}

    def onnx_takes(self, dtype: DType) -> bool:
        return dtype == INT32


class AscendConvolution(AscendProduct, Convolution, family=True):
    @property
    def in_floats(self) -> Convolution:
        window = {name: value for name, value in self.settings.items() if name != "offset"}
        return ConvTranspose(**window) if self.filter_axis else Conv(**window)

    def infer(self, x: TensorType, weight: TensorType, bias: TensorType | None = None) -> Any:
        self.check_operands(x, weight, bias)
        floats = (each and TensorType(FLOAT32, each.shape) for each in (x, weight, bias))
        return self.in_floats.infer(*floats).with_dtype(INT32)  # type: ignore[arg-type]

    def kernel(self, x: Array, weight: Array, bias: Array | None = None) -> Array:
        # Float32 is exact while no sum of a filter's products can pass 2**24.
        others = tuple(axis for axis in range(weight.ndim) if axis != self.filter_axis)
        reach = 255 * np.abs(weight, dtype=np.int16).sum(others).max(initial=0)
        exact = FLOAT32 if reach < 2**24 else FLOAT64
        sums = self.in_floats.kernel(loops.cast(x, exact) - self.offset, loops.cast(weight, exact))
        y = loops.cast(loops.cast(sums, np.int64), INT32)
        return y if bias is None else y + bias.reshape(-1, *[1] * (x.ndim - 2))

    def batch(self, x: Batched, weight: Batched, bias: Batched | None = None) -> Batched:
        if weight.mapped or (bias and bias.mapped):
            raise NoBatchingRule
        return batch_merged(self, x, *shared(weight, bias))[0]


class AscendConv(AscendConvolution, Conv, onnx=Onnx("Conv", by_name=False)):
    exponents = ""

    def decompose(self, x: Value, weight: Value, bias: Value | None = None) -> Value:
        y = ConvInteger(**self.in_floats.settings)(x, weight, np.array(self.offset, INT8))
        return Add()(y, reshape(bias, (*bias.shape, *[1] * (x.rank - 2)))) if bias else y


class AscendConvTranspose(
    AscendConvolution, ConvTranspose, onnx=Onnx("ConvTranspose", by_name=False)
):
    exponents = ""


class AscendMatMul(AscendProduct, onnx=Onnx("MatMul", by_name=False)):
    def infer(self, x: TensorType, weight: TensorType) -> TensorType:
        self.check_operands(x, weight, None)
        return TensorType(INT32, matmul_shape(x.shape, weight.shape))

    def kernel(self, x: Array, weight: Array) -> Array:
        return MatMulInteger().kernel(x, weight, np.array(self.offset, INT8))

    def batch(self, x: Batched, weight: Batched) -> tuple[Batched, ...]:
        return batch_decomposed(self, x, weight)

    def sharding(self, x: TensorType, weight: TensorType) -> Signature:
        return MatMul().sharding(x, weight)

    def decompose(self, x: Value, weight: Value) -> Value:
        return MatMulInteger()(x, weight, np.array(self.offset, INT8))


class AscendGemm(AscendProduct, onnx=Onnx("Gemm", by_name=False)):
    transA: bool = False
    transB: bool = False

    def infer(self, x: TensorType, weight: TensorType, bias: TensorType | None = None) -> Any:
        self.check_operands(x, weight, bias)
        require_rank(x, 2)
        gemm = Gemm(transA=self.transA, transB=self.transB)
        return gemm.infer(x.with_dtype(INT32), weight.with_dtype(INT32), bias)

    def kernel(self, x: Array, weight: Array, bias: Array | None = None) -> Array:
        operands = x.T if self.transA else x, weight.T if self.transB else weight
        y = AscendMatMul(offset=self.offset).kernel(*operands)
        return y if bias is None else y + bias

    def batch(self, *inputs: Batched | None) -> tuple[Batched, ...]:
        return batch_decomposed(self, *inputs)

    def sharding(self, x: TensorType, weight: TensorType, bias: Any = None) -> Signature:
        return Gemm(transA=self.transA, transB=self.transB).sharding(x, weight, bias)

    def decompose(self, x: Value, weight: Value, bias: Value | None = None) -> Value:
        pairs = (x, self.transA), (weight, self.transB)
        operands = (move_axis(each, 0, 1) if flip else each for each, flip in pairs)
        y = MatMulInteger()(*operands, np.array(self.offset, INT8))
        return Add()(y, bias) if bias else y


IN_BYTES: Final[dict[type, type[AscendProduct]]] = {
    Conv: AscendConv,
    ConvTranspose: AscendConvTranspose,
    Gemm: AscendGemm,
    MatMul: AscendMatMul,
}


def is_told_by_neighbours(node: Node) -> bool:
    """Whether a file, which has no place for an offset or an axis, gives this node its own."""
    if isinstance(node.op, AscendProduct):
        source = _source_op(node.inputs[0])
        return isinstance(source, AscendQuant) and source.offset == node.op.offset
    return not isinstance(node.op, AscendDequant) or node.op.axis == _channel_axis(node)


def settle_products(graph: Graph) -> None:
    """In a graph as it was read, give each product of an AscendQuant its operator."""
    nodes = graph.nodes
    for node in [node for node in nodes if type(node.op) is AscendQuant]:
        offset = node.op.attributes["offset"]
        for user in list(node.output.users):
            if type(user.op) in IN_BYTES and user.inputs[0] is node.output:
                settings = user.op.settings
                if offset % 1 or not settings.keys().isdisjoint(("alpha", "beta")):
                    raise _unknown_form(user, "has a fractional offset, an `alpha` or a `beta`")
                _set_op(user, IN_BYTES[type(user.op)](offset=int(offset), **settings))
        if offset:
            _require_no_other_product(node.output)
    for node in [node for node in nodes if type(node.op) is AscendDequant]:
        _set_op(node, node.op.replace(axis=_channel_axis(node)))


def _set_op(node: Node, op: Operator) -> None:
    source = node.source
    node.set_op(op)
    node.source = source


def _source_op(x: Value | None) -> Operator | None:
    return x.producer.op if x and x.producer else None


def _channel_axis(dequantiser: Node) -> int:
    sums = [x for x in dequantiser.inputs[:1] if x]
    if sums and sums[0].producer and isinstance(sums[0].producer.op, Add):
        sums = [x for x in sums[0].producer.inputs if x]
    return -1 if any(isinstance(_source_op(x), AscendMatMul | MatMul) for x in sums) else 1


def _require_no_other_product(quantised: Value) -> None:
    """Nothing says whether ATC takes the offset off bytes that reach a product another way."""
    pending, seen = [quantised], {quantised}
    while pending:
        for user in (x := pending.pop()).users:
            direct = isinstance(user.op, AscendProduct) and x not in user.inputs[1:]
            if not direct and (isinstance(user.op, AscendProduct) or type(user.op) in IN_BYTES):
                raise _unknown_form(user, "reads bytes with an offset, other than as its data")
            if not direct and not _ends_bytes(user.op):
                pending += set(user.outputs) - seen
                seen.update(user.outputs)


def _ends_bytes(op: Operator) -> bool:
    return isinstance(op, AscendAntiQuant | Cast) or op.display_name in ("Shape", "Size")


def _unknown_form(node: Node, fault: str) -> UnsupportedError:
    hint = "put an AscendQuant straight before the first input of a plain product"
    return UnsupportedError(f"{node.label} {fault}", hint=hint, node=node.name)
