"""Putting a scale and a shift of each output channel into the constants of the node before."""

import numpy as np

from mspy import loops
from mspy.ir import Array, Node, Value
from mspy.ir.dtypes import FLOAT64, FLOATS
from mspy.passes.rewriting import Constant, Pattern, Replacement, Site, rule
from mspy.passes.rules.facts import only_first_output_used, op_of, operand, operands
from mspy.primitives.convolution import Convolution
from mspy.primitives.normalization import BatchNorm
from mspy.primitives.operands import narrowed, widened
from mspy.primitives.products import Gemm, MatMul

CONVOLUTION = Pattern(Convolution, "", Constant(), name="layer")
GEMM = Pattern(Gemm, "", Constant(), name="layer")


def exact(value: Value) -> Array:
    assert value.constant is not None
    return loops.cast(value.constant, FLOAT64)


def rescaled(at: Site, layer: Node, scale: Array | None, shift: Array | None) -> Value | None:
    """`layer * scale + shift` as one node. Both hold a float64 for each output channel."""
    x, weight, *_ = operands(layer)
    bias = operand(layer, 2)
    changed = [bias, weight if scale is not None else None]
    if weight.dtype not in FLOATS or (isinstance(layer.op, Gemm) and layer.op.beta != 1):
        return None
    if not all(v is None or (v.constant is not None and at.folder.owns(v)) for v in changed):
        return None
    if bias is not None:
        shift = exact(bias) * (1 if scale is None else scale) + (0 if shift is None else shift)
    offset = None if shift is None else _finite(shift, weight)
    if shift is not None and offset is None:
        return None
    if scale is not None:
        assert weight.constant is not None
        wide = widened(weight.constant)
        factors = _along_filters(layer, scale).astype(wide.dtype)
        if (scaled := _finite(loops.binary("mul", wide, factors), weight)) is None:
            return None
        weight = at.folder.derived(scaled, weight, name=weight.name)
    if offset is not None:
        name = bias.name if bias else f"{weight.name or layer.name}_bias"
        bias = at.folder.derived(offset, bias or weight, name=name)
    result: Value = op_of(layer)(x, weight, bias)
    return result


def _finite(array: Array, like: Value) -> Array | None:
    """The array in the weight's dtype, unless that overflows."""
    result = narrowed(array, like.dtype)
    return result if np.isfinite(widened(result)).all() else None


def _along_filters(layer: Node, scale: Array) -> Array:
    """A number for each output channel, shaped to broadcast against the weight."""
    op, shape = layer.op, operands(layer)[1].tensor.static_shape
    if isinstance(op, Gemm | MatMul):
        return scale[:, None] if (op.transB if isinstance(op, Gemm) else op.transpose_b) else scale
    assert isinstance(op, Convolution)
    if op.filter_axis == 1:  # Axis 0 runs through the groups, and axis 1 through one of them.
        scale = scale.reshape(op.group, -1).repeat(shape[0] // op.group, 0)
    return scale.reshape(*scale.shape, *[1] * (len(shape) - scale.ndim))


def absorb_batch_norm(at: Site, layer: Node) -> Value | None:
    parameters = operands(at.node)[1:]
    if at.op.training_mode or not only_first_output_used(at.node):
        return None
    if any(value.constant is None for value in parameters):
        return None
    gain, offset, mean, variance = map(exact, parameters)
    with np.errstate(all="ignore"):
        scale = gain / np.sqrt(variance + at.op.epsilon)
        return rescaled(at, layer, scale, offset - mean * scale)


@rule(Pattern(BatchNorm, CONVOLUTION), exact=False)
def absorb_batch_norm_into_convolution(at: Site, layer: Node) -> Replacement:
    return absorb_batch_norm(at, layer)
