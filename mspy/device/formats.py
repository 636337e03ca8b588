"""Memory formats, and the shape that a tensor has in each."""

import enum
import math
from collections.abc import Sequence
from typing import Final, TypeAlias

from numpy.typing import DTypeLike

from mspy.ir.dtypes import as_dtype
from mspy.support.errors import UnsupportedError, UsageError, did_you_mean

Shape: TypeAlias = tuple[int, ...]

UNKNOWN: Final = -1  # A dim that is not known yet. So is every device dim computed from it.
TILE: Final = 16  # Rows of a fractal, whatever the dtype.


class Format(enum.StrEnum):
    ND = "ND"  # Row-major, at any rank.
    NCHW = "NCHW"
    NHWC = "NHWC"
    HWCN = "HWCN"
    NCDHW = "NCDHW"
    NDHWC = "NDHWC"
    DHWCN = "DHWCN"
    DHWNC = "DHWNC"
    NC1HWC0 = "NC1HWC0"
    NC1HWC0_C04 = "NC1HWC0_C04"
    NDC1HWC0 = "NDC1HWC0"
    FRACTAL_Z = "FRACTAL_Z"
    FRACTAL_Z_C04 = "FRACTAL_Z_C04"
    FRACTAL_Z_3D = "FRACTAL_Z_3D"
    FRACTAL_NZ = "FRACTAL_NZ"
    C1HWNCoC0 = "C1HWNCoC0"
    NCHWc = "NCHWc"
    FRACTAL_ZN_LSTM = "FRACTAL_ZN_LSTM"
    FRACTAL_ZN_RNN = "FRACTAL_ZN_RNN"
    ND_RNN_BIAS = "ND_RNN_BIAS"


ROW_MAJOR: Final = frozenset({Format.ND, Format.NCHW, Format.NCDHW})
PERMUTED: Final = frozenset({Format.NHWC, Format.HWCN, Format.NDHWC, Format.DHWCN, Format.DHWNC})
BLOCKED: Final = frozenset(Format) - ROW_MAJOR - PERMUTED
THREE_D: Final = frozenset(
    {Format.NCDHW, Format.NDHWC, Format.DHWCN, Format.DHWNC, Format.NDC1HWC0, Format.FRACTAL_Z_3D}
)
# Kernel JSON can name these, but where their elements go is not on record.
RECURRENT: Final = frozenset({Format.FRACTAL_ZN_LSTM, Format.FRACTAL_ZN_RNN, Format.ND_RNN_BIAS})

_NAMES: Final = {str(name): name for name in Format} | {
    "DefaultFormat": Format.ND,
    "Default": Format.ND,
    "5HD": Format.NC1HWC0,
    "FracZ": Format.FRACTAL_Z,
    "FZ": Format.FRACTAL_Z,
    "NZ": Format.FRACTAL_NZ,
}
_NARROW_C0: Final = {"int8": 32, "uint8": 32, "int4": 64, "uint4": 64}


def format_named(name: str) -> Format:
    """The format with this name or alias."""
    if isinstance(name, str) and name in _NAMES:
        return _NAMES[name]
    raise UsageError(
        f"`{name}` is not a format",
        hint=f"{did_you_mean(str(name).upper(), _NAMES)}The formats are {', '.join(Format)}",
    )


def channel_block(dtype: DTypeLike) -> int:
    """C0: how many channels of this dtype make one block."""
    return _NARROW_C0.get(as_dtype(dtype).type.__name__, 16)


def logical_axes(format: str) -> str:
    """The axes of the host tensor that a format rearranges."""
    return "NCDHW" if format in THREE_D else "NCHW"


def pad_rank(shape: Sequence[int], axes: str = "NCHW", reshape_type: str = "") -> Shape:
    """Give a shape one dim per axis, by adding ones.

    A `reshape_type` with one letter per dim says which axis each becomes. Otherwise the dims
    start at C.
    """
    if len(shape) > len(axes):
        raise UsageError(
            f"the shape {list(shape)} has more dims than {axes} has axes",
            hint="reshape the tensor, or use ND or FRACTAL_NZ, which take any rank",
        )
    if len(shape) == len(axes):
        return tuple(shape)
    named = reshape_type if len(reshape_type) == len(shape) else axes[1 : len(shape) + 1]
    if len(set(named) & set(axes)) != len(shape):
        raise UsageError(
            f"the reshape_type `{reshape_type}` does not name distinct axes of {axes}",
            hint="give one letter per dim, such as `NC`",
        )
    sizes = dict(zip(named, shape, strict=True))
    return tuple(sizes.get(axis, 1) for axis in axes)


