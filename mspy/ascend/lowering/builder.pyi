"""All dtypes here are the model's."""

from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from typing import final

from numpy.typing import ArrayLike

from mspy import kernels as k
from mspy.ascend.graph import DeviceGraph, DeviceNode, DeviceValue
from mspy.ascend.patterns import Fusion
from mspy.ir import Array, DType, Node
from mspy.kernels.storage import DeviceType, Ints

def known(x: DeviceValue, what: str) -> Array:
    """The elements of an input that kernels take as an attribute."""

def integers(x: DeviceValue, what: str) -> Ints: ...
def finite(attribute: float) -> float:
    """Kernel JSON holds finite float32 numbers alone."""

def require_floats(x: DeviceValue) -> None: ...

@final
class Emitter:
    """Adds the kernels of one node of the model."""

    graph: DeviceGraph
    node: Node
    fusions: Collection[Fusion]
    fused: set[Fusion]
    """Those among them that it has made."""
    added: list[DeviceNode]
    shapes: list[Ints]
    """Of the outputs of the operator in hand."""

    def __init__(
        self, graph: DeviceGraph, node: Node, fusions: Collection[Fusion] = ()
    ) -> None: ...
    @property
    def shape(self) -> Ints: ...
    def widened(self) -> AbstractContextManager[None]:
        """For the inside of a composite kernel, which works in float32 whatever its ports are.

        What it reads from outside is first rounded to the dtype of those ports.
        """
    def rounded(self, y: DeviceValue) -> DeviceValue:
        """The result of a composite kernel, in the dtype of the kernel's ports."""
    def constant(self, data: ArrayLike, dtype: DType) -> DeviceValue: ...
    def apply(self, op: k.ElementwiseKernel, *operands: DeviceValue | float) -> DeviceValue:
        """Numbers take the dtype of the last array."""
    def emit(
        self,
        op: k.DeviceOp,
        inputs: Sequence[DeviceValue],
        *shapes: Sequence[int],
        dtype: DType | None = None,
    ) -> DeviceValue:
        """The first output. They all have `dtype`, by default that of the first input."""
    def emit_many(self, op: k.KernelOp, x: DeviceValue, *shapes: Ints) -> Sequence[DeviceValue]: ...
    def cast(self, x: DeviceValue, dtype: DType) -> DeviceValue: ...
    def view(
        self, x: DeviceValue, split: Sequence[int], perm: Sequence[int], shape: Ints
    ) -> DeviceValue:
        """`x.reshape(split).transpose(perm).reshape(shape)`."""
    def reshape(self, x: DeviceValue, shape: Sequence[int]) -> DeviceValue: ...
    def transpose(self, x: DeviceValue, perm: Sequence[int]) -> DeviceValue: ...
    def add(
        self, op: k.DeviceOp, inputs: Sequence[DeviceValue], outputs: Sequence[DeviceType]
    ) -> Sequence[DeviceValue]: ...
