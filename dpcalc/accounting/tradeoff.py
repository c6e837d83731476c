"""A run's whole certified curve, read as mu-GDP and as the best attack's error rates.

SciPy's `ndtr(z)` is allowed a relative error of 4 (1 + z^2) units. `log_ndtr`, `ndtri` and `ndtri_exp` are
allowed 8 units, 4 units and 1e-11, times 1 plus the size of their value.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import errstate, log_ndtr, ndtr, ndtri, ndtri_exp

from dpcalc.accounting import gaussian, schedules
from dpcalc.accounting.analysis import Analysis, analyse
from dpcalc.accounting.contour import curve as contour
from dpcalc.accounting.floats import quietly
from dpcalc.accounting.pairs import guarantees
from dpcalc.accounting.pld import query, search
from dpcalc.accounting.pld.chords import Chords
from dpcalc.accounting.pld.losses import Array, Losses, Steps, from_above
from dpcalc.accounting.pld.overlap import log_overlap_below
from dpcalc.runs.run import Run

_NEARLY_ONE = 1 - 1e-6
"""A bound on delta above this says too little about 1 - delta, so `overlap` takes over."""


@dataclass(frozen=True, kw_only=True)
class Curve:
    """What a run guarantees against every attacker."""

    mu: float
    """The run's delta(epsilon) is at most mu-GDP's wherever it is at least the floor."""
    regret: float = 0.0
    """About the largest gap, along the diagonal, between the run's trade-off curve and mu's."""
    guarantees: tuple[Array, Array] | None = None
    """Epsilons and their deltas; None if the run is exactly mu-GDP."""

    @quietly()
    def tpr(self, fprs: Sequence[float]) -> list[float]:
        """At least the true-positive rate of any attack at each false-positive rate."""
        fpr = np.asarray(fprs, dtype=np.float64)
        with errstate(all="ignore"):
            if self.guarantees is None:
                rates = ndtr(ndtri(fpr) + self.mu)
            else:
                epsilon, delta = (row[:, None] for row in self.guarantees)
                forward = delta + np.exp(epsilon + np.log(fpr))
                rates = np.minimum(forward, np.exp(-epsilon) * (delta + fpr) - np.expm1(-epsilon)).min(axis=0)
        # The margin covers SciPy's errors down to the least normal number, below which ndtr gives 0.
        return [float(rate) for rate in np.fmin(rates * (1 + 2e-12) + 1e-300 * (fpr > 0), 1)]


@quietly()
def curve(run: Run, delta_floor: float, tolerance: float) -> Curve:
    """The certified curve of `run`, tight wherever its delta is at least `delta_floor`."""
    analysis = analyse(run)
    if not analysis.others or math.isinf(analysis.mu):
        return Curve(mu=analysis.mu)
    with errstate(all="ignore"):
        orders = [
            _Chords(steps=steps, losses=losses, floor=delta_floor)
            for steps, losses in _orders(analysis, delta_floor, tolerance)
        ]
        mu = 0.0
        for order in orders:
            mu = order.least_mu(mu)
        knots = orders[0].lefts
        epsilons = np.append(knots[:: len(knots) // 1500 + 1], knots[-1])
        deltas = np.max([order.delta(epsilons) for order in orders], axis=0)
        gaps = (_gaussian_delta(mu, epsilons) - deltas) / (1 + np.exp(epsilons))
    return Curve(mu=mu, regret=max(float(gaps.max()), 0.0), guarantees=(epsilons, deltas))


def mu(run: Run, delta_floor: float, tolerance: float) -> float:
    """The least mu whose curve is above the certified one wherever that is at least `delta_floor`."""
    return curve(run, delta_floor, tolerance).mu


def _orders(analysis: Analysis, floor: float, tolerance: float) -> list[tuple[Steps, Losses]]:
    """For each order that differs: steps that dominate the run, and their losses from above."""
    sampled = contour.of_many_kinds(analysis.others, analysis.mu)
    if sampled and (knots := contour.knots(sampled, floor, tolerance)):
        pair = guarantees.under(*knots)
        return [([(pair, 1)], from_above(pair, knots[0]))]
    few = contour.joined(schedules.above(analysis.steps, tolerance), floor, tolerance)
    return [(steps, search.curve(steps, floor, tolerance)) for steps in search.orders(few)]


@dataclass(frozen=True, kw_only=True)
class _Chords(Chords):
    """Those of `steps`, which are tight down to the `floor`."""

    steps: Steps
    floor: float

    def least_mu(self, known: float) -> float:
        """The least mu from `known` up whose curve is above the chords, down to the floor."""
        end = query.epsilon_above(self.losses, self.floor)
        if end == 0 or math.isinf(end + known):
            return end + known
        lefts = self.lefts[self.lefts < end]
        rights = np.append(lefts[1:], end)
        first = int(np.flatnonzero(np.append(True, self.delta(lefts) > _NEARLY_ONE))[-1])
        least = known or gaussian.mu(end, self.floor).upper * (1 + 1e-6)
        if first:
            least = max(least, self._mu_from_overlap(float(rights[first - 1])))
        tpr, log_fpr = (rate[first : len(lefts)] for rate in self.rates)
        threshold, lefts, rights = -ndtri_exp(log_fpr), lefts[first:], rights[first:]

        def covers(mu: float) -> bool:
            # mu's curve is convex, so it comes nearest to a chord where their slopes agree, or at an end.
            nearest = np.clip(mu * (threshold - mu / 2), lefts, rights)
            chords = tpr * (1 + 1e-13 * (1 + mu)) - np.exp(nearest + log_fpr)
            return bool((_gaussian_delta(mu, nearest) >= chords).all())

        most = least
        while not covers(most):
            if most > 1e12:
                return math.inf
            least, most = most, most + 8 * (most - least) + 1e-5 * most
        while most > least * (1 + 2e-6):
            middle = (least + most) / 2
            least, most = (least, middle) if covers(middle) else (middle, most)
        return most

    def _mu_from_overlap(self, end: float) -> float:
        """A mu that holds from 0 to `end`: its 1 - delta is at most 2 Phi(epsilon/mu - mu/2)."""
        epsilons = np.linspace(0, end, 2000)
        margin = -ndtri_exp(log_overlap_below(self.steps, epsilons[:-1]) - math.log(2))
        return float((margin + np.sqrt(margin**2 + 2 * epsilons[1:])).max()) * (1 + 1e-9)


def _gaussian_delta(mu: float, epsilons: Array) -> Array:
    if mu == 0 or math.isinf(mu):
        return np.full(len(epsilons), float(mu > 0))
    z = epsilons / mu - mu / 2
    return np.asarray(ndtr(-z) - np.exp(epsilons + log_ndtr(-z - mu)))
