from collections.abc import Iterable

from mspy.ir.dtypes import Array

def reduce(name: str, x: Array, axes: Iterable[int] | None, keepdims: bool) -> Array: ...
