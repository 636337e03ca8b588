from mspy.ir import Array

def steps(source: Array, target: Array) -> list[tuple[int, int, int, int, int]]:
    """Each step's kind, the dims that it joins and splits, and its group's size and stride."""

def priced(sources: Array, targets: Array, prices: Array) -> Array:
    """The price from each source to each target. `mspy.parallel.routes` packs the arguments."""
