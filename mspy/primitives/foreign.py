"""ONNX operators that mspy does not declare.

Those of ONNX's own domains get their types and values from the `onnx` package, which is slow to
import and so is imported only here. Those of other domains pass through untouched.
"""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from mspy.ir import (
    UNKNOWN,
    Array,
    Dim,
    Expr,
    ListType,
    Node,
    OptionalType,
    TensorType,
    Type,
    dims,
    type_of,
)
from mspy.ir.dtypes import FLOAT32, FLOAT64, INTEGERS
from mspy.primitives.contract.onnx_names import DTYPE_NAMES, code_of, dtype_of
from mspy.primitives.contract.op import Op
from mspy.support.errors import ModelError, UnsupportedError

_STANDARD_DOMAINS = ("", "ai.onnx.ml", "ai.onnx.preview", "ai.onnx.preview.training")
_RANDOM = ("Multinomial", "Dropout", "Bernoulli")
_ON_FEATURES = (
    *("FeatureVectorizer", "Imputer", "Normalizer", "Scaler"),
    *("LinearClassifier", "LinearRegressor", "SVMClassifier", "SVMRegressor"),
)
_fallback_allowed = ContextVar("fallback_allowed", default=True)


@contextlib.contextmanager
def without_fallback() -> Iterator[None]:
    """Treat every operator that mspy does not declare as unknown."""
    token = _fallback_allowed.set(False)
    try:
        yield
    finally:
        _fallback_allowed.reset(token)


@contextlib.contextmanager
def _naming_for_onnx() -> Iterator[None]:
    """mspy keeps a name of any bytes, but the package's messages hold only UTF-8."""
    try:
        yield
    except UnicodeEncodeError as error:
        raise ModelError(f"the name `{error.object}` is not UTF-8") from None


class Foreign(Op):
    op_type: str
    domain: str = ""
    opsets: tuple[tuple[str, int], ...]
    protos: tuple[bytes, ...] = ()
    """The node's attributes, each a serialised AttributeProto."""
    num_outputs: int = 1
    captured: tuple[str, ...] = ()
    """The names under which subgraphs in `protos` read the node's trailing inputs."""
    has_subgraphs: bool = False
    opaque = True

    @property
    def display_name(self) -> str:
        return f"{self.domain}.{self.op_type}" if self.domain else self.op_type

    @property
    def is_standard(self) -> bool:
        """Whether the `onnx` package knows the operator, and may be asked."""
        if self.domain not in _STANDARD_DOMAINS or not _fallback_allowed.get():
            return False
        import onnx.defs

        return self.op_type.isidentifier() and bool(onnx.defs.has(self.op_type, self.domain))

    @property
    def pure(self) -> bool:
        random = self.op_type in _RANDOM or self.op_type.startswith("Random")
        return not random and not self.has_subgraphs and self.is_standard

    def result_types(self, types: tuple[Type | None, ...]) -> tuple[Type, ...]:
        if UNKNOWN in types or not self.is_standard:
            return (UNKNOWN,) * self.num_outputs
        import onnx

        symbols: dict[str, Dim] = {}
        signal = types[0] if types and self.op_type == "STFT" else None
        # PyTorch leaves out the last axis, and runtimes take that.
        if isinstance(signal, TensorType) and signal.ranked and signal.rank == 2:
            types = (signal.with_shape((*signal.shape, 1)), *types[1:])
        model = self._typed_model(types, symbols)
        try:
            typed = onnx.shape_inference.infer_shapes(model, strict_mode=True)
        except Exception as error:  # The package raises many kinds, all meaning a bad node.
            raise ModelError(str(error).strip().splitlines()[-1]) from None
        return tuple(_type_of(info.type, symbols) for info in typed.graph.output)

    def kernel(self, *inputs: Any) -> tuple[Any, ...]:
        if not self.is_standard:
            raise UnsupportedError(
                f"the operator `{self.display_name}` is unknown",
                hint="export the model with standard ONNX operators, or register this one",
            )
        if self.op_type == "STFT" and np.ndim(inputs[0]) == 2:
            inputs = (inputs[0][..., None], *inputs[1:])
        if self.domain == "ai.onnx.ml" and self.op_type in _ON_FEATURES:
            return self._on_features(inputs)
        return self._evaluated(inputs)

    def _on_features(self, inputs: Sequence[Array]) -> tuple[Any, ...]:
        """The package computes in the input's dtype, and does not take a vector for one row."""
        widens = self.op_type != "Imputer"
        rows = (x.astype(FLOAT32) if widens and x.dtype in INTEGERS else x for x in inputs)
        results = self._evaluated(list(map(np.atleast_2d, rows)))
        if widens:
            results = tuple(y.astype(FLOAT32) if y.dtype == FLOAT64 else y for y in results)
        keeps_shape = self.op_type in ("Imputer", "Normalizer", "Scaler")
        return (results[0].reshape(inputs[0].shape),) if keeps_shape else results

    def _evaluated(self, inputs: Sequence[Any]) -> tuple[Any, ...]:
        evaluator = _evaluator(self, tuple(x is not None for x in inputs))
        given = dict(zip(evaluator.input_names, (x for x in inputs if x is not None), strict=True))
        with _inside_onnx():
            return tuple(map(_plain, evaluator.run(None, given)))

    def results(self, values: list[Any], node: Node | None = None) -> tuple[Any, ...]:
        """The package's kernels often give another dtype or rank than its own inference."""
        kinds = [y.type for y in node.outputs if y.type is not y.declared] if node else []
        if len(kinds) < self.num_outputs:
            kinds = [*self.result_types(tuple(None if x is None else type_of(x) for x in values))]
        return tuple(map(_conformed, self.kernel(*values), kinds))

    def definition(self, types: tuple[Type | None, ...]) -> bytes | None:
        """A serialised model of the node in other operators, if ONNX defines it as a function."""
        import onnx.inliner

        model = self._typed_model(types, {})
        model.graph.ClearField("initializer")
        selected = [(self.domain, self.op_type)]
        try:
            model = onnx.inliner.inline_selected_functions(
                model, selected, inline_schema_functions=True
            )
        except Exception:  # The node is then run whole, which reports any fault in it.
            return None
        whole = any(node.op_type == self.op_type for node in model.graph.node)
        return None if whole else bytes(model.SerializeToString())

    @_naming_for_onnx()
    def _typed_model(self, types: tuple[Type | None, ...], symbols: dict[str, Dim]) -> Any:
        import onnx

        model = self._model([kind is not None for kind in types])
        for info, kind in zip(model.graph.input, filter(None, types), strict=True):
            info.type.CopyFrom(_type_proto(kind, symbols))
            if isinstance(kind, TensorType) and (array := kind.to_array()) is not None:
                model.graph.initializer.append(onnx.numpy_helper.from_array(array, info.name))
        return model

    @_naming_for_onnx()
    def _model(self, present: Sequence[bool]) -> Any:
        import onnx
        from google.protobuf.message import DecodeError

        own = len(present) - len(self.captured)
        names = [f"mspy input {i}" if given else "" for i, given in enumerate(present[:own])]
        outputs = [f"mspy output {i}" for i in range(self.num_outputs)]
        node = onnx.helper.make_node(self.op_type, names, outputs, domain=self.domain)
        try:
            node.attribute.extend(map(onnx.AttributeProto.FromString, self.protos))
        except DecodeError:
            raise ModelError("one of its attributes is damaged") from None
        ends = [
            [onnx.ValueInfoProto(name=n) for n in side if n]
            for side in ([*names, *self.captured], outputs)
        ]
        imports = [onnx.helper.make_opsetid(*pair) for pair in self.opsets]
        return onnx.helper.make_model(
            onnx.helper.make_graph([node], "node", *ends), opset_imports=imports
        )


