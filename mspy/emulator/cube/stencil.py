"""Convolutions with few weights, depthwise ones among them (csrc/cube/stencil.h)."""

import itertools
import math
from collections.abc import Sequence
from typing import Final, NamedTuple

import numpy as np

from mspy.device import Format
from mspy.emulator.binding import Context, Launch, Operand
from mspy.emulator.cube.geometry import LANES, UNIT_AXIS, ImageAxis, Product, Strides, ceil_div
from mspy.emulator.cube.product import bias_type, check_staging, operand_type, packed_axis
from mspy.emulator.exports import CONSTANTS, Struct
from mspy.emulator.plan import ALIGNMENT, round_up
from mspy.emulator.vector.elementwise import epilogue
from mspy.emulator.vector.space import VectorSpace
from mspy.ir.dtypes import FLOAT16, FLOATS, Array
from mspy.tbe import Kernel, Node

_STENCIL, _TERM = map(Struct, ("ms_stencil", "ms_term"))
_MOST_THIN_COLUMNS: Final = 4
_FEWEST_THIN_PIXELS: Final = 32  # In a row.
# `direct` is for a shallow or narrow product, over an image that repays widening all its weights.
_DIRECT_SHAPES: Final = (48, math.inf), (96, 8), (math.inf, 2)  # The most depth and panels.
_FEWEST_DIRECT_PIXELS: Final = 512
_MOST_DIRECT_WEIGHTS: Final = 2048  # Vectors.
_MOST_PICTURE_WEIGHTS: Final = 6144
# In vectors: what a unit keeps in the first-level cache, and how many results it gives.
_CACHED_ROWS: Final = 352
_CACHED_SUMS: Final = 128
_UNIT_RESULTS: Final = 1024
_BRIEF_RESULTS: Final = 400
_NARROWEST_BLOCK: Final = 56
_AMPLE_UNITS: Final = 8
_GRAIN_WORK: Final = 6000  # Multiply-adds of a vector.
_RESULT_WORK: Final = 16


class _Layout(NamedTuple):
    """What the two routines do differently. Sizes count floats."""

    routine: str
    height: int  # Of a block, in results.
    width: int
    planes: int  # Units to a block.
    terms: Sequence[
        Array
    ]  # Those of a tap, as their places in a staged row and in B, for each plane of A.
    pixel: int  # In a staged row.
    plane_stride: int  # Or that of channels.
    row: int
    sums: int
    spare: int = 0
    rows_at_once: int = 1
    held_panels: int = 1  # Of weights.
    space: VectorSpace | None = None


def stencil(kernel: Kernel, node: Node, context: Context, product: Product) -> Launch | None:
    """The launch, if this is such a convolution."""
    if product.lanewise:
        return _launch(kernel, node, context, product, _depthwise(product))
    if product.a.dtype not in FLOATS or product.b.groups != 1:
        return None
    rows = _in_rows(product, node)
    if (
        product.columns <= _MOST_THIN_COLUMNS
        and product.x.window.step == 1
        and rows.x.size >= _FEWEST_THIN_PIXELS * len(product.x.window.phases)
    ):
        return _launch(kernel, node, context, rows, _thin(rows, node))
    if _suits_direct(product):
        return _launch(kernel, node, context, product, _direct(product))
    return None


def _in_rows(product: Product, node: Node) -> Product:
    """A pointwise convolution is otherwise one row."""
    if product.y is not UNIT_AXIS:
        return product
    height, width = node.output().ori_shape[2:]
    down = ImageAxis(height, width, height, Strides(width * product.x.a.stride))
    return product._replace(y=down, x=product.x._replace(size=width, a_size=width))


def _suits_direct(product: Product) -> bool:
    depth, panels = product.a.ori_shape[1] * product.b_taps.size, len(product.panels.b)
    large = product.y.size * product.x.size >= _FEWEST_DIRECT_PIXELS
    if not large:  # The product gathers weights of this layout one by one.
        return product.b.format is Format.FRACTAL_Z_C04 and depth * panels <= _MOST_PICTURE_WEIGHTS
    return (
        any(depth <= deepest and panels <= widest for deepest, widest in _DIRECT_SHAPES)
        and depth * panels <= _MOST_DIRECT_WEIGHTS
        and product.x.size >= LANES
    )


