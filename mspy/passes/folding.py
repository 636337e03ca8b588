"""Constant folding: what is worth computing ahead of time, and where the results are kept."""

import math
import warnings
from collections import Counter
from typing import Any

import numpy as np

from mspy.ir import Array, Graph, Node, TensorType, Value, run_node
from mspy.ir.dtypes import FLOATS, INTEGERS, NATIVE, STRING
from mspy.passes.weights import Spill, digest, release_pages
from mspy.primitives.arithmetic import FloorDiv, Mod, RealDiv
from mspy.primitives.control import Loop
from mspy.primitives.unary import Reciprocal, Rsqrt
from mspy.support.errors import Error, InputError, ModelError, ModelWarning
from mspy.support.limits import MAX_FOLDED_BYTES

FOLD_LIMIT = 1024  # Bytes by which one fold may grow a model, unless the caller says otherwise.

SMALL_BYTES = 1024  # Up to here, constants are compared by their bytes.
_DEFERRED_BYTES = 1 << 24  # The largest intermediate result that is made only to be thrown away.
_DEFERRED_NODES = 256
_RESIDENT_BYTES = 1 << 27  # Folded weights beyond this much go to temporary files.
_LOOP_STEPS = 10_000
_DIVISORS = {RealDiv: 1, FloorDiv: 1, Mod: 1, Reciprocal: 0, Rsqrt: 0}
_HOPELESS = "its inputs are constants, so every run would fail: export the model again"


