"""What the cube computes: matrix products and convolutions."""

import math
from collections.abc import Collection, Iterable

from mspy.device import Chip, Format
from mspy.device.roofline import Work, multiplies
from mspy.ir.dtypes import FLOAT32, FLOATS, HALVES, INT8, DType
from mspy.kernels.contract import FloatRow, KernelOp, same_floats
from mspy.kernels.storage import HD, ND, NZ, Ints
from mspy.kernels.use import Use


class CubeKernel(KernelOp):
    fusion = "cube"

    @classmethod
    def assumed_rows(cls, chip: Chip) -> Collection[FloatRow]:
        """It sums in float32, and can write that."""
        rows = same_floats(chip, cls.operand_floats(chip))
        return [*rows, *((read, "float32") for read, _ in rows)]

    @staticmethod
    def operand_floats(chip: Chip) -> Collection[str]:
        return chip.cube_dtypes

    def takes(self, position: int, read: DType, written: DType) -> DType:
        return read if position < 2 else written

    def products(self, use: Use) -> tuple[int, int, int, int]:
        """The work as matrix products: how many, and their M, K and N."""
        raise NotImplementedError

    def cube_dtype(self, use: Use, chip: Chip) -> str:
        return use.inputs[0].dtype.name

    def flops(self, use: Use) -> int:
        return 2 * math.prod(self.products(use))

    def work(self, use: Use, chip: Chip) -> Work:
        if (dtype := self.cube_dtype(use, chip)) in chip.cube_dtypes:
            return Work(cube=multiplies(*self.products(use), dtype=dtype), cube_dtype=dtype)
        return Work(vector=self.flops(use) * use.inputs[0].dtype.itemsize)


class ProductKernel(CubeKernel):
    transpose_x1: bool
    transpose_x2: bool

    @staticmethod
    def operand_floats(chip: Chip) -> Collection[str]:
        """What the cube lacks, the vector unit multiplies, on plain arrays."""
        return ("float16", "float32")

    def rows(self, use: Use, chip: Chip) -> list[Use]:
        dtype = self.cube_dtype(use, chip)
        if dtype not in chip.cube_dtypes:
            return [use.uniform(ND)]
        if chip.family != "910B" or use.inputs[0].dtype not in FLOATS:
            return [use.row((NZ, NZ), NZ)]
        # The 910B tiles plain operands as it loads them. A weight is best tiled beforehand.
        tiled = use.constant[1] and use.outputs[0].dtype in HALVES
        return [use.row((ND, NZ), ND) if tiled else use.uniform(ND)]

    def more_rows(self, use: Use, chip: Chip) -> Iterable[Use]:
        if chip.family == "910B" and use.inputs[0].dtype in HALVES:
            yield use.row((NZ, NZ), NZ)

    def products(self, use: Use) -> tuple[int, int, int, int]:
        *batch, rows, columns = use.outputs[0].shape
        return math.prod(batch), rows, use.inputs[0].shape[-2 if self.transpose_x1 else -1], columns


class MatMul(ProductKernel, tbe="mat_mul", cann="MatMulV2"):
    slots, pattern = "x1 x2 bias? offset_w? -> y", "Matmul"
    offset_x: int = 0


class BatchMatMul(ProductKernel, tbe="batch_matmul", cann="BatchMatMulV2"):
    """Leading dims broadcast as in NumPy, so either operand may be a plain matrix."""

    slots, pattern = "x1 x2 bias? -> y", "BatchMatmul"
    cann_inputs, cann_attrs = "x1 x2 bias offset_w", "transpose_x1=adj_x1 transpose_x2=adj_x2"

    def lacks(self, use: Use, read: DType, chip: Chip) -> str | None:
        x, y = (operand.shape for operand in use.inputs[:2])
        if read != FLOAT32 or "float32" in chip.cube_dtypes:
            return None
        if x[:-2] == y[:-2] and use.outputs[0].shape[-1] > 1:
            return None
        return (
            f"the AI Core of {chip.name} has a float32 BatchMatMulV2 only for operands with the "
            "same batch dims, and more than one column"
        )


class ConvolutionKernel(CubeKernel):
    fusion_type, optional = "CONVOLUTION", "groups format"
    cann_attrs = (
        "stride=strides pad_list=pads dilation=dilations format=data_format input_sizes=input_size"
    )
    stride: Ints
    pad_list: Ints  # Top, bottom, left, right.
    dilation: Ints
    groups: int
    format: str

    def groups_in(self, format: Format) -> int:
        return self.groups if format is Format.FRACTAL_Z else 1

    def rows(self, use: Use, chip: Chip) -> list[Use]:
        return [use.row((HD, Format.FRACTAL_Z), HD)]

    def cube_dtype(self, use: Use, chip: Chip) -> str:
        """Float32 convolutions round their operands to HF32 where the chip has it."""
        dtype = use.inputs[0].dtype
        return "hf32" if dtype == FLOAT32 and "hf32" in chip.cube_dtypes else dtype.name

    def products(self, use: Use) -> tuple[int, int, int, int]:
        n, channels, height, width = self.window_results(use)
        return 1, n * height * width, math.prod(use.inputs[1].shape[1:]), channels

    def window_results(self, use: Use) -> Ints:
        """The shape of the image that has one pixel for each place of the window."""
        return use.outputs[0].shape


class Conv2D(ConvolutionKernel, tbe="conv2d"):
    """Depthwise and grouped convolutions are this kernel over a grouped FRACTAL_Z filter."""

    slots = "x filter bias? offset_w? -> y"
    offset_x: int = 0  # The int8 that lies around the image. The bias makes up for it.

    def more_rows(self, use: Use, chip: Chip) -> Iterable[Use]:
        x = use.inputs[0]
        narrow = x.dtype in HALVES or (x.dtype == INT8 and chip.family == "310P")
        if x.shape[1] <= 4 and self.groups == 1 and narrow and use.constant[1]:
            yield use.row((Format.NC1HWC0_C04, Format.FRACTAL_Z_C04), HD)


class _SizedKernel(KernelOp):
    input_sizes: Ints  # The shape of y: rows and columns that no window reaches are zero.


class Conv2DBackpropInput(
    ConvolutionKernel, _SizedKernel, tbe="conv2d_backprop_input_d", cann="Conv2DBackpropInputD"
):
    """Transposed convolution. The filter is [C of out_backprop, C of y / groups, H, W]."""

    slots = "out_backprop filter -> y"

    def window_results(self, use: Use) -> Ints:
        return use.inputs[0].shape
