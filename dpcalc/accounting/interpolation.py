"""Epsilon of each of many trainings that differ only in sigma, from a few that are composed.

docs/proofs.md shows that what lies between two of those is a bound.
"""

import math
from collections.abc import Iterable, Iterator
from fractions import Fraction
from functools import cache

import numpy as np

from dpcalc.accounting import bounds
from dpcalc.accounting.floats import quietly
from dpcalc.accounting.pairs.sgd import Sampled
from dpcalc.accounting.pld import query, search
from dpcalc.accounting.pld.losses import UNIT
from dpcalc.runs.dp_sgd import DpSgd
from dpcalc.runs.run import Run

_FEWEST_BETWEEN = 4


@quietly()
def epsilons(
    q: float, steps: int, sigmas: Iterable[float], delta: float, tolerance: float
) -> dict[float, float]:
    """At least the epsilon of the Poisson steps at each sigma. One without a close bound is left out."""
    found, backward = {}, math.inf
    for sigma, forward in _forward(q, steps, sorted(set(sigmas)), delta, tolerance):
        # The reversed order lags, so a bound on it serves for several larger sigmas too.
        if backward > forward:
            pair = Sampled(q=q, shift=1 / sigma).reversed()
            backward = query.epsilon_above(search.curve([(pair, steps)], delta, tolerance), delta)
            if backward > forward * (1 - 10 * tolerance):  # Each sigma would need its own.
                break
        found[sigma] = forward
    return found


def _forward(
    q: float, steps: int, rising: list[float], delta: float, tolerance: float
) -> Iterator[tuple[float, float]]:
    """Sigmas, and their epsilons in the first order. A range is halved until its chord is close enough."""
    growth = tolerance / (10 + 4 * math.sqrt(steps) * rising[-1])
    excess = steps * q * growth * (1 + 8 * UNIT)
    rate = Fraction(q * (1 + growth + 8 * UNIT))

    @cache
    def at(sigma: float) -> float:
        run = Run(stages=(DpSgd(rate=rate, sigma=sigma, steps=steps),))
        return float(bounds.epsilon(run, delta * math.exp(-excess) * (1 - 8 * UNIT), tolerance).upper)

    def chord(least: float, most: float, sigmas: list[float]) -> list[float]:
        share = (1 / np.array(sigmas) - 1 / most + 8 * UNIT / least) / (1 / least - 1 / most)
        rise = np.log1p(np.minimum(share, 1) * np.expm1(max(at(least) - at(most), 0)))
        return list(map(float, (at(most) + rise + excess) * (1 + 32 * UNIT)))

    def between(least: float, most: float, sigmas: list[float]) -> Iterator[tuple[float, float]]:
        if len(sigmas) < _FEWEST_BETWEEN or most < least * (1 + 1e-9):
            return
        middle = 2 / (1 / least + 1 / most)
        halves = (
            (least, middle, [sigma for sigma in sigmas if sigma <= middle]),
            (middle, most, [sigma for sigma in sigmas if sigma > middle]),
        )
        is_narrow = (1 / least - 1 / most) ** 2 / 32 <= 0.99 * math.log1p(growth)
        # Each half's chord errs about a quarter as much as the whole one.
        is_close = is_narrow and (
            (chord(least, most, [middle])[0] - at(middle)) / 4 + 2 * excess <= at(middle) * tolerance / 3
        )
        for half in halves:
            yield from zip(half[2], chord(*half), strict=True) if is_close else between(*half)

    if excess < 1 and rate < 1:
        yield from between(rising[0], rising[-1], rising)
