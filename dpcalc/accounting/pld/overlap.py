"""A lower bound on 1 - delta(epsilon), for runs so weak that delta rounds to 1."""

from dataclasses import replace

import numpy as np

from dpcalc.accounting.pld.losses import UNIT, Array, Losses, Pair, Steps
from dpcalc.accounting.pld.tilting import PooledLosses


def log_overlap_below(steps: Steps, epsilons: Array) -> Array:
    """At most ln(1 - delta) = ln E[min(1, exp(epsilon - loss))] at each of `epsilons`.

    Under any tilt t, Jensen's inequality makes that at least K(t) - t mean - E[max(0, loss - epsilon)],
    and the tilted mean and variance bound the last term.
    """
    pooled = PooledLosses.of([_dominating(pair) for pair, _ in steps], [count for _, count in steps])
    rounding = 1e-12 * float(pooled.counts @ (1 + np.maximum.reduceat(np.abs(pooled.loss), pooled.starts)))
    best = np.full(len(epsilons), -np.inf)
    for tilt in -np.geomspace(1e-7, 1, 160):
        at = pooled.moments(tilt)
        ahead = at.mean - epsilons
        excess = (np.sqrt(at.variance * (1 + 1e-9) + ahead**2) + ahead) / 2
        best = np.fmax(best, at.cumulant - tilt * at.mean - excess - 4 * rounding)
    return best


def _dominating(pair: Pair) -> Losses:
    """Losses of total mass at most 1 that dominate the pair; the surplus comes off the lowest ones."""
    knots = np.unique(pair.sketch().loss)
    edges = np.unique(np.interp(np.linspace(0, 1, 4 * len(knots) + 2), np.linspace(0, 1, len(knots)), knots))
    losses = pair.enclose(edges)[0]
    below = losses.mass.cumsum()
    surplus = below[-1] + losses.exposed - 1 + 4 * len(below) * UNIT
    return replace(losses, mass=np.clip(below - max(surplus, 0), 0, losses.mass))
