"""Reductions and scans."""

from collections.abc import Iterable

from mspy.ascend.graph import Tensor
from mspy.ascend.lowering.builder import Builder, integers, require_floats
from mspy.ascend.lowering.dispatch import composite, lowers
from mspy.ascend.precision import Declined
from mspy.ir.dtypes import BOOL, INT32
from mspy.primitives import reduce

lowers(reduce.SumOfFunction)(composite)


@lowers(reduce.Fold, reduce.ReduceMean, reduce.Quantifier)
def reduction(b: Builder, op: reduce.Reduction, x: Tensor, axes: Tensor | None = None) -> Tensor:
    kind = type(op).__name__
    if kind == "ReduceMean":
        require_floats(x)
    elif x.model_dtype == BOOL:
        kind = "ReduceAny" if op.loop == "max" else "ReduceAll"
    along = op.axes(x.rank, axes and integers(axes, "axes"))
    # Kernel JSON has no scalars, so a reduction to one keeps its dims.
    return b.reshape(reduced(b, kind, x, along, op.keepdims or not b.shape), b.shape)


def reduced(b: Builder, kind: str, x: Tensor, axes: Iterable[int], keep: bool = True) -> Tensor:
    axes = tuple(sorted(axes))
    shape = [1 if k in axes else size for k, size in enumerate(x.shape) if keep or k not in axes]
    if all(x.shape[axis] == 1 for axis in axes):
        return b.reshape(x, shape)
    return b.emit(kind, [x], shape, {"axis": axes, "keep_dims": keep})


@lowers(reduce.ReduceLogSumExp)
def log_sum_exp(b: Builder, op: reduce.Reduction, x: Tensor, axes: Tensor | None = None) -> Tensor:
    require_floats(x)
    along = op.axes(x.rank, axes and integers(axes, "axes"))
    with b.widened():
        # The bounds keep an infinite peak from making NaN.
        peak = b.apply("ClipByValue", reduced(b, "ReduceMax", x, along), -3e38, 3e38, dst_type=0)
        total = reduced(b, "ReduceSum", b.apply("Exp", b.apply("Sub", x, peak)), along)
        y = b.apply("Add", b.apply("Log", total), peak)
    return b.reshape(b.rounded(y), b.shape)


@lowers(reduce.ArgReduction)
def arg_reduction(b: Builder, op: reduce.ArgReduction, x: Tensor) -> Tensor:
    if op.select_last_index:
        raise Declined("its kernel finds the first extreme, not the last")
    axis = op.axis % x.rank
    if x.rank == 1:
        x, axis = b.reshape(x, (1, x.size)), 1
    shape = x.shape[:axis] + x.shape[axis + 1 :]
    found = b.emit(type(op).__name__, [x], shape, {"axis": axis}, INT32)
    return b.reshape(b.cast(found, op.output_type), b.shape)


@lowers(reduce.CumSum)
def running_sum(b: Builder, op: reduce.CumSum, x: Tensor, axis: Tensor) -> Tensor:
    along = integers(axis, "axis")[0] % x.rank
    attrs = {"axis": along, "exclusive": op.exclusive, "reverse": op.reverse}
    return b.emit("CumSum", [x], x.shape, attrs)
