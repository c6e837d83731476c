"""Renyi DP at the best real order, with the conversion of Canonne, Kamath and Steinke (2020)."""

import math

from dpcalc.accounting.interval import Interval
from dpcalc.accounting.renyi import queries
from dpcalc.accounting.renyi.curve import curve
from dpcalc.runs.run import Run


def epsilon(run: Run, delta: float, tolerance: float) -> Interval:
    """An upper bound on epsilon. The order is found to six digits, whatever the `tolerance`."""
    return queries.epsilon(curve(run, "rdp"), delta, gain)


def delta(run: Run, epsilon: float, tolerance: float) -> Interval:
    """An upper bound on delta."""
    return queries.delta(curve(run, "rdp"), epsilon, gain)


def gain(lam: float) -> float:
    """What this conversion saves over Markov's inequality, in ln(delta)."""
    return math.log1p(lam) + lam * math.log1p(1 / lam)
