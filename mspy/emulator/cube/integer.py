"""From a product of int8 to the tables and parameters of csrc/bytes/product.h."""

import itertools
import math
from typing import Final

import numpy as np

from mspy.device import Format
from mspy.emulator.binding import Context, Launch, Operand
from mspy.emulator.cube.geometry import LANES, Product, ceil_div
from mspy.emulator.cube.product import check_staging, packed_axis
from mspy.emulator.exports import CONSTANTS, Enumeration, Struct
from mspy.emulator.plan import ALIGNMENT, round_up
from mspy.emulator.vector.elementwise import epilogue
from mspy.ir.dtypes import INT8, Array
from mspy.tbe import Kernel, Node


class _ByteOperand(Enumeration, c="ms_byte_operand", prefix="MS_BYTES_"):
    """The positions of the routine's operands."""


_PRODUCT, _BATCH, _PANEL, _SEGMENT = map(
    Struct, ("ms_byte_product", "ms_batch_dim", "ms_byte_panel", "ms_byte_segment")
)
_PLANE_K: Final = CONSTANTS["MS_PLANE_K"]
_QUAD_K: Final = CONSTANTS["MS_QUAD_K"]
_QUAD_BYTES: Final = _QUAD_K * CONSTANTS["MS_WIDEST_BYTE"]
_PACKED_BYTES: Final = 2 * CONSTANTS["MS_CHUNK_TILES"] * LANES * _PLANE_K // _QUAD_K * _QUAD_BYTES
_MOST_PIXELS: Final = 224  # Their sums share the first-level cache with a chunk of B.
_FEWEST_PIXELS: Final = 48  # Under these, packing B costs more than a larger block would.
_CACHED_BYTES: Final = 256 << 10  # Of the second-level cache, the share for staged pixels.
_GROUP: Final = 2  # Two panels of int8 results share their cache lines.
_GRAIN_CYCLES: Final = 12_000
_EPILOGUE_CYCLES: Final = 24


def _is_of_byte_tiles(product: Product) -> bool:
    """Whether both operands are int8, with k along their blocks. Others take the float routine."""
    panels, windows = product.panels, (product.y.window, product.x.window)
    return (
        product.a.dtype == product.b.dtype == INT8
        and (product.a_k[:2] == (1, _PLANE_K) or product.a.format is Format.NC1HWC0_C04)
        and product.b_k[:2] == (1, _PLANE_K)
        and product.x.result_stride == 1
        and all(len(window.phases) == 1 for window in windows)
        and bool(panels.depth.all())
        and not ((panels.a_first - panels.b_first) % _PLANE_K).any()
    )


