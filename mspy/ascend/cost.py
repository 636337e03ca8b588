"""A roofline at the chip's peak rates. It is a lower bound on time, not a prediction."""

import math
from collections.abc import Sequence
from typing import Final, Literal, NamedTuple

from mspy.ascend import kinds
from mspy.ascend.fusion import Launch
from mspy.ascend.graph import HOST, Op, Tensor
from mspy.ascend.views import whole_tiles
from mspy.device import Chip
from mspy.ir.dtypes import FLOAT32

Bound = Literal["cube", "vector", "memory"]

# Passes over the data, in units of one vector add. Other kernels take one.
_VECTOR_PASSES: Final = {
    **dict.fromkeys(("Exp", "Log", "Sqrt", "RealDiv"), 2),
    **dict.fromkeys(("Tanh", "Sigmoid", "Erf", "GeLU", "Pow", "Softplus", "Mish", "Elu"), 4),
    **dict.fromkeys(("Softmax", "LogSoftmax", "LayerNorm"), 6),
    "BNInfer": 2,
}


class Estimate(NamedTuple):
    microseconds: float
    bound: Bound
    flops: int  # Of the cube, without padding.
    nbytes: int


def uses_hf32(op: Op, chip: Chip) -> bool:
    """Float32 convolutions round their operands to HF32 where the chip has it. Products do not."""
    return op.kind in kinds.CONVOLUTIONS and op.takes[0] == FLOAT32 and "hf32" in chip.cube_dtypes


def estimate_all(launches: Sequence[Launch], chip: Chip, weight_bytes: int) -> list[Estimate]:
    return [_estimate(launch, chip, weight_bytes <= chip.l2_bytes) for launch in launches]


def _estimate(launch: Launch, chip: Chip, weights_cached: bool) -> Estimate:
    """Units work at once, so the slowest sets the time.

    Activations are taken to stay in L2, as they can if a compiler splits large batches. Weights
    come from memory, unless all of them fit in L2.
    """
    seconds: dict[Bound, float] = {"cube": 0.0, "vector": 0.0, "memory": 0.0}
    flops = 0
    for op in launch.ops:
        if op.kind in kinds.CUBE:
            count, rows, depth, columns = _product_dims(op)
            flops += 2 * count * rows * depth * columns
            dtype = "hf32" if uses_hf32(op, chip) else op.takes[0].name
            if dtype in chip.cube_dtypes:
                padded = count * math.prod(map(whole_tiles, (rows, depth, columns)))
                seconds["cube"] += 2 * padded / chip.cube_flops(dtype)
            else:  # A multiply and an add on the vector unit.
                seconds["vector"] += flops * op.takes[0].itemsize / chip.vector_bandwidth
        elif op.kind not in kinds.MOVES and op.kind != HOST:
            streamed = max(op.inputs[0].nbytes, op.output.nbytes)
            seconds["vector"] += _VECTOR_PASSES.get(op.kind, 1) * streamed / chip.vector_bandwidth

    read = {x: _bytes_read(x, launch) for x in launch.inputs}
    nbytes = sum(read.values()) + sum(y.nbytes for y in launch.outputs)
    uncached = 0 if weights_cached else sum(n for x, n in read.items() if x.data is not None)
    cycles = chip.cube_cores * chip.cube_mhz + chip.vector_cores * chip.vector_mhz
    l2_bandwidth = cycles * 1e6 * chip.l2_read_rate
    seconds["memory"] = max(uncached / chip.memory_bandwidth, nbytes / l2_bandwidth)
    bound = max(seconds, key=seconds.__getitem__)
    return Estimate(seconds[bound] * 1e6, bound, flops, nbytes)


def _bytes_read(x: Tensor, launch: Launch) -> int:
    if launch.ops[0].kind in kinds.MOVES:  # A Gather or a Slice reads only what it copies.
        return min(x.nbytes, sum(y.nbytes for y in launch.outputs))
    return x.nbytes


def _product_dims(op: Op) -> tuple[int, int, int, int]:
    """The operator as matrix products: how many, and their M, K and N."""
    x, other = op.inputs[:2]
    if op.kind in kinds.MATMULS:
        *batch, rows, columns = op.output.shape
        return math.prod(batch), rows, x.shape[-2 if op.attrs["transpose_x1"] else -1], columns

    n, channels, height, width = (op.output if op.kind == "Conv2D" else x).shape
    return 1, n * height * width, math.prod(other.shape[1:]), channels
