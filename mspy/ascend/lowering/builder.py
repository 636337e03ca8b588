"""What a lowering rule emits kernels with."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, Final, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from mspy import loops
from mspy.ascend import kinds
from mspy.ascend.graph import VIEW, Op, Shape, Tensor
from mspy.ascend.precision import Declined, Precision
from mspy.ascend.views import View
from mspy.ir import Array, DType, Node
from mspy.ir.dtypes import BOOL, FLOAT32, FLOATS, HALVES, INT8, INT32, INT64, UINT8, DTypeSet

Operand: TypeAlias = Tensor | float

_DEVICE_DTYPES: Final = HALVES | DTypeSet(FLOAT32, INT32, INT64, INT8, UINT8, BOOL)


def known(x: Tensor, what: str) -> Array:
    """The elements of an input that kernels take as an attribute."""
    if x.data is None:
        raise Declined(f"its {what} is known only at run time", "export it as a constant")
    return x.data


def integers(x: Tensor, what: str) -> tuple[int, ...]:
    return tuple(known(x, what).ravel().tolist())


def finite(attribute: float) -> float:
    """Kernel JSON holds finite float32 numbers alone."""
    if not abs(attribute) < 3.4e38:
        raise Declined(f"it has the attribute value {attribute}")
    return attribute


def require_floats(x: Tensor) -> None:
    if x.model_dtype not in FLOATS:
        raise Declined(f"the AI Core has it only for floats, not for {x.model_dtype}")


def constant(data: ArrayLike, dtype: DType, name: str) -> Tensor:
    array = np.asarray(data)
    array = array if array.dtype == dtype else loops.cast(array, dtype)
    return Tensor(name, array.shape, dtype, array)


class Builder:
    """Gathers the kernels of one node of the model, and gives each its precision."""

    def __init__(self, node: Node, precision: Precision) -> None:
        self.node, self.precision = node, precision
        self.ops: list[Op] = []
        self.shapes: list[Shape] = []  # Of the outputs of the operator in hand.
        self._wide = False
        self._inside: dict[Tensor, Tensor] = {}  # Each tensor as a composite kernel sees it.

    @property
    def shape(self) -> Shape:
        return self.shapes[0]

    @contextlib.contextmanager
    def widened(self) -> Iterator[None]:
        """For the inside of a composite kernel, which works in float32 whatever its ports are.

        What it reads from outside is first rounded to the dtype of those ports.
        """
        before, self._wide = self._wide, True
        try:
            yield
        finally:
            self._wide = before

    def rounded(self, y: Tensor) -> Tensor:
        """The result of a composite kernel, in the dtype of the kernel's ports."""
        return y if self._wide else self._at_port(y)

    def constant(self, data: ArrayLike, dtype: DType) -> Tensor:
        return constant(data, dtype, f"{self.node.name}/constant")

    def apply(self, kind: str, *operands: Operand, **attrs: Any) -> Tensor:
        """An elementwise kernel. Numbers take the dtype of the last tensor."""
        dtype = [x for x in operands if isinstance(x, Tensor)][-1].model_dtype
        literal = FLOAT32 if dtype in HALVES else dtype
        inputs = [x if isinstance(x, Tensor) else self.constant(x, literal) for x in operands]
        shapes = {x.shape for x in inputs} - {()}
        shape = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
        return self.emit(kind, inputs, shape, attrs, BOOL if kind in kinds.PREDICATES else dtype)

    def emit(
        self,
        kind: str,
        inputs: Sequence[Tensor],
        shape: Sequence[int],
        attrs: dict[str, Any],
        dtype: DType | None = None,
    ) -> Tensor:
        """A kernel with one output. `dtype` is the model's, by default that of the first input."""
        return self.emit_many(kind, inputs, [shape], attrs, dtype)[0]

    def emit_many(
        self,
        kind: str,
        inputs: Sequence[Tensor],
        shapes: Sequence[Sequence[int]],
        attrs: dict[str, Any],
        dtype: DType | None = None,
    ) -> tuple[Tensor, ...]:
        dtype = inputs[0].model_dtype if dtype is None else dtype
        self._require_storable(*(x.model_dtype for x in inputs), dtype)
        if not all(x.size for x in inputs):
            raise Declined("one of its inputs is empty")
        takes, written = [x.dtype for x in inputs], dtype
        if floats := [x for x in inputs if x.model_dtype in FLOATS]:
            first = next((x for x in floats if x.data is None), floats[0])
            read, result = self._floats(kind, first.model_dtype, first.dtype)
            takes = [read if x in floats else x.dtype for x in inputs]
            if kind in kinds.CUBE:
                takes[2:] = [result] * len(takes[2:])
            elif kind == "BNInfer":
                takes[1:] = [FLOAT32] * len(takes[1:])
            written = result if dtype in FLOATS else dtype
        outputs = tuple(self._tensor(shape, dtype, written) for shape in shapes)
        self._add(kind, inputs, outputs, attrs, takes)
        return outputs

    def cast(self, x: Tensor, dtype: DType) -> Tensor:
        """A Cast in the model's terms. It vanishes if the precision mode makes both ends alike."""
        if x.model_dtype == dtype:
            return x
        if x.data is not None:
            return self.constant(x.data, dtype)
        self._require_storable(x.dtype, dtype)
        written = dtype
        if dtype in FLOATS:
            chosen = self._floats("Cast", dtype, x.dtype if x.dtype in FLOATS else dtype)[1]
            written = dtype if dtype in HALVES else chosen
        y = self._tensor(x.shape, dtype, written)
        if written == x.dtype:
            return self._add(VIEW, [x], [y], {"view": View.of(x.shape), "confusion": False})
        return self._add("Cast", [x], [y], {})

    def view(self, x: Tensor, split: Sequence[int], perm: Sequence[int], shape: Shape) -> Tensor:
        """`x.reshape(split).transpose(perm).reshape(shape)`."""
        if x.data is not None:
            data = x.data.reshape(split).transpose(perm).reshape(shape)
            return x.variant(shape=shape, data=data, value=None)
        view = View.of(split, perm)
        if view.is_reshape and x.shape == shape:
            return x
        if not view.is_reshape:
            self._require_storable(x.dtype)
        y = self._tensor(shape, x.model_dtype, x.dtype)
        return self._add(VIEW, [x], [y], {"view": view, "confusion": False})

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        return self.view(x, x.shape, range(x.rank), tuple(shape))

    def transpose(self, x: Tensor, perm: Sequence[int]) -> Tensor:
        return self.view(x, x.shape, perm, tuple(x.shape[axis] for axis in perm))

    def _floats(self, kind: str, model: DType, given: DType) -> tuple[DType, DType]:
        chosen = self.precision.choose(kind, self.node, model, given)
        return (FLOAT32, FLOAT32) if self._wide else chosen

    def _at_port(self, y: Tensor) -> Tensor:
        if y.dtype != FLOAT32 or y.data is not None:
            return y
        dtype = self.precision.choose("Cast", self.node, y.model_dtype, self._first_dtype(y))[1]
        if dtype == y.dtype:
            return y
        result = self._tensor(y.shape, y.model_dtype, dtype)
        self.ops.append(Op("Cast", self.node.name, [y], [result], {}, self.node.origins))
        return result

    def _entered(self, x: Tensor) -> Tensor:
        if x not in self._inside:
            self._inside[x] = self._at_port(x)
        return self._inside[x]

    def _first_dtype(self, default: Tensor) -> DType:
        """That in which the node's first float arrives."""
        floats = (x for op in self.ops for x in op.inputs if x.dtype in FLOATS and x.data is None)
        return next(floats, default).dtype

    def _require_storable(self, *dtypes: DType) -> None:
        for dtype in dtypes:
            if dtype not in _DEVICE_DTYPES:
                mend = "float32" if dtype in FLOATS else "float32 or int32"
                raise Declined(f"the AI Core has no {dtype}", f"export the model in {mend}")

    def _tensor(self, shape: Sequence[int], model: DType, written: DType) -> Tensor:
        tensor = Tensor(f"{self.node.name}:{len(self.ops)}", shape, model)
        tensor.dtype = written
        return tensor

    def _add(
        self,
        kind: str,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        attrs: dict[str, Any],
        takes: Sequence[DType] | None = None,
    ) -> Tensor:
        if self._wide and (kind != VIEW or self._inside.get(inputs[0]) is inputs[0]):
            # A Cast to a half type does that rounding itself.
            if kind != VIEW and (kind != "Cast" or outputs[0].dtype not in HALVES):
                inputs = [self._entered(x) for x in inputs]
            self._inside.update((y, y) for y in outputs)
        self.ops.append(Op(kind, self.node.name, inputs, outputs, attrs, self.node.origins, takes))
        return outputs[0]
