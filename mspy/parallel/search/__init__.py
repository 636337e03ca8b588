"""An exact search for the cheapest choice of one state per variable. It knows no tensors."""

from mspy.parallel.search.exact import solve
from mspy.parallel.search.limited import solve_within
from mspy.parallel.search.problem import Ledger, Problem, Solution, Tenant

__all__ = ["Ledger", "Problem", "Solution", "Tenant", "solve", "solve_within"]
