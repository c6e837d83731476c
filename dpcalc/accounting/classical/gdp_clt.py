"""The central-limit estimate of mu-GDP (Dong, Roth and Su 2022; Bu, Dong, Long and Su 2020).

An estimate: with a small sigma or few steps it is far below the truth.
"""

import math

from dpcalc.accounting import gaussian
from dpcalc.accounting.gaussian_steps import GaussianSteps, for_one_record, gaussian_steps
from dpcalc.accounting.interval import Interval
from dpcalc.runs.run import Run


def mu(run: Run) -> float:
    """The central-limit mu of `run`. Stages without sampling count with their exact mu."""
    stages = (for_one_record(gaussian_steps(stage, run, "gdp-clt"), "gdp-clt") for stage in run.parts)
    return math.sqrt(sum(steps.count * _variance(steps) for steps in stages))


def epsilon(run: Run, delta: float, tolerance: float) -> Interval:
    """An estimate of epsilon."""
    return Interval(upper=gaussian.epsilon(mu(run), delta).upper)


def delta(run: Run, epsilon: float, tolerance: float) -> Interval:
    """An estimate of delta."""
    return Interval(upper=gaussian.delta(mu(run), epsilon).upper)


def _variance(steps: GaussianSteps) -> float:
    """What one step adds to mu squared."""
    if steps.q == 1:
        return steps.mu**2
    if steps.mu**2 > 600:
        return math.inf
    variance = math.expm1(steps.mu**2)
    if steps.either_order:
        # 2 (exp(mu^2) Phi(3 mu/2) + 3 Phi(-mu/2) - 2), arranged so that a small mu keeps its digits.
        wide, narrow = (math.erf(factor * steps.mu / math.sqrt(8)) for factor in (3, 1))
        variance = variance * (1 + wide) + wide - 3 * narrow
    return steps.q**2 * variance
