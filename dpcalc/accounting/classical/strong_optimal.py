"""The optimal composition theorem of Kairouz, Oh and Viswanath (2015).

It is the most that can be said of steps known only by one (epsilon, delta): they compose like
randomised responses, whose total loss is a binomial count.
"""

import math

import numpy as np
from numpy.typing import NDArray

from dpcalc.accounting.classical.composition_theorems import ROUND_UP, least_delta, step_epsilon
from dpcalc.accounting.gaussian_steps import like_steps
from dpcalc.accounting.interval import Interval
from dpcalc.accounting.pld.query import estimate_epsilon
from dpcalc.runs.run import Run

_Array = NDArray[np.float64]

_TAILS = 1e-9
"""The share of delta that pays for the counts left out of the sum."""


def epsilon(run: Run, delta: float, tolerance: float) -> Interval:
    """An upper bound on epsilon. Half of `delta` goes to the steps, and half to the theorem."""
    steps = like_steps(run, "strong-optimal")
    step = step_epsilon(steps, delta)
    if math.isinf(step):
        return Interval(upper=math.inf)
    losses, masses = _total_loss(step, steps.count, delta)
    near = estimate_epsilon(losses, masses, delta / 2 * (1 - 5 * _TAILS))
    tries = (near * (1 + nudge) for nudge in (0, 1e-12, 1e-9, 1e-6, 1e-3))
    return Interval(
        upper=next((each for each in tries if _holds(losses, masses, each, delta)), float(losses[-1]))
    )


def delta(run: Run, epsilon: float, tolerance: float) -> Interval:
    """An upper bound on delta."""
    steps = like_steps(run, "strong-optimal")

    def holds(delta: float) -> bool:
        step = step_epsilon(steps, delta)
        return math.isfinite(step) and _holds(*_total_loss(step, steps.count, delta), epsilon, delta)

    return least_delta(holds, tolerance)


def _total_loss(step: float, count: int, delta: float) -> tuple[_Array, _Array]:
    """The rising values of the total loss and their chances, both rounded up."""
    # By Hoeffding's inequality, the counts outside this window have a chance below _TAILS * delta.
    reach = math.sqrt(count / 2 * math.log(2 / (_TAILS * delta))) + 2
    mean = count / (1 + math.exp(-step))
    truths = np.arange(max(math.floor(mean - reach), 0), min(math.ceil(mean + reach), count) + 1, dtype=float)
    ratios = np.log((count - truths[:-1]) / truths[1:]) + step
    log_masses = np.concatenate([[0.0], np.cumsum(ratios)])
    error = 2.0**-50 * (np.abs(log_masses).sum() + len(truths) * (1 + step + math.log(count)))
    masses = np.exp(log_masses - log_masses.max())
    # Scaling the window to a total of 1 can only raise a chance.
    masses *= math.exp(min(2 * error, 100)) / masses.sum()
    return (2 * truths - count) * (step * ROUND_UP), masses


def _holds(losses: _Array, masses: _Array, epsilon: float, delta: float) -> bool:
    first = np.searchsorted(losses, epsilon, side="right")
    excess = masses[first:] @ -np.expm1(epsilon - losses[first:])
    return bool(excess <= delta / 2 * (1 - 4 * _TAILS))
