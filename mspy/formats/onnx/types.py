"""TypeProto to type."""

from typing import Any

from mspy.formats.onnx.schema import CONTAINER_TYPE, DIM, SHAPE, TENSOR_TYPE, TYPE
from mspy.ir import UNKNOWN, Dim, ListType, OptionalType, TensorType, Type, dims
from mspy.primitives.onnx_names import DTYPE_NAMES, dtype_of
from mspy.support.errors import LimitError
from mspy.support.limits import MAX_NESTING

# What exporters write as the name of a dim that has none. Two such dims need not be equal.
_NO_NAME = ("", "?", "-1", "None", "none", "unknown")


class TypeReader:
    """The names in the model's inputs are its symbols. Any other stands for an unknown dim."""

    def __init__(self) -> None:
        self._named: dict[str, Dim] = {}

    def read(
        self, message: memoryview | bytes, input_name: str | None = None, depth: int = 0
    ) -> Type:
        if depth > MAX_NESTING:
            raise LimitError(f"a type is nested more than {MAX_NESTING} deep")
        kind = TYPE.decode(message)
        for field, container in ("sequence_type", ListType), ("optional_type", OptionalType):
            if field in kind:
                element = CONTAINER_TYPE.decode(kind[field]).get("elem_type", b"")
                return container(self.read(element, None, depth + 1))
        tensor = TENSOR_TYPE.decode(kind.get("tensor_type", b""))
        if tensor.get("elem_type") not in DTYPE_NAMES:
            return UNKNOWN
        dtype = dtype_of(tensor["elem_type"])
        if "shape" not in tensor:
            return TensorType(dtype, None)
        listed = map(DIM.decode, SHAPE.decode(tensor["shape"]).get("dim", ()))
        return TensorType(
            dtype, [self._dim(dim, input_name, axis) for axis, dim in enumerate(listed)]
        )

    def _dim(self, dim: dict[str, Any], input_name: str | None, axis: int) -> Dim:
        size: int = dim.get("dim_value", -1)
        if size >= 0:
            return size
        name = dim.get("dim_param", "")
        if name in _NO_NAME:
            if input_name is None:
                return dims.unknown()
            stem = "".join(char if char.isalnum() else "_" for char in input_name)
            name = f"{stem if stem.isidentifier() else '_' + stem}_dim{axis}"
            while name in self._named:
                name += "_"
        if name not in self._named:
            self._named[name] = dims.unknown() if input_name is None else dims.symbol(name)
        return self._named[name]
