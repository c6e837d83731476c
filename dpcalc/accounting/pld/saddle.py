"""A bound on delta from three moments of each step, with no convolution.

It is loose by about 1/sqrt(steps), and the reversed order usually trails by more than that.
"""

import math
from collections.abc import Iterable

import numpy as np

from dpcalc.accounting import gaussian
from dpcalc.accounting.pld.losses import UNIT, Losses
from dpcalc.accounting.pld.query import UNDERFLOW, log_chernoff_factor

_BERRY_ESSEEN = 0.56
"""Shevtsova's (2010) constant for independent terms that need not be alike."""


def delta_above(steps: Iterable[tuple[Losses, int]], epsilon: float, tilt: float) -> float:
    """At least the delta of the composition, from losses that bound each step from above.

    Under the tilt, the sum is close to a normal, and delta is the mean of a function with one peak.
    """
    exposed = cumulant = mean = variance = third = rounding = mean_error = 0.0
    for losses, count in steps:
        exponents = np.log(losses.mass) + tilt * losses.loss
        peak = float(exponents.max())
        weights = np.exp(exponents - peak)
        total = float(weights.sum())
        centre = float(weights.dot(losses.loss)) / total
        distance = np.abs(losses.loss - centre)
        spread = weights * distance * distance
        exposed += count * losses.exposed
        cumulant += count * (peak + math.log(total))
        mean += count * centre
        variance += count * float(spread.sum()) / total
        third += count * float(spread.dot(distance)) / total
        # A weight that counts has an exponent of size at most 1500 plus twice the peak's.
        error = UNIT * (len(weights) + 8 * (1500 + 2 * abs(peak)))
        rounding += count * error
        mean_error += 2 * count * error * (abs(centre) + float(weights.dot(distance)) / total)
    log_chernoff = cumulant - tilt * epsilon
    margin = 2 * rounding + 1e-12 * (1 + abs(cumulant) + tilt * epsilon + tilt**2 * variance)
    if not (log_chernoff < 0 and margin < 0.1 and variance > 0):
        return 1.0

    peak_height = math.exp(log_chernoff_factor(tilt))
    deviation, ahead = math.sqrt(variance), mean - epsilon
    # The normal's part is a Gaussian mechanism's delta, once the tilt is taken off again.
    shifted = variance / 2 + tilt * variance - ahead
    log_untilt = tilt * (tilt * variance / 2 - ahead)
    expected = peak_height
    if shifted > 0 and log_untilt < 600:
        distance_to_normal = _BERRY_ESSEEN * third / variance / deviation + mean_error / deviation + margin
        normal = gaussian.delta(deviation, shifted).upper * math.exp(log_untilt)
        expected = min(expected, normal + 2 * peak_height * distance_to_normal)
    return min((exposed + math.exp(log_chernoff) * expected) * math.exp(2 * margin) + UNDERFLOW, 1.0)
