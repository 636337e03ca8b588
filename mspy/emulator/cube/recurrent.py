"""Recurrent layers (csrc/cube/recurrent.h). Each operator of the cell rounds its result."""

import math
from collections.abc import Callable, Sequence
from typing import Final, NamedTuple

from mspy.device import Format
from mspy.emulator.binding import Context, Launch, Workspace, binds
from mspy.emulator.cube.geometry import LANES, ceil_div
from mspy.emulator.cube.product import operand_type
from mspy.emulator.exports import CONSTANTS, Struct
from mspy.emulator.plan import round_up
from mspy.emulator.vector.assemble import assemble
from mspy.emulator.vector.expressions import Expression, constant, load, store
from mspy.emulator.vector.methods import METHODS, Steps
from mspy.emulator.vector.opcodes import Opcode
from mspy.emulator.vector.operators import OPERATORS
from mspy.emulator.vector.params import Operands, Params
from mspy.emulator.vector.space import VectorSpace
from mspy.emulator.vector.sweep import Sweep, leader_of
from mspy.emulator.vector.views import UNIT, StridedAxis, StridedView
from mspy.ir.dtypes import FLOAT32, INT32, DType, dtype_named
from mspy.tbe import Kernel, Node, Tensor

_GATES, _OPERAND, _DIRECTION, _RECURRENCE = map(
    Struct, ("ms_gates", "ms_cell_operand", "ms_direction", "ms_recurrence")
)
_STRIP: Final = CONSTANTS["MS_GATE_STRIP"]
_BACKWARDS: Final = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
_FUNCTIONS: Final = {"sigmoid": "Sigmoid", "tanh": "Tanh", "relu": "Relu"}
_FLOATS: Final = ("float16", "bfloat16", "float32")
_PROJECTED_ROWS: Final = 96
_MOST_ROWS: Final = 12  # Of a batch, to take through all steps together.


class _Layer(NamedTuple):
    node: Node
    steps: int
    batch: int
    hidden: int
    gates: int
    backwards: list[bool]  # For each direction.
    functions: list[list[str]]
    product_dtype: DType

    @property
    def room(self) -> int:
        """Of one gate in a row of sums."""
        return round_up(self.hidden, LANES)

    @property
    def sums_stride(self) -> int:
        return self.gates * self.room + _STRIP * LANES


class _Place(NamedTuple):
    """ms_cell_operand, in elements."""

    operand: Tensor | Workspace | None  # None for scratch.
    offset: int
    direction_stride: int = 0
    step_stride: int = 0
    row_stride: int = 0


class _CellMemory:
    """What the cell's programs read and write, each as a block of rows by `hidden`."""

    def __init__(self, layer: _Layer, rows: int, shares: Workspace, left: int, sums: int) -> None:
        """`left` and `sums` lie so many floats into scratch."""
        self._layer, self._rows, self.operands = layer, rows, Operands()
        self._places: dict[int, tuple[_Place, DType]] = {}
        node, hidden, gates, stride = (
            layer.node,
            layer.hidden,
            range(layer.gates),
            layer.sums_stride,
        )
        plane, count = layer.batch * hidden, len(layer.backwards)
        self.left = self._floats(_Place(None, left), layer.room)
        self.sums = [self._floats(_Place(None, sums + g * layer.room), stride) for g in gates]
        strides = layer.steps * layer.batch * stride, layer.batch * stride, stride
        self.shares = [
            self._floats(_Place(shares, g * layer.room, *strides), stride) for g in gates
        ]
        self.biases = [
            self._tensor(_Place(node.input(3), i * hidden, 2 * layer.gates * hidden))
            for i in range(2 * layer.gates)
        ]
        self.history = self._tensor(_Place(node.output(), 0, plane, count * plane, hidden))
        self.firsts, self.states = (
            [self._tensor(_Place(state, 0, plane, 0, hidden)) for state in side]
            for side in (node.inputs[5:], node.outputs[1:])
        )

    def _floats(self, place: _Place, stride: int) -> StridedView:
        return self._view(place, FLOAT32, stride, self._layer.room)

    def _tensor(self, place: _Place) -> StridedView:
        return self._view(place, self._layer.node.output().dtype, place.row_stride, 0)

    def _view(self, place: _Place, dtype: DType, stride: int, room: int) -> StridedView:
        token, hidden = Workspace(0, 0), self._layer.hidden  # The routine supplies its address.
        self._places[self.operands.number(token)] = place, dtype
        rows = StridedAxis(self._rows, stride, self._rows) if stride else UNIT
        return StridedView(token, dtype, (rows, StridedAxis(hidden, 1, room or hidden)))

    def table(self, launch: Operands) -> bytes:
        assert len(self._places) <= CONSTANTS["MS_MOST_CELL_OPERANDS"]
        return b"".join(
            _OPERAND.pack(
                operand=launch.number(operand) if operand else CONSTANTS["MS_IN_SCRATCH"],
                **{
                    name: n * dtype.itemsize
                    for name, n in zip(_Place._fields[1:], numbers, strict=True)
                },
            )
            for (operand, *numbers), dtype in self._places.values()
        )


