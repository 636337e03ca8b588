"""Recurrent layers. ATC has operators for LSTM and GRU. It has none for RNN, which is unrolled."""

from collections.abc import Sequence
from typing import Any, Final

import numpy as np

from mspy import kernels as k
from mspy.ascend.graph import DeviceValue
from mspy.ascend.host import Declined
from mspy.ascend.lowering.builder import Emitter, known
from mspy.ascend.lowering.dispatch import lowers
from mspy.ascend.lowering.moves import cut, join, unstack
from mspy.ascend.lowering.products import product
from mspy.ir import Array
from mspy.ir.dtypes import INT32
from mspy.primitives.nn.recurrent import GRU, LSTM, Recurrent

_MAX_UNROLLED_STEPS: Final = 512  # Of all directions together.
_FUNCTIONS: Final = {"sigmoid": k.Sigmoid(), "tanh": k.Tanh(), "relu": k.ReLU()}


@lowers(Recurrent)
def recurrent(
    b: Emitter,
    op: Recurrent,
    x: DeviceValue,
    w: DeviceValue,
    r: DeviceValue,
    *optional: DeviceValue | None,
) -> list[DeviceValue]:
    bias, lengths, *given, peepholes = (*optional, *[None] * 5)[:5]

    def time_first(y: DeviceValue) -> DeviceValue:
        return b.transpose(y, (1, 0, 2)) if op.layout else y

    x = time_first(x)
    (length, batch, _), count, hidden = x.shape, op.directions, r.shape[2]
    if peepholes or op.clip is not None or (isinstance(op, LSTM) and op.input_forget):
        raise Declined("its cell has peepholes, clipping or coupled gates")
    if lengths and (known(lengths, "list of lengths") != length).any():
        raise Declined("its sequences differ in length")
    if not length:
        raise Declined("it has no steps")
    arrays = [
        known(w, "weight"),
        known(r, "weight"),
        known(bias, "bias") if bias else np.zeros((count, 2 * w.shape[1])),
    ]
    firsts = [
        time_first(state) if state else b.constant(np.zeros((count, batch, hidden)), x.dtype)
        for state in given[: op.states]
    ]
    layer = _whole if isinstance(op, GRU | LSTM) else _unrolled
    every, *finals = layer(b, op, x, arrays, firsts)
    every = b.transpose(every, (2, 0, 1, 3)) if op.layout else every
    return [every, *map(time_first, finals)][: op.num_outputs]


def _functions(op: Recurrent) -> list[str]:
    """Those of each direction in turn."""
    names = [name for name, _ in op.named_functions()][: len(op.usual_functions) * op.directions]
    if stray := next((name for name in names if name not in _FUNCTIONS), None):
        raise Declined(f"its cell uses the function {stray}")
    return names


def _whole(
    b: Emitter, op: Recurrent, x: DeviceValue, arrays: list[Array], firsts: list[DeviceValue]
) -> Sequence[DeviceValue]:
    (length, batch, _), state = x.shape, firsts[0].shape
    attributes: dict[str, Any] = {
        "direction": op.direction,
        "hidden_size": state[2],
        "activations": ",".join(_functions(op)),
    }
    kernel = (
        k.CommonGRU(**attributes, linear_before_reset=int(op.linear_before_reset))
        if isinstance(op, GRU)
        else k.CommonLSTM(**attributes)
    )
    weights = [b.constant(array, x.dtype) for array in arrays]
    inputs = [x, *weights, b.constant(np.full(batch, length), INT32), *firsts]
    b.emit(kernel, inputs, (length, *state), *[state] * op.states)
    return b.added[-1].outputs


def _unrolled(
    b: Emitter, op: Recurrent, x: DeviceValue, arrays: list[Array], firsts: list[DeviceValue]
) -> Sequence[DeviceValue]:
    (length, batch, _), functions = x.shape, _functions(op)
    if (steps := length * op.directions) > _MAX_UNROLLED_STEPS:
        raise Declined(f"mspy unrolls up to {_MAX_UNROLLED_STEPS} steps, and it has {steps}")
    histories, lasts = [], []
    for direction, (function, w, r, biases) in enumerate(zip(functions, *arrays, strict=True)):
        w, r, near, far = (b.constant(array, x.dtype) for array in (w, r, *np.split(biases, 2)))
        h = cut(b, firsts[0], {0: range(direction, direction + 1)})
        order = -1 if direction or op.direction == "reverse" else 1
        history = []
        for share in unstack(b, _dense(b, x, w, near))[::order]:
            h = b.apply(_FUNCTIONS[function], b.apply(k.Add(), _dense(b, h, r, far), share))
            history.append(h)
        histories.append(b.reshape(join(b, history[::order], 0), (length, 1, batch, h.shape[2])))
        lasts.append(h)
    return join(b, histories, 1), join(b, lasts, 0)


def _dense(b: Emitter, x: DeviceValue, weight: DeviceValue, bias: DeviceValue) -> DeviceValue:
    return b.apply(k.Add(), product(b, x, weight, False, True, x.dtype), bias)
