"""Recurrent layers, as ATC's parser gives them: ONNX's operands and order of gates, time first."""

from typing import ClassVar

from mspy.device import Chip
from mspy.device.roofline import Work, multiplies
from mspy.ir.dtypes import FLOAT32, DType
from mspy.kernels.contract import KernelOp
from mspy.kernels.storage import ND
from mspy.kernels.use import Use


class RecurrentKernel(KernelOp):
    """x, w and r have the dtype that the cube reads, and the other floats that of the cell."""

    cann_attrs = "activations= product_dtype="
    direction: str
    hidden_size: int
    activations: str  # Those of each direction in turn, between commas.
    product_dtype: str = "float32"  # What the cube's sums are rounded to.

    gates: ClassVar[int]

    def takes(self, position: int, read: DType, written: DType) -> DType:
        return read if position < 3 else written

    def lacks(self, use: Use, read: DType, chip: Chip) -> str | None:
        if read == FLOAT32 and "float32" not in chip.cube_dtypes:
            return f"the AI Core of {chip.name} has no float32 product for a recurrent layer"
        return None

    def rows(self, use: Use, chip: Chip) -> list[Use]:
        return [use.uniform(ND)]

    def more_rows(self, use: Use, chip: Chip) -> list[Use]:
        return []

    def flops(self, use: Use) -> int:
        (steps, batch, _), w, r = use.inputs[0].shape, *use.inputs[1:3]
        return 2 * steps * batch * (w.size + r.size)

    def work(self, use: Use, chip: Chip) -> Work:
        steps, batch, width = use.inputs[0].shape
        count, hidden = use.inputs[1].shape[0] * self.gates, self.hidden_size
        projecting = multiplies(count, steps * batch, width, hidden)
        return Work(
            cube=projecting + multiplies(count * steps, batch, hidden, hidden),
            cube_dtype=use.inputs[0].dtype.name,
            vector=self.passes * use.outputs[0].nbytes,
        )


class CommonLSTM(RecurrentKernel, tbe="common_lstm"):
    slots = "x w r b sequence_lens initial_h initial_c -> y y_h y_c"
    cann_inputs, gates, passes = "x w r b sequence_lens initial_h initial_c p", 4, 28


class CommonGRU(RecurrentKernel, tbe="common_gru"):
    slots, gates, passes = "x w r b sequence_lens initial_h -> y y_h", 3, 20
    linear_before_reset: int = 0
