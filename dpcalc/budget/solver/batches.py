"""The largest batch at fixed epochs, where the cost is not monotone.

The cost rises with the batch until the step count falls by one, and then drops: a saw. Call the
batches that share a step count a tooth. The search goes over the teeth's smallest batches, along
which the cost is monotone, and then inside the one tooth.
"""

import math
from dataclasses import replace
from fractions import Fraction

from dpcalc.budget.solver.axes import Axis, counts
from dpcalc.budget.solver.search import Cost, Solution, solve, solve_count


def solve_batch(
    cost: Cost[int],
    target: float,
    batches: Axis[int],
    *,
    records_read: Fraction,
    tolerance: float,
    guess: float,
    rough: Cost[int] | None,
    estimate: Cost[int] | None = None,
) -> Solution[int]:
    """As `solve_count`, for a run of ceil(`records_read` / batch) steps."""

    def smallest(batch: float) -> int:
        steps = math.ceil(records_read / int(batch))
        return max(math.ceil(records_read / steps), batches.least)

    def largest(batch: int) -> int:
        steps = math.ceil(records_read / batch)
        return batches.most if steps == 1 else min(math.ceil(records_read / (steps - 1)) - 1, batches.most)

    # With little noise, the cost falls again towards full batches, as those leave no chance of a record
    # being drawn more often than there are epochs. So the last tooth is tried on its own.
    last = smallest(batches.most)
    last_cost = cost(last)
    tooth = Solution(value=last, cost=last_cost, met=last_cost <= target)
    if not tooth.met:
        teeth = replace(batches, most=last, floor=smallest, after=lambda batch: largest(batch) + 1)
        found = solve_count(
            cost, target, teeth, tolerance=tolerance, guess=guess, rough=rough, estimate=estimate
        )
        if not found.met:
            return min(found, tooth, key=lambda solution: solution.cost)
        tooth = found
    inside = counts(tooth.value, largest(tooth.value), slope=2 * batches.slope)
    return solve(cost, target, inside, tolerance=tolerance, guess=tooth.value)
