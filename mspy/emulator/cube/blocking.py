"""How a product is cut to fit the caches and to keep all threads busy. No choice here changes a
bit of the result."""

import math
from typing import Final, NamedTuple

from mspy.emulator.cube.geometry import LANES, ImageAxis, Product, ceil_div
from mspy.ir.dtypes import FLOAT16, INT32

WIDE_ISA: Final = "avx512"  # Its tiles take several panels.
MOST_STAGED_FLOATS: Final = 1024 * 1024
# Packing B costs as much as multiplying it by about 3 pixels, once for each block.
MOST_PIXELS: Final = 512
AMPLE_PIXELS: Final = 200
PIXELS_PER_USE: Final = 8
FEW_PIXELS: Final = 48
# So few pixels stream several panels of B on every set, and pack nothing that could fill a cache.
STREAMED_PIXELS: Final = 3
STREAMED_PANELS: Final = 4
STREAMED_ROWS: Final = 8192
TURNED_ROWS: Final = 512  # A B that must be turned first passes through the first cache twice.


class Tuning(NamedTuple):
    tile_panels: int  # csrc/cube/multiply.h may take fewer.
    most_group: int
    packed_rows: int  # Of 16 floats. Longer sums repay reading them from the second cache.
    cached_floats: int  # Staged A that stays in the second-level cache.
    cached_b_bytes: int  # And B that stays there beside it.
    ample_units: int
    fewest_group: int = 1


# For caches of 32 and 512 KiB, and for the 48 KiB and 1 MiB or more that come with AVX-512.
_NARROW: Final = Tuning(1, 4, 1152, 48 * 1024, 64 * 1024, 16)
_WIDE: Final = Tuning(4, 4, 1152, 96 * 1024, 256 * 1024, 8)


def tuning_for(isa: str, product: Product, shared: bool) -> Tuning:
    """Panels are `shared` if all read the same part of A."""
    if not shared:
        return _NARROW._replace(most_group=1)
    if product.a.dtype == INT32:
        return _NARROW
    tuning = _WIDE if isa == WIDE_ISA else _NARROW
    turned = product.b_lane_stride != 1
    if product.y.size * product.x.size <= STREAMED_PIXELS and product.a.dtype == FLOAT16:
        rows = TURNED_ROWS if turned else STREAMED_ROWS
        return tuning._replace(tile_panels=STREAMED_PANELS, packed_rows=rows)
    if tuning is _WIDE:
        return tuning
    if product.x.result_stride != 1:  # Each row of a group is finished by itself.
        tuning = tuning._replace(fewest_group=6, most_group=12)
    return tuning._replace(packed_rows=TURNED_ROWS) if turned else tuning


class Blocking(NamedTuple):
    height: int  # Of a block, in results.
    width: int
    group: int
    units: int
    pixel_stride: int  # Of staged A, in floats.
    row_stride: int
    plane_stride: int
    staged_floats: int


def choose_blocking(product: Product, planes: int, lanes: int, tuning: Tuning) -> Blocking:
    """`planes` and `lanes` of A are staged at a time."""
    # A widely dilated window is large already, and its neighbours then add little.
    window = _blocking(product, 1, planes, lanes, tuning).staged_floats
    pixels, most_floats = MOST_PIXELS, MOST_STAGED_FLOATS + 3 * window
    # Staged A that is used only a few times does not repay a trip through the outer cache.
    uses = len(product.panels.b) * product.b_taps.size
    ample = min(AMPLE_PIXELS, max(FEW_PIXELS, PIXELS_PER_USE * uses))
    while True:
        blocking = _blocking(product, pixels, planes, lanes, tuning)
        pixels = min(pixels, blocking.height * blocking.width)
        if pixels <= 1:
            return blocking
        if pixels > ample:
            too_large = blocking.staged_floats > tuning.cached_floats
        else:
            too_large = blocking.staged_floats > most_floats
        if not too_large and (blocking.units >= tuning.ample_units or pixels < 2 * FEW_PIXELS):
            return blocking
        pixels = pixels * 3 // 4


def _even_block(axis: ImageAxis, most: int) -> int:
    phases = len(axis.window.phases)
    rounds = ceil_div(axis.size, phases)
    return ceil_div(rounds, ceil_div(rounds, max(most // phases, 1))) * phases


def _blocking(product: Product, pixels: int, planes: int, lanes: int, tuning: Tuning) -> Blocking:
    y, x = product.y, product.x
    width = _even_block(x, pixels // len(y.window.phases))
    height = _even_block(y, pixels // width)
    rows, columns = y.window.staged(height), x.window.staged(width)
    if planes > 1 and x.window.reach == 1:
        # Each pixel's k lie together. An odd number of cache lines spreads pixels over the sets.
        pixel_stride, plane_stride = (planes | 1) * LANES, LANES
        floats = rows * columns * pixel_stride
    else:  # Neighbouring windows overlap, so each plane's pixels lie together.
        pixel_stride, plane_stride = lanes, rows * columns * lanes
        floats = planes * plane_stride
    blocks = math.prod(dim.size for dim in product.batch)
    blocks *= ceil_div(y.size, height) * ceil_div(x.size, width)
    panels = len(product.panels.b)
    tiles = max(1, blocks * panels // (tuning.ample_units * tuning.tile_panels))
    group = min(tuning.most_group, panels, max(tuning.fewest_group, tiles * tuning.tile_panels))
    units = blocks * ceil_div(panels, group)
    return Blocking(
        height, width, group, units, pixel_stride, columns * pixel_stride, plane_stride, floats
    )
