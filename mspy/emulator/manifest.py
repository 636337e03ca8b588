"""What program.json tells the emulator: where data lies, and which kernel runs on what."""

import math
import types
import typing
from typing import Any, Literal, NamedTuple

from mspy.ir.dtypes import DType, dtype_named
from mspy.support.errors import FileError
from mspy.support.limits import MAX_ELEMENTS, MAX_RANK
from mspy.tbe import TensorFacts

Space = Literal["arena", "weights", "input", "output"]
# "saturate_half" clamps float16 alone, as the 910B does when told to saturate.
Overflow = Literal["saturate", "saturate_half", "ieee"]


class Port(NamedTuple):
    """A dense row-major array that enters or leaves a program or a host step."""

    name: str
    dtype: str
    shape: tuple[int, ...]

    @property
    def element(self) -> DType:
        return dtype_named(self.dtype)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.element.itemsize


class Buffer(NamedTuple):
    """Untyped bytes. Steps give them a type, so a free reshape is the same buffer used again."""

    name: str
    space: Space
    offset: int
    nbytes: int
    region: int = 0  # Which of the weights, inputs or outputs.


class KernelFacts(NamedTuple):
    """What a kernel's JSON cannot say, in the form that `read_kernel` takes."""

    tensors: dict[str, TensorFacts]
    outputs: tuple[str, ...] | None = None
    hf32: bool = False


class KernelStep(NamedTuple):
    name: str
    kernel: str  # A key of `Manifest.kernels`.
    inputs: tuple[int, ...]  # Positions in `Manifest.buffers`, in the order of `Kernel.inputs`.
    outputs: tuple[int, ...]
    nodes: tuple[str, ...] = ()  # The model's name for each of the kernel's compute nodes.


class HostStep(NamedTuple):
    """An AI CPU kernel or a collective: the caller's function computes it."""

    name: str
    key: str  # For that function to know it by.
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    input_ports: tuple[Port, ...]
    output_ports: tuple[Port, ...]


Step = KernelStep | HostStep


class Manifest(NamedTuple):
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    buffers: tuple[Buffer, ...]
    kernels: dict[str, KernelFacts]
    steps: tuple[Step, ...]
    arena_bytes: int
    overflow: Overflow

    def to_json(self) -> dict[str, Any]:
        return dict(encode(self))

    @staticmethod
    def from_json(document: object) -> "Manifest":
        """Checks types and ranges. `Executable` checks that the parts fit together."""
        return typing.cast(Manifest, decode(Manifest, document, "manifest"))


def damaged(cause: str) -> FileError:
    return FileError(f"the compiled program is damaged: {cause}", hint="compile the model again")


def encode(value: Any) -> Any:
    """Named tuples as JSON objects, less the fields that hold their default."""
    if hasattr(value, "_fields"):
        defaults = value._field_defaults
        return {
            name: encode(item)
            for name, item in zip(value._fields, value, strict=True)
            if name not in defaults or item != defaults[name]
        }
    if isinstance(value, dict):
        return {key: encode(item) for key, item in value.items()}
    return [encode(item) for item in value] if isinstance(value, tuple | list) else value


def decode(kind: Any, value: Any, path: str) -> Any:
    """The inverse of `encode` for the annotation `kind`. `path` names the value in errors."""
    if kind is float and type(value) is int and abs(value) <= MAX_ELEMENTS:
        return float(value)
    if type(value) is kind:
        if kind is int and not 0 <= value <= MAX_ELEMENTS:
            raise damaged(f"`{path}` is out of range")
        return value
    if isinstance(value, dict) and hasattr(kind, "_fields"):
        return _decode_record(kind, value, path)
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is tuple and isinstance(value, list):
        return tuple(decode(arguments[0], item, f"{path}[{i}]") for i, item in enumerate(value))
    if origin is dict and isinstance(value, dict):
        return {key: decode(arguments[1], item, f"{path}[{key!r}]") for key, item in value.items()}
    if origin is Literal and value in arguments:
        return value
    if kind == Step and isinstance(value, dict):
        return _decode_record(KernelStep if "kernel" in value else HostStep, value, path)
    if origin in (types.UnionType, typing.Union) and type(None) in arguments:
        return None if value is None else decode(arguments[0], value, path)
    raise damaged(f"`{path}` holds the wrong kind of value")


def _decode_record(kind: Any, value: dict[str, Any], path: str) -> Any:
    for name in kind._fields:
        if name not in value and name not in kind._field_defaults:
            raise damaged(f"`{path}` lacks `{name}`")
    record = kind(
        **{
            name: decode(field, value[name], f"{path}.{name}")
            for name, field in kind.__annotations__.items()
            if name in value
        }
    )
    if kind is Port and len(record.shape) > MAX_RANK:
        raise damaged(f"`{path}` has more than {MAX_RANK} dims")
    return record
