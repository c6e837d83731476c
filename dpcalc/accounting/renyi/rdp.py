"""Renyi DP at the best real order, with the conversion of Canonne, Kamath and Steinke (2020)."""

from dpcalc.accounting.interval import Interval
from dpcalc.accounting.renyi import events, queries
from dpcalc.accounting.renyi.curve import RenyiCurve, curve
from dpcalc.runs.releases import BestOfTrials
from dpcalc.runs.run import Run


def epsilon(run: Run, delta: float, tolerance: float) -> Interval:
    """An upper bound on epsilon. It is the best to about seven digits, whatever the `tolerance`."""
    return queries.epsilon(_curve(run), delta, queries.gain)


def delta(run: Run, epsilon: float, tolerance: float) -> Interval:
    """An upper bound on delta."""
    return queries.delta(_curve(run), epsilon, queries.gain)


def _curve(run: Run) -> RenyiCurve:
    """Tuning's bound ties the orders together, so it is known only at a list of them."""
    is_tuned = any(isinstance(part, BestOfTrials) for part in run.parts)
    return events.at_listed_orders(run) if is_tuned else curve(run, "rdp")
