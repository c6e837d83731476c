"""The textbook shortcut to strong composition, which fits Figure 2 of Abadi et al. (2016).

An estimate: its Gaussian formula and its amplification by q both need a step's epsilon to be below 1.
"""

import math

from dpcalc.accounting.classical.composition_theorems import least_delta
from dpcalc.accounting.gaussian_steps import GaussianSteps, like_steps
from dpcalc.accounting.interval import Interval
from dpcalc.runs.run import Run


def epsilon(run: Run, delta: float, tolerance: float) -> Interval:
    """An estimate of epsilon."""
    return Interval(upper=_epsilon(like_steps(run, "strong-simplified"), delta))


def delta(run: Run, epsilon: float, tolerance: float) -> Interval:
    """An estimate of delta."""
    steps = like_steps(run, "strong-simplified")
    return least_delta(lambda delta: _epsilon(steps, delta) <= epsilon, tolerance)


def _epsilon(steps: GaussianSteps, delta: float) -> float:
    if math.isinf(steps.mu):
        return math.inf
    step_delta = delta / (2 * steps.q * steps.count)
    step = steps.q * steps.mu * math.sqrt(2 * max(math.log(1.25 / step_delta), 0))
    return step * math.sqrt(2 * steps.count * math.log(2 / delta)) + steps.count * step**2
