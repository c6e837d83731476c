"""The strong composition theorem of Dwork, Rothblum and Vadhan (2010)."""

import math

from dpcalc.accounting.classical.composition_theorems import ROUND_UP, least_delta, step_epsilon
from dpcalc.accounting.gaussian_steps import GaussianSteps, like_steps
from dpcalc.accounting.interval import Interval
from dpcalc.runs.run import Run


def epsilon(run: Run, delta: float, tolerance: float) -> Interval:
    """An upper bound on epsilon. Half of `delta` goes to the steps, and half to the theorem."""
    return Interval(upper=_epsilon(like_steps(run, "strong"), delta))


def delta(run: Run, epsilon: float, tolerance: float) -> Interval:
    """An upper bound on delta."""
    steps = like_steps(run, "strong")
    return least_delta(lambda delta: _epsilon(steps, delta) <= epsilon, tolerance)


def _epsilon(steps: GaussianSteps, delta: float) -> float:
    step = step_epsilon(steps, delta)
    if step > 700:
        return math.inf
    spread = step * math.sqrt(2 * steps.count * math.log(2 / delta))
    return (spread + steps.count * step * math.expm1(step)) * ROUND_UP
