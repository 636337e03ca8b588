"""Pictures as samples: decoded, turned upright, and brought to the size that an input takes."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Final, TypeAlias

import numpy as np

from mspy.ir import Array, TensorType, Type, dims
from mspy.ir.dtypes import UINT8
from mspy.support.errors import FileError, InputError

PictureReader: TypeAlias = Callable[[Path], Array]

SUFFIXES: Final = (".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")
_FORMATS: Final = ("BMP", "JPEG", "PNG", "TIFF", "WEBP")
MODES: Final = {1: "L", 3: "RGB", 4: "RGBA"}  # By the number of channels.


def is_picture(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def load_picture(path: Path, mode: str, height: dims.Dim, width: dims.Dim, step: int = 1) -> Array:
    """uint8[height, width, channels]. An open side keeps the proportions, in whole steps."""
    from PIL import Image, ImageOps

    try:
        with Image.open(path, formats=_FORMATS) as file:
            picture = ImageOps.exif_transpose(file)
            if picture.mode.startswith("I;16"):  # `convert` would clip it to 255.
                picture = Image.fromarray((np.asarray(picture) >> 8).astype(UINT8))
            if mode != "RGBA" and picture.has_transparency_data:
                paper = Image.new("RGBA", picture.size, "white")
                picture = Image.alpha_composite(paper, picture.convert("RGBA"))
            picture = picture.convert(mode)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise FileError(
            f"cannot read the picture `{path}`: {getattr(error, 'strerror', None) or error}",
            hint=f"save it again as one of {', '.join(_FORMATS)}, or take it out of the folder",
        ) from None
    sides = list(zip((width, height), picture.size, strict=True))
    factor = next((wanted / own for wanted, own in sides if isinstance(wanted, int)), 1)
    size = [
        n if isinstance(n, int) else max(round(own * factor / step), 1) * step for n, own in sides
    ]
    return np.atleast_3d(np.asarray(picture.resize(size, Image.Resampling.BILINEAR)))


def batch_of(picture: Array, batch: dims.Dim) -> Array:
    return np.stack([picture] * (batch if isinstance(batch, int) else 1))


def bytes_reader(kind: Type | None) -> PictureReader | None:
    """For an input that takes pixels as they are: uint8, with the channels first or last."""
    if not (isinstance(kind, TensorType) and kind.dtype == UINT8 and kind.ranked):
        return None
    if kind.rank not in (3, 4) or not (kind.shape[-1] in MODES or kind.shape[-3] in MODES):
        return None
    return functools.partial(_as_bytes, kind.shape)


def _as_bytes(shape: dims.Shape, path: Path) -> Array:
    axis = -1 if shape[-1] in MODES else -3
    sides = list(shape[-3:])
    channels = sides.pop(axis)
    assert isinstance(channels, int)
    picture = np.moveaxis(load_picture(path, MODES[channels], sides[0], sides[1]), -1, axis)
    return batch_of(picture, shape[0]) if len(shape) == 4 else np.ascontiguousarray(picture)


def takes_no_pictures(path: Path) -> InputError:
    """The scale that a model wants its pixels in cannot be read off the model."""
    return InputError(
        f"`{path}` is a picture, and nothing says how its pixels become the model's numbers",
        hint="have the chip normalise them, with --insert_op_conf or with `mspy prepare --mean "
        "127.5 --std 127.5` and your model's figures. Or save normalised arrays as .npy files",
    )
