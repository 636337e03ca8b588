"""A model as one sample runs it: a flat graph of static shapes.

Calls and the branches taken are inlined, loops are unrolled, and sizes that depend on the data are
fixed. Each such decision stays an output of the flat graph, so a run of it tells whether the device
would have decided the same.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Final, Literal, NamedTuple, TypeAlias

import numpy as np

from mspy.checking._inlining import Held, Inliner, are_static
from mspy.checking.exact import Results, at_least
from mspy.ir import (
    Array,
    Graph,
    ListType,
    Node,
    Operator,
    OptionalType,
    TensorType,
    Type,
    Value,
    infer_node,
    infer_types,
)
from mspy.ir.dtypes import BOOL, FLOAT32, INT64, REALS
from mspy.primitives.contract.op import Op
from mspy.primitives.control.flow import Call, If, Loop, stack_rows
from mspy.primitives.control.sequence import OptionalGetElement, SequenceAt
from mspy.primitives.math.randomness import Random
from mspy.primitives.tensor.shape import ExpandDims, Reshape
from mspy.primitives.tensor.slicing import Concat
from mspy.support.errors import Error

_MOST_PINNED: Final = 64  # Elements of an operand that can set a shape.

Site: TypeAlias = tuple[Node, tuple[int, ...]]  # A node of the model, and the trips that it is in.
Question: TypeAlias = tuple[Site, int]  # About one of its inputs, or -1 for its results' shapes.
Course: TypeAlias = Mapping[Question, Array]  # The answers that a run gave, in order.
SiteRunner: TypeAlias = Callable[[Site, Node, list[Any]], Results]


class Decision(NamedTuple):
    question: Question
    kind: Literal["branch", "trip", "count", "size"]
    value: Value
    answer: Array


class Undecided(Exception):
    """The course does not say, and there are no arrays to find out from."""


class Sized(Op, family=True):
    """An operator whose shapes depend on its data, held to those that one run had.

    Its last result is the true shapes, each as its rank and its dims. The others are cut or padded.
    """

    inner: Operator
    types: tuple[TensorType, ...]
    tensors_only = propagates = False

    @property
    def display_name(self) -> str:
        return self.inner.display_name

    @property
    def pure(self) -> bool:
        return False  # Folding would hide a result of another size.

    def result_types(self, types: tuple[Type | None, ...]) -> tuple[Type, ...]:
        return (*self.types, TensorType(INT64, [sum(1 + kind.rank for kind in self.types)]))

    def results(self, values: list[Any], node: Node | None = None) -> Results:
        results = self.inner.results(values, node)[: len(self.types)]
        fitted = (_fitted(y, k.static_shape) for y, k in zip(results, self.types, strict=True))
        return (*fitted, _shapes_of(results))

    def decompose(self, *inputs: Any) -> tuple[Value, ...] | None:
        """A shape that is open only because runtimes dispute it is no reason to leave the core."""
        disputed = self.inner.disputed(*(x and x.type for x in inputs))
        settled = self.inner.settled(*inputs) if disputed and isinstance(self.inner, Op) else None
        if settled is None:
            return None
        results = (settled if isinstance(settled, tuple) else (settled,))[: len(self.types)]
        return (*results, Value.of(_shapes_of(self.types)))


def _fitted(array: Array, shape: tuple[int, ...]) -> Array:
    if array.shape == shape:
        return array
    fitted, common = np.zeros(shape, array.dtype), tuple(map(slice, map(min, shape, array.shape)))
    fitted[common] = array[common]
    return fitted


def _shapes_of(tensors: Sequence[Array | TensorType]) -> Array:
    return np.array([n for each in tensors for n in (len(each.shape), *each.shape)], INT64)


def shapes_in(answer: Array) -> list[list[int]]:
    numbers = iter(answer.tolist())
    return [list(itertools.islice(numbers, rank)) for rank in numbers]


class Unfolded:
    """The flat graph. Its outputs are the model's, and then the value behind each decision."""

    def __init__(self, graph: Graph, sites: dict[Node, Site], decisions: list[Decision]) -> None:
        self.graph, self.sites, self.decisions = graph, sites, decisions
        self.outputs = graph.outputs
        self.containers: list[Node] = []  # The model's nodes that give outputs other than tensors.
        self.entered: set[Graph] = set()  # The model's subgraphs that were inlined.
        self.watch([decision.value for decision in decisions])

    @property
    def course(self) -> Course:
        return {decision.question: decision.answer for decision in self.decisions}

    def watch(self, values: Sequence[Value]) -> slice:
        """Make these outputs too, and tell where they are among a run's results."""
        graph, start = self.graph, len(self.graph.outputs)
        names = [f"\0{position}" for position in range(start, start + len(values))]
        graph.set_outputs([*graph.outputs, *values], [*graph.output_names, *names])
        return slice(start, start + len(values))

    def first_divergence(self, results: Sequence[Array]) -> tuple[int, Array] | None:
        """The first decision that a run answered otherwise. What it computed later is void."""
        answers = zip(self.decisions, results[len(self.outputs) :], strict=False)
        for position, (decision, answer) in enumerate(answers):
            if not np.array_equal(decision.answer, answer):
                return position, answer
        return None


