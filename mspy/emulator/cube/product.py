"""From a product's geometry to the tables and parameters of csrc/cube/product.h."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Final, NamedTuple, TypeAlias

import numpy as np

from mspy.device import Format
from mspy.emulator.binding import Context, Launch, Operand, binds
from mspy.emulator.cube.blocking import Blocking, choose_blocking, tuning_for
from mspy.emulator.cube.geometry import LANES, ImageAxis, Product, ceil_div
from mspy.emulator.cube.sparse import skipping_zeros
from mspy.emulator.exports import CONSTANTS, Enumeration, Struct
from mspy.emulator.plan import ALIGNMENT, round_up
from mspy.emulator.vector.elementwise import epilogue
from mspy.emulator.vector.sweep import leader_of
from mspy.ir.dtypes import FLOAT16, FLOAT32, INT8, UINT8, Array
from mspy.tbe import Kernel, Node, Tensor


class _Arithmetic(Enumeration, c="ms_arithmetic"):
    """How products are summed."""


class _BOrder(Enumeration, c="ms_b_order"):
    """How B lies, where that makes it quicker to pack."""


class _CubeType(Enumeration, c="ms_cube_type", prefix="MS_CUBE_"):
    """Named as the dtypes are."""


class _CubeOperand(Enumeration, c="ms_product_operand"):
    """The positions of the routine's operands."""


_PRODUCT, _AXIS, _BATCH_DIM, _PANEL, _SEGMENT = map(
    Struct, ("ms_product", "ms_image_axis", "ms_batch_dim", "ms_b_panel", "ms_segment")
)
# What a result or a bias may be, for each dtype of the operands.
_RESULTS: Final = {
    "float16": ("float16", "float32"),
    "bfloat16": ("bfloat16", "float32"),
    "float32": ("float32",),
    **dict.fromkeys(("int32", "int8", "uint8"), ("int32",)),
}
_ARITHMETICS: Final = {
    "float16": _Arithmetic.EXACT_PRODUCTS,
    "int32": _Arithmetic.WRAPPING,
    **dict.fromkeys(("int8", "uint8"), _Arithmetic.SMALL_INTEGERS),
}
_MOST_EXACT_DEPTH: Final = 2**24 // 255**2  # So many products of bytes sum exactly in a float32.
_MOST_BORDER: Final = 2**24  # Staged zeros.
_LINES_PER_PIXEL: Final = 16  # Room to list what is fetched ahead, besides B.
# Work is counted in multiply-adds of one vector, about a cycle each.
_GRAIN_WORK: Final = 12_000
_EPILOGUE_WORK: Final = 16


Describe: TypeAlias = Callable[[Node], Product]
Special: TypeAlias = Callable[[Kernel, Node, Context, Product], Launch | None]


class _Tables(NamedTuple):
    panels: Array
    passes: Array
    segments: Array


def binds_product(*types: str, special: Sequence[Special] = ()) -> Callable[[Describe], Describe]:
    """Register a function that describes nodes of these types as a product.

    Each of `special`, in turn, may give a launch of another routine for it.
    """

    def register(describe: Describe) -> Describe:
        @binds(*types)
        def bind(kernel: Kernel, context: Context) -> list[Launch]:
            node = leader_of(kernel)
            if not node.output().size:
                return []
            _check_operands(kernel, node, product := describe(node))
            for each in special:
                if launch := each(kernel, node, context, product):
                    return [launch]
            return [skipping_zeros(_launch(kernel, node, context, product), product, context.isa)]

        return describe

    return register


