"""Constant folding: what is worth computing ahead of time, and where the results are kept."""

import math
import warnings
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from mspy.ir import Array, Graph, Node, TensorType, Value, run_node
from mspy.ir.dtypes import FLOATS, INTEGERS, NATIVE, STRING
from mspy.passes.effort import steps
from mspy.passes.weights import Spill, digest, release_pages
from mspy.primitives.math.arithmetic import FloorDiv, Mod, RealDiv
from mspy.primitives.math.unary import Reciprocal, Rsqrt
from mspy.support.errors import Error, InputError, ModelError, ModelWarning
from mspy.support.limits import MAX_FOLDED_BYTES

FOLD_LIMIT = 1024  # Bytes by which one fold may grow a model, unless the caller says otherwise.

SMALL_BYTES = 1024  # Up to here, constants are compared by their bytes.
_DEFERRED_BYTES = 1 << 24  # The largest intermediate result that is made only to be thrown away.
_DEFERRED_NODES = 256
_RESIDENT_BYTES = 1 << 27  # Folded weights beyond this much go to temporary files.
_MOST_REINVESTED = 1 << 20
_NODE_BYTES = 100  # About what a node, or its type, takes in a file.
_FREE_STEPS = 1 << 28  # The work that any model may ask for: about a second's.
_STEPS_PER_BYTE = 64
_DIVISORS = {RealDiv: 1, FloorDiv: 1, Mod: 1, Reciprocal: 0, Rsqrt: 0}
_HOPELESS = "its inputs are constants, so every run would fail: export the model again"


class ConstantFolder:
    """Folds a node if its results are at most `limit` bytes larger than the constants it frees.

    One that is too large is deferred: a node further down may make something small of it.
    """

    def __init__(self, graph: Graph, limit: int = FOLD_LIMIT, merge_weights: bool = False) -> None:
        self.limit, self.merge_weights = limit, merge_weights
        self.deferred: dict[Value, tuple[float, int]] = {}  # The bytes and the nodes behind each.
        self._spare = max(MAX_FOLDED_BYTES, limit)
        self._resident = 0
        self._spill = Spill()
        self._allowance = 0.0  # Savings that may pay for growth beyond the limit.
        self._least_refused = math.inf
        self._canonical: dict[tuple[Any, ...], Value] = {}
        self._twins: dict[Value, Value] = {}
        graphs = nested_graphs(graph)
        held = [{id(v.constant): v.constant for v in each.constants} for each in graphs]
        self._given = {key: array for arrays in held for key, array in arrays.items()}
        holders = Counter(key for arrays in held for key in arrays)
        self._size = _estimated_size(graphs, self._given.values())
        self._steps_left: float = _FREE_STEPS + _STEPS_PER_BYTE * (self._size + limit)
        self._shared = {key for key, count in holders.items() if count > 1}

    def fold(self, node: Node, constant: bool, may_not_run: bool) -> tuple[Value, ...] | None:
        """The node's outputs as constants. Unless its inputs are `constant`, types tell them."""
        types: list[Any] = [value.type for value in node.outputs]
        if not all(type(kind) is TensorType for kind in types):
            return None
        if constant and type(node.op) in _DIVISORS and not self._may_divide(node):
            return None
        if constant and node.op.disputed(*(x and x.type for x in node.inputs)):
            return None
        if all(kind.concrete is not None for kind in types):
            return tuple(Value.of(kind.to_array()) for kind in types)
        # DequantizeLinear marks a quantised use.
        if node.op_type == "DequantizeLinear" or steps(node) > self._steps_left:
            return None
        inputs = list(dict.fromkeys(filter(None, node.inputs)))
        # A size that only the run tells, such as NonZero's, is checked after it.
        size = sum(v.tensor.nbytes for v in node.outputs if v.use_count and v.tensor.is_static)
        freed = sum(map(self._freed, inputs))
        if size - freed > self._spare or not self._affords(size - freed):
            behind = 1 + sum(self.deferred.get(value, (0, 0))[1] for value in inputs)
            if size <= _DEFERRED_BYTES and behind <= _DEFERRED_NODES:
                self.deferred.update(dict.fromkeys(node.outputs, (freed / len(types), behind)))
            return None
        arrays = self._evaluate(node, may_not_run)
        if arrays is None:
            return None
        if not all(kind.is_static for kind in types):
            size = sum(a.nbytes for a, v in zip(arrays, node.outputs, strict=True) if v.use_count)
            if not self._affords(size - freed):
                return None
        self._spare -= max(size - int(freed), 0)
        weights = [value for value in inputs if value.constant is not None]
        return tuple(self.derived(array, *weights) for array in arrays)

    def owns(self, constant: Value) -> bool:
        """Whether a rule may give the constant's reader a changed copy, and not grow the model."""
        assert constant.constant is not None
        alone = constant.use_count == 1 and id(constant.constant) not in self._shared
        return alone or self._affords(constant.constant.nbytes)

    def reinvest(self, graph: Graph) -> bool:
        """Let some of the bytes saved so far pay for folds that were refused, if they can."""
        if self._least_refused <= _MOST_REINVESTED:
            graphs = nested_graphs(graph)
            held = {id(v.constant): v.constant for each in graphs for v in each.constants}
            size = _estimated_size(graphs, held.values()) + _NODE_BYTES * len(graph)  # With types.
            saved = self._size - size
            self._allowance = min(saved, _MOST_REINVESTED)
        return self._least_refused <= self._allowance

    def _affords(self, growth: float) -> bool:
        if growth <= self.limit:
            return True
        if growth <= self._allowance:
            self._allowance -= growth
            return True
        self._least_refused = min(self._least_refused, growth)
        return False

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
            if (work := steps(step)) > self._steps_left:
                return None
            self._steps_left -= work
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
        if any(op.subgraphs for op in each.distinct_ops):
            graphs += [inner for node in each.nodes for inner in node.op.subgraphs]
    return graphs


def _estimated_size(graphs: list[Graph], arrays: Iterable[Any]) -> int:
    return sum(int(array.nbytes) for array in arrays) + _NODE_BYTES * sum(map(len, graphs))
