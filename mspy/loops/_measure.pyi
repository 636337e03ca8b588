from typing import TypeAlias

from mspy.ir.dtypes import Array

_Gap: TypeAlias = tuple[float, float, float, int]

def value_range(x: Array) -> tuple[float, float]: ...
def gaps(
    actual: Array, expected: Array, ideal: Array | None = None, limit: float = ...
) -> tuple[float, float, _Gap, _Gap, _Gap]: ...
