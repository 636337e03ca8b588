from typing import final

MAX_TABLE: int

@final
class Elimination:
    def variable(self, costs: tuple[float, ...], fallback: int = 0) -> int:
        """Add a variable with a cost for each of its states.

        The fallbacks of all variables must go with any state of their neighbours.
        """
    def add(self, variables: tuple[int, ...], costs: tuple[float, ...]) -> None:
        """Add a table, in row-major order, with one axis for each of these distinct variables."""
    def solve(self) -> list[int]:
        """The state of each variable, which uses the problem up. Ties go to the earlier state.

        Where a table would grow too large, the busiest variable in it is fixed at its fallback.
        """
