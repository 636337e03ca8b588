"""Operators that run subgraphs.

A subgraph reads nothing from outside but constants: whatever else it captures is a trailing input,
of the node and of the subgraph alike.
"""

import contextlib
import itertools
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np

from mspy.ir import (
    UNKNOWN,
    Dim,
    Graph,
    ListType,
    OptionalType,
    TensorType,
    Type,
    dims,
    infer_graph,
    run_graph,
)
from mspy.ir.dtypes import BOOL, BOOLS, INT64
from mspy.primitives.batching import Batched, batch_size
from mspy.primitives.op import Op
from mspy.primitives.operands import require_single
from mspy.support.errors import Error, LimitError, ModelError

# Each round of a loop's inference infers the loops inside it anew, so the cost is exponential.
MAX_LOOP_NESTING = 8
MAX_LOOP_ROUNDS = 5000  # Of a loop and all within it. Real ones take two or three each.
_rounds: ContextVar[Iterator[int] | None] = ContextVar("rounds", default=None)


class Control(Op, family=True):
    tensors_only = propagates = False

    def result_types(self, types: tuple[Type | None, ...]) -> tuple[Type, ...]:
        # Unknown inputs go on into the subgraph, which may well make something known of them.
        if len(types) < self.arity[0]:
            raise ModelError(f"it takes {self.arity[0]} or more inputs")
        result = self.infer(*types)
        assert isinstance(result, tuple)
        return result

    def per_sample(self, size: Dim, *inputs: Any, **_: Any) -> list[Batched]:
        """The batching rule. It also applies where no input is mapped, as a subgraph may draw."""
        raise NotImplementedError

    def batch(self, *inputs: Any) -> tuple[Batched, ...]:
        return tuple(self.per_sample(batch_size(*inputs), *inputs))


def _truth(condition: Type | None) -> bool | None:
    """Checks a condition, and gives its value if that is known."""
    if condition is UNKNOWN:
        return None
    if not isinstance(condition, TensorType):
        raise ModelError("its condition must be a bool tensor")
    require_single(condition.require(BOOLS))
    return condition.concrete[0] if condition.concrete else None


def _present(types: tuple[Type | None, ...]) -> list[Type]:
    return [kind for kind in types if kind is not None]


class If(Control, onnx="If"):
    """Inputs are the condition, then the arguments of either branch."""

    then_branch: Graph
    else_branch: Graph

    def infer(self, condition: Type, *arguments: Type) -> tuple[Type, ...]:
        if len(self.then_branch.outputs) != len(self.else_branch.outputs):
            raise ModelError("its branches give different numbers of outputs")
        given, taken = _present(arguments), _truth(condition)
        if taken is None:
            results = (infer_graph(self.then_branch, given), infer_graph(self.else_branch, given))
            return tuple(map(lambda a, b: a.join(b), *results))
        # A branch that is never taken need not fit these types: the condition may be testing them.
        with contextlib.suppress(Error):
            infer_graph(self.else_branch if taken else self.then_branch, given)
        return infer_graph(self.then_branch if taken else self.else_branch, given)

    def kernel(self, condition: Any, *arguments: Any) -> tuple[Any, ...]:
        return tuple(
            run_graph(self.then_branch if condition.item() else self.else_branch, arguments)
        )

    def per_sample(self, size: Dim, condition: Batched, *arguments: Batched) -> list[Batched]:
        from mspy.primitives.control_batching import batch_if

        return batch_if(self, size, condition, list(arguments))


