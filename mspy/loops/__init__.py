"""The loops behind constant folding and the exact interpreter.

They take any NumPy array (read-only, strided, broadcast, misaligned, 0-d or empty), run without
the GIL, and return a new contiguous array. float16 and bfloat16 are computed in float32 and rounded
once. Floats follow IEEE 754 silently, no result depends on the number of threads, and a long loop
stops on Ctrl-C.
"""

from mspy.loops._binary import binary, clip, compare, multiply_add
from mspy.loops._cast import cast, copy
from mspy.loops._dense import convolve, matmul
from mspy.loops._measure import gaps, value_range
from mspy.loops._recycling import RecycledMemory
from mspy.loops._reduce import reduce
from mspy.loops._rows import softmax, standardize
from mspy.loops._runtime import choose_isa, choose_threads, instruction_sets, limited_threads
from mspy.loops._select import concat, gather, where
from mspy.loops._unary import unary
from mspy.loops.staging import StagedWindows, staged_windows

__all__ = [
    "RecycledMemory",
    "StagedWindows",
    "binary",
    "cast",
    "choose_isa",
    "choose_threads",
    "clip",
    "compare",
    "concat",
    "convolve",
    "copy",
    "gaps",
    "gather",
    "instruction_sets",
    "limited_threads",
    "matmul",
    "multiply_add",
    "reduce",
    "softmax",
    "staged_windows",
    "standardize",
    "unary",
    "value_range",
    "where",
]
