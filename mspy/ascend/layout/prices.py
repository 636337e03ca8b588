"""What rows and conversions cost, as the tables that selection over the whole graph minimises."""

import functools
import itertools
import math
from typing import Final, NamedTuple, TypeAlias

from mspy import kernels as k
from mspy.ascend.layout.conversions import moved_bytes, route
from mspy.ascend.layout.rows import device_rows
from mspy.ascend.views import Rearrange, stored_order
from mspy.device import Chip
from mspy.kernels.storage import DeviceType
from mspy.kernels.use import Use, remembered

Forms: TypeAlias = tuple[DeviceType, ...]  # The type that each state of a variable gives a value.
Costs: TypeAlias = tuple[float, ...]  # A table in row-major order.

# The price of a byte, where one that a kernel streams costs 1. TransData scatters 32-byte blocks
# and is never fused, while most Casts and elementwise operators are.
_TRANSDATA_PRICE: Final = 8.0
_FUSED_PRICE: Final = 0.125
# More for a TransData between two operators that could otherwise be one kernel.
_SPLIT_PRICE: Final = 1.0
# The launch of a TransData counts as this many bytes of it, so that small ones do not multiply.
_LAUNCH_BYTES: Final = 2**14


class RowChoice(NamedTuple):
    """A node's rows, as the states of its variable."""

    rows: list[Use]
    costs: Costs
    inputs: list[Forms]
    outputs: list[Forms]
    leads: bool  # Whether an elementwise kernel could fuse after it.
    follows: bool  # Whether it is one.


class Supply(NamedTuple):
    """The price of one value's conversions."""

    costs: Costs  # By the state of its source, and then by that of its hub.
    # Readers share conversions, so for several the hub is one more variable, which says which forms
    # are made. Otherwise it is the reader's.
    hub_states: int
    demands: list[Costs]  # For each of several readers: by its state, and then by the hub's.


@remembered
def row_choice(use: Use, chip: Chip) -> RowChoice:
    rows = device_rows(use, chip)
    return RowChoice(
        rows,
        tuple(map(_traffic, rows)),
        list(zip(*[row.inputs for row in rows], strict=True)),
        list(zip(*[row.outputs for row in rows], strict=True)),
        isinstance(use.op, k.ElementwiseKernel | k.CubeKernel),
        isinstance(use.op, k.ElementwiseKernel),
    )


@functools.lru_cache(maxsize=4096)
def supply(source: Forms, sinks: tuple[Forms, ...], splits: bool) -> Supply:
    """`splits` says that a TransData would come between two operators that could fuse."""
    offers: list[Forms]
    demands = {}
    if len(sinks) == 1:
        offers = [(form,) for form in sinks[0]]
    else:
        needed = dict.fromkeys(sink[0] for sink in sinks if len(set(sink)) == 1)
        optional = dict.fromkeys(form for sink in sinks for form in sink if form not in needed)
        offers = [
            (*needed, *forms)
            for count in range(len(optional) + 1)
            for forms in itertools.combinations(optional, count)
        ]
        demands = {
            sink: tuple(0 if form in made else math.inf for form in sink for made in offers)
            for sink in set(sinks)
        }
    rate = _TRANSDATA_PRICE + _SPLIT_PRICE * splits
    costs = tuple(_price(rate, form, made) for form in source for made in offers)
    return Supply(costs, len(offers), [demands[sink] for sink in sinks] if demands else [])


@functools.lru_cache(maxsize=4096)
def _price(rate: float, source: DeviceType, wanted: tuple[DeviceType, ...]) -> float:
    steps = route(source, wanted)
    transdata, casts = (moved_bytes(steps, transdata=kind) for kind in (True, False))
    launches = sum(before.format is not after.format for after, before in steps.items())
    return rate * (transdata + _LAUNCH_BYTES * launches) + _FUSED_PRICE * casts


def _traffic(row: Use) -> float:
    """The price of the bytes that the kernel itself reads and writes, padding included."""
    if isinstance(row.op, Rearrange) and (stored := stored_order(row)) and stored.is_reshape:
        return 0
    price = _FUSED_PRICE if isinstance(row.op, k.ElementwiseKernel) else 1
    return price * sum(x.nbytes for x in row.inputs + row.outputs)