class Loop(Control, onnx="Loop"):
    """As ONNX's. Inputs are a trip count, a condition, the carried values and the captures.

    The body takes the trip's number, the condition, the carried values and the captures. It gives
    the condition, the carried values, and values to stack. Count and condition may be left out.
    """

    body: Graph
    captures: int = 0
    arity = (0, float("inf"))

    @property
    def carried(self) -> int:
        return len(self.body.inputs) - 2 - self.captures

    def infer(self, count: Any = None, condition: Any = None, *rest: Type) -> tuple[Type, ...]:
        given = _present(rest)
        if len(given) != len(self.body.inputs) - 2 or not 0 <= self.carried < len(
            self.body.outputs
        ):
            raise ModelError("its body does not take and give the values that it carries")
        if _loop_nesting(self.body) >= MAX_LOOP_NESTING:
            raise LimitError(f"loops are nested more than {MAX_LOOP_NESTING} deep")
        starts = True if condition is None else _truth(condition)
        flag = condition.broaden() if isinstance(condition, TensorType) else TensorType(BOOL, ())
        state, varying = [kind.broaden() for kind in given[: self.carried]], set[Dim]()
        with _counted_rounds() as rounds:
            while True:
                if next(rounds) > MAX_LOOP_ROUNDS:
                    raise LimitError("the types in its nested loops take too long to settle")
                arguments = [TensorType(INT64, ()), flag, *state, *given[self.carried :]]
                goes_on, *results = infer_graph(self.body, arguments)
                wider = [_widened(*pair, varying) for pair in zip(state, results, strict=False)]
                if wider == state:
                    break
                state = wider
        keeps_going = _truth(goes_on) or condition is None or _passes_through(self.body)
        counted = starts and keeps_going and isinstance(count, TensorType) and count.items
        trips = dims.maximum(count.items[0], 0) if counted else dims.unknown()
        return (*state, *(_stacked(kind, trips) for kind in results[self.carried :]))

    def kernel(self, count: Any = None, condition: Any = None, *rest: Any) -> tuple[Any, ...]:
        state, captures = rest[: self.carried], rest[self.carried :]
        stacks: list[list[Any]] = [[] for _ in self.body.outputs[1 + self.carried :]]
        going, nodes = np.array(True) if condition is None else condition, self.body.nodes
        for trip in itertools.count() if count is None else range(count.item()):
            if condition is not None and not going.item():
                break
            going, *results = run_graph(
                self.body, [np.array(trip, INT64), going, *state, *captures], nodes
            )
            state = tuple(results[: self.carried])
            for stack, result in zip(stacks, results[self.carried :], strict=True):
                stack.append(result)
        kinds = [value.type for value in self.body.outputs[1 + self.carried :]]
        return (*state, *map(_stack, stacks, kinds))

    def per_sample(
        self, size: Dim, count: Any = None, condition: Any = None, *rest: Batched
    ) -> list[Batched]:
        from mspy.primitives.control_batching import batch_loop

        return batch_loop(self, size, count, condition, list(rest))

    def to_onnx(self, opset: int) -> dict[str, Any]:
        return {"body": self.body}


class Call(Control):
    """A call of a function, such as one that an ONNX model defines."""

    body: Graph

    @property
    def display_name(self) -> str:
        return self.body.name

    def infer(self, *arguments: Type | None) -> tuple[Type, ...]:
        return infer_graph(self.body, _present(arguments))

    def kernel(self, *arguments: Any) -> tuple[Any, ...]:
        return tuple(run_graph(self.body, [x for x in arguments if x is not None]))

    def per_sample(self, size: Dim, *arguments: Batched | None) -> list[Batched]:
        from mspy.primitives.vectorize import vectorize

        return vectorize(self.body, [x for x in arguments if x is not None], size)


@contextlib.contextmanager
def _counted_rounds() -> Iterator[Iterator[int]]:
    """A counter that a loop shares with the loops around it."""
    token = _rounds.set(counter := _rounds.get() or itertools.count())
    try:
        yield counter
    finally:
        _rounds.reset(token)


def _loop_nesting(graph: Graph) -> int:
    depths = (
        isinstance(node.op, Loop) + _loop_nesting(inner)
        for node in graph.nodes
        for inner in node.op.subgraphs
    )
    return max(depths, default=0)


def _passes_through(body: Graph) -> bool:
    """Whether the body gives back the condition that it was given."""
    value: Any = body.outputs[0]
    while value.producer is not None and value.producer.op.display_name == "Identity":
        value = value.producer.inputs[0]
    return value is body.inputs[1]


def _widened(before: Type, after: Type, varying: set[Dim]) -> Type:
    """A type for a carried value that also covers the next trip's, and that settles quickly."""
    if before == after.broaden():
        return before
    if isinstance(before, ListType) and isinstance(after, ListType):
        known = (
            after.element
            if before.members == ()
            else _widened(before.element, after.element, varying)
        )
        return ListType(known)
    if isinstance(before, OptionalType):
        inner = after.element if isinstance(after, OptionalType) else after
        return OptionalType(_widened(before.element, inner, varying))
    joined = before.join(after).broaden()
    if not isinstance(joined, TensorType) or not joined.ranked:
        return joined
    assert isinstance(before, TensorType)
    shape = [
        old if old == new or old in varying else dims.unknown()
        for old, new in zip(before.shape, joined.shape, strict=True)
    ]
    varying.update(set(shape) - set(before.shape))
    return joined.with_shape(shape)


def _stacked(kind: Type, trips: Dim) -> Type:
    if isinstance(kind, TensorType) and kind.ranked:
        return TensorType(kind.dtype, (trips, *kind.shape))
    return kind.broaden()


def _stack(rows: list[Any], kind: Type | None) -> Any:
    if rows:
        return np.stack(rows)
    if not isinstance(kind, TensorType):
        return np.empty(0, np.float32)
    shape = [dim if isinstance(dim, int) else 0 for dim in kind.shape] if kind.ranked else []
    return np.empty((0, *shape), kind.dtype)