class _Cell:
    """One program's part of a cell's arithmetic."""

    def __init__(
        self,
        layer: _Layer,
        memory: _CellMemory,
        sweep: Sweep,
        context: Context,
        functions: list[str],
    ) -> None:
        self._layer, self._memory, self._sweep, self._functions = layer, memory, sweep, functions
        self._node, self._dtype = layer.node, layer.node.output().dtype
        self._method = context.method(layer.node)

    def _held(self, exact: Expression, dtype: DType | None = None) -> Expression:
        return self._sweep.rounded(self._node, exact, dtype or self._dtype)

    def _function(self, number: int, x: Expression) -> Expression:
        name = _FUNCTIONS[self._functions[number]]
        if method := METHODS.get((name, self._method)):
            return self._held(method(Steps(self._dtype, self._sweep.as_half), x))
        return self._held(OPERATORS[name][1](self._node, x))

    def _biased(self, sums: StridedView, bias: StridedView) -> Expression:
        """The cube adds the bias only if it writes the cell's dtype."""
        x, dtype = load(sums), self._layer.product_dtype
        return self._held((x if dtype == self._dtype else self._held(x, dtype)) + load(bias))

    def _share(self, gate: int) -> Expression:
        return self._biased(self._memory.shares[gate], self._memory.biases[gate])

    def _recalled(self, gate: int) -> Expression:
        return self._biased(self._memory.sums[gate], self._memory.biases[self._layer.gates + gate])

    def _gate(self, gate: int, function: int = 0) -> Expression:
        return self._function(function, self._held(self._recalled(gate) + self._share(gate)))

    def _multiplying(self, x: Expression) -> Expression:
        read = self._node.input(0).dtype
        narrow = x if read == self._dtype else self._held(x, read)
        return store(self._memory.left, Expression(Opcode.COPY, narrow))

    def _keeping(self, states: Sequence[Expression]) -> list[Expression]:
        return [*map(store, self._memory.states, states), self._multiplying(states[0])]

    def begin(self) -> list[Expression]:
        return self._keeping(list(map(load, self._memory.firsts)))

    def reset(self) -> list[Expression]:
        return [self._multiplying(self._held(self._gate(1) * load(self._memory.states[0])))]

    def step(self) -> list[Expression]:
        states = self._lstm() if self._node.type == "CommonLSTM" else [self._gru()]
        return [store(self._memory.history, states[0]), *self._keeping(states)]

    def _lstm(self) -> list[Expression]:
        held = self._held
        kept = held(self._gate(2) * load(self._memory.states[1]))
        c = held(kept + held(self._gate(0) * self._gate(3, function=1)))
        return [held(self._gate(1) * self._function(2, c)), c]

    def _gru(self) -> Expression:
        held, update = self._held, self._gate(0)
        if _resets_first(self._node):
            fresh = self._gate(2, function=1)
        else:
            recalled = held(self._gate(1) * self._recalled(2))
            fresh = self._function(1, held(recalled + self._share(2)))
        taken = held(held(constant(1.0) - update) * fresh)
        return held(taken + held(update * load(self._memory.states[0])))


def _resets_first(node: Node) -> bool:
    return node.type == "CommonGRU" and not node.attr("linear_before_reset", int, 0)


@binds("CommonLSTM", "CommonGRU")
def bind_recurrent(kernel: Kernel, context: Context) -> list[Launch]:
    layer = _layer(kernel, context)
    size = 4 * len(layer.backwards) * layer.steps * layer.batch * layer.sums_stride
    shares = Workspace(0, size)
    return [_projection(layer, context, shares), _recurrence(kernel, layer, context, shares)]