def _even(axis: ImageAxis, most: int, multiple: int = 1) -> int:
    """The size of even blocks that hold whole multiples of the phases."""
    step = multiple * len(axis.window.phases)
    rounds = ceil_div(axis.size, step)
    return ceil_div(rounds, ceil_div(rounds, max(1, most // step))) * step


def _depthwise(product: Product) -> _Layout:
    y, x = product.y, product.x
    fitting = (_CACHED_ROWS // y.window.reach - x.window.reach) // x.window.step + 1
    width = _even(x, max(_NARROWEST_BLOCK, fitting * len(x.window.phases)))
    # Each block stages the rows that it shares with the next, so none should be much shorter.
    shortest = 3 * y.window.reach // y.window.step
    height = _even(y, max(shortest, min(_UNIT_RESULTS // width, ceil_div(y.size, 2))))
    rows = max(1, _CACHED_SUMS // width) if width >= x.size else 1
    return _Layout(
        "depthwise",
        height,
        width,
        planes=len(product.panels.b),
        terms=[np.zeros((1, 2), np.int64)],
        pixel=LANES,
        plane_stride=0,
        row=x.window.staged(width) * LANES,
        sums=rows * width * LANES,
        rows_at_once=rows,
    )


def _thin(product: Product, node: Node) -> _Layout:
    y, x, channels = product.y, product.x, product.a.ori_shape[1]
    fitting = _CACHED_ROWS * LANES // (channels * y.window.reach)
    width = _even(x, max(7 * LANES, fitting) * len(x.window.phases), LANES)
    blocks = product.batch[0].size * ceil_div(x.size, width)
    height = _even(y, max(4 * y.window.reach, min(32, y.size * blocks // _AMPLE_UNITS)))
    # An odd number of cache lines spreads the channels over the sets.
    stride = (ceil_div(x.window.staged(width), LANES) | 1) * LANES
    space = VectorSpace(((0,), (1,), (2,), (3,)), node.output().ori_shape, 3, ())
    return _Layout(
        "thin",
        height,
        width,
        planes=1,
        terms=_terms(product, Strides(stride)),
        pixel=1,
        plane_stride=stride,
        row=round_up(channels, 4) * stride,
        sums=product.columns * width,
        spare=stride * LANES,
        space=space._replace(loops=tuple(map(space.loop, range(4)))),
    )


def _direct(product: Product) -> _Layout:
    y, x, planes = product.y, product.x, product.a.shape[1]
    pixel, phases = x.a.stride, len(x.window.phases)
    fitting = _CACHED_ROWS * LANES // (planes * pixel * y.window.reach * x.window.step)
    width = _even(x, min(max(_NARROWEST_BLOCK + 8, fitting), _CACHED_SUMS) * phases)
    blocks = product.batch[0].size * ceil_div(x.size, width)
    height = _even(y, max(2 * y.window.reach, min(16, y.size * blocks // (4 * _AMPLE_UNITS))))
    # A vector may be written at the last pixel.
    stride = (ceil_div(x.window.staged(width) * pixel, LANES) + 1 | 1) * LANES
    return _Layout(
        "direct",
        height,
        width,
        planes=1,
        terms=_terms(product, Strides(1, LANES, stride)),
        pixel=pixel,
        plane_stride=stride,
        row=planes * stride,
        sums=2 * width * LANES,
        held_panels=len(product.panels.b),
    )


def _terms(product: Product, staged: Strides) -> list[Array]:
    k = np.arange(product.a.ori_shape[1])
    return np.split(np.column_stack([staged.at(k), product.b_k.at(k)]), k[LANES::LANES])


def _passes(product: Product, layout: _Layout) -> list[Array]:
    """For each pair of phases, rows of `ms_term`."""
    passes = []
    for rows, columns in itertools.product(product.y.window.phases, product.x.window.phases):
        taps = [
            (
                row.offset * layout.row,
                column.offset * layout.pixel,
                product.b_taps[row.position, column.position],
            )
            for row in rows
            for column in columns
        ]
        starts = np.array(taps, np.int64).reshape(-1, 1, 3)
        terms = (starts + np.insert(plane, 0, 0, axis=1) for plane in layout.terms)
        passes.append(np.concatenate([plane.reshape(-1, 3) for plane in terms]))
    return passes


def _launch(
    kernel: Kernel, node: Node, context: Context, product: Product, layout: _Layout
) -> Launch:
    a, b, bias, y, x = product.a, product.b, product.bias, product.y, product.x
    check_staging(node, product, y.window.reach * layout.row)
    program, side_operands = epilogue(kernel, node, context, looks_ahead=False, space=layout.space)
    passes = _passes(product, layout)
    rows, columns, places = np.concatenate(passes).T
    weights: Operand = b
    b_count, lane_stride = b.size, product.b_lane_stride
    panel_stride, run = int(product.panels.b[:2][-1]), 1
    if len(places) and (known := context.constant(b)) is not None:
        # The lanes lie far apart in the filter, and gathering them would take much of a run.
        lanes = product.panels.b[:, None, None] + places[:, None] + np.arange(LANES) * lane_stride
        weights = known.reshape(-1).take(lanes, mode="clip").view(np.uint8)
        b_count, lane_stride, panel_stride = lanes.size, 1, LANES * len(places)
        places, run = LANES * np.arange(len(places)), len(places)
    sizes = {  # Of the parts of scratch.
        "lines_at": 3 * 8 * (CONSTANTS["MS_STENCIL_LINES"] + CONSTANTS["MS_LINE_BATCH"]),
        "offsets_at": 8 * len(places),
        "weights_at": 4 * LANES * (1 + len(places)) * layout.held_panels,
        "sums_at": 4 * layout.sums,
        "spare_at": 4 * layout.spare,
        "staged_at": 4 * y.window.reach * layout.row,
    }
    *starts, scratch = itertools.accumulate(round_up(n, ALIGNMENT) for n in (0, *sizes.values()))
    # What to fetch meanwhile: the next plane if this one is soon done, else a later row or block.
    if layout.planes > 1 and layout.height * layout.width <= _BRIEF_RESULTS:
        a_ahead, ahead = product.a_k.tile_stride, y.size * x.size
    elif y is UNIT_AXIS:
        a_ahead, ahead = layout.width * x.a.stride, layout.width
    else:
        a_ahead, ahead = 2 * y.a.stride * y.window.sample * y.window.step, x.size
    stored = [(each.format, each.dtype, each.shape) for each in kernel.outputs]
    ((images, image_stride, _),) = product.batch
    params = _STENCIL.pack(
        a_type=operand_type(a, context),
        b_type=operand_type(b, context),
        bias_type=bias_type(bias),
        a_count=a.size,
        b_count=b_count,
        bias_count=product.columns if bias else 0,
        a_image_stride=image_stride,
        a_plane_stride=product.a_k.tile_stride,
        b_panel_stride=panel_stride,
        b_lane_stride=lane_stride,
        a_ahead=a_ahead,
        terms=len(places),
        b_run=run,
        pixel=LANES if layout.routine == "thin" else layout.pixel,
        channels=a.ori_shape[1],
        columns=product.columns,
        y=packed_axis(y, layout.height, layout.row),
        x=packed_axis(x, layout.width, layout.plane_stride),
        lies_as_sums=stored == [(Format.NC1HWC0, FLOAT16, node.output().shape)],
        ahead=ahead,
        rows_at_once=layout.rows_at_once,
        **dict(zip(sizes, starts, strict=True)),
    )
    tables = np.cumsum([0, *map(len, passes)]), _TERM.table(row=rows, column=columns, b=places)
    blocks = images * ceil_div(y.size, layout.height) * ceil_div(x.size, layout.width)
    vectors = (
        layout.height
        * layout.width
        * (1 / LANES if layout.routine == "thin" else layout.held_panels)
    )
    return Launch(
        layout.routine,
        params + program,
        (a, weights, bias or a, *tables, *side_operands),
        blocks * layout.planes,
        math.ceil(_GRAIN_WORK / (vectors * (max(map(len, passes)) + _RESULT_WORK))),
        scratch,
        product.flops,
    )
