"""Ascend chips, and the layouts that tensors have in their memory."""

from mspy.device.chips import CHIPS, DEFAULT_SOC, Chip, chip_named
from mspy.device.formats import (
    BLOCKED,
    ROW_MAJOR,
    Format,
    channel_block,
    device_shape,
    format_named,
    groups_per_pack,
    pad_rank,
)
from mspy.device.transfer import from_device, to_device

__all__ = [
    "BLOCKED",
    "CHIPS",
    "DEFAULT_SOC",
    "ROW_MAJOR",
    "Chip",
    "Format",
    "channel_block",
    "chip_named",
    "device_shape",
    "format_named",
    "from_device",
    "groups_per_pack",
    "pad_rank",
    "to_device",
]