class Folder:
    """Folds a node if its results are at most `limit` bytes larger than the constants it frees.

    One that is too large is deferred: a node further down may make something small of it.
    """

    def __init__(self, graph: Graph, limit: int = FOLD_LIMIT, merge_weights: bool = False) -> None:
        self.limit, self.merge_weights = limit, merge_weights
        self.deferred: dict[Value, tuple[float, int]] = {}  # The bytes and the nodes behind each.
        self._spare = max(MAX_FOLDED_BYTES, limit)
        self._resident = 0
        self._spill = Spill()
        self._canonical: dict[tuple[Any, ...], Value] = {}
        self._twins: dict[Value, Value] = {}
        held = [{id(v.constant): v.constant for v in g.constants} for g in nested_graphs(graph)]
        self._given = {key: array for arrays in held for key, array in arrays.items()}
        holders = Counter(key for arrays in held for key in arrays)
        self._shared = {key for key, count in holders.items() if count > 1}

    def fold(self, node: Node, constant: bool, may_not_run: bool) -> tuple[Value, ...] | None:
        """The node's outputs as constants. Unless its inputs are `constant`, types tell them."""
        types: list[Any] = [value.type for value in node.outputs]
        if not all(type(kind) is TensorType for kind in types):
            return None
        if constant and type(node.op) in _DIVISORS and not self._may_divide(node):
            return None
        if all(kind.concrete is not None for kind in types):
            return tuple(Value.of(kind.to_array()) for kind in types)
        if not _is_bounded(node) or node.op_type == "DequantizeLinear":  # It marks a quantised use.
            return None
        inputs = list(dict.fromkeys(filter(None, node.inputs)))
        # A size that only the run tells, such as NonZero's, is checked after it.
        size = sum(v.tensor.nbytes for v in node.outputs if v.use_count and v.tensor.is_static)
        freed = sum(map(self._freed, inputs))
        if size > freed + min(self.limit, self._spare):
            behind = 1 + sum(self.deferred.get(value, (0, 0))[1] for value in inputs)
            if size <= _DEFERRED_BYTES and behind <= _DEFERRED_NODES:
                self.deferred.update(dict.fromkeys(node.outputs, (freed / len(types), behind)))
            return None
        if not all(kind.is_static for kind in types) and not _is_selection(node):
            return None
        arrays = self._evaluate(node, may_not_run)
        if arrays is None:
            return None
        size = sum(a.nbytes for a, v in zip(arrays, node.outputs, strict=False) if v.use_count)
        if size > freed + self.limit:
            return None
        self._spare -= max(size - int(freed), 0)
        weights = [value for value in inputs if value.constant is not None]
        return tuple(self.derived(array, *weights) for array in arrays)

    def owns(self, constant: Value) -> bool:
        """Whether a rule may give the constant's reader a changed copy, and not grow the model."""
        assert constant.constant is not None
        alone = constant.use_count == 1 and id(constant.constant) not in self._shared
        return alone or constant.constant.nbytes <= self.limit

    def lent(self, constant: Value) -> Value:
        """The same constant, for a subgraph."""
        self._given[id(constant.constant)] = constant.constant
        self._shared.add(id(constant.constant))
        return constant.clone()

    def derived(self, array: Array, *sources: Value, name: str = "") -> Value:
        """A constant that was computed from others, whose pages are not needed any more."""
        origins = [source.constant for source in sources if source.constant is not None]
        if array.nbytes > SMALL_BYTES and array.dtype in NATIVE:
            if not any(np.may_share_memory(array, origin) for origin in origins):
                self._resident += array.nbytes
                if self._resident > _RESIDENT_BYTES:
                    array = self._spill.store(array)
            for origin in origins:
                release_pages(origin)
        value = Value.of(array, name)
        value.trainable = array.dtype in FLOATS and any(source.trainable for source in sources)
        return value

    def canonical(self, value: Value, graph: Graph) -> Value:
        """The graph's first constant that is equal to this one, bit for bit."""
        array = value.constant
        assert array is not None
        weight = value.trainable and array.dtype in FLOATS
        if array.dtype == STRING or (weight and not self.merge_weights):
            return value
        if array.nbytes <= SMALL_BYTES:
            return self._canonical.setdefault((graph, value.type, array.tobytes()), value)
        if id(array) not in self._given:
            return value  # Remembering a result of folding would keep it in memory.
        # Only weights that agree in a sample are read in full.
        sample = array.flat[:: array.size // 3].tobytes() + array.flat[:16].tobytes()
        first = self._canonical.setdefault((graph, value.type, sample, "sample"), value)
        if first is value or first.constant is array:
            return first
        for each in first, value:
            if each not in self._twins:
                assert each.constant is not None
                key = graph, each.type, digest(each.constant)
                self._twins[each] = self._canonical.setdefault(key, each)
        return self._twins[value]

    def _freed(self, value: Value) -> float:
        """How many bytes the model loses once one reader of the value is folded."""
        if value.constant is None:
            return self.deferred[value][0] if value.use_count == 1 else 0
        if id(value.constant) in self._shared:
            return 0
        if value.use_count == 1:
            return value.constant.nbytes
        if value.constant.nbytes <= self.limit or value.is_output or value.use_count > 64:
            return 0
        # Readers that will all be folded, such as slices of one weight, each free their share.
        read = (x for user in value.users for x in user.inputs if x is not None)
        folded = all(x.constant is not None for x in read) and all(u.op.pure for u in value.users)
        return value.constant.nbytes / value.use_count if folded else 0

    def _may_divide(self, node: Node) -> bool:
        divisor = node.inputs[_DIVISORS[type(node.op)]]  # type: ignore[index]
        assert divisor is not None
        if divisor.constant is None or divisor.constant.all() or node.output in self.deferred:
            return True
        whole = divisor.dtype in INTEGERS
        outcome = "it is left as it is, and fails if it runs" if whole else "that gives Inf or NaN"
        warnings.warn(f"{node.label} divides by zero: {outcome}", ModelWarning, stacklevel=1)
        return not whole

    def _evaluate(self, node: Node, may_not_run: bool) -> tuple[Array, ...] | None:
        """Run the node, and first the deferred ones that it reads."""
        arrays: dict[Value | None, Any] = {None: None}
        pending = [node]
        while pending:
            step = pending[-1]
            arrays |= {x: x.constant for x in step.inputs if x and x.constant is not None}
            if missing := [x for x in step.inputs if x and x not in arrays]:
                if missing[0].producer is None or missing[0].tensor.nbytes > self._spare:
                    return None
                self._spare -= missing[0].tensor.nbytes
                pending.append(missing[0].producer)
                continue
            try:
                with np.errstate(all="ignore"):
                    results = run_node(step, [arrays[x] for x in step.inputs])
            except Error as error:
                if may_not_run or not isinstance(error, InputError) or type(step.op) in _DIVISORS:
                    return None
                raise ModelError(error.message, node=error.node, hint=_HOPELESS) from None
            arrays.update(zip(pending.pop().outputs, results, strict=False))
        results = tuple(arrays[value] for value in node.outputs)
        fits = (
            isinstance(array, np.ndarray) and array.dtype == value.dtype
            for array, value in zip(results, node.outputs, strict=True)
        )
        return results if all(fits) else None


def nested_graphs(graph: Graph) -> list[Graph]:
    """The graph and all subgraphs within it."""
    graphs = [graph]
    for each in graphs:
        graphs += [inner for node in each.nodes for inner in node.op.subgraphs]
    return graphs


def _is_selection(node: Node) -> bool:
    """Whether a result of unknown size is sure to be little larger than the node's inputs."""
    return node.op_type in ("NonZero", "Compress", "Unique", "NonMaxSuppression")


def _is_bounded(node: Node) -> bool:
    """Whether running the node ends soon. Only a loop can make much work of small inputs."""
    inner = [step for g in node.op.subgraphs for h in nested_graphs(g) for step in h.nodes]
    made = [value.type for step in inner for value in step.outputs]
    if any(isinstance(step.op, Loop) for step in inner):
        return False
    if not all(isinstance(t, TensorType) and t.is_static and t.nbytes <= 1 << 16 for t in made):
        return False
    if not isinstance(node.op, Loop):
        return True
    count = node.inputs[0] if node.inputs else None
    trips = math.inf if count is None or count.constant is None else count.constant.max(initial=0)
    return bool(trips <= _LOOP_STEPS // (len(inner) + 1))
