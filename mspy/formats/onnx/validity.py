"""Whether ONNX's own definition of an opset allows a typed node."""

import functools
from typing import Any, Literal

from mspy.formats.onnx.schema import ATTRIBUTE, NodeSource
from mspy.ir import DType, Node, TensorType, Value, dims
from mspy.ir.dtypes import FLOAT32, INT64, dtype_name
from mspy.primitives.contract.onnx_names import DTYPE_NAMES, code_of
from mspy.primitives.contract.op import Op
from mspy.primitives.foreign import Foreign
from mspy.primitives.math.cast import Cast, CastLike
from mspy.primitives.math.products import Gemm
from mspy.primitives.math.reduce import Reduction
from mspy.primitives.nn.ascend_int8 import AscendProduct, is_told_by_neighbours
from mspy.primitives.nn.normalization import MeanVarianceNorm
from mspy.primitives.nn.pooling import Pool
from mspy.primitives.nn.resize import Resize
from mspy.primitives.nn.sampling import GridSample
from mspy.primitives.tensor.generate import Range
from mspy.primitives.tensor.slicing import Pad, Split

Fault = Literal["operator", "form", "dtype"]  # What the opset lacks.
DTypes = tuple[DType | None, ...]
# Those that may have inputs or attributes which their `to_onnx` does not hold to the opset.
_EXTENDED_LATELY = Cast, CastLike, Foreign, MeanVarianceNorm, Pad, Range


def moved_attributes(node: Node, opset: int) -> tuple[dict[str, Any], int] | None:
    """The inputs that this opset takes as attributes, and how many inputs remain."""
    assert isinstance(node.op, Op) and node.op.onnx is not None
    moved = {old.position: old for old in node.op.onnx.moved if opset < old.since}
    first = min(moved, default=len(node.inputs))
    attributes = {}
    for position, value in enumerate(node.inputs[first:], first):
        if value is None:
            continue
        if position not in moved or value.constant is None:
            return None
        old = moved[position]
        numbers = tuple(value.constant.astype(old.dtype).ravel().tolist())
        single = old.attribute == "k" if old.dtype == INT64 else len(numbers) == 1
        attributes[old.attribute] = numbers[0] if single else numbers
    return attributes, first


def is_sayable(node: Node, opset: int, as_read: bool = False) -> bool:
    """Whether the writer can write it. `as_read` allows for copying it from its file."""
    op = node.op
    if isinstance(op, Foreign):
        return True
    if not isinstance(op, Op) or op.onnx is None:
        return as_read and isinstance(node.source, NodeSource)
    if not is_told_by_neighbours(node):
        return False
    if not (as_read and isinstance(node.source, NodeSource)):
        dtype = getattr(node.output.type, "dtype", None)
        if op.to_onnx(opset) is None or (dtype is not None and not op.onnx_takes(dtype)):
            return False
    return not op.onnx.moved or moved_attributes(node, opset) is not None


def fault_in(node: Node, opset: int) -> Fault | None:
    """None also for an operator of another domain, of which ONNX says nothing."""
    op, inputs = node.op, node.inputs
    if isinstance(op, Foreign):
        if op.domain:
            return None
        op_type, names = op.op_type, tuple(ATTRIBUTE.decode(x).get("name", "") for x in op.protos)
        inputs = inputs[: len(inputs) - len(op.captured)]
        if not _means_the_same(op, opset):
            return "operator"
    else:
        if not isinstance(op, Op) or op.onnx is None or opset < op.onnx.since:
            return "operator"
        if not is_sayable(node, opset) or _has_settings_of_another_opset(node, opset):
            return "form"
        if op.onnx.domain or op.subgraphs or isinstance(op, AscendProduct):
            return None
        op_type, names = op.onnx.op_type, tuple(op.to_onnx(opset) or ())
        if op.onnx.moved and (moved := moved_attributes(node, opset)):
            inputs = inputs[: moved[1]]
    given, made = (tuple(map(_dtype, side)) for side in (inputs, node.outputs))
    if _is_ordinary(op, given, made):
        return None
    return _fault(op_type, opset, names, given, made)


