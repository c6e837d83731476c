"""From log moments to epsilon or delta, by a tail bound at the best order.

Both conversions have the form ln(delta) = log_moment - lam epsilon - gain(lam).
"""

import math
from collections.abc import Callable

from dpcalc.accounting.interval import Interval
from dpcalc.accounting.pld.query import log_chernoff_factor
from dpcalc.accounting.renyi.curve import ROUND_UP, RenyiCurve

Gain = Callable[[float], float]

_UNDERFLOW = 1e-300


def gain(lam: float) -> float:
    """What Canonne, Kamath and Steinke's conversion saves over Markov's inequality, in ln(delta)."""
    return -log_chernoff_factor(lam)


def epsilon(curve: RenyiCurve, delta: float, gain: Gain, *, whole: bool = False) -> Interval:
    """The least epsilon that any order proves at `delta`."""
    if math.isinf(curve.rho) or delta < curve.failure:
        return Interval(upper=math.inf)
    if delta == curve.failure:
        return Interval(upper=curve.largest_loss())
    cost = -math.log(delta - curve.failure) + 2.0**-52

    def at_order(lam: float, log_moment: float) -> float:
        return ((log_moment + cost) * ROUND_UP - gain(lam)) / lam

    return Interval(upper=min(max(curve.least(at_order, whole=whole), 0.0), curve.largest_loss()))


def delta(curve: RenyiCurve, epsilon: float, gain: Gain, *, whole: bool = False) -> Interval:
    """The least delta that any order proves at `epsilon`."""
    if math.isinf(curve.rho):
        return Interval(upper=1.0)
    if epsilon >= curve.largest_loss():
        return Interval(upper=curve.failure)

    def at_order(lam: float, log_moment: float) -> float:
        return log_moment - (lam * min(epsilon, 1e200) + gain(lam)) / ROUND_UP

    tail = max(math.exp(min(curve.least(at_order, whole=whole), 0.0)), _UNDERFLOW)
    # No loss is above the largest, which decides just under that.
    tail = min(tail, -math.expm1(epsilon - curve.largest_loss()))
    return Interval(upper=min((curve.failure + tail) * ROUND_UP, 1.0))
