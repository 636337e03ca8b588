"""Convolutions: dense, grouped, depthwise, small-channel and transposed."""

import math
from typing import Final, NamedTuple

import numpy as np

from mspy.device import Format, groups_per_pack
from mspy.emulator.cube.geometry import (
    LANES,
    UNIT_AXIS,
    BatchDim,
    ImageAxis,
    Panels,
    Product,
    Strides,
    Tap,
    Window,
    ceil_div,
)
from mspy.emulator.cube.integer import byte_product
from mspy.emulator.cube.product import binds_product
from mspy.emulator.cube.stencil import stencil
from mspy.ir.dtypes import FLOATS, Array
from mspy.tbe import Node, Tensor

_MOST_SPACING: Final = 2**24  # Of a stride, dilation or pad, so that no offset can overflow.
_MOST_PHASES: Final = 2**16


class _Sliding(NamedTuple):
    """One spatial axis of a forward convolution."""

    taps: int
    stride: int
    dilation: int
    before: int
    after: int

    def results(self, size: int) -> int:
        room = size + self.before + self.after - (self.taps - 1) * self.dilation
        return max(0, ceil_div(room, self.stride))

    def forward(self) -> Window:
        """Pixels that no window touches are not staged."""
        sample = self.stride if self.taps == 1 else math.gcd(self.stride, self.dilation)
        taps = [Tap(i, i * self.dilation // sample) for i in range(self.taps)]
        return Window([taps], self.stride // sample, sample, self.before)

    def backward(self, size: int) -> Window:
        """Each phase of the result meets only some taps, so no inserted zero is multiplied."""
        pad = ceil_div(max(0, (self.taps - 1) * self.dilation - self.before), self.stride)
        phases: list[list[Tap]] = [[] for _ in range(max(1, min(self.stride, size)))]
        for i in range(self.taps):
            shift, phase = divmod(i * self.dilation - self.before, self.stride)
            if phase < len(phases):
                phases[phase].append(Tap(i, pad - shift))
        return Window(phases, pad=pad)


class _Filter(NamedTuple):
    """A filter's sizes, for each group, and how FRACTAL_Z packs the groups."""

    groups: int
    outputs: int
    inputs: int
    per_pack: int
    taps: Array
    input_strides: Strides
    output_strides: Strides
    pack_stride: int


@binds_product("Conv2D", special=[byte_product, stencil])
def describe_convolution(node: Node) -> Product:
    return _forward(node, node.input(1))


@binds_product("DepthwiseConv2D", special=[byte_product, stencil])
def describe_depthwise_convolution(node: Node) -> Product:
    weight = node.input(1)
    if weight.format is not Format.C1HWNCoC0 or weight.ori_shape[:-3] != (1,):
        raise node.fault("its filter should be C1HWNCoC0, with one filter for each channel")
    # That is, byte for byte, a FRACTAL_Z filter with one group for each channel.
    _, channels, height, width = weight.ori_shape
    grouped = weight._replace(
        format=Format.FRACTAL_Z,
        shape=(math.prod(weight.shape[:3]), *weight.shape[3:]),
        ori_shape=(channels, 1, height, width),
        groups=channels,
    )
    if weight.dtype not in FLOATS or node.attr("offset_a", int, 0):
        raise node.fault("only floats are emulated; Conv2D with `groups` takes integers")
    product = _forward(node._replace(attrs={**node.attrs, "groups": channels}), grouped)
    return product._replace(b=weight)


def _forward(node: Node, weight: Tensor) -> Product:
    x, y = node.input(0), node.output()
    filters, (down, across) = _geometry(node, x, weight, y)
    product = _product(x, weight, y, filters, down.forward(), across.forward(), transposed=False)
    return product._replace(bias=node.optional_input(2))


@binds_product("Conv2DBackpropInput", special=[byte_product, stencil])
def describe_transposed_convolution(node: Node) -> Product:
    weight, x, y = node.input(0), node.input(1), node.output()
    if weight.format is not Format.FRACTAL_Z or y.format is not Format.NC1HWC0:
        raise node.fault("its filter should be FRACTAL_Z, and its result NC1HWC0")
    if node.ints("input_sizes", y.ori_shape) != y.ori_shape:
        raise node.fault("`input_sizes` is not the shape of its result")
    filters, (down, across) = _geometry(node, y, weight, x, any_size=True)
    if min(down.stride, y.ori_shape[2]) * min(across.stride, y.ori_shape[3]) > _MOST_PHASES:
        raise node.fault(f"its strides multiply to more than {_MOST_PHASES}")
    windows = down.backward(y.ori_shape[2]), across.backward(y.ori_shape[3])
    return _product(x, weight, y, filters, *windows, transposed=True)


def _geometry(
    node: Node, x: Tensor, weight: Tensor, y: Tensor, *, any_size: bool = False
) -> tuple[_Filter, tuple[_Sliding, _Sliding]]:
    """Checks that convolving `x` gives `y`, in batch and channels alone if `any_size`."""
    if any(len(tensor.ori_shape) != 4 for tensor in (x, weight, y)):
        raise node.fault("its image, filter and result should have rank 4")
    if (
        x.format not in (Format.NC1HWC0, Format.NC1HWC0_C04)
        or weight.format not in (Format.FRACTAL_Z, Format.FRACTAL_Z_C04)
        or y.format is not Format.NC1HWC0
        or (x.format is Format.NC1HWC0_C04 and x.ori_shape[1] > 4)
    ):
        raise node.fault(f"the cube cannot convolve {x.format} with {weight.format} to {y.format}")
    groups = node.attr("groups", int, 1)
    outputs, inputs, height, width = weight.ori_shape
    packed = weight.groups if weight.format is Format.FRACTAL_Z else 1
    if groups != packed or groups < 1 or outputs % groups or 0 in weight.ori_shape:
        raise node.fault(f"its filter does not hold {groups} groups")
    stride, dilation = _pair(node, "stride"), _pair(node, "dilation")
    pads = node.ints("pad_list", length=4)
    if min(stride + dilation) < 1 or max(map(abs, stride + dilation + pads)) > _MOST_SPACING:
        raise node.fault("a stride, dilation or pad is out of range")
    down = _Sliding(height, stride[0], dilation[0], *pads[:2])
    across = _Sliding(width, stride[1], dilation[1], *pads[2:])
    batch, channels, rows, columns = x.ori_shape
    space = y.ori_shape[2:] if any_size else (down.results(rows), across.results(columns))
    if channels != inputs * groups or y.ori_shape != (batch, outputs, *space):
        raise node.fault(
            f"convolving {list(x.ori_shape)} with {list(weight.ori_shape)} "
            f"does not give {list(y.ori_shape)}"
        )
    return _filter(weight, groups), (down, across)


def _pair(node: Node, name: str) -> tuple[int, ...]:
    values = node.ints(name)
    if len(values) != 2 and (len(values) != 4 or values[:2] != (1, 1)):
        raise node.fault(f"`{name}` should be [1, 1, H, W]")
    return values[-2:]


def _filter(weight: Tensor, groups: int) -> _Filter:
    outputs, inputs, height, width = weight.ori_shape
    c0, row = weight.shape[-1], math.prod(weight.shape[1:])
    taps = np.arange(height * width).reshape(height, width)
    small = weight.format is Format.FRACTAL_Z_C04
    taps = Strides(4, c0 // 4, row).at(taps) if small else taps * row
    per_pack = groups_per_pack(outputs, inputs, groups, c0)
    block = height * width * row
    pack_stride = ceil_div(per_pack * inputs, c0) * block
    strides = Strides(1, c0, block), Strides(c0)
    return _Filter(groups, outputs // groups, inputs, per_pack, taps, *strides, pack_stride)


def _panels(filters: _Filter, columns: int, depth: int, column_strides: Strides) -> Panels:
    """A panel sums over the channels of the groups that it touches, `depth` for each."""
    first = np.arange(0, filters.groups * columns, LANES)
    first_group = first // columns
    end_group = np.minimum(ceil_div(first + LANES, columns), filters.groups)
    pack, place = np.divmod(first_group, filters.per_pack)
    b = pack * filters.pack_stride + column_strides.at(first % (filters.per_pack * columns))
    return Panels(b, first_group * depth, place * depth, (end_group - first_group) * depth)


def _product(
    x: Tensor,
    weight: Tensor,
    y: Tensor,
    filters: _Filter,
    down: Window,
    across: Window,
    *,
    transposed: bool,
) -> Product:
    sides = [(filters.inputs, filters.input_strides), (filters.outputs, filters.output_strides)]
    (depth, k_strides), (columns, column_strides) = sides[::-1] if transposed else sides
    panels = _panels(filters, columns, depth, column_strides)
    lane_stride = column_strides.stride
    lanewise = depth == columns == 1 and filters.groups > 1 and x.dtype in FLOATS
    if lanewise:  # Only the diagonal of each tile is read.
        panels = panels._replace(depth=np.ones_like(panels.depth))
        lane_stride += k_strides.stride

    batch, _, a_height, a_width, c0 = x.shape
    height, width = y.ori_shape[2:]
    if _is_pointwise(down) and _is_pointwise(across) and (a_height, a_width) == (height, width):
        y_axis, x_axis = UNIT_AXIS, ImageAxis(height * width, 1, height * width, Strides(c0))
    else:
        y_axis = ImageAxis(height, width, a_height, Strides(a_width * c0), down)
        x_axis = ImageAxis(width, 1, a_width, Strides(c0), across)
    windows = batch * math.prod((x if transposed else y).ori_shape[2:])
    return Product(
        a=x,
        b=weight,
        bias=None,
        columns=y.ori_shape[1],
        batch=[BatchDim(batch, math.prod(x.shape[1:]), 0)],
        y=y_axis,
        x=x_axis,
        a_k=Strides(1, max(c0, LANES), a_height * a_width * c0),
        b_k=k_strides,
        b_lane_stride=lane_stride,
        b_taps=filters.taps,
        panels=panels,
        result_batch_stride=math.prod(y.shape[1:4]),
        result_panel_stride=height * width,
        flops=2 * windows * math.prod(weight.ori_shape),
        lanewise=lanewise,
    )


def _is_pointwise(window: Window) -> bool:
    taps = [list(phase) for phase in window.phases]
    return taps == [[Tap(0, 0)]] and (window.step, window.sample, window.pad) == (1, 1, 0)
