"""Products that may skip the zeros of A (csrc/cube/sparse.h). No choice here changes a bit."""

import itertools
import math
from typing import Final, NamedTuple

import numpy as np

from mspy.device import Format
from mspy.emulator.binding import Launch
from mspy.emulator.cube.geometry import LANES, ImageAxis, Product, ceil_div
from mspy.emulator.exports import CONSTANTS, Struct
from mspy.emulator.plan import ALIGNMENT, round_up
from mspy.ir.dtypes import FLOAT16

_SPARSE: Final = Struct("ms_sparse")
_FEWEST_PIXELS: Final = 16  # Under fewer, packing B is most of the work.
_FEWEST_FLOPS: Final = 2**21
_MOST_PIXELS: Final = 256
_AMPLE_PIXELS: Final = 90
_MOST_TERMS: Final = 2**19
_MOST_STAGED_PIXELS: Final = 2**12
_MOST_UNITS: Final = 2**31  # Two counts of units are multiplied.


class _Tuning(NamedTuple):
    strip: int  # STRIP of csrc/cube/sparse.c.
    chunk: int  # Segments of a strip that stay in the first-level cache.
    # In multiply-adds of a vector by the dense routine:
    term_cost: float  # One here, which loads its row of B.
    listing_cost: float  # Listing one k.


_TUNINGS: Final = {"avx2": _Tuning(4, 6, 1.25, 0.6), "avx512": _Tuning(8, 4, 1.8, 0.6)}
_OTHER_TUNING: Final = _Tuning(4, 6, 1.8, 1.0)


def skipping_zeros(dense: Launch, product: Product, isa: str) -> Launch:
    """The launch of `product`, made to skip zeros on the inputs that have enough of them."""
    product = product.with_batch_as_rows()
    if not _suits(product):
        return dense
    tuning, y, x = _TUNINGS.get(isa, _OTHER_TUNING), product.y, product.x
    panels, planes = len(product.panels.b), ceil_div(int(product.panels.depth[0]), LANES)
    strips, taps = ceil_div(panels, tuning.strip), product.b_taps.size
    segments = planes * taps
    height, width = _block(product, segments)
    pixels, staged_width = height * width, x.window.staged(width)
    staged_pixels = y.window.staged(height) * staged_width
    images = math.prod(dim.size for dim in product.batch)
    units = images * ceil_div(y.size, height) * ceil_div(x.size, width) * strips
    if (
        pixels < _FEWEST_PIXELS
        or staged_pixels > _MOST_STAGED_PIXELS
        or max(units, dense.units) > _MOST_UNITS
    ):
        return dense

    chunks = ceil_div(segments, tuning.chunk)
    chunk = ceil_div(segments, chunks)
    in_place = _is_read_once(y) and _is_read_once(x)
    staged_planes = 0 if in_place else ceil_div(chunk - 1, taps) + 1
    sizes = {  # Of the parts of scratch.
        "lines_at": 8 * (CONSTANTS["MS_MOST_SPARSE_LINES"] + CONSTANTS["MS_LINE_BATCH"]),
        "packed_at": 4 * chunk * LANES * tuning.strip * LANES,
        "sums_at": 4 * tuning.strip * (pixels | 1) * LANES,
        "ends_at": 8 * (chunks * pixels + 1),
        "staged_at": 4 * staged_planes * staged_pixels * LANES,
        "counts_at": staged_planes * staged_pixels,
        "terms_at": 4 * (segments * pixels + 1) * LANES,
    }
    state = CONSTANTS["MS_SPARSE_STATE_BYTES"]
    *starts, scratch = itertools.accumulate(
        round_up(n, ALIGNMENT) for n in (state, *sizes.values())
    )
    (rows,), (columns,) = y.window.phases, x.window.phases
    offsets = [row.offset * staged_width + column.offset for row in rows for column in columns]
    dense_at = round_up(_SPARSE.nbytes + 8 * taps, ALIGNMENT)
    listing = tuning.listing_cost * (1 if in_place else 0.5)
    density = (panels - listing) / (tuning.term_cost * strips * tuning.strip)
    head = _SPARSE.pack(
        units=max(units, dense.units),
        dense_units=dense.units,
        sparse_units=units,
        most_nonzeros=int(density * CONSTANTS["MS_SAMPLED_VALUES"]),
        height=height,
        width=width,
        chunk=chunk,
        segments=segments,
        taps=taps,
        staged_planes=staged_planes,
        staged_width=staged_width,
        staged_pixels=staged_pixels,
        offsets=_SPARSE.nbytes,
        dense=dense_at,
        **dict(zip(sizes, starts, strict=True)),
    )
    return dense._replace(
        routine="sparse_product",
        params=(head + np.array(offsets, np.int64).tobytes()).ljust(dense_at) + dense.params,
        units=max(units, dense.units),
        scratch=max(scratch, state + dense.scratch),
    )


def _suits(product: Product) -> bool:
    """Whether it is a large product of whole float16 tiles, by one B that all panels span."""
    a, b, panels = product.a, product.b, product.panels
    return (
        a.dtype == b.dtype == FLOAT16
        and product.flops >= _FEWEST_FLOPS
        and len(panels.b) > 2
        and a.format in (Format.NC1HWC0, Format.FRACTAL_NZ)
        and b.format in (Format.FRACTAL_Z, Format.FRACTAL_NZ)
        and b.groups == product.a_k.stride == product.x.result_stride == 1
        and len(product.y.window.phases) == len(product.x.window.phases) == 1
        and len(product.y.window.phases[0]) * len(product.x.window.phases[0]) == product.b_taps.size
        and not any(dim.b_stride for dim in product.batch)
    )


def _block(product: Product, segments: int) -> tuple[int, int]:
    """Two threads that share a block both list it, so an image that can spare them has two."""
    y, x = product.y, product.x
    most = max(1, min(_MOST_PIXELS, _MOST_TERMS // (segments * LANES)))
    if y.size * x.size >= 2 * _AMPLE_PIXELS:
        most = min(most, ceil_div(y.size * x.size, 2))
    # Squarer blocks stage less of a border.
    width = _even(x.size, most if y.window.reach == 1 else min(most, 64))
    return _even(y.size, most // width), width


def _even(size: int, most: int) -> int:
    return ceil_div(size, ceil_div(size, most))


def _is_read_once(axis: ImageAxis) -> bool:
    """Whether each result reads one pixel, which is not in the border."""
    window = axis.window
    inside = window.pad <= 0 and (axis.size - 1) * window.sample - window.pad < axis.a_size
    return window.reach == window.step == 1 and inside