def _layer(kernel: Kernel, context: Context) -> _Layer:
    node = leader_of(kernel)
    gates, states, each = (4, 2, 3) if node.type == "CommonLSTM" else (3, 1, 2)
    inputs = [node.input(i) for i in range(5 + states)]
    outputs = [node.output(i) for i in range(1 + states)]
    x, y, hidden = inputs[0], outputs[0], node.attr("hidden_size", int)
    if (
        len(kernel.nodes) > 1
        or [*node.inputs, *node.outputs] != inputs + outputs
        or not {*kernel.outputs} >= {*outputs}
    ):
        raise node.fault("it cannot be fused, has no peepholes, and must write all its outputs")
    backwards = _BACKWARDS.get(node.attr("direction", str), [])
    names, count = node.attr("activations", str).split(","), len(backwards)
    if len(names) != count * each or not _FUNCTIONS.keys() >= set(names):
        raise node.fault(f"each direction needs {each} functions among {', '.join(_FUNCTIONS)}")
    product = node.attr("product_dtype", str, "float32")
    if len(x.ori_shape) != 3 or min(hidden, *x.ori_shape) < 1:
        raise node.fault("its input should be steps by batch by width, and its state not empty")
    if not {x.dtype.name, y.dtype.name, product}.issubset(_FLOATS):
        raise node.fault("it computes only in floats")
    steps, batch, width = x.ori_shape
    state = [((count, batch, hidden), y.dtype)] * states
    wanted = [
        (x.ori_shape, x.dtype),
        *(((count, gates * hidden, depth), x.dtype) for depth in (width, hidden)),
        ((count, 2 * gates * hidden), y.dtype),
        ((batch,), INT32),
        *state,
        ((steps, count, batch, hidden), y.dtype),
        *state,
    ]
    for port, (shape, dtype) in zip(inputs + outputs, wanted, strict=True):
        if (port.shape, port.dtype, port.format) != (shape, dtype, Format.ND):
            raise node.fault(f"`{port.name}` should be a row-major {dtype}{list(shape)}")
    if (lengths := context.constant(inputs[4])) is None or (lengths != steps).any():
        raise node.fault(f"its lengths should be a weight that holds only {steps}")
    functions = [names[d * each : (d + 1) * each] for d in range(count)]
    return _Layer(node, steps, batch, hidden, gates, backwards, functions, dtype_named(product))


def _gates(
    layer: _Layer, context: Context, weights: Tensor, rows: int, block: int, left: int
) -> bytes:
    directions, _, depth = weights.shape
    return _GATES.pack(
        type=operand_type(weights, context),
        directions=directions,
        gates=layer.gates,
        hidden=layer.hidden,
        depth=depth,
        rows=rows,
        block=block,
        left_stride=round_up(depth, LANES),
        sums_stride=layer.sums_stride,
        left_at=4 * left,
    )


def _projection(layer: _Layer, context: Context, shares: Workspace) -> Launch:
    x, w, rows = layer.node.input(0), layer.node.input(1), layer.steps * layer.batch
    blocks = ceil_div(rows, _PROJECTED_ROWS)
    block, left = ceil_div(rows, blocks), _STRIP * LANES * w.shape[2]
    strips = len(layer.backwards) * ceil_div(layer.gates * layer.room, _STRIP * LANES)
    return Launch(
        "project",
        _gates(layer, context, w, rows, block, left),
        (w, x, shares),
        units=ceil_div(rows, block) * strips,
        scratch=4 * (left + block * round_up(w.shape[2], LANES)),
        flops=2 * rows * w.size,
    )


def _recurrence(kernel: Kernel, layer: _Layer, context: Context, shares: Workspace) -> Launch:
    r, directions = layer.node.input(2), len(layer.backwards)
    blocks = max(ceil_div(layer.batch, _MOST_ROWS), math.ceil(2 / directions))
    rows = ceil_div(layer.batch, blocks)
    left = layer.sums_stride * layer.hidden
    sums = left + rows * layer.room
    memory, params = _CellMemory(layer, rows, shares, left, sums), Params(_RECURRENCE.nbytes)
    space = VectorSpace(((0,), (1,)), (rows, layer.hidden), 1, ())
    space = space._replace(loops=(space.loop(0), space.loop(1)))

    def program(part: Callable[[_Cell], list[Expression]], functions: list[str]) -> int:
        sweep = Sweep(kernel, context, space.shape)
        stores = part(_Cell(layer, memory, sweep, context, functions))
        return params.append(assemble(space, memory.operands, stores + sweep.finish()[0]))

    ways = [
        _DIRECTION.pack(
            backwards=backwards,
            begin=program(_Cell.begin, functions),
            reset=program(_Cell.reset, functions) if _resets_first(layer.node) else 0,
            step=program(_Cell.step, functions),
        )
        for backwards, functions in zip(layer.backwards, layer.functions, strict=True)
    ]
    operands = Operands()
    operands.number(r)
    head = _RECURRENCE.pack(
        gates=_gates(layer, context, r, layer.batch, rows, left),
        steps=layer.steps,
        sums_at=4 * sums,
        directions=params.append(b"".join(ways)),
        operands=params.append(memory.table(operands)),
        operand_count=len(memory.operands.all()),
    )
    return Launch(
        "recur",
        params.after(head),
        operands.all(),
        units=directions * ceil_div(layer.batch, rows),
        scratch=4 * (sums + rows * layer.sums_stride),
        flops=2 * layer.steps * layer.batch * r.size,
    )