class Unfolding(Inliner):
    """One walk through a model. Given a `runner`, it runs the model as it goes.

    A question that `course` leaves open is answered by that run.
    """

    def __init__(self, course: Course, runner: SiteRunner | None, most_nodes: int) -> None:
        super().__init__(runner, most_nodes)
        self._course, self._seeds = course, itertools.count()
        self._decisions: list[Decision] = []
        self._answers: dict[Value, Array] = {}
        self._entered: set[Graph] = set()

    def of(self, model: Graph, inputs: Sequence[Any]) -> tuple[Unfolded, list[Any]]:
        """The flat graph, and the run's outputs."""
        graph, arguments = self.graph, []
        graph.name, graph.opset = model.name, model.opset
        for x, array in zip(model.inputs, inputs, strict=True):
            value = graph.add_input(self.fresh(x.name), x.tensor.with_shape(array.shape))
            arguments.append(Held(value, at_least(array)))
        given = self.inline(model, arguments, ())
        results = list(map(self._as_tensor, given))
        graph.set_outputs([y.value for y in results], model.output_names)
        graph.typed = True
        unfolded = Unfolded(graph, self.sites, self._decisions)
        makers = (y.value.producer for y in given if not isinstance(y.value.type, TensorType))
        unfolded.containers = [self.sites[node][0] for node in makers if node]
        unfolded.entered = self._entered
        return unfolded, [at_least(y.array) for y in results]

    def inline(self, body: Graph, arguments: list[Held], trips: tuple[int, ...]) -> list[Held]:
        self._entered.add(body)
        return super().inline(body, arguments, trips)

    def special(self, site: Site, operands: list[Any]) -> list[Held]:
        node, trips = site
        op = node.op
        if isinstance(op, If):
            taken = self._decided(site, 0, "branch", operands[0]).item()
            return self.inline(op.then_branch if taken else op.else_branch, operands[1:], trips)
        if isinstance(op, Loop):
            return self._unrolled(site, op, *operands)
        if isinstance(op, Call):
            outer, self.calls = self.calls, (*self.calls, node.name, *node.origins)
            results = self.inline(op.body, [x for x in operands if x is not None], trips)
            self.calls = outer
            return results
        if isinstance(op, Random) and op.seed is None:
            op = op.replace(seed=next(self._seeds))  # So that every run draws the same numbers.
        return self.plain(site, op, operands)

    def settled(self, twin: Node, operands: list[Any]) -> list[Held]:
        pinned = self._pinned(twin, operands)
        return self.run(twin, operands) if pinned else self._sized(twin, operands)

    def _unrolled(
        self, site: Site, op: Loop, count: Any = None, condition: Any = None, *rest: Held
    ) -> list[Held]:
        node, trips = site
        state, captures = list(rest[: op.carried]), rest[op.carried :]
        stacks: list[list[Held]] = [[] for _ in op.body.outputs[1 + op.carried :]]
        going = condition or _constant(np.array(True))
        most = None if count is None else self._decided(site, 0, "count", count).item()
        for trip in itertools.count() if most is None else range(most):
            inside = (*trips, trip)
            self.count_step(node)
            if not self._decided((node, inside), 1, "trip", going).item():
                break
            rank = going.value.rank if trip or op.condition_rank is None else op.condition_rank
            counter, flag = np.array(trip, INT64, ndmin=op.counter_rank), np.ones([1] * rank, BOOL)
            arguments = [_constant(counter), _constant(flag), *state, *captures]
            going, *results = self.inline(op.body, arguments, inside)
            state = results[: op.carried]
            for stack, row in zip(stacks, results[op.carried :], strict=True):
                stack.append(row)
        kinds = (y.type for y in op.body.outputs[1 + op.carried :])
        return [*state, *(self._stacked(site, *pair) for pair in zip(stacks, kinds, strict=True))]

    def _stacked(self, site: Site, rows: list[Held], kind: Type | None) -> Held:
        if not rows:
            return _constant(stack_rows([], kind))
        emitted, first = partial(self._emitted, site), _constant(np.zeros(1, INT64))
        return emitted(Concat(axis=0), *(emitted(ExpandDims(), row, first) for row in rows))

    def _as_tensor(self, output: Held) -> Held:
        """An optional's content, or a sequence's members as the parts of one joined output."""
        kind, node = output.value.type, output.value.producer
        if node is None or isinstance(kind, TensorType):
            return output
        emitted = partial(self._emitted, self.sites[node])
        if isinstance(kind, OptionalType) and any(node.inputs):
            return self._as_tensor(emitted(OptionalGetElement(), output))
        if isinstance(kind, ListType) and kind.members:
            positions, flat = np.arange(len(kind.members)), _constant(np.array([-1], INT64))
            members = (emitted(SequenceAt(), output, _constant(np.array(k))) for k in positions)
            return emitted(Concat(axis=0), *(emitted(Reshape(), x, flat) for x in members))
        empty = isinstance(kind, OptionalType) or getattr(kind, "members", None) == ()
        return _constant(np.zeros(0, FLOAT32)) if empty else output

    def _emitted(self, site: Site, op: Operator, *operands: Held) -> Held:
        return self.run(self.added(site, op, operands, [Value()]), operands)[0]

    def _decided(self, site: Site, position: int, kind: Any, held: Held) -> Array:
        value = held.value
        known = value.constant if value.constant is not None else value.tensor.to_array()
        if known is not None:
            return known
        if value not in self._answers:
            answer = self._course.get((site, position), held.array)
            if answer is None:
                raise Undecided
            self._answers[value] = answer = np.array(answer, value.dtype)
            self._decisions.append(Decision((site, position), kind, value, answer))
        return self._answers[value]

    def _pinned(self, twin: Node, operands: list[Any]) -> bool:
        """Make constants of the fewest small operands that leave the node's shapes static."""
        site, trial = self.sites[twin], dict[int, Value]()
        for position, x in enumerate(operands):
            if x is not None and _may_set_a_shape(x.value):
                known = self._answers.get(x.value, self._course.get((site, position), x.array))
                if known is not None:
                    trial[position] = Value.of(np.array(known, x.value.dtype))

        def suffices(pins: Mapping[int, Value]) -> bool:
            inputs = [pins.get(position, x) for position, x in enumerate(twin.inputs)]
            try:
                return are_static(infer_types(twin.op, inputs, twin.name, self.memo))
            except Error:
                return False  # Running the node says what is wrong with these values.

        if not trial or not suffices(trial):
            return False
        for position in list(trial):
            if suffices(fewer := {k: pin for k, pin in trial.items() if k != position}):
                trial = fewer
        for position in trial:
            self._decided(site, position, "size", operands[position])
        twin.set_inputs(trial.get(position, x) for position, x in enumerate(twin.inputs))
        infer_node(twin, self.memo)
        return True

    def _sized(self, twin: Node, operands: list[Any]) -> list[Held]:
        site, results = self.sites[twin], self.run(twin, operands)
        if any(isinstance(y.type, ListType) for y in twin.outputs):
            return results  # No buffer holds it. Its readers are sized instead.
        arrays = [y.array for y in results]
        ran = all(isinstance(array, np.ndarray) for array in arrays)
        answer = self._course.get((site, -1), _shapes_of(arrays) if ran else None)
        dtypes: list[Any] = [
            getattr(y.value.type, "dtype", getattr(y.array, "dtype", None)) for y in results
        ]
        if answer is None or any(dtype is None for dtype in dtypes):
            if self.runner is None:
                raise Undecided
            return results
        types = tuple(map(TensorType, dtypes, shapes_in(answer)))
        outputs = [*twin.outputs, Value(f"{twin.name}:shapes")]
        self.graph.remove(twin)
        del self.sites[twin]
        for y in twin.outputs:
            del self.names[y.name]
        *values, shapes = self.added(
            site, Sized(inner=twin.op, types=types), operands, outputs
        ).outputs
        self._decisions.append(Decision((site, -1), "size", shapes, answer))
        return [
            Held(y, _fitted(array, y.tensor.static_shape) if ran else None)
            for y, array in zip(values, arrays, strict=True)
        ]


def _constant(array: Array) -> Held:
    return Held(Value.of(array), array)


def _may_set_a_shape(value: Value) -> bool:
    kind = value.type
    if value.constant is not None or not isinstance(kind, TensorType) or not kind.is_static:
        return False
    return kind.dtype in REALS and kind.rank <= 1 and kind.static_shape <= (_MOST_PINNED,)
