"""The one solver: the least noise, or the most steps, at which any cost meets a target."""

from dpcalc.budget.solver.axes import Axis, counts, sigmas
from dpcalc.budget.solver.search import ROUGH_TOLERANCE, Cost, Solution, solve, solve_count

__all__ = ["ROUGH_TOLERANCE", "Axis", "Cost", "Solution", "counts", "sigmas", "solve", "solve_count"]
