from mspy.ir.dtypes import Array

MAX_THREADS: int

def instruction_sets() -> tuple[str, ...]: ...
def address(array: Array) -> int: ...

class Plan:
    def __init__(
        self, isa: str, launches: list[tuple[str, int, list[tuple[int, int]], int, int]]
    ) -> None: ...
    def run(
        self,
        first: int,
        last: int,
        bases: Array,
        scratch: Array,
        counts: Array | None,
        nanoseconds: Array | None,
        interruptible: bool,
    ) -> tuple[int, int] | None: ...
