"""Expressions become tile programs (csrc/vector/instruction.h)."""

from collections.abc import Sequence
from typing import Final

from mspy.emulator.exports import CONSTANTS, Struct
from mspy.emulator.vector.combining import combined
from mspy.emulator.vector.expressions import Expression, needed_for
from mspy.emulator.vector.opcodes import Opcode, as_float_code, type_code
from mspy.emulator.vector.params import Operands, Params
from mspy.emulator.vector.space import LANES, Access, VectorSpace
from mspy.emulator.vector.views import StridedView
from mspy.support.errors import LimitError

_PROGRAM: Final = Struct("ms_tile_program")
_INSTRUCTION: Final = Struct("ms_instruction")
_IN: Final = CONSTANTS["MS_REGISTER_IN"]
_OUT: Final = CONSTANTS["MS_REGISTER_OUT"]
_FIRST_TILE: Final = CONSTANTS["MS_FIRST_TILE"]
_CACHED_BYTES: Final = 16384  # Of the first-level cache, the share that tiles should keep to.
_LONGEST_TILE: Final = 64
_STORES: Final = Opcode.STORE, Opcode.STORE_LOOKUP
_EFFECTS: Final = frozenset({*_STORES, Opcode.COUNT, Opcode.MASK})
_ACCESS: Final[dict[Opcode, Access]] = {Opcode.LOAD: "load", **dict.fromkeys(_STORES, "store")}


def assemble(
    space: VectorSpace,
    operands: Operands,
    effects: Sequence[Expression],
    out: Expression | None = None,
    *,
    looks_ahead: bool = True,
) -> bytes:
    """The program that has these effects, and leaves `out` for its caller. Masks apply to that.

    One that `looks_ahead` fetches what follows each run of memory that it touches.
    """
    if out is not None and out.op is Opcode.INPUT:
        out = Expression(Opcode.INT_COPY if out.integer else Opcode.COPY, out, dtype=out.dtype)
    roots = combined([*effects, *([] if out is None else [out])])
    values, out = needed_for(roots), out and roots[-1]
    # Stores wait for the last load, so that an output may take the place of an input.
    values.sort(key=lambda value: (value.op in _STORES) + 2 * (value.op is Opcode.MASK))
    brief = _brief(values, out)
    registers = _allocate(values, out, brief)
    code = [value for value in values if value.op is not Opcode.INPUT]
    params = Params(_PROGRAM.nbytes + _INSTRUCTION.nbytes * len(code))
    instructions = b""
    for value in code:
        stream = 0
        if (view := value.view) is not None:
            access = _ACCESS.get(value.op, "domain")
            operand = operands.number(None if access == "domain" else view.operand)
            stream = params.append(space.stream(view, access, operand))
        a, b, c = [*(registers[arg] for arg in value.args), _IN, _IN, _IN][:3]
        number = value.number if value.table is None else operands.number(value.table)
        instructions += _INSTRUCTION.pack(
            opcode=value.op,
            result=registers.get(value, _OUT),
            a=a,
            b=b,
            c=c,
            type=_type(value),
            mode=value.mode,
            stream=stream,
            brief=value in brief,
            real=number,
            integer=0 if isinstance(number, float) else number,
        )
    head = _PROGRAM.pack(
        **_sizes(values, registers, out), looks_ahead=looks_ahead, length=len(code)
    )
    return params.after(head + instructions)


def views_of(roots: Sequence[Expression]) -> list[StridedView]:
    """The views that a program walks, those that it writes first."""
    values = sorted(needed_for(roots), key=lambda value: value.op is not Opcode.STORE)
    return [value.view for value in values if value.view is not None]


def _type(value: Expression) -> int:
    if value.op in _ACCESS and value.view and value.view.dtype != value.dtype:
        return as_float_code(value.view.dtype)
    return type_code(value.dtype)


def _brief(values: Sequence[Expression], out: Expression | None) -> set[Expression]:
    """The constants and broadcasts that only instructions on whole vectors of floats read."""
    found = {
        value
        for value in values
        if value.op in (Opcode.FILL, Opcode.LOAD) and not value.integer and value is not out
    }
    others = (value for value in values if not Opcode.COPY <= value.op < Opcode.POW)
    return found.difference(*(value.args for value in others))


def _allocate(
    values: Sequence[Expression], out: Expression | None, brief: set[Expression]
) -> dict[Expression, int]:
    last_user = {arg: value for value in values for arg in value.args}
    registers: dict[Expression, int] = {}
    free: list[int] = []
    fresh = _FIRST_TILE
    for value in values:
        dying = [
            arg
            for arg in dict.fromkeys(value.args)
            if last_user[arg] is value and registers[arg] >= _FIRST_TILE
        ]
        # Integer instructions may change the size of a lane, and a brief vector is read again.
        spared = [arg for arg in dying if value.op >= Opcode.INT_COPY or arg in brief]
        free += [registers[arg] for arg in dying if arg not in spared]
        if value.op is Opcode.INPUT or value is out:
            registers[value] = _OUT if value is out else _IN
        elif value.op not in _EFFECTS:
            registers[value] = free.pop() if free else fresh
            fresh = max(fresh, registers[value] + 1)
        free += [registers[arg] for arg in spared]
    return registers


def _sizes(
    values: Sequence[Expression], registers: dict[Expression, int], out: Expression | None
) -> dict[str, int]:
    def vector_bytes(value: Expression | None) -> int:
        return LANES * (8 if value is not None and value.integer else 4)

    given = [value.dtype.itemsize * LANES for value in values if value.op is Opcode.INPUT]
    tiles = {value: register for value, register in registers.items() if register >= _FIRST_TILE}
    register_bytes = max(map(vector_bytes, tiles), default=0)
    all_bytes = len(set(tiles.values())) * register_bytes
    if all_bytes > CONSTANTS["MS_TILE_BYTES"]:
        raise LimitError("a fused kernel keeps too many values alive", hint="fuse fewer operators")
    tile = max(1, min(_LONGEST_TILE, _CACHED_BYTES // all_bytes)) if all_bytes else 4096
    return {
        "tile": tile,
        "in_bytes": max(given, default=0),
        "out_bytes": vector_bytes(out),
        "register_bytes": register_bytes,
    }
