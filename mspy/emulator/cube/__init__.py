"""Binders of the cube's kernels. Importing registers them."""

from mspy.emulator.cube import convolution, matmul

__all__ = ["convolution", "matmul"]
