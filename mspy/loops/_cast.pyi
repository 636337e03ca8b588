from numpy.typing import DTypeLike

from mspy.ir.dtypes import Array

def copy(x: Array) -> Array: ...
def cast(
    x: Array, dtype: DTypeLike, *, saturate: bool = False, out: Array | None = None
) -> Array: ...