def _launch(kernel: Kernel, node: Node, context: Context, product: Product) -> Launch:
    by_pixel = product.x.result_stride != 1
    program, side_operands = epilogue(kernel, node, context, looks_ahead=by_pixel)
    product = product.with_batch_as_rows()
    panels = product.panels
    lanes_needed = panels.a_first % LANES + panels.depth
    planes = ceil_div(lanes_needed, LANES)
    lanes = min(LANES, int(lanes_needed.max()))
    shared = not panels.a_first.any() and bool((panels.depth == panels.depth[0]).all())
    tuning = tuning_for(context.isa, product, shared)
    blocking = choose_blocking(product, int(planes.max()), lanes, tuning)
    check_staging(node, product, blocking.staged_floats)
    tables = _tables(product, blocking, planes)

    longest = max(1, int(np.diff(tables.passes).max()))
    deepest = int(tables.segments["depth"].max(initial=1))
    tile_panels = min(tuning.tile_panels, blocking.group)
    arithmetic = _ARITHMETICS.get(product.a.dtype.name, _Arithmetic.FUSED)
    most_depth = tuning.packed_rows // tile_panels
    if arithmetic == _Arithmetic.SMALL_INTEGERS:
        most_depth = min(most_depth, _MOST_EXACT_DEPTH)
    chunk = ceil_div(longest, ceil_div(longest, most_depth // deepest))
    pixels = blocking.height * blocking.width
    phases = len(product.y.window.phases) * len(product.x.window.phases)
    reuses_sums = not by_pixel and chunk == longest and phases == 1
    sums_stride = LANES if by_pixel else (pixels | 1) * LANES
    sums = (tile_panels if reuses_sums else blocking.group) * (pixels | 1) * LANES
    packed = tile_panels * LANES * (chunk * deepest + LANES)
    b_lines = chunk * tile_panels * ceil_div(_tile_bytes(product), ALIGNMENT)
    most_lines = b_lines + _LINES_PER_PIXEL * pixels
    upcoming = most_lines + CONSTANTS["MS_LINE_BATCH"]
    sizes = {  # Of the parts of scratch, which follow the `held` of block.h.
        "rows_at": 16 * pixels,
        "runs_at": 16 * chunk,
        "upcoming_at": 8 * upcoming,
        "claimed_at": 8 * upcoming,
        "turned_at": 2 * packed,
        "packed_at": 4 * packed,
        "sums_at": 4 * sums,
        "staged_at": 4 * (blocking.staged_floats + LANES),
    }
    *starts, scratch = itertools.accumulate(
        round_up(n, ALIGNMENT) for n in (CONSTANTS["MS_HELD_BYTES"], *sizes.values())
    )

    a, b, bias = product.a, product.b, product.bias
    matrices = math.prod(dim.size for dim in product.batch if dim.b_stride)
    params = _PRODUCT.pack(
        arithmetic=arithmetic,
        a_type=operand_type(a, context),
        b_type=operand_type(b, context),
        bias_type=bias_type(bias),
        a_count=a.size,
        b_count=b.size,
        bias_count=product.columns if bias else 0,
        a_lane_stride=product.a_k.stride,
        a_tile=product.x.a.tile,
        a_tile_stride=product.x.a.tile_stride,
        staged_plane_stride=blocking.plane_stride,
        b_k_stride=product.b_k.stride,
        b_lane_stride=product.b_lane_stride,
        b_tile_bytes=_tile_bytes(product),
        b_order=_b_order(product, tables.segments),
        y=packed_axis(product.y, blocking.height, blocking.row_stride),
        x=packed_axis(product.x, blocking.width, blocking.pixel_stride),
        batch_rank=len(product.batch),
        result_batch_stride=product.result_batch_stride,
        columns=product.columns,
        panels=len(panels.b),
        result_panel_stride=product.result_panel_stride,
        group=blocking.group,
        tile_panels=tile_panels,
        chunk=chunk,
        sums_panel_stride=sums_stride,
        reuses_sums=reuses_sums,
        small_b=b.nbytes <= matrices * tuning.cached_b_bytes,
        most_lines=most_lines,
        **dict(zip(sizes, starts, strict=True)),
    )
    batch = b"".join(_BATCH_DIM.pack(**dim._asdict()) for dim in reversed(product.batch))
    own: dict[_CubeOperand, Operand] = {
        _CubeOperand.A: a,
        _CubeOperand.B: b,
        _CubeOperand.BIAS: bias or b,
        _CubeOperand.BATCH_DIMS: np.frombuffer(batch, np.int64).copy(),
        _CubeOperand.PLANES: product.a_k.at(
            np.arange(0, (panels.a_first + panels.depth).max(), LANES)
        ),
        _CubeOperand.PANELS: tables.panels,
        _CubeOperand.PASSES: tables.passes,
        _CubeOperand.SEGMENTS: tables.segments,
    }
    operands = (*(own[position] for position in sorted(own)), *side_operands)
    unit_work = blocking.group * ((pixels + 4) * longest * deepest + pixels * _EPILOGUE_WORK)
    grain = ceil_div(_GRAIN_WORK, unit_work)
    return Launch(
        "product", params + program, operands, blocking.units, grain, scratch, product.flops
    )


def _check_operands(kernel: Kernel, node: Node, product: Product) -> None:
    a, b, bias, result = product.a, product.b, product.bias, node.output()
    if any(tensor not in kernel.inputs for tensor in node.inputs if tensor):
        raise node.fault("nothing can be fused in front of a cube operator")
    alike = a.dtype == b.dtype or {a.dtype, b.dtype} == {INT8, UINT8}
    if not alike or result.dtype.name not in _RESULTS.get(a.dtype.name, ()):
        raise node.fault(f"the cube cannot multiply {a.dtype} by {b.dtype} to give {result.dtype}")
    if node.optional_input(3):
        raise node.fault("a weight's offsets are not emulated")
    if bias is None:
        return
    if bias.dtype.name not in _RESULTS[a.dtype.name]:
        raise node.fault(f"its bias cannot be {bias.dtype}")
    if bias.format not in (Format.ND, Format.NC1HWC0) or bias.ori_shape != (product.columns,):
        raise node.fault(f"its bias should be a row-major vector of {product.columns}")


def check_staging(node: Node, product: Product, floats: int) -> None:
    if floats > 2 * product.a.size + _MOST_BORDER:
        raise node.fault("one dilated window is far larger than the whole image")


def bias_type(bias: Tensor | None) -> int:
    return _CubeType[bias.dtype.name.upper()] if bias else 0


def operand_type(tensor: Tensor, context: Context) -> int:
    hf32 = context.hf32 and tensor.dtype == FLOAT32
    return _CubeType["HF32" if hf32 else tensor.dtype.name.upper()]


def _tile_bytes(product: Product) -> int:
    if product.b.format is Format.ND:
        return 0
    return LANES * product.b.shape[-1] * product.b.dtype.itemsize


def _b_order(product: Product, segments: Array) -> int:
    if product.b.dtype != FLOAT16 or product.b.format is Format.ND or product.b.size == 0:
        return _BOrder.ANY_ORDER
    if product.b_lane_stride == LANES and not (segments["b"] % LANES).any():
        return _BOrder.IN_TURNED_TILES
    in_panels = product.b_lane_stride == 1 and product.b.format is Format.FRACTAL_NZ
    return _BOrder.IN_PANELS if in_panels else _BOrder.ANY_ORDER


def packed_axis(axis: ImageAxis, block: int, staged_stride: int) -> bytes:
    window = axis.window
    return _AXIS.pack(
        size=axis.size,
        block=block,
        phases=len(window.phases),
        step=window.step,
        reach=window.reach,
        sample=window.sample,
        pad=window.pad,
        a_size=axis.a_size,
        a_stride=axis.a.stride,
        staged_stride=staged_stride,
        result_stride=axis.result_stride,
    )


def _tables(product: Product, blocking: Blocking, planes: Array) -> _Tables:
    """Panels that sum over the same k of B share their passes."""
    panels = product.panels
    ranges = list(zip(panels.b_first.tolist(), panels.depth.tolist(), strict=True))
    first_passes = dict.fromkeys(ranges, 0)
    phases = list(itertools.product(product.y.window.phases, product.x.window.phases))
    passes: list[Array] = []
    for first, depth in first_passes:
        first_passes[first, depth] = len(passes)
        pieces = _pieces(product, blocking, first, depth)
        for rows, columns in phases:
            taps = [
                (
                    row.offset * blocking.row_stride + column.offset * blocking.pixel_stride,
                    product.b_taps[row.position, column.position],
                    0,
                )
                for row in rows
                for column in columns
            ]
            passes.append(
                (pieces[:, None] + np.array(taps, np.int64).reshape(-1, 3)).reshape(-1, 3)
            )
    a, b, depths = np.concatenate(passes).T
    return _Tables(
        _PANEL.table(
            b=panels.b,
            first_plane=panels.a_first // LANES,
            planes=planes,
            first_pass=[first_passes[key] for key in ranges],
        ),
        np.cumsum([0, *map(len, passes)]),
        _SEGMENT.table(a=a, b=b, depth=depths),
    )


def _pieces(product: Product, blocking: Blocking, first: int, depth: int) -> Array:
    """The segments of one tap: a range of k, cut where planes end."""
    plane_starts = np.arange(first - first % LANES, first + depth, LANES)
    starts = np.maximum(plane_starts, first)
    ends = np.minimum(plane_starts + LANES, first + depth)
    staged = np.arange(len(starts)) * blocking.plane_stride + starts % LANES
    return np.column_stack([staged, product.b_k.at(starts), ends - starts])
