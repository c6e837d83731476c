"""Releases of which only a guarantee is known."""

import math
from dataclasses import dataclass

import numpy as np

from dpcalc.accounting.pairs.symmetric import mirrored
from dpcalc.accounting.pld.losses import UNIT, Array, Losses, Pair
from dpcalc.accounting.pld.sides import ABOVE, BELOW

_ZCDP_KNOTS = 4000


@dataclass(frozen=True, kw_only=True, eq=False)
class _Finite:
    """A symmetric pair with finitely many losses."""

    upper: Losses
    lower: Losses

    def sketch(self) -> Losses:
        return self.lower

    def enclose(self, edges: Array) -> tuple[Losses, Losses]:
        return self.upper, self.lower

    def reversed(self) -> Pair:
        return self


def stated(epsilon: float, delta: float) -> Pair:
    """The worst (epsilon, delta)-DP mechanism: randomised response that fails with chance delta.

    Kairouz, Oh and Viswanath (2015).
    """
    truthful = (1 - delta) / (1 + math.exp(-epsilon))
    return _symmetric(np.array([epsilon], dtype=np.float64), np.array([truthful]), delta)


def zcdp(rho: float) -> Pair:
    """A pair whose delta(epsilon) lies above that of every rho-zCDP mechanism.

    Each knot of the curve is converted at one order (Canonne, Kamath and Steinke 2020). The true curve
    is convex in exp(epsilon), so it lies under the chords.
    """
    last = rho + 2 * math.sqrt(125 * rho)
    knots = np.linspace(max(rho - 2 * math.sqrt(40 * rho) - 40, 0), last, _ZCDP_KNOTS)
    # lam is the order less 1. Any is valid; the best at a knot is found from the inverse map.
    lams = np.geomspace(1e-18, 10 * last / rho + 10, 4 * _ZCDP_KNOTS)
    lam = np.interp(knots, (2 * lams + 1) * rho - np.log1p(1 / lams), lams)
    terms = np.array([lam * (lam + 1) * rho, -lam * knots, -np.log1p(lam), -lam * np.log1p(1 / lam)])
    deltas = np.minimum(np.exp(terms.sum(axis=0) + 16 * UNIT * (np.abs(terms).sum(axis=0) + 1)), 1)
    if knots[0] > 0:
        deltas[0] = 1
    return _chords(knots, deltas)


def under(epsilons: Array, deltas: Array) -> Pair:
    """The best pair for a mechanism that meets each of these guarantees, one of which is at an epsilon of 0.

    The true curve falls, and is convex in exp(epsilon), so it lies under their lower convex hull.
    """
    hull: list[tuple[float, float]] = []
    for epsilon, delta in sorted(zip(epsilons.tolist(), np.minimum(deltas, 1).tolist(), strict=True)):
        if hull and delta >= hull[-1][1]:
            continue
        while len(hull) > 1:
            (left, at_left), (middle, at_middle) = hull[-2:]
            chord = (at_left - delta) * math.expm1(middle - epsilon) / math.expm1(left - epsilon)
            if at_middle - delta < chord:
                break
            hull.pop()
        hull.append((epsilon, delta))
    return _chords(*np.array(hull).T)


def _chords(knots: Array, deltas: Array) -> Pair:
    """The symmetric pair whose curve joins these points, and stays level after the last."""
    # A knot's mass is the change of slope there, in units of P.
    widths, drops = knots[1:] - knots[:-1], deltas[:-1] - deltas[1:]
    before = drops / -np.expm1(-widths)
    after = np.append(before * np.exp(-widths), 0)[1:]
    mass = np.maximum(before - after, 0) + 16 * UNIT * (np.abs(before) + np.abs(after))
    return _symmetric(knots[1:], mass, float(deltas[-1]))


def _symmetric(loss: Array, mass: Array, exposed: float) -> Pair:
    upper, lower = (
        mirrored(Losses(loss=loss, mass=mass * (1 + side.sign * 8 * UNIT), exposed=exposed), side)
        for side in (ABOVE, BELOW)
    )
    return _Finite(upper=upper, lower=lower)
