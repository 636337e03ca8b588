"""The contract of a kernel's declaration.

A kernel is one subclass of `KernelOp`, named as MindSpore names it. Its annotated class variables
are its attributes, in the order of its JSON. Axes in attributes count the logical shape, whatever
the format, and lists of four are in NCHW order. Lanes that a format pads may hold anything.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable
from typing import ClassVar, Final, Literal, TypeAlias

from mspy.cann.kernels import KernelTable, kernel_table
from mspy.cann.toolkit import toolkit
from mspy.device import Chip, Format
from mspy.device.roofline import Work
from mspy.ir import DType, Operator
from mspy.ir.dtypes import BOOL, FLOAT32, HALVES, INT32, DTypeSet
from mspy.kernels.storage import ND, DeviceType
from mspy.kernels.use import Use

KERNELS: Final[dict[str, type[KernelOp]]] = {}

# 8-bit blocks are 32 wide, so those arrays are blocked for the cube alone.
BLOCKABLE: Final = HALVES | DTypeSet(FLOAT32, INT32, BOOL)

FloatRow: TypeAlias = tuple[str, str]
_FLOATS: Final = ("float16", "float32", "bfloat16")

_shared_use = functools.lru_cache(maxsize=8192)(Use)


class DeviceOp(Operator):
    """Any operator of a device graph. By default it runs alone, on plain arrays, at no cost."""

    # Its place in a fused kernel: after or among others, at the head, or between two halves.
    fusion: ClassVar[Literal["pointwise", "cube", "reduction"] | None] = None
    # Whether it can follow the cube on a chip whose vector cores are apart.
    in_fixed_pipe: ClassVar[bool] = False
    # Whether it reads no more than it writes, as a Gather does.
    copies: ClassVar[bool] = False

    @property
    def pure(self) -> bool:
        """Folding or merging a node would lose its rounding."""
        return False

    def at(
        self,
        inputs: tuple[DeviceType, ...],
        outputs: tuple[DeviceType, ...],
        constant: tuple[bool, ...],
    ) -> Use:
        return _shared_use(self, inputs, outputs, constant)

    def rows(self, use: Use, chip: Chip) -> list[Use]:
        """The rows that MindSpore 1.x would choose from, in its order."""
        return [use.uniform(ND)]

    def more_rows(self, use: Use, chip: Chip) -> Iterable[Use]:
        """Others, in which it still works on whole tiles."""
        return ()

    def groups_in(self, format: Format) -> int:
        return 1

    def work(self, use: Use, chip: Chip) -> Work:
        """What the cube and the vector unit do. The launch adds the memory traffic."""
        return Work()

    def flops(self, use: Use) -> int:
        """Of the cube, without padding."""
        return 0


class KernelOp(DeviceOp):
    """`class Softmax(KernelOp, tbe="softmax_v2", cann="SoftmaxV2")` registers a kernel.

    `tbe` is the function that builds it, and `cann` its operator type in CANN, by default the
    class's name. A class without `tbe` is a family.
    """

    tbe: ClassVar[str]
    cann: ClassVar[str]
    # Words of `name[?|*][:reshape_type]`: `?` is optional and `*` dynamic.
    slots: ClassVar[str] = "x -> y"
    # Words of `name=other`: the attributes that CANN calls otherwise, or lacks if `other` is empty.
    cann_attrs: ClassVar[str] = ""
    # CANN's inputs, where they are not the slots. One that is an attribute here is a constant.
    cann_inputs: ClassVar[str] = ""
    # Its record calls an attribute optional if it has a default. These name the exceptions.
    optional: ClassVar[str] = ""
    required: ClassVar[str] = ""
    fusion_type: ClassVar[str] = "OPAQUE"  # As its record says.
    pattern: ClassVar[str] = ""  # As a trial compilation on a device would say, where that differs.
    writes_half: ClassVar[bool] = False  # Whatever the precision mode, if it reads no float.
    passes: ClassVar[int] = 1  # Over the data, in units of one vector add.

    def __init_subclass__(cls, tbe: str = "", cann: str = "") -> None:
        super().__init_subclass__()
        if tbe:
            cls.tbe, cls.cann = tbe, cann or cls.__name__
            KERNELS[cls.__name__] = cls

    @classmethod
    def float_rows(cls, chip: Chip, table: KernelTable | None = None) -> Collection[FloatRow]:
        """The float dtypes that the chip's kernel reads and writes, in pairs and by name.

        They are CANN's, by default from the shipped table.
        """
        rows = (table or kernel_table(toolkit(), chip.series)).rows(cls.cann)
        if not rows:
            return cls.assumed_rows(chip)
        # A predicate or an index stands for the float that it was made from.
        pairs = {(x, y if y in _FLOATS else x) for x, y in rows if x in floats_of(chip)}
        return sorted(pairs, key=lambda row: (row[0] != row[1], row))

    @classmethod
    def assumed_rows(cls, chip: Chip) -> Collection[FloatRow]:
        """Where CANN's table does not list them."""
        return same_floats(chip, ("float16", "float32"))

    def lacks(self, use: Use, read: DType, chip: Chip) -> str | None:
        """Why a row that reads this dtype is not for these shapes, if it is not."""
        return None

    def takes(self, position: int, read: DType, written: DType) -> DType:
        """The dtype of a float input, in one of those rows."""
        return read

    def rows(self, use: Use, chip: Chip) -> list[Use]:
        blocked = (row for each in self.formats(use) for row in self.blocked_rows(use, each))
        return [use.uniform(ND), *blocked]

    def more_rows(self, use: Use, chip: Chip) -> Iterable[Use]:
        return (row for each in self.formats(use) for row in self.more_blocked_rows(use, each))

    def formats(self, use: Use) -> tuple[Format, ...]:
        """The blocked formats for which the next two hooks are asked."""
        blockable = all(x.dtype in BLOCKABLE for x in (*use.inputs, use.outputs[0]))
        return use.outputs[0].blocked_formats if blockable else ()

    def blocked_rows(self, use: Use, format: Format) -> Iterable[Use]:
        return ()

    def more_blocked_rows(self, use: Use, format: Format) -> Iterable[Use]:
        return [use.uniform(format)] if self.keeps_tiles(use, format) else ()

    def keeps_tiles(self, use: Use, format: Format) -> bool:
        """Whether it can run with all its ports in this format."""
        return False

    def work(self, use: Use, chip: Chip) -> Work:
        streamed = 0 if self.copies else max(use.inputs[0].nbytes, use.outputs[0].nbytes)
        return Work(vector=self.passes * streamed)


def floats_of(chip: Chip) -> Collection[str]:
    return _FLOATS if "bfloat16" in chip.cube_dtypes else _FLOATS[:2]


def same_floats(chip: Chip, names: Collection[str]) -> list[FloatRow]:
    """Rows that write what they read: the floats among these, and bfloat16 if the chip has it."""
    floats = [name for name in ("float16", "float32") if name in names]
    return [(name, name) for name in (*floats, *{"bfloat16"} & chip.cube_dtypes)]