def _is_ordinary(op: Op, inputs: DTypes, outputs: DTypes) -> bool:
    """Whether the `onnx` package, which is slow to import, need not be asked."""
    if isinstance(op, _EXTENDED_LATELY):
        return False
    return inputs[:1] == outputs[:1] == (FLOAT32,) and {*inputs, *outputs} <= {FLOAT32, INT64, None}


def _dtype(value: Value | None) -> DType | None:
    return value.dtype if value and isinstance(value.type, TensorType) else None


@functools.cache
def _schema(op_type: str, opset: int) -> Any:
    import onnx.defs

    known = op_type.isidentifier() and onnx.defs.has(op_type, opset)
    return onnx.defs.get_schema(op_type, opset) if known else None


def _means_the_same(op: Foreign, opset: int) -> bool:
    """An operator that takes and gives other things in the two opsets has changed its meaning."""
    schemas = [_schema(op.op_type, each) for each in (dict(op.opsets).get("", opset), opset)]
    ends = [schema and [x.name for x in (*schema.inputs, *schema.outputs)] for schema in schemas]
    return bool(ends[0] == ends[1])


@functools.lru_cache(maxsize=4096)
def _fault(
    op_type: str, opset: int, attributes: tuple[str, ...], inputs: DTypes, outputs: DTypes
) -> Fault | None:
    from onnx import TensorProto

    if (schema := _schema(op_type, opset)) is None:
        return None  # A custom operator in the standard domain, as Huawei's own are.
    if schema.deprecated:
        return "operator"
    fits = schema.min_input <= len(inputs) <= schema.max_input and len(outputs) <= schema.max_output
    if not fits or not schema.attributes.keys() >= set(attributes):
        return "form"
    bound: dict[str, DType] = {}
    for formals, dtypes in (schema.inputs, inputs), (schema.outputs, outputs):
        for position, dtype in enumerate(dtypes):
            if dtype is None:
                continue
            if dtype_name(dtype) not in DTYPE_NAMES.values():
                return "dtype"
            formal = formals[min(position, len(formals) - 1)]
            if f"tensor({TensorProto.DataType.Name(code_of(dtype)).lower()})" not in formal.types:
                return "dtype"
            if formal.is_homogeneous and bound.setdefault(formal.type_str, dtype) != dtype:
                return "dtype"
    return None


def _has_settings_of_another_opset(node: Node, opset: int) -> bool:
    """What a schema does not tell: the values that its attributes and inputs may have."""
    op, (x, *settings) = node.op, node.inputs or (None,)
    shape = x.shape if x and isinstance(x.type, TensorType) and x.type.ranked else None
    empty = any(y and y.constant is not None and not y.constant.size for y in settings)
    match op:
        case Pad():
            return op.mode == "wrap" and opset < 19
        case Gemm():
            ranks = {y.rank for y in node.inputs[:2] if y and getattr(y.type, "ranked", False)}
            return opset < 29 and not ranks <= {2}
        case Pool() if shape is not None:
            return opset < 22 and any(map(op.drops_last_window, op.windows(shape)))
        case GridSample():
            return shape is not None and len(shape) != 4 and opset < 20
        case Split() if shape is not None and not any(settings):
            return opset < 18 and not dims.known_le(shape[op.axis] % op.num_outputs, 0)
        case Reduction():
            return empty and not op.noop_with_empty_axes
        case Resize():
            transform = op.coordinate_transformation_mode
            if opset < 13:
                return None in settings[:2] or transform == "half_pixel_symmetric"
            symmetric = transform == "half_pixel_symmetric" and opset < 19
            return symmetric or transform == "tf_half_pixel_for_nn"
    return False