def groups_per_pack(filters: int, channels: int, groups: int, c0: int = 16) -> int:
    """How many groups FRACTAL_Z packs into one block-diagonal matrix.

    `filters` counts the output channels of all groups, and `channels` the input channels of one.
    """
    if groups < 1 or filters % groups:
        raise UsageError(
            f"{filters} output channels cannot be split into {groups} groups",
            hint="`groups` must divide the weight's first dim",
        )
    to_fill_c0 = c0 // math.gcd(channels, c0)
    to_fill_tile = TILE // math.gcd(filters // groups, TILE)
    return min(groups, math.lcm(to_fill_c0, to_fill_tile))


def device_shape(
    shape: Sequence[int],
    format: str,
    dtype: DTypeLike = "float16",
    groups: int = 1,
    reshape_type: str = "",
    *,
    c0: int | None = None,
) -> Shape:
    """The shape in `format` of a host tensor.

    `groups` matters to FRACTAL_Z alone. `c0` overrides the dtype's channel block, and is the
    block of NCHWc.
    """
    format = format_named(format)
    if format in ROW_MAJOR:
        return tuple(shape)
    if format in RECURRENT:
        raise UnsupportedError(f"mspy cannot lay out data in {format}", hint="use FRACTAL_NZ")
    if c0 is None:
        c0 = channel_block(dtype)
    elif c0 < 1:
        raise UsageError(f"a block cannot hold {c0} channels", hint="give a positive `c0`")
    if format is Format.FRACTAL_NZ:
        return _nz_shape(shape, c0)
    axes = logical_axes(format)
    padded = pad_rank(shape, axes, reshape_type)
    if format in PERMUTED:
        return tuple(padded[axes.index(axis)] for axis in format)
    n, c, *space = padded
    c1 = blocks(c, c0)
    match format:
        case Format.NC1HWC0:
            return (n, c1, *space, c0)
        case Format.NDC1HWC0:
            return (n, space[0], c1, *space[1:], c0)
        case Format.NC1HWC0_C04:
            return (n, blocks(c, 4), *space, 4)
        case Format.C1HWNCoC0:
            return (c1, *space, n, c0, c0)
        case Format.NCHWc:
            if c != UNKNOWN and c % c0:
                raise UsageError(
                    f"NCHWc has no padding, and its block of {c0} does not divide {c} channels",
                    hint="give a `c0` that does, or use NC1HWC0",
                )
            return (n, c1, *space, c0)
        case Format.FRACTAL_Z if groups != 1:
            return _grouped_shape(n, c, product(*space), groups, c0)
        case Format.FRACTAL_Z_C04:
            if c > 4 or c0 not in (TILE, 2 * TILE):
                raise UnsupportedError(
                    "FRACTAL_Z_C04 holds at most 4 channels, of a dtype whose C0 is 16 or 32; "
                    f"this weight has {c}, and a C0 of {c0}",
                    hint="use FRACTAL_Z",
                )
            return (blocks(product(4, *space), c0), blocks(n, TILE), TILE, c0)
        case _:
            return (product(c1, *space), blocks(n, TILE), TILE, c0)


def blocks(size: int, block: int) -> int:
    """How many blocks cover `size`."""
    return UNKNOWN if size == UNKNOWN else -(-size // block)


def product(*sizes: int) -> int:
    return UNKNOWN if UNKNOWN in sizes else math.prod(sizes)


def _nz_shape(shape: Sequence[int], c0: int) -> Shape:
    if len(shape) >= 2:
        return (*shape[:-2], blocks(shape[-1], c0), blocks(shape[-2], TILE), TILE, c0)
    length = shape[0] if shape else 1
    if length in (1, UNKNOWN) or length % c0 == 0:
        return (length,)
    return _nz_shape((1, length), c0)


def _grouped_shape(n: int, c: int, window: int, groups: int, c0: int) -> Shape:
    if UNKNOWN in (n, c):
        return (UNKNOWN, UNKNOWN, TILE, c0)
    packed = groups_per_pack(n, c, groups, c0)
    rows = product(blocks(groups, packed), blocks(packed * c, c0), window)
    return (rows, blocks(packed * n // groups, TILE), TILE, c0)
