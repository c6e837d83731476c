"""What the composition theorems share: one step's own guarantee, and the search for a delta."""

import math
from collections.abc import Callable
from functools import lru_cache

from dpcalc.accounting import gaussian
from dpcalc.accounting.gaussian_steps import GaussianSteps
from dpcalc.accounting.interval import Interval

ROUND_UP = 1 + 1e-12
"""Covers the rounding of a short formula of positive terms, exp of up to 700 included."""

_LEAST_DELTA = 1e-100


@lru_cache(maxsize=1)  # A comparison asks for each theorem in turn.
def step_epsilon(steps: GaussianSteps, delta: float) -> float:
    """One sampled step's epsilon, rounded up, where all the steps together may use half of `delta`.

    Sampling turns (e, d) into (ln(1 + q (exp(e) - 1)), q d) (Balle, Barthe and Gaboardi 2018).
    """
    unsampled = gaussian.epsilon(steps.mu, min(delta / (2 * steps.q * steps.count) / ROUND_UP, 1.0)).upper
    # The slope is at most 1, so what would overflow can be added afterwards.
    capped = min(unsampled, 700.0)
    return (math.log1p(steps.q * math.expm1(capped)) + (unsampled - capped)) * ROUND_UP


def least_delta(holds: Callable[[float], bool], tolerance: float) -> Interval:
    """The least delta for which `holds`, from above. A delta of 1 always holds."""
    failing, holding = _LEAST_DELTA, 1.0
    while holding > failing * (1 + max(tolerance, 1e-12)):
        middle = math.sqrt(failing * holding)
        failing, holding = (failing, middle) if holds(middle) else (middle, holding)
    return Interval(upper=holding)
