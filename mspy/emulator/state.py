"""What a program keeps on the device from one run to the next."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

from mspy.device import from_device, to_device
from mspy.emulator.manifest import Overflow, StateSpec, saturates
from mspy.emulator.plan import aligned_bytes
from mspy.ir import TensorType
from mspy.ir.dtypes import Array, dtype_named
from mspy.passes.inputs import bind_inputs
from mspy.support.errors import InputError, did_you_mean
from mspy.support.limits import require_memory


class State(Mapping[str, Array]):
    """The inputs that outputs feed, by name, in the device's dtypes and formats.

    Reading one gives a copy in the model's dtype and layout, and assigning one converts it. A run
    converts nothing. A state serves one run at a time.
    """

    def __init__(self, specs: Sequence[StateSpec], overflow: Overflow) -> None:
        self._specs, self._overflow = {spec.name: spec for spec in specs}, overflow
        self._made_for = specs
        require_memory(sum(spec.array.stored.nbytes for spec in specs), "the state")
        self.current = [aligned_bytes(spec.array.stored.nbytes) for spec in specs]
        for memory in self.current:
            memory.fill(0)
        self._spare = [aligned_bytes(0) for _ in specs]
        self._positions = {spec.name: position for position, spec in enumerate(specs)}

    def __iter__(self) -> Iterator[str]:
        return iter(self._specs)

    def __len__(self) -> int:
        return len(self._specs)

    def __getitem__(self, name: str) -> Array:
        spec = self._specs[name]
        array = spec.array
        stored = self.current[self._positions[name]].view(array.element)
        return from_device(stored, array.format, array.shape, dtype=dtype_named(spec.dtype))

    def __setitem__(self, name: str, value: Any) -> None:
        if name not in self._specs:
            known = f"its state is {', '.join(self) or 'empty: compile it with `feedback`'}"
            raise InputError(
                f"the program has no state `{name}`", hint=did_you_mean(name, list(self)) + known
            )
        spec = self._specs[name]
        array, kind = spec.array, TensorType(dtype_named(spec.dtype), spec.array.shape)
        (value,), _ = bind_inputs([(name, kind)], {name: value})
        stored = self.current[self._positions[name]].view(array.element)
        to_device(value, array.format, saturate=saturates(self._overflow, stored.dtype), out=stored)

    def copy(self) -> Self:
        other = copy.copy(self)
        other.current, other._spare = _copies(self.current), _copies(self._spare)
        return other

    def fits(self, specs: Sequence[StateSpec]) -> bool:
        if specs is self._made_for:
            return True
        own = [(spec.name, spec.array) for spec in self._specs.values()]
        return own == [(spec.name, spec.array) for spec in specs]

    def next_memory(self, specs: Sequence[StateSpec]) -> list[Array]:
        """Where a run leaves those that it does not update in place."""
        for position, spec in enumerate(specs):
            if not spec.in_place and not self._spare[position].size:
                self._spare[position] = aligned_bytes(self.current[position].size)
        return list(self._spare)

    def turn(self, specs: Sequence[StateSpec]) -> None:
        """What a run has left becomes what the next one reads."""
        for i, spec in enumerate(specs):
            if not spec.in_place:
                self.current[i], self._spare[i] = self._spare[i], self.current[i]

    def __repr__(self) -> str:
        forms = (f"{name}: {x.array.dtype} {x.array.format}" for name, x in self._specs.items())
        return f"<State of {', '.join(forms) or 'nothing'}>"


def _copies(memories: Sequence[Array]) -> list[Array]:
    copies = [aligned_bytes(memory.size) for memory in memories]
    for target, memory in zip(copies, memories, strict=True):
        target[:] = memory
    return copies
