"""Type to TypeProto and ValueInfoProto."""

import functools

from mspy.formats.onnx.schema import CONTAINER_TYPE, DIM, SHAPE, TENSOR_TYPE, TYPE, VALUE_INFO
from mspy.ir import Dim, ListType, OptionalType, TensorType, Type, dims
from mspy.primitives.onnx_names import code_of


def value_info(name: str, kind: Type | None, source: memoryview | None = None) -> bytes | None:
    """What is known of a value, with whatever else `source` said of it. None if that is nothing."""
    proto = type_proto(kind)
    if source is None:
        return proto and VALUE_INFO.encode(name=name, type=proto)
    given = VALUE_INFO.decode(source).get("type")
    if given is not None and (proto is None or isinstance(kind, TensorType)):
        proto = _refined(bytes(given), kind)
    return VALUE_INFO.encode(name=name, type=proto) + VALUE_INFO.without(source, "name", "type")


@functools.lru_cache(maxsize=4096)
def type_proto(kind: Type | None) -> bytes | None:
    if isinstance(kind, ListType | OptionalType):
        if (element := type_proto(kind.element)) is None:
            return None
        field = "sequence_type" if isinstance(kind, ListType) else "optional_type"
        return TYPE.encode(**{field: CONTAINER_TYPE.encode(elem_type=element)})
    if not isinstance(kind, TensorType):
        return None
    return _tensor_type(kind, list(map(_dim, kind.shape)) if kind.ranked else None)


def _tensor_type(kind: TensorType, shape: list[bytes] | None) -> bytes:
    listed = None if shape is None else SHAPE.encode(dim=shape)
    return TYPE.encode(tensor_type=TENSOR_TYPE.encode(elem_type=code_of(kind.dtype), shape=listed))


def _dim(dim: Dim) -> bytes:
    if isinstance(dim, int):
        return DIM.encode(dim_value=dim)
    return DIM.encode(dim_param=str(dim)) if dims.is_known(dim) else b""


@functools.lru_cache(maxsize=4096)
def _refined(given: bytes, kind: Type | None) -> bytes:
    """A type from a file, with what inference knows in place of what it said."""
    if not isinstance(kind, TensorType):
        return given
    tensor = TENSOR_TYPE.decode(TYPE.decode(given).get("tensor_type", b""))
    said = SHAPE.decode(tensor.get("shape", b"")).get("dim", [])
    if not kind.ranked:
        agrees = tensor.get("elem_type") == code_of(kind.dtype)
        return given if agrees else _tensor_type(kind, None)
    shape = list(map(_dim, kind.shape))
    if len(said) == len(shape):
        shape = [
            ours + DIM.without(theirs, "dim_value", "dim_param") if ours else bytes(theirs)
            for ours, theirs in zip(shape, said, strict=True)
        ]
    others = TYPE.without(given, "tensor_type", "sequence_type", "optional_type")
    return _tensor_type(kind, shape) + others
