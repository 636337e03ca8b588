"""TransData of an image with a few channels into a blocked layout (csrc/vector/interleave.c)."""

import math
from typing import Final

from mspy.device import Format
from mspy.emulator.binding import Launch
from mspy.emulator.exports import Struct
from mspy.tbe import Tensor

_INTERLEAVING: Final = Struct("ms_interleaving")
_PIXELS_WORTH_A_THREAD: Final = 4096


def is_picture(x: Tensor, y: Tensor) -> bool:
    return (
        x.format is Format.ND
        and y.format in (Format.NC1HWC0, Format.NC1HWC0_C04)
        and x.ori_shape == y.ori_shape
        and len(x.ori_shape) == 4
        and x.ori_shape[1] <= 4
        and x.dtype.itemsize == 2
        and x.size > 0
    )


def interleaving(x: Tensor, y: Tensor) -> Launch:
    images, channels, *space = x.ori_shape
    pixels = math.prod(space)
    params = _INTERLEAVING.pack(channels=channels, pixels=pixels, lanes=y.shape[-1])
    return Launch(
        "interleave", params, (x, y), images * pixels, _PIXELS_WORTH_A_THREAD, copied=y.nbytes
    )
