"""Moving arrays between host and device layouts.

Each layout is stated once, as pairs of equally shaped views into the host and the device array.
Copying along the pairs goes to the device, and copying against them comes back.
"""

import math
from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from mspy.device.formats import (
    BLOCKED,
    PERMUTED,
    ROW_MAJOR,
    Format,
    Shape,
    blocks,
    device_shape,
    format_named,
    groups_per_pack,
    logical_axes,
    pad_rank,
)
from mspy.ir.dtypes import Array, DType, as_dtype
from mspy.loops import cast
from mspy.support.errors import InputError, UsageError
from mspy.support.limits import require_memory

Pairs: TypeAlias = Iterator[tuple[Array, Array]]


def to_device(
    array: ArrayLike,
    format: str,
    groups: int = 1,
    *,
    dtype: DTypeLike | None = None,
    saturate: bool = False,
    host_format: str = "ND",
    reshape_type: str = "",
    c0: int | None = None,
    out: Array | None = None,
) -> Array:
    """A new dense array in the device's `format`, padded with zeros.

    With `dtype`, values are converted in the same pass, rounding to nearest even; `saturate`
    turns infinite results into the largest finite ones and NaN into 0. `out` is a contiguous
    array of the result's size to write into, and gives the dtype if none is named.
    """
    format = format_named(format)
    host = _in_logical_order(np.asarray(array), host_format, format)
    target = _result_dtype(host, dtype, out)
    shape = device_shape(host.shape, format, target, groups, reshape_type, c0=c0)
    device = _result(shape, target, out, zeroed=math.prod(shape) != host.size)
    for host_part, device_part in _pairs(host, device, format, groups, reshape_type):
        cast(host_part, target, saturate=saturate, out=device_part)
    return device


def from_device(
    array: ArrayLike,
    format: str,
    shape: Sequence[int],
    groups: int = 1,
    *,
    dtype: DTypeLike | None = None,
    saturate: bool = False,
    host_format: str = "ND",
    reshape_type: str = "",
    c0: int | None = None,
    out: Array | None = None,
) -> Array:
    """The host array of this `shape`, without the padding. `array` may be flat."""
    format, device = format_named(format), np.asarray(array)
    if any(size < 0 for size in shape):
        raise UsageError(f"the shape {list(shape)} has a negative dim", hint="give every size")
    result = _result(tuple(shape), _result_dtype(device, dtype, out), out, zeroed=False)
    host = _in_logical_order(result, host_format, format)
    expected = device_shape(host.shape, format, device.dtype, groups, reshape_type, c0=c0)
    if device.shape not in (expected, (math.prod(expected),)):
        raise InputError(
            f"{device.dtype}{list(shape)} is {list(expected)} in {format}, "
            f"but the array is {list(device.shape)}",
            hint="give the shape, groups and reshape_type with which it went to the device",
        )
    device = np.ascontiguousarray(device).reshape(expected)
    for host_part, device_part in _pairs(host, device, format, groups, reshape_type):
        cast(device_part, result.dtype, saturate=saturate, out=host_part)
    return result


def _in_logical_order(host: Array, host_format: str, format: Format) -> Array:
    order = format_named(host_format)
    if order in BLOCKED:
        raise UsageError(f"{order} is not a host format", hint="convert it with from_device first")
    if order in ROW_MAJOR or format is Format.FRACTAL_NZ:  # NZ tiles the axes as they are stored.
        return host
    if host.ndim != len(order):
        raise UsageError(
            f"the shape {list(host.shape)} cannot be {order}", hint=f"give {len(order)} dims"
        )
    return host.transpose([order.index(axis) for axis in logical_axes(order)])


def _result_dtype(source: Array, dtype: DTypeLike | None, out: Array | None) -> DType:
    if dtype is not None:
        return as_dtype(dtype)
    return source.dtype.newbyteorder("=") if out is None else out.dtype


def _result(shape: Shape, dtype: DType, out: Array | None, zeroed: bool) -> Array:
    size = math.prod(shape)
    if out is None:
        require_memory(size * dtype.itemsize, f"an array of shape {list(shape)}")
        return np.zeros(shape, dtype) if zeroed else np.empty(shape, dtype)
    if out.dtype != dtype or out.size != size or not out.flags.carray:
        raise UsageError(
            f"`out` is {out.dtype}{list(out.shape)}, and the result is {dtype}{list(shape)}",
            hint="give a writable, aligned, contiguous array of that dtype and size",
        )
    if zeroed:
        out.reshape(-1).view(np.uint8).fill(0)
    return out.reshape(shape)


