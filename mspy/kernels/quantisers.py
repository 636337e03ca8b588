"""CANN's kernels between floats and the integers that the cube multiplies."""

from collections.abc import Iterable

from mspy.device import Chip, Format
from mspy.device.roofline import Work
from mspy.ir.dtypes import FLOAT16, FLOAT32
from mspy.kernels.elementwise import ElementwiseKernel
from mspy.kernels.use import Use


class QuantiserKernel(ElementwiseKernel):
    """Its steps are float16, whatever it reads. It moves between blocks of 16 and of 32 too."""

    fusion_type, writes_half = "OPAQUE", True

    def formats(self, use: Use) -> tuple[Format, ...]:
        return use.outputs[0].blocked_formats

    def blocked_rows(self, use: Use, format: Format) -> Iterable[Use]:
        return [use.row([format], format)]

    def more_blocked_rows(self, use: Use, format: Format) -> Iterable[Use]:
        return ()

    def steps(self) -> int:
        """The vector instructions that each float16 passes through."""
        raise NotImplementedError

    def work(self, use: Use, chip: Chip) -> Work:
        x = use.inputs[0]
        narrowing = x.nbytes if x.dtype == FLOAT32 else 0
        return Work(vector=narrowing + self.steps() * x.with_dtype(FLOAT16).nbytes)


class _ScalingKernel(QuantiserKernel):
    scale: float
    offset: float

    def steps(self) -> int:
        """A conversion, the scale, and the offset if there is one."""
        return 2 + bool(self.attributes["sqrt_mode"]) + bool(self.offset)


class AscendQuant(_ScalingKernel, tbe="ascend_quant"):
    """x * scale + offset, rounded and saturated."""

    pattern, in_fixed_pipe = "quant", True
    sqrt_mode: bool = False
    round_mode: str = "Round"


class AscendAntiQuant(_ScalingKernel, tbe="ascend_anti_quant"):
    """(x + offset) * scale. The offset is the negative of the one in an ONNX file."""

    pattern = "anti_quant"
    dtype: int = 1
    sqrt_mode: bool = False


class AscendDequant(QuantiserKernel, tbe="ascend_dequant"):
    """Sums times float32 scales, which are the low halves of uint64s and broadcast."""

    slots, pattern, in_fixed_pipe = "x deq_scale -> y", "dequant", True
    sqrt_mode: bool = False
    relu_flag: bool = False
    dtype: int = 1

    def steps(self) -> int:
        """Sums are scaled as they leave the cube, where a float16 product's are narrowed."""
        return int(self.sqrt_mode)
