"""Normalisations. Halves compute in float32, whatever `stash_type` says."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from mspy import loops
from mspy.ir import Array, DType, TensorType, Value, dims
from mspy.ir.dtypes import FLOAT32, FLOATS, HALVES
from mspy.primitives.composite import Derived, batch_decomposed, batch_merged
from mspy.primitives.contract._shapes import axis_index, axis_indices, reduced_shape
from mspy.primitives.contract.batching import Batched
from mspy.primitives.contract.build import constant
from mspy.primitives.contract.onnx_names import Onnx
from mspy.primitives.contract.op import Op
from mspy.primitives.contract.operands import (
    narrowed,
    require_choice,
    require_rank,
    same_shape,
    widened,
)
from mspy.primitives.contract.sharding import Shard, Signature, broadcast_factors, factors_of
from mspy.primitives.math.arithmetic import Add, Mul, RealDiv, Sub
from mspy.primitives.math.cast import cast_to
from mspy.primitives.math.products import require_broadcasts_to
from mspy.primitives.math.reduce import ReduceMean
from mspy.primitives.math.unary import Reciprocal, Sqrt
from mspy.primitives.tensor.shape import batch_at, reshape, reshape_array
from mspy.support.errors import ModelError

_EPSILON = float(np.float32(1e-5))


def _wide(x: Value) -> Value:
    return cast_to(FLOAT32, x) if x.dtype in HALVES else x


def _moments(x: Value, axes: Sequence[int]) -> tuple[Value, Value, Value]:
    """x less its mean, the mean, and the variance."""
    mean = ReduceMean()(x, axes)
    centred = Sub()(x, mean)
    return centred, mean, ReduceMean()(Mul()(centred, centred), axes)


def _scaled(y: Value, scale: Value, bias: Value | None, dtype: DType) -> Value:
    y = Mul()(y, cast_to(y.dtype, scale))
    return cast_to(dtype, y if bias is None else Add()(y, cast_to(y.dtype, bias)))


def _affine(y: Array, scale: Array, bias: Array | None) -> Array:
    if bias is None:
        return loops.binary("mul", y, narrowed(scale, y.dtype))
    return loops.multiply_add(y, narrowed(scale, y.dtype), narrowed(bias, y.dtype))


class Normalization(Op, family=True):
    epsilon: float = _EPSILON
    propagates = False

    def deviation(self, variance: Value) -> Value:
        return Sqrt()(Add()(variance, constant(self.epsilon, variance.dtype)))


class OverLastAxes(Normalization, family=True):
    """Normalises over `axis` and all behind it. The scale and the bias broadcast to x."""

    axis: int = -1
    stash_type: DType = FLOAT32
    centred: ClassVar[bool]

    def axes(self, rank: int) -> range:
        return range(axis_index(self.axis, rank), rank)

    def check(self, x: TensorType, *parameters: TensorType | None) -> None:
        self.axes(x.require(FLOATS).rank)
        for parameter in filter(None, parameters):
            require_broadcasts_to(parameter.require(FLOATS), x.shape)

    def normalized(self, x: Array, scale: Array, bias: Array | None) -> tuple[Array, Array, Array]:
        axis = axis_index(self.axis, x.ndim)
        rows = reshape_array(widened(x), (*x.shape[:axis], math.prod(x.shape[axis:])))
        y, mean, variance = loops.standardize(rows, self.epsilon, centre=self.centred)
        return _affine(y.reshape(x.shape), scale, bias), mean, variance

    def batch(self, x: Batched, *parameters: Batched | None) -> tuple[Batched, ...]:
        if any(parameter and parameter.mapped for parameter in parameters):
            return batch_decomposed(self, x, *parameters)
        op = self.replace(axis=axis_index(self.axis, x.rank) - x.rank)
        return tuple(
            Batched(y, 0) for y in op.multi(batch_at(x, 0), *(p and p.value for p in parameters))
        )

    def sharding(self, x: TensorType, *parameters: TensorType | None) -> Signature:
        factors = factors_of(x.rank, self.axes(x.rank))
        inputs = (p and broadcast_factors(p.shape, x.shape, factors) for p in parameters)
        return Signature((factors, *inputs), (factors,) * getattr(self, "num_outputs", 1))


class LayerNorm(OverLastAxes, onnx=Onnx("LayerNormalization", 17)):
    """Further outputs are the mean and the reciprocal of the standard deviation."""

    num_outputs: int = 1
    centred = True
    exponents = "a b b epsilon=2a -> b a -a"

    def infer(self, x: TensorType, scale: TensorType, bias: TensorType | None = None) -> Any:
        self.check(x, scale, bias)
        statistic = TensorType(self.stash_type, reduced_shape(x.shape, self.axes(x.rank), True))
        return (x.require(FLOATS), statistic, statistic)[: self.num_outputs]

    def kernel(self, x: Array, scale: Array, bias: Array | None = None) -> Any:
        y, mean, variance = self.normalized(x, scale, bias)
        if self.num_outputs == 1:
            return narrowed(y, x.dtype)
        shape: Any = reduced_shape(x.shape, self.axes(x.ndim), True)
        statistics = (mean, 1 / np.sqrt(variance + self.epsilon))[: self.num_outputs - 1]
        return narrowed(y, x.dtype), *(
            narrowed(s.reshape(shape), self.stash_type) for s in statistics
        )

    def decompose(self, x: Value, scale: Value, bias: Value | None = None) -> tuple[Value, ...]:
        centred, mean, variance = _moments(_wide(x), self.axes(x.rank))
        deviation = self.deviation(variance)
        y = _scaled(RealDiv()(centred, deviation), scale, bias, x.dtype)
        statistics = (mean, Reciprocal()(deviation)) if self.num_outputs > 1 else ()
        return (y, *(cast_to(self.stash_type, s) for s in statistics))[: self.num_outputs]


class RmsNorm(OverLastAxes, onnx=Onnx("RMSNormalization", 23)):
    centred = False
    exponents = "a b epsilon=2a -> b"

    def result_dtype(self, x: Any, scale: Any) -> DType | None:
        return super().result_dtype(scale)

    def infer(self, x: TensorType, scale: TensorType) -> TensorType:
        self.check(x, scale)
        return x.with_dtype(scale.dtype)

    def kernel(self, x: Array, scale: Array) -> Array:
        return narrowed(self.normalized(x, scale, None)[0], scale.dtype)

    def decompose(self, x: Value, scale: Value) -> Value:
        x = _wide(x)
        deviation = self.deviation(ReduceMean()(Mul()(x, x), self.axes(x.rank)))
        return _scaled(RealDiv()(x, deviation), scale, None, scale.dtype)


class ByChannel(Normalization, family=True):
    """Takes an (N, C, ...) tensor, then vectors with one element for each channel."""

    def result_type(self, x: TensorType, *vectors: TensorType, least_rank: int = 2) -> TensorType:
        require_rank(x, least_rank, math.inf)
        for vector in vectors:
            same_shape(vector.require(FLOATS).shape, x.shape[1:2] or (1,))
        return x.require(FLOATS)

    def batch(self, x: Batched, *vectors: Batched) -> tuple[Batched, ...]:
        if any(vector.mapped for vector in vectors):
            return batch_decomposed(self, x, *vectors)
        return batch_merged(self, x, *(vector.value for vector in vectors))

    def sharding(self, x: TensorType, *vectors: TensorType) -> Signature | None:
        factors = factors_of(x.rank, range(2, x.rank))
        return Signature((factors, *[(1,)] * len(vectors)), (factors,))


def _column(vector: Array, rank: int) -> Array:
    return vector.reshape(len(vector), *[1] * (rank - 2))


def _as_column(vector: Value, rank: int) -> Value:
    return reshape(vector, (*vector.shape, *[1] * (rank - 2)))


class BatchNorm(ByChannel, onnx="BatchNormalization"):
    """In training it uses the batch's own moments, and also gives the updated running ones."""

    momentum: float = float(np.float32(0.9))
    training_mode: bool = False
    num_outputs: int = 1
    exponents = "a b b a 2a epsilon=2a -> b a 2a"

    def infer(
        self,
        x: TensorType,
        scale: TensorType,
        bias: TensorType,
        mean: TensorType,
        variance: TensorType,
    ) -> tuple[TensorType, ...]:
        y = self.result_type(x, scale, bias, mean, variance, least_rank=1)
        running = (mean.broaden(), variance.broaden()) if self.training_mode else ()
        return (y, *running)[: self.num_outputs]

    def kernel(self, x: Array, scale: Array, bias: Array, mean: Array, variance: Array) -> Any:
        wide = widened(x)
        scale, bias, *moments = (narrowed(v, wide.dtype) for v in (scale, bias, mean, variance))
        running = []
        if self.training_mode:
            channels = wide.swapaxes(0, 1) if x.ndim > 1 else wide
            rows = reshape_array(channels, (len(mean), x.size // max(len(mean), 1)))
            _, *current = loops.standardize(rows, 0)
            for old, new, like in zip(moments, current, (mean, variance), strict=True):
                running.append(
                    narrowed(old * self.momentum + new * (1 - self.momentum), like.dtype)
                )
            moments = current
        factor, shift = self.affine(scale, bias, *moments)
        y = _affine(wide, _column(factor, x.ndim), _column(shift, x.ndim))
        return (narrowed(y, x.dtype), *running)[: self.num_outputs]

    def affine(
        self, scale: Array, bias: Array, mean: Array, variance: Array
    ) -> tuple[Array, Array]:
        """What each channel is multiplied by, and what is then added."""
        factor = scale / np.sqrt(variance + self.epsilon)
        return factor, bias - mean * factor

    def batch(self, x: Batched, *vectors: Batched) -> tuple[Batched, ...]:
        if self.training_mode:
            return batch_decomposed(self, x, *vectors)
        return super().batch(x, *vectors)

    def sharding(self, x: TensorType, *vectors: TensorType) -> Signature | None:
        if x.rank < 2:
            return None
        factors = factors_of(x.rank, (0, *range(2, x.rank)) if self.training_mode else ())
        return Signature((factors, *[(1,)] * 4), (factors, (1,), (1,))[: self.num_outputs])

    @classmethod
    def from_onnx(cls, attributes: dict[str, Any], opset: int) -> Any:
        if opset < 14 and attributes.get("num_outputs", 1) > 1:
            return None
        if attributes.get("spatial", 1) != 1:
            return BatchNormPerElement.checked({"epsilon": attributes.get("epsilon", _EPSILON)})
        return super().from_onnx({k: v for k, v in attributes.items() if k != "spatial"}, opset)

    def to_onnx(self, opset: int) -> dict[str, Any] | None:
        return None if self.training_mode and opset < 14 else super().to_onnx(opset)

    def decompose(self, x: Value, *vectors: Value) -> tuple[Value, ...]:
        wide = _wide(x)
        scale, bias, mean, variance = (_as_column(cast_to(wide.dtype, v), x.rank) for v in vectors)
        running = []
        if self.training_mode:
            centred, mean, variance = _moments(wide, (0, *range(2, x.rank)))
            for old, new in zip(vectors[2:], (mean, variance), strict=True):
                kept = Mul()(cast_to(wide.dtype, old), constant(self.momentum, wide.dtype))
                taken = Mul()(reshape(new, old.shape), constant(1 - self.momentum, wide.dtype))
                running.append(cast_to(old.dtype, Add()(kept, taken)))
        else:
            centred = Sub()(wide, mean)
        y = _scaled(centred, RealDiv()(scale, self.deviation(variance)), bias, x.dtype)
        return (y, *running)[: self.num_outputs]


class BatchNormPerElement(Normalization, Derived):
    """ONNX's BatchNormalization with `spatial=0`, whose statistics have the shape of one sample."""

    arity = (5, 5)

    def decompose(self, x: Value, *statistics: Value) -> Value:
        require_rank(x.tensor.require(FLOATS), 2, math.inf)
        wide = _wide(x)
        for given in statistics:
            same_shape(given.shape, x.shape[1:])
        scale, bias, mean, variance = (cast_to(wide.dtype, given) for given in statistics)
        return _scaled(RealDiv()(Sub()(wide, mean), self.deviation(variance)), scale, bias, x.dtype)


class InstanceNorm(ByChannel, onnx="InstanceNormalization"):
    exponents = "a b b epsilon=2a -> b"

    def groups(self, channels: Any) -> Any:
        return channels

    def infer(self, x: TensorType, scale: TensorType, bias: TensorType) -> TensorType:
        return self.result_type(x, scale, bias)

    def kernel(self, x: Array, scale: Array, bias: Array) -> Array:
        if not x.size:
            return x
        rows = reshape_array(widened(x), (len(x) * self.groups(x.shape[1]), -1))
        y = loops.standardize(rows, self.epsilon)[0].reshape(x.shape)
        return narrowed(_affine(y, _column(scale, x.ndim), _column(bias, x.ndim)), x.dtype)

    def decompose(self, x: Value, scale: Value, bias: Value) -> Value:
        groups = self.groups(x.shape[1])
        length = dims.product(x.shape[1:]) // (groups or 1)
        rows = reshape(_wide(x), (x.shape[0], groups, length))
        centred, _, variance = _moments(rows, [2])
        y = reshape(RealDiv()(centred, self.deviation(variance)), x.shape)
        return _scaled(y, _as_column(scale, x.rank), _as_column(bias, x.rank), x.dtype)


class GroupNorm(InstanceNorm, onnx=Onnx("GroupNormalization", 21)):
    num_groups: int
    stash_type: DType = FLOAT32

    def groups(self, channels: Any) -> Any:
        if self.num_groups < 1 or dims.known_unequal(channels % self.num_groups, 0):
            raise ModelError(f"{channels} channels do not divide into {self.num_groups} groups")
        return self.num_groups

    def infer(self, x: TensorType, scale: TensorType, bias: TensorType) -> TensorType:
        self.groups(self.result_type(x, scale, bias).shape[1])
        return x.broaden()

    def sharding(self, x: TensorType, *vectors: TensorType) -> Signature | None:
        signature = super().sharding(x, *vectors)
        return signature and signature._replace(extents=((1, self.num_groups),))

    def local(self, shard: Shard, *inputs: Value) -> Value:
        return self.replace(num_groups=self.num_groups // shard.splits.get(1, 1))(*inputs)

    @classmethod
    def from_onnx(cls, attributes: dict[str, Any], opset: int) -> Any:
        if opset < 21:
            return GroupNormByGroup.from_onnx(attributes, opset)
        return super().from_onnx(attributes, opset)


class GroupNormByGroup(Derived):
    """ONNX's GroupNormalization before opset 21, with one scale and one bias for each group."""

    epsilon: float = _EPSILON
    num_groups: int
    arity = (3, 3)

    def sharding(self, x: TensorType, scale: TensorType, bias: TensorType) -> Signature:
        factors = factors_of(x.rank, range(2, x.rank))
        return Signature((factors, (1,), (1,)), (factors,))

    def local(self, shard: Shard, x: Value, scale: Value, bias: Value) -> Value:
        return self.replace(num_groups=scale.shape[0])(x, scale, bias)

    def decompose(self, x: Value, scale: Value, bias: Value) -> Value:
        require_rank(x.tensor, 2, math.inf)
        groups = GroupNorm(num_groups=self.num_groups).groups(x.shape[1])
        rows = reshape(x, (x.shape[0], groups, dims.product(x.shape[1:]) // groups))
        return reshape(InstanceNorm(epsilon=self.epsilon)(rows, scale, bias), x.shape)


class MeanVarianceNorm(Normalization, onnx=Onnx("MeanVarianceNormalization", 9)):
    """Here epsilon is added to the standard deviation."""

    epsilon: float = float(np.float32(1e-9))
    axes: tuple[int, ...] = (0, 2, 3)

    def reduced(self, rank: int) -> tuple[int, ...]:
        return axis_indices(self.axes or range(rank), rank)

    def infer(self, x: TensorType) -> TensorType:
        self.reduced(x.rank)
        return x.require(FLOATS)

    def kernel(self, x: Array) -> Array:
        wide, axes = widened(x), self.reduced(x.ndim)
        centred = loops.binary("sub", wide, loops.reduce("mean", wide, axes, True))
        variance = loops.reduce("mean", loops.unary("square", centred), axes, True)
        return narrowed(centred / (np.sqrt(variance) + self.epsilon), x.dtype)

    def batch(self, x: Batched) -> Batched:
        axes = tuple(map(x.physical, self.reduced(x.rank)))
        return Batched(self.replace(axes=axes)(x.value), x.axis)

    def sharding(self, x: TensorType) -> Signature:
        return Signature.keeping(x.rank, self.reduced(x.rank))

    def to_onnx(self, opset: int) -> dict[str, Any] | None:
        """ONNX's checker does not find the default of `axes` in every opset."""
        attributes = super().to_onnx(opset)
        return None if attributes is None else attributes | {"axes": self.axes}

    def decompose(self, x: Value) -> Value:
        centred, _, variance = _moments(_wide(x), self.reduced(x.rank))
        deviation = Add()(Sqrt()(variance), constant(self.epsilon, variance.dtype))
        return cast_to(x.dtype, RealDiv()(centred, deviation))


class LpNorm(Op, onnx="LpNormalization"):
    """Divides by the norm along an axis. Where that is 0, so is the result."""

    axis: int = -1
    p: int = 2
    propagates = False
    exponents = "a -> 0"

    def infer(self, x: TensorType) -> TensorType:
        require_choice("p", self.p, (1, 2))
        axis_index(self.axis, x.rank)
        return x.require(FLOATS)

    def kernel(self, x: Array) -> Array:
        wide = widened(x)
        powers = loops.unary("abs" if self.p == 1 else "square", wide)
        norm = loops.reduce("sum", powers, [self.axis], True) ** (1 / self.p)
        return narrowed(loops.binary("div", wide, np.where(norm == 0, 1, norm)), x.dtype)

    def batch(self, x: Batched) -> Batched:
        return Batched(self.replace(axis=x.physical(self.axis))(x.value), x.axis)

    def sharding(self, x: TensorType) -> Signature:
        return Signature.keeping(x.rank, [self.axis])


class LRN(Op, onnx="LRN"):
    """Divides by a power of the mean square over `size` neighbouring channels."""

    alpha: float = float(np.float32(1e-4))
    beta: float = 0.75
    bias: float = 1.0
    size: int
    propagates = False

    def infer(self, x: TensorType) -> TensorType:
        require_rank(x, 2, math.inf)
        if self.size < 1:
            raise ModelError("`size` must be positive")
        return x.require(FLOATS)

    def kernel(self, x: Array) -> Array:
        wide, channels = widened(x), x.shape[1]
        squares = loops.unary("square", wide)
        total = squares.copy()
        for shift in range(1, min(self.size // 2 + 1, channels)):
            total[:, :-shift] += squares[:, shift:]
            if shift <= (self.size - 1) // 2:
                total[:, shift:] += squares[:, :-shift]
        return narrowed(wide / (self.bias + self.alpha / self.size * total) ** self.beta, x.dtype)

    def batch(self, x: Batched) -> tuple[Batched, ...]:
        return batch_merged(self, x)

    def sharding(self, x: TensorType) -> Signature:
        return Signature.keeping(x.rank, [1])
