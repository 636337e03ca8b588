"""Expressions become tile programs (csrc/vector/instruction.h)."""

import struct
from collections.abc import Sequence
from typing import Final

from mspy.emulator.binding import record
from mspy.emulator.vector.opcodes import Op, type_code
from mspy.emulator.vector.params import Operands, Params
from mspy.emulator.vector.space import LANES, Access, Space
from mspy.emulator.vector.values import Value, needed_for
from mspy.emulator.vector.views import View
from mspy.support.errors import LimitError

_IN, _OUT, _FIRST_TILE = range(3)
_TILE_BYTES: Final = 32768
_CACHED_BYTES: Final = 16384  # Of the first-level cache, the share that tiles should keep to.
_LONGEST_TILE: Final = 64
_HEADER_FIELDS: Final = 6
_INSTRUCTION_FIELDS: Final = 5
_EFFECTS: Final = frozenset({Op.STORE, Op.COUNT, Op.MASK})
_ACCESS: Final[dict[Op, Access]] = {Op.LOAD: "load", Op.STORE: "store"}


def assemble(
    space: Space,
    operands: Operands,
    effects: Sequence[Value],
    out: Value | None = None,
    *,
    looks_ahead: bool = True,
) -> bytes:
    """The program that has these effects, and leaves `out` for its caller. Masks apply to that.

    One that `looks_ahead` fetches what follows each run of memory that it touches.
    """
    if out is not None and out.op is Op.INPUT:
        out = Value(Op.INT_COPY if out.integer else Op.COPY, out, dtype=out.dtype)
    values = needed_for([*effects, *([] if out is None else [out])])
    # Stores wait for the last load, so that an output may take the place of an input.
    values.sort(key=lambda value: (value.op is Op.STORE) + 2 * (value.op is Op.MASK))
    registers = _allocate(values, out)
    code = [value for value in values if value.op is not Op.INPUT]
    params = Params(_HEADER_FIELDS + _INSTRUCTION_FIELDS * len(code))
    instructions = b""
    for value in code:
        stream = 0
        if (view := value.view) is not None:
            access = _ACCESS.get(value.op, "domain")
            operand = operands.number(None if access == "domain" else view.operand)
            stream = params.append(space.stream(view, access, operand))
        a, b, c = [*(registers[arg] for arg in value.args), _IN, _IN, _IN][:3]
        result = registers.get(value, _OUT)
        number = value.number if value.table is None else operands.number(value.table)
        fields = (value.op, result, a, b, c, type_code(value.dtype), value.mode, stream)
        instructions += struct.pack("8i", *fields) + record(number)
    return params.after(
        _header(values, registers, out) + record(looks_ahead, len(code)) + instructions
    )


def views_of(roots: Sequence[Value]) -> list[View]:
    """The views that a program walks, those that it writes first."""
    values = sorted(needed_for(roots), key=lambda value: value.op is not Op.STORE)
    return [value.view for value in values if value.view is not None]


def _allocate(values: Sequence[Value], out: Value | None) -> dict[Value, int]:
    last_user = {arg: value for value in values for arg in value.args}
    registers: dict[Value, int] = {}
    free: list[int] = []
    fresh = _FIRST_TILE
    for value in values:
        dying = dict.fromkeys(registers[arg] for arg in value.args if last_user[arg] is value)
        released = [register for register in dying if register >= _FIRST_TILE]
        # Integer instructions may change the size of a lane, so they cannot work in place.
        in_place = value.op < Op.INT_COPY
        free += released if in_place else ()
        if value.op is Op.INPUT or value is out:
            registers[value] = _OUT if value is out else _IN
        elif value.op not in _EFFECTS:
            registers[value] = free.pop() if free else fresh
            fresh = max(fresh, registers[value] + 1)
        free += () if in_place else released
    return registers


def _header(values: Sequence[Value], registers: dict[Value, int], out: Value | None) -> bytes:
    def vector_bytes(value: Value | None) -> int:
        return LANES * (8 if value is not None and value.integer else 4)

    given = [value.dtype.itemsize * LANES for value in values if value.op is Op.INPUT]
    tiles = {value: register for value, register in registers.items() if register >= _FIRST_TILE}
    register_bytes = max(map(vector_bytes, tiles), default=0)
    all_bytes = len(set(tiles.values())) * register_bytes
    if all_bytes > _TILE_BYTES:
        raise LimitError("a fused kernel keeps too many values alive", hint="fuse fewer operators")
    tile = max(1, min(_LONGEST_TILE, _CACHED_BYTES // all_bytes)) if all_bytes else 4096
    return record(tile, max(given, default=0), vector_bytes(out), register_bytes)
