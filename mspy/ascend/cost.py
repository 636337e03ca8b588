"""What a launch costs: a lower bound at the chip's peak rates, and a forecast scaled from it."""

from typing import NamedTuple

from mspy import kernels as k
from mspy.ascend.graph import DeviceNode, KernelLaunch
from mspy.ascend.host import Exchange, HostCall
from mspy.cann.kernels import kernel_table
from mspy.cann.toolkit import toolkit
from mspy.device import Chip
from mspy.device.forecast import Category, aicpu_us, kernel_us
from mspy.device.roofline import Bound, Work, roofline
from mspy.kernels.storage import DeviceType
from mspy.kernels.use import Use, remembered


class Estimate(NamedTuple):
    microseconds: float
    bound: Bound
    flops: int  # Of the cube, without padding.
    nbytes: int
    category: Category
    forecast_us: float


def estimate(launch: KernelLaunch, chip: Chip, weight_bytes: int) -> Estimate:
    """Activations are taken to stay in L2, as they can if a compiler splits large batches. Weights
    come from memory, unless all of the model's fit in L2."""
    streams = weight_bytes > chip.l2_bytes
    merged = _requantised(launch, chip) if len(launch.nodes) > 2 else ()
    first, *others = [node.source for node in launch.nodes if node not in merged]
    read = tuple([(x.type, streams and x.constant is not None) for x in launch.inputs])
    return _estimate(first, chip, read, sum([y.type.nbytes for y in launch.outputs]), *others)


def _requantised(launch: KernelLaunch, chip: Chip) -> set[DeviceNode]:
    """The nodes that CANN merges into a dequantiser, as one AscendRequant: sums become bytes as
    they leave the cube. That takes a quantiser, and at most a ReLU, that alone read the floats."""
    merged: set[DeviceNode] = set()
    for node in launch.nodes:
        if isinstance(node.op, k.AscendQuant):
            chain, source = [node], _only_source(node)
            if source and isinstance(source.op, k.ReLU):
                chain, source = [node, source], _only_source(source)
            if source and isinstance(source.op, k.AscendDequant) and source in launch.nodes:
                merged.update(chain)
    has_kernel = merged and kernel_table(toolkit(), chip.series).rows("AscendRequant")
    return merged if has_kernel else set()


def _only_source(node: DeviceNode) -> DeviceNode | None:
    x = node.inputs[0]
    return x.producer if x.use_count == 1 else None


@remembered
def _estimate(
    first: Use, chip: Chip, read: tuple[tuple[DeviceType, bool], ...], written: int, *others: Use
) -> Estimate:
    """A group has at most one node on the cube, and that is its first."""
    sizes = [min(x.nbytes, written) if first.op.copies else x.nbytes for x, _ in read]
    head = first.op.work(first, chip)
    work = Work(
        cube=head.cube,
        cube_dtype=head.cube_dtype,
        vector=head.vector + sum(use.op.work(use, chip).vector for use in others),
        cached=sum(sizes) + written,
        uncached=sum(size for size, (_, uncached) in zip(sizes, read, strict=True) if uncached),
    )
    peak_us, bound = roofline(chip, work)
    nbytes, op = sum(sizes) + written, first.op
    if isinstance(op, HostCall) and not isinstance(op, Exchange):
        category: Category = "aicpu"
        forecast_us = aicpu_us(nbytes, op.hosted.flops)
    else:
        category = _category(first, work)
        forecast_us = kernel_us(category, peak_us)
    return Estimate(peak_us, bound, op.flops(first), nbytes, category, forecast_us)


def _category(first: Use, work: Work) -> Category:
    if not work.cube:
        return "vector" if work.vector else "move"
    if not isinstance(first.op, k.ConvolutionKernel):
        return "product"
    return "depthwise" if first.op.groups > 1 and first.inputs[1].shape[1] == 1 else "convolution"
