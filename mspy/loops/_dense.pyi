from mspy.ir.dtypes import Array
from mspy.loops.layout import WindowLayout

def use_instruction_set(rank: int) -> str | None: ...
def matmul(a: Array, b: Array) -> Array: ...
def convolve(
    x: Array,
    weight: Array,
    layout: WindowLayout,
    bias: Array | None = None,
    scale: Array | None = None,
    shift: Array | None = None,
    low: float = ...,
    high: float = ...,
) -> Array: ...
