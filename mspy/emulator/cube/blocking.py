"""How a product is cut to fit the caches and to keep all threads busy. No choice here changes a
bit of the result."""

import math
from typing import Final, NamedTuple

from mspy.emulator.cube.geometry import LANES, Axis, Product, ceil_div

PACKED_DEPTH: Final = 256  # The k of a packed panel: 16 KiB, half of a first-level cache.
CACHED_FLOATS: Final = 48 * 1024  # Staged A that stays in a 512 KiB second-level cache.
MOST_STAGED_FLOATS: Final = 1024 * 1024
# Packing B costs as much as multiplying it by about 3 pixels, once for each block.
MOST_PIXELS: Final = 512
AMPLE_PIXELS: Final = 200
PIXELS_PER_USE: Final = 8
FEW_PIXELS: Final = 48
AMPLE_UNITS: Final = 16
MOST_GROUP: Final = 4


class Blocking(NamedTuple):
    height: int  # Of a block, in results.
    width: int
    group: int
    units: int
    pixel_stride: int  # Of staged A, in floats.
    row_stride: int
    plane_stride: int
    staged_floats: int


def choose_blocking(product: Product, planes: int, lanes: int, shared: bool) -> Blocking:
    """`planes` and `lanes` of A are staged at a time. Panels are `shared` if all read the same."""
    # A widely dilated window is large already, and its neighbours then add little.
    window = _blocking(product, 1, planes, lanes, shared).staged_floats
    pixels, most_floats = MOST_PIXELS, MOST_STAGED_FLOATS + 3 * window
    # Staged A that is used only a few times does not repay a trip through the outer cache.
    uses = len(product.panels.b) * product.b_taps.size
    ample = min(AMPLE_PIXELS, max(FEW_PIXELS, PIXELS_PER_USE * uses))
    while True:
        blocking = _blocking(product, pixels, planes, lanes, shared)
        pixels = min(pixels, blocking.height * blocking.width)
        if pixels <= 1:
            return blocking
        if pixels > ample:
            too_large = blocking.staged_floats > CACHED_FLOATS
        else:
            too_large = blocking.staged_floats > most_floats
        if not too_large and (blocking.units >= AMPLE_UNITS or pixels < 2 * FEW_PIXELS):
            return blocking
        pixels = pixels * 3 // 4


def _even_block(axis: Axis, most: int) -> int:
    phases = len(axis.window.phases)
    rounds = ceil_div(axis.size, phases)
    return ceil_div(rounds, ceil_div(rounds, max(most // phases, 1))) * phases


def _blocking(product: Product, pixels: int, planes: int, lanes: int, shared: bool) -> Blocking:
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
    group = max(1, min(MOST_GROUP, panels, blocks * panels // AMPLE_UNITS)) if shared else 1
    units = blocks * ceil_div(panels, group)
    return Blocking(
        height, width, group, units, pixel_stride, columns * pixel_stride, plane_stride, floats
    )
