"""The loops behind constant folding and the exact interpreter.

They take any NumPy array (read-only, strided, broadcast, misaligned, 0-d or empty), run without
the GIL, and return a new contiguous array. float16 and bfloat16 are computed in float32 and rounded
once. Floats follow IEEE 754 silently, and no result depends on the number of threads.
"""

from mspy.loops._binary import binary, compare, multiply_add
from mspy.loops._cast import cast, copy
from mspy.loops._filter import filter_rows
from mspy.loops._reduce import reduce
from mspy.loops._rows import softmax, standardize
from mspy.loops._select import concat, gather, where
from mspy.loops._unary import unary
from mspy.loops._walk import set_threads

__all__ = [
    "binary",
    "cast",
    "compare",
    "concat",
    "copy",
    "filter_rows",
    "gather",
    "multiply_add",
    "reduce",
    "set_threads",
    "softmax",
    "standardize",
    "unary",
    "where",
]
