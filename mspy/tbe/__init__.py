"""TBE kernel JSON, in the dialect of MindSpore 1.5: write, hash and read."""

from mspy.tbe.dialect import kernel_type
from mspy.tbe.kernel import Kernel, Node, Tensor, TensorFacts
from mspy.tbe.reader import load_kernel, read_kernel

__all__ = ["Kernel", "Node", "Tensor", "TensorFacts", "kernel_type", "load_kernel", "read_kernel"]
