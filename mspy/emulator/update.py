"""Overwrites a few elements of an array that is in a device format, and touches no others."""

import math
from collections.abc import Sequence
from typing import Final

import numpy as np

from mspy.device import Format
from mspy.emulator.binding import Launch, Operand
from mspy.emulator.exports import Enumeration, Struct
from mspy.emulator.manifest import DenseArray, DeviceArray, UpdateStep
from mspy.emulator.plan import Binding
from mspy.ir.dtypes import Array
from mspy.tbe import Tensor

_UPDATE: Final = Struct("ms_update")


class _UpdateOperand(Enumeration, c="ms_update_operand"):
    """The positions of the routine's operands."""


def bind_update(step: UpdateStep) -> Binding:
    """In every format, an element's offset is a sum with one term for each logical axis."""
    terms, indices, shape = _offset_terms(step.array), step.indices, step.updates.shape
    indexed = [terms[axis] for axis in _indexed_axes(step)]
    count = math.prod(indices.shape)
    if step.axis is None:
        within = _grid(terms[len(indexed) :])
        which = np.zeros_like(within)
    else:
        terms[step.axis] = np.zeros(shape[step.axis], np.int64)
        within = _grid([x[:n] for x, n in zip(terms, shape, strict=True)])
        which = np.broadcast_to(np.arange(count).reshape(indices.shape), shape).flatten()
    stored, in_place = step.array.stored, step.inputs[0] == step.outputs[0]
    ports = [_port(*each) for each in enumerate((stored, indices, step.updates, stored))]
    own: dict[_UpdateOperand, Operand] = {
        _UpdateOperand.OLD: ports[0],
        _UpdateOperand.INDICES: ports[1],
        _UpdateOperand.ELEMENTS: ports[2],
        _UpdateOperand.NEW: ports[3],
        _UpdateOperand.WHICH: which,
        _UpdateOperand.WITHIN: within,
        _UpdateOperand.TERM_STARTS: np.cumsum([0, *map(len, indexed)]),
        _UpdateOperand.OFFSET_TERMS: np.concatenate([*indexed, np.zeros(0, np.int64)]),
    }
    params = _UPDATE.pack(
        rows=math.prod(shape) // len(within),
        length=len(within),
        axes=len(indexed),
        indices=count,
        index_bytes=indices.element.itemsize,
        element_bytes=stored.element.itemsize,
        copied_bytes=0 if in_place else stored.nbytes,
    )
    operands = tuple(own[position] for position in sorted(own))
    copied = step.updates.nbytes if in_place else 0
    return Binding([Launch("update", params, operands, units=1, copied=copied)], ports)


def out_of_range(step: UpdateStep, indices: Array) -> str:
    """Why the routine has refused these indices."""
    lengths = np.array([step.array.shape[axis] for axis in _indexed_axes(step)])
    wrong = (indices < -lengths) | (indices >= lengths)
    length = np.broadcast_to(lengths, indices.shape)[wrong][0]
    return f"the index {indices[wrong][0]} is out of range for an axis of {length}"


def _indexed_axes(step: UpdateStep) -> Sequence[int]:
    return range(step.indices.shape[-1]) if step.axis is None else [step.axis]


def _port(position: int, array: DenseArray) -> Tensor:
    return Tensor(str(position), array.element, Format.ND, array.shape, array.shape)


def _offset_terms(array: DeviceArray) -> list[Array]:
    """For each axis, what each of its indices adds to the offset, in elements."""
    stored, rank = array.stored.shape, len(array.shape)
    strides = [math.prod(stored[axis + 1 :]) for axis in range(len(stored))]
    blocked = {"ND": None, "FRACTAL_NZ": rank - 1, "NC1HWC0": 1}[array.format]
    if array.format == "FRACTAL_NZ":  # [..., column blocks, row blocks, rows, columns].
        strides[rank - 2 :] = strides[-2], strides[-4]
    terms = []
    for axis, size in enumerate(array.shape):
        block, within = np.divmod(np.arange(size), stored[-1] if axis == blocked else 1)
        terms.append(block * strides[axis] + within)
    return terms


def _grid(terms: Sequence[Array]) -> Array:
    return np.asarray(sum(np.ix_(*terms)), np.int64).ravel()