def byte_product(kernel: Kernel, node: Node, context: Context, product: Product) -> Launch | None:
    padding = node.attr("offset_x", int, 0)
    if not _is_of_byte_tiles(product):
        if padding:
            raise node.fault("`offset_x` is emulated only for int8 in the cube's own formats")
        return None
    if not -128 <= padding <= 127:
        raise node.fault("its `offset_x` is not an int8")
    program, side_operands = epilogue(kernel, node, context, looks_ahead=True)
    product = product.with_batch_as_rows()
    y, x, panels = product.y, product.x, product.panels
    planes = ceil_div(panels.a_first % _PLANE_K + panels.depth, _PLANE_K)
    height, width = _block(product, most_planes := int(planes.max()))
    row_pixels = x.window.staged(width)
    plane_pixels = y.window.staged(height) * row_pixels | 1  # So that planes spread over the cache.
    staged_bytes = most_planes * plane_pixels * _pixel_quads(product) * _QUAD_BYTES
    check_staging(node, product, staged_bytes // 4)
    panel_table, segments = _tables(product, planes, row_pixels, plane_pixels)
    pixels = height * width
    most_outliers = _most_outliers(product, segments, pixels)
    sizes = {
        "windows_at": 8 * pixels,
        "sums_at": 4 * LANES * pixels,
        "packed_at": _PACKED_BYTES,
        "outliers_at": most_outliers * CONSTANTS["MS_OUTLIER_BYTES"],
        "staged_at": staged_bytes,
    }
    *starts, scratch = itertools.accumulate(
        round_up(n, ALIGNMENT) for n in (CONSTANTS["MS_BYTES_HEAD"], *sizes.values())
    )
    params = _PRODUCT.pack(
        y=packed_axis(y, height, row_pixels),
        x=packed_axis(x, width, 1),
        channels=int((panels.a_first + panels.depth).max()),
        pixel_quads=_pixel_quads(product),
        a_plane_stride=product.a_k.tile_stride,
        padding=padding,
        batch_rank=len(product.batch),
        result_batch_stride=product.result_batch_stride,
        columns=product.columns,
        has_bias=product.bias is not None,
        panels=len(panels.b),
        result_panel_stride=product.result_panel_stride,
        group=_GROUP,
        most_outliers=most_outliers,
        staged_plane_pixels=plane_pixels,
        **dict(zip(sizes, starts, strict=True)),
    )
    batch = b"".join(_BATCH.pack(**dim._asdict()) for dim in reversed(product.batch))
    own: dict[_ByteOperand, Operand] = {
        _ByteOperand.A: product.a,
        _ByteOperand.B: product.b,
        _ByteOperand.BIAS: product.bias or product.b,
        _ByteOperand.BATCH: np.frombuffer(batch, np.int64).copy(),
        _ByteOperand.PANELS: panel_table,
        _ByteOperand.SEGMENTS: segments,
    }
    operands = (*(own[position] for position in sorted(own)), *side_operands)
    blocks = ceil_div(y.size, height) * ceil_div(x.size, width)
    units = math.prod(dim.size for dim in product.batch) * blocks * ceil_div(len(panels.b), _GROUP)
    depth = int(panels.depth.max()) * product.b_taps.size
    grain = ceil_div(_GRAIN_CYCLES, _GROUP * (pixels + 4) * (depth // 2 + _EPILOGUE_CYCLES))
    return Launch("byte_product", params + program, operands, units, grain, scratch, product.flops)


def _block(product: Product, planes: int) -> tuple[int, int]:
    """The rows and columns of results to a block: whole rows if they fit, and all blocks alike."""
    y, x = product.y, product.x

    def shape(pixels: int) -> tuple[int, int]:
        width = ceil_div(x.size, ceil_div(x.size, pixels))
        return ceil_div(y.size, ceil_div(y.size, pixels // width)), width

    def fits(height: int, width: int) -> bool:
        staged = y.window.staged(height) * x.window.staged(width)
        return planes * staged * _pixel_quads(product) * _QUAD_BYTES <= _CACHED_BYTES

    shapes = [shape(pixels) for pixels in range(_MOST_PIXELS, _FEWEST_PIXELS, -LANES)]
    return next((each for each in shapes if fits(*each)), shapes[-1])


def _most_outliers(product: Product, segments: Array, pixels: int) -> int:
    """The room that csrc/bytes/small.c needs, or 0 for a product that it does not take."""
    panels, whole = product.panels, _PLANE_K // _QUAD_K
    dense = not panels.a_first.any() and (panels.depth == panels.depth[0]).all()
    if not dense or panels.depth[0] % _PLANE_K:
        return 0
    return pixels * whole * (2 + len(segments) // CONSTANTS["MS_QUADS_TO_AN_OUTLIER"])


def _tables(
    product: Product, planes: Array, row_pixels: int, plane_pixels: int
) -> tuple[Array, Array]:
    """The panels and the segments. Panels that sum over the same k of B share theirs."""
    panels, (rows,), (columns,) = product.panels, product.y.window.phases, product.x.window.phases
    taps = list(itertools.product(rows, columns))
    tap_pixels = np.array([row.offset * row_pixels + column.offset for row, column in taps])
    tap_starts = np.array([product.b_taps[row.position, column.position] for row, column in taps])
    ranges = list(zip(panels.b_first.tolist(), panels.depth.tolist(), strict=True))
    numbers = {key: number for number, key in enumerate(dict.fromkeys(ranges))}
    parts = []
    for first, depth in numbers:
        # Around a group's own k, its filters hold zeros.
        k = np.arange(first - first % _QUAD_K, first + depth, _QUAD_K)
        plane = k[:, None] // _PLANE_K - first // _PLANE_K
        a = (plane * plane_pixels + tap_pixels) * _pixel_quads(product)
        a += k[:, None] % _PLANE_K // _QUAD_K
        b = product.b_k.at(k)[:, None] + tap_starts
        parts.append(_segments(a.ravel(), b.ravel()))
    ends, own = np.cumsum([0, *map(len, parts)]), np.array([numbers[key] for key in ranges])
    table = _PANEL.table(
        b=panels.b,
        first_plane=panels.a_first // _PLANE_K,
        planes=planes,
        first_segment=ends[own],
        segments=np.diff(ends)[own],
    )
    return table, np.concatenate(parts)


def _segments(a: Array, b: Array) -> Array:
    """Joins quads, which are given by their places in staged A and in B."""
    order = b.argsort()
    a, b = a[order], b[order]
    follows = (np.diff(a) == 1) & (np.diff(b) == _QUAD_K)  # No quad follows one in another tile.
    starts = np.flatnonzero(np.append(True, ~follows))
    within = b[starts] % _PLANE_K
    quads = np.diff(starts, append=len(a))
    return _SEGMENT.table(
        a=a[starts], b=b[starts] - within, first_quad=within // _QUAD_K, quads=quads
    )


def _pixel_quads(product: Product) -> int:
    return int(product.a.shape[-1] // _QUAD_K)
