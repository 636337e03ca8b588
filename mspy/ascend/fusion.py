"""Groups operators into launches. A group's inner values stay in the Unified Buffer (UB)."""

from typing import Final, NamedTuple

from mspy.ascend import kinds
from mspy.ascend.graph import DeviceGraph, Op, Tensor
from mspy.device import Chip
from mspy.ir.dtypes import BOOLS, FLOATS

# UB holds two tiles of each tensor in a group: one is computed while the next is copied.
_TILE_ELEMENTS: Final = 2 * 2048
# Where cube and vector cores are apart, cube results pass only through a fixed pipe.
_FIXED_PIPE: Final = frozenset({"Cast", "ReLU"})
_AFTER_CUBE: Final = FLOATS | BOOLS


class Launch(NamedTuple):
    """One kernel run: a single operator, or a fused group."""

    ops: tuple[Op, ...]
    inputs: tuple[Tensor, ...]  # Each once.
    outputs: tuple[Tensor, ...]

    @property
    def name(self) -> str:
        return self.ops[0].name

    @property
    def label(self) -> str:
        return "+".join(op.label for op in self.ops)


def ub_bytes(ops: list[Op] | tuple[Op, ...]) -> int:
    """What a group's vector work needs of UB. Cube operands lie in L1, and scalars in registers."""
    tensors = {x for op in ops if op.kind not in kinds.CUBE for x in (*op.inputs, *op.outputs)}
    return _TILE_ELEMENTS * sum(x.dtype.itemsize for x in tensors if x.size > 1)


class _Group:
    """Elementwise operators of one shape, after a cube operator or around a reduction, or alone."""

    def __init__(self, op: Op) -> None:
        self.ops = [op]
        self.head = None if op.kind in kinds.FUSABLE else op
        self.results = {op.output}  # The values that further members may read.
        self.open = True

    def accepts(self, op: Op) -> bool:
        """Whether the operator would work on the tiles that the group has in hand."""
        last = self.ops[-1].output
        tile = op.output if op.kind in kinds.FUSABLE else op.inputs[0]
        if not self.open or (tile.shape, tile.format) != (last.shape, last.format):
            return False
        own = {member.output for member in self.ops}
        if op.kind in kinds.REDUCTIONS:
            read = {x for member in (*self.ops, op) for x in member.inputs}
            # A broadcast would keep the reduced axes from merging, and so reorder the sum.
            spreads = any(1 < x.size < tile.size for x in read)
            return own <= read and not (spreads and len(op.attrs["axis"]) > 1)
        return all(x in self.results or x.storage not in own for x in op.inputs)


def fuse(graph: DeviceGraph, chip: Chip, enabled: bool = True) -> list[Launch]:
    """The graph's launches, in an order in which they can run.

    A group closes as soon as an outsider reads one of its values, and runs in the place of its
    last member. So all that it reads is ready by then, and no cycle can form.
    """
    groups: dict[Op, _Group] = {}
    producers = graph.producers()
    for op in graph.ops if enabled else ():
        feeding = dict.fromkeys(
            groups[source] for x in op.inputs if (source := producers.get(x.storage)) in groups
        )
        group = None
        if op.kind in kinds.FUSABLE or op.kind in kinds.REDUCTIONS:
            group = _join(op, [other for other in feeding if other.accepts(op)], chip)
        elif op.kind in kinds.CUBE:
            group = _Group(op)
        for other in feeding:
            other.open &= other is group
        if group:
            groups.update(dict.fromkeys(group.ops, group))

    members = [
        groups[op].ops if op in groups else [op]
        for op in graph.ops
        if op not in groups or op is groups[op].ops[-1]
    ]
    exported = {y.storage for y in graph.outputs.values()}
    inputs = []
    for ops in members:
        own = {y for op in ops for y in op.outputs}
        inputs.append(tuple(dict.fromkeys(x for op in ops for x in op.inputs if x not in own)))
        exported.update(x.storage for x in inputs[-1])
    return [
        Launch(
            tuple(ops),
            reads,
            tuple(y for op in ops for y in op.outputs if len(ops) == 1 or y in exported),
        )
        for ops, reads in zip(members, inputs, strict=True)
    ]


def _join(op: Op, candidates: list[_Group], chip: Chip) -> _Group:
    """Add the operator to as many of the groups that feed it as can become one."""
    joined = _Group(op)
    for group in sorted(candidates, key=lambda group: group.head is None):
        head = group.head or joined.head
        ops = group.ops + joined.ops if group.head else _after_head(joined, group.ops)
        if (group.head and joined.head) or ub_bytes(ops) > chip.ub_bytes:
            continue
        if head and head.kind in kinds.CUBE:
            if not all(_can_follow_cube(member, chip) for member in ops[1:]):
                continue
        elif head and head is not op and not group.head:
            continue  # A side branch has no place between a reduction's two halves.
        joined.ops, joined.head = ops, head
        if head is not op:
            joined.results |= group.results
    return joined


def _after_head(group: _Group, ops: list[Op]) -> list[Op]:
    start = 1 if group.head and group.head.kind in kinds.CUBE else 0
    return group.ops[:start] + ops + group.ops[start:]


def _can_follow_cube(op: Op, chip: Chip) -> bool:
    floats = all(dtype in _AFTER_CUBE for dtype in (*op.takes, op.output.dtype))
    return floats and (chip.vector_in_cube_core or op.kind in _FIXED_PIPE)
