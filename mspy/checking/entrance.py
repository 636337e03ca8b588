"""What the compiled model does to an input before its first node: AIPP, or rounding to float16."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mspy.cann.aipp import CHANNELS, GREY, NV12, XRGB, Aipp
from mspy.cann.options import AtcOptions
from mspy.formats.pictures import MODES, PictureReader, batch_of, load_picture
from mspy.ir import Array, DType, Expr, Graph, TensorType, Type, Value, dims
from mspy.ir.dtypes import FLOAT16, FLOATS
from mspy.passes.inputs import bind_inputs
from mspy.support.errors import InputError, UsageError, did_you_mean

_BYTE = np.dtype(np.uint8)


class Entrance:
    """None of it is a node, since ATC has no name for it that a keep_dtype file could hold."""

    def __init__(self, graph: Graph, options: AtcOptions) -> None:
        self._inputs = {x.name: x for x in graph.inputs}
        self._channels_last = options.input_format == "NHWC"
        self._halved = [self._name(x, "--input_fp16_nodes") for x in options.input_fp16_nodes]
        self._aipps = {self._name(aipp.input, "AIPP"): aipp for aipp in options.aipp}
        if len(self._aipps) < len(options.aipp):
            raise UsageError(
                "two aipp_ops are for the same input", hint="give each its related_input_rank"
            )
        for name, aipp in self._aipps.items():
            if name in self._halved:
                raise UsageError(
                    f"`{name}` takes AIPP's bytes, so it cannot be in --input_fp16_nodes",
                    hint="leave it out there",
                )
            if (kind := self._inputs[name].tensor).is_static or kind.rank != 4:
                aipp.image_shape(kind.shape, self._channels_last)  # type: ignore[arg-type]

    def source(self, x: Value, shape: Sequence[int]) -> tuple[DType, Sequence[int]]:
        """What the host gives for an input of this shape."""
        if aipp := self._aipps.get(x.name):
            return _BYTE, aipp.image_shape(shape, self._channels_last)
        return x.dtype, shape

    def file_types(self, types: Mapping[str, Type | None]) -> dict[str, Type | None]:
        """Raw files hold what the compiled model takes."""
        changed = {x: self._inputs[x].tensor.with_dtype(FLOAT16) for x in self._halved}
        changed |= {name: self._image_type(name) for name in self._aipps}
        return {name: changed.get(name, kind) for name, kind in types.items()}

    @property
    def picture_readers(self) -> dict[str, PictureReader]:
        return {name: functools.partial(self._picture, name) for name in self._aipps}

    @property
    def greys(self) -> dict[str, int]:
        """For each input behind AIPP, the pixel that comes nearest to being normalised to 0."""
        return {
            name: round(np.mean(x.mean[:1] if x.input_format == GREY else x.mean[:3]))
            for name, x in self._aipps.items()
        }

    def model_shapes(self, given: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
        return {
            name: self._model_shape(name, self._image(name, x).shape)
            if name in self._aipps
            else np.shape(x)
            for name, x in given.items()
        }

    def sides(self, given: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """The model's inputs as the exact run has them, and as the chip does."""
        if not (self._aipps or self._halved):
            return given, given
        exact, on_device = dict(given), dict(given)
        for name in given.keys() & self._halved:
            on_device[name] = bind_inputs([(name, TensorType(FLOAT16, None))], [given[name]])[0][0]
        for name in given.keys() & self._aipps:
            image = self._image(name, given[name])
            shape = self._model_shape(name, image.shape)
            exact[name], on_device[name] = self._aipps[name].applied(
                image, shape, self._channels_last
            )
            if (dtype := self._inputs[name].dtype) not in FLOATS:
                exact[name], on_device[name] = (x[name].astype(dtype) for x in (exact, on_device))
        return exact, on_device

    def resized(self, x: Value, given: Any, shape: Sequence[int]) -> Any:
        """What the host gives, repeated or cut along each axis, for an input of this shape."""
        aipp, wanted = self._aipps.get(x.name), self.source(x, shape)[1]
        array = self._image(x.name, given) if aipp else np.asarray(given)
        if not aipp or aipp.input_format != NV12:
            return _repeated(array, wanted)
        batch, rows, *rest = wanted
        luma, chroma = np.split(array, [array.shape[1] * 2 // 3], axis=1)
        planes = (luma, rows * 2 // 3), (chroma, rows // 3)
        return np.concatenate([_repeated(plane, (batch, n, *rest)) for plane, n in planes], 1)

    def _picture(self, name: str, path: Path) -> Array:
        """The bytes that the board would get, in the order that AIPP's swaps undo."""
        aipp, (batch, rows, width, channels) = self._aipps[name], self._image_type(name).shape
        if aipp.input_format == NV12:
            height = rows * 2 // 3 if isinstance(rows, int) else rows
            pixels = load_picture(path, "YCbCr", height, width, step=2)
            chroma = pixels[::2, ::2, [2, 1] if aipp.rbuv_swap else [1, 2]]
            planes = pixels[..., :1], chroma.reshape(len(chroma), -1, 1)
            return batch_of(np.concatenate(planes), batch)
        assert isinstance(channels, int)
        pixels = load_picture(path, MODES[channels], rows, width)
        if aipp.rbuv_swap and aipp.input_format != GREY:
            pixels = pixels[..., [2, 1, 0, 3][:channels]]
        if aipp.ax_swap and aipp.input_format == XRGB:
            pixels = np.roll(pixels, 1, -1)
        return batch_of(pixels, batch)

    def _image(self, name: str, given: Any) -> Any:
        """With four dims. One image may lack its batch, and one of a single plane its channel."""
        image, kind = np.asarray(given), self._image_type(name)
        if image.ndim == 1 and kind.is_static and image.size == kind.size:
            return image.reshape(kind.static_shape)
        if kind.shape[3] == 1 and image.shape[-1:] != (1,):
            image = image[..., None]
        if image.ndim not in (3, 4) or image.dtype != _BYTE:
            raise InputError(
                f"through AIPP, `{name}` is {kind}, not {image.dtype}{list(np.shape(given))}",
                hint="give the image's bytes as the board would get them, not normalised",
            )
        return image if image.ndim == 4 else image[None]

    def _image_type(self, name: str) -> TensorType:
        aipp, (batch, _, *plane) = self._aipps[name], self._nchw(name)
        margins = _margins(aipp)
        height, width = (aipp.source_size[k] or plane[k] - margins[k] for k in (0, 1))
        if aipp.input_format == NV12:
            rows = height * 3 // 2 if isinstance(height, int) else dims.symbol(f"{name}_rows")
            return TensorType(_BYTE, (batch, rows, width, 1))
        return TensorType(_BYTE, (batch, height, width, CHANNELS[aipp.input_format]))

    def _model_shape(self, name: str, image: Sequence[int]) -> tuple[int, ...]:
        """The image settles the dims that the model leaves open."""
        aipp = self._aipps[name]
        plane = image[1] * 2 // 3 if aipp.input_format == NV12 else image[1], image[2]
        plane_sizes = ((aipp.crop_size[k] or plane[k]) + _margins(aipp)[k] for k in (0, 1))
        found = image[0], min(CHANNELS[aipp.input_format], 3), *plane_sizes
        pairs = zip(self._nchw(name), found, strict=True)
        n, c, h, w = (size if isinstance(dim, Expr) else dim for dim, size in pairs)
        return (n, h, w, c) if self._channels_last else (n, c, h, w)

    def _nchw(self, name: str) -> dims.Shape:
        shape = self._inputs[name].shape
        return (shape[0], shape[3], *shape[1:3]) if self._channels_last else shape

    def _name(self, given: int | str, option: str) -> str:
        names = list(self._inputs)
        name = dict[object, str](enumerate(names)).get(given, given)
        if name not in names:
            raise UsageError(
                f"{option} names the input `{given}`, which the model does not have",
                hint=f"{did_you_mean(str(given), names)}Its inputs are {', '.join(names)}",
            )
        x = self._inputs[name]
        if option != "AIPP" and x.dtype not in FLOATS:
            raise UsageError(f"{option} names `{name}`, which is {x.type}", hint="list only floats")
        return name


def _margins(aipp: Aipp) -> tuple[int, int]:
    top, bottom, left, right = aipp.padding or (0, 0, 0, 0)
    return top + bottom, left + right


def _repeated(array: Array, shape: Sequence[int]) -> Array:
    if not array.size:
        return np.zeros(shape, array.dtype)
    return array[np.ix_(*map(np.mod, map(np.arange, shape), array.shape))]
