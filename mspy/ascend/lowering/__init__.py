"""Turns a model's nodes into kernels, or leaves them to the AI CPU.

Importing a module of rules registers them.
"""

from mspy.ascend.lowering import (  # noqa: F401
    elementwise,
    gathers,
    images,
    moves,
    normalisations,
    products,
    quantisation,
    reductions,
)
from mspy.ascend.lowering.driver import CompileError, lower

__all__ = ["CompileError", "lower"]
