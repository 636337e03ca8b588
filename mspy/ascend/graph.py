"""The device graph: kernels and tensors of static shape, from lowering to emission."""

import functools
import math
from collections.abc import Iterable
from typing import Any, Final, NamedTuple, TypeAlias, final

from mspy.device import Format, device_shape
from mspy.ir.dtypes import Array, DType

Shape: TypeAlias = tuple[int, ...]

ND: Final = Format.ND
NZ: Final = Format.FRACTAL_NZ
HD: Final = Format.NC1HWC0

# The two kinds of operator that are not in the kernel table.
VIEW: Final = "View"  # Reshapes and transposes, as one `View` in the attribute `view`.
HOST: Final = "Host"  # What the exact interpreter runs, as a `Graph` in the attribute `graph`.


class Form(NamedTuple):
    """How a tensor is stored."""

    format: Format
    dtype: DType
    groups: int = 1

    def nbytes(self, shape: Shape) -> int:
        """The size of a tensor of this logical shape, padding included."""
        return _stored_size(self, shape) * self.dtype.itemsize


@functools.lru_cache(maxsize=4096)
def _stored_size(form: Form, shape: Shape) -> int:
    return math.prod(device_shape(shape, *form))


@final
class Tensor:
    """An array on the device. Tensors are compared by identity."""

    __slots__ = (
        "base",
        "data",
        "dtype",
        "format",
        "groups",
        "model_dtype",
        "name",
        "shape",
        "value",
    )

    def __init__(self, name: str, shape: Iterable[int], dtype: DType, data: Array | None = None):
        self.name = name
        self.shape: Shape = tuple(shape)  # Logical, whatever the format.
        self.dtype = self.model_dtype = dtype
        self.format: Format = ND
        self.groups = 1
        self.data = data  # A constant's elements, as the model has them.
        self.value: str | None = None  # The model's value with these elements, in this order.
        self.base: Tensor | None = None  # The owner of its bytes, if it is an alias.

    def variant(self, **changes: Any) -> "Tensor":
        """A tensor like this one, with bytes of its own unless `base` is given."""
        other = Tensor.__new__(Tensor)
        other.name, other.shape, other.dtype = self.name, self.shape, self.dtype
        other.model_dtype, other.format, other.groups = self.model_dtype, self.format, self.groups
        other.data, other.value, other.base = self.data, self.value, None
        for field, value in changes.items():
            setattr(other, field, value)
        return other

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def storage(self) -> "Tensor":
        return self.base or self

    @property
    def form(self) -> Form:
        return Form(self.format, self.dtype, self.groups)

    @property
    def nbytes(self) -> int:
        return self.form.nbytes(self.shape)

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.shape)} {self.format}"


class Op:
    """One use of a kernel. Operators are compared by identity."""

    __slots__ = ("attrs", "inputs", "kind", "name", "origins", "outputs", "takes")

    def __init__(
        self,
        kind: str,
        name: str,
        inputs: Iterable[Tensor],
        outputs: Iterable[Tensor],
        attrs: dict[str, Any],
        origins: tuple[str, ...] = (),
        takes: Iterable[DType] | None = None,
    ):
        self.kind = kind  # An `op_name` of the kernel table, VIEW or HOST.
        self.name = name
        self.inputs, self.outputs, self.attrs = tuple(inputs), tuple(outputs), attrs
        self.origins = origins  # The model's nodes that it computes, or helps to.
        # The dtype in which it reads each input. Placement inserts the Casts.
        self.takes = tuple(x.dtype for x in self.inputs) if takes is None else tuple(takes)

    @property
    def output(self) -> Tensor:
        return self.outputs[0]

    @property
    def label(self) -> str:
        """Its kind, as users know it."""
        if self.kind == VIEW:
            return "Reshape" if self.attrs["view"].is_reshape else "Transpose"
        if self.kind == HOST:
            return "+".join(node.op.display_name for node in self.attrs["graph"].nodes)
        return self.kind

    @property
    def effectful(self) -> bool:
        return self.kind == HOST and any(node.op.effectful for node in self.attrs["graph"].nodes)

    def replace(self, **changes: Any) -> "Op":
        return Op(**{field: getattr(self, field) for field in self.__slots__} | changes)

    def __repr__(self) -> str:
        return f"{self.kind} `{self.name}` {list(self.inputs)} -> {list(self.outputs)}"


class DeviceGraph(NamedTuple):
    """Operators in an order in which they can run. Passes build a new one, and share the parts."""

    inputs: dict[str, Tensor]
    ops: list[Op]
    outputs: dict[str, Tensor]

    def producers(self) -> dict[Tensor, Op]:
        return {y: op for op in self.ops for y in op.outputs}

    def readers(self) -> dict[Tensor, list[tuple[Op | None, int]]]:
        """Each tensor's readers, with the position it has among their inputs.

        The operator is None where the graph returns the tensor.
        """
        readers: dict[Tensor, list[tuple[Op | None, int]]] = {}
        for op in self.ops:
            for position, x in enumerate(op.inputs):
                readers.setdefault(x, []).append((op, position))
        for position, y in enumerate(self.outputs.values()):
            readers.setdefault(y, []).append((None, position))
        return readers

    def with_ops(self, ops: list[Op]) -> "DeviceGraph":
        """The graph with those of these operators that its outputs need."""
        needed, kept = set(self.outputs.values()), []
        for op in reversed(ops):
            if not needed.isdisjoint(op.outputs) or op.effectful:
                needed.update(op.inputs)
                kept.append(op)
        return self._replace(ops=kept[::-1])


def joined_origins(*ops: Op) -> tuple[str, ...]:
    return tuple(dict.fromkeys(origin for op in ops for origin in op.origins))