def _pairs(host: Array, device: Array, format: Format, groups: int, reshape_type: str) -> Pairs:
    if host.size == 0:
        return
    if format in ROW_MAJOR or (format is Format.FRACTAL_NZ and device.ndim == 1):
        yield host.reshape(device.shape), device
    elif format is Format.FRACTAL_NZ:
        host = np.atleast_2d(host)
        columns = device.reshape(*device.shape[:-3], -1, device.shape[-1])
        yield from _split(host, columns[..., : host.shape[-2], :].swapaxes(-3, -2), host.ndim - 1)
    else:
        axes = logical_axes(format)
        host = host.reshape(pad_rank(host.shape, axes, reshape_type))
        if format in PERMUTED:
            yield host.transpose([axes.index(axis) for axis in format]), device
        elif format is Format.FRACTAL_Z and groups != 1:
            yield from _grouped_pairs(host, device, groups)
        elif format is Format.FRACTAL_Z_C04:
            n, c = host.shape[:2]
            pixels = device.reshape(len(device), -1, device.shape[-1] // 4, 4)[:, :n, :, :c]
            yield from _split(host.reshape(n, c, -1), pixels.transpose(1, 3, 0, 2), 2)
        else:
            yield from _split(host, _by_channel_block(device, format, host.shape), 1)


def _by_channel_block(device: Array, format: Format, host_shape: Shape) -> Array:
    """The device array seen as [N, C1, C0, H, W], or [N, C1, C0, D, H, W]."""
    n, c, *space = host_shape
    c0 = device.shape[-1]
    match format:
        case Format.NDC1HWC0:
            return device.transpose(0, 2, 5, 1, 3, 4)
        case Format.FRACTAL_Z:
            rows = device.reshape(blocks(c, c0), *space, -1, c0)[..., :n, :]
            return rows.transpose(3, 0, 4, 1, 2)
        case Format.FRACTAL_Z_3D:
            rows = device.reshape(space[0], blocks(c, c0), *space[1:], -1, c0)[..., :n, :]
            return rows.transpose(4, 1, 5, 0, 2, 3)
        case Format.C1HWNCoC0:
            diagonals = device.reshape(*device.shape[:4], c0 * c0)[..., :: c0 + 1]
            return diagonals.transpose(3, 0, 4, 1, 2)
        case _:
            return device.transpose(0, 1, 4, 2, 3)


def _grouped_pairs(host: Array, device: Array, groups: int) -> Pairs:
    """One set of views for each place on a pack's diagonal, spanning all the packs."""
    n, c, h, w = host.shape
    c0, filters = device.shape[-1], n // groups
    packed = groups_per_pack(n, c, groups, c0)
    packs = device.reshape(blocks(groups, packed), blocks(packed * c, c0), h, w, -1, c0)
    packs = packs.transpose(0, 4, 1, 5, 2, 3)
    by_group = host.reshape(groups, filters, c, h, w)
    for place in range(packed):
        members = by_group[place::packed]
        rows = packs[: len(members), place * filters : (place + 1) * filters]
        yield from _split(members, rows, 2, offset=place * c)


def _split(host: Array, device: Array, axis: int, offset: int = 0) -> Pairs:
    """Pair a host axis with the device's (block, lane) axes, starting `offset` lanes in.

    That takes at most three pairs: a partial block, the whole blocks, and another partial one.
    """
    before, width = (slice(None),) * axis, device.shape[axis + 1]
    done = 0
    while left := host.shape[axis] - done:
        block, lane = divmod(offset + done, width)
        lanes = min(width - lane, left)
        count = left // width if lanes == width else 1
        part = host[(*before, slice(done, done + count * lanes))]
        yield (
            part.reshape(*host.shape[:axis], count, lanes, *host.shape[axis + 1 :]),
            device[(*before, slice(block, block + count), slice(lane, lane + lanes))],
        )
        done += count * lanes