def run_with_onnx(
    op_type: str, attributes: dict[str, Any], inputs: Sequence[Any]
) -> tuple[Any, ...]:
    """Run an operator of the newest opset, for the dtypes that a native kernel leaves out."""
    import onnx

    protos = [onnx.helper.make_attribute(*pair).SerializeToString() for pair in attributes.items()]
    opsets = (("", onnx.defs.onnx_opset_version()),)
    return Foreign(op_type=op_type, opsets=opsets, protos=tuple(protos)).kernel(*inputs)


@functools.lru_cache(maxsize=256)
def _evaluator(op: Foreign, present: tuple[bool, ...]) -> Any:
    from onnx.reference import ReferenceEvaluator

    model = op._model(present)
    with _inside_onnx():
        return ReferenceEvaluator(model)


@contextlib.contextmanager
def _inside_onnx() -> Iterator[None]:
    """For a call of the package's evaluator, which raises any kind of error for a bad node."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        raise UnsupportedError(
            f"the `onnx` package, which runs this operator, failed: {error}",
            hint="check the node's inputs, or export the model without this operator",
        ) from None


def _conformed(result: Any, kind: Type | None) -> Any:
    if isinstance(kind, ListType) and isinstance(result, list):
        return [_conformed(_plain(member), kind.element) for member in result]
    if not isinstance(kind, TensorType) or not isinstance(result, np.ndarray):
        return result
    if kind.ranked and result.ndim != kind.rank:
        shape = [dim if isinstance(dim, int) else -1 for dim in kind.shape]
        result = result.reshape(shape) if shape.count(-1) < 2 else result
    return result.astype(kind.dtype, copy=False)


def _plain(result: Any) -> Any:
    if isinstance(result, np.ndarray | np.generic):
        return np.asarray(result, object if result.dtype.kind == "U" else None)
    return result


def _type_proto(kind: Type, symbols: dict[str, Dim]) -> Any:
    from onnx import TypeProto, helper

    if isinstance(kind, ListType):
        return helper.make_sequence_type_proto(_type_proto(kind.element, symbols))
    if isinstance(kind, OptionalType):
        return helper.make_optional_type_proto(_type_proto(kind.element, symbols))
    if not isinstance(kind, TensorType):
        return TypeProto()
    shape = kind.shape if kind.ranked else None
    symbols.update({dim.key: dim for dim in shape or () if isinstance(dim, Expr)})
    named = shape and [dim.key if isinstance(dim, Expr) else dim for dim in shape]
    return helper.make_tensor_type_proto(code_of(kind.dtype), named)


def _type_of(proto: Any, symbols: dict[str, Dim]) -> Type:
    if proto.HasField("sequence_type"):
        return ListType(_type_of(proto.sequence_type.elem_type, symbols))
    if proto.HasField("optional_type"):
        return OptionalType(_type_of(proto.optional_type.elem_type, symbols))
    tensor = proto.tensor_type
    if tensor.elem_type not in DTYPE_NAMES:
        return UNKNOWN
    shape = [
        dim.dim_value if dim.HasField("dim_value") else symbols.get(dim.dim_param) or dims.unknown()
        for dim in tensor.shape.dim
    ]
    return TensorType(dtype_of(tensor.elem_type), shape if tensor.HasField("shape") else None)
