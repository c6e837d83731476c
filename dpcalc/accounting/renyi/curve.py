"""A whole run's log moment as a function of the order, and the search for the best order."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from dpcalc.accounting.gaussian_steps import gaussian_steps, refusal
from dpcalc.accounting.renyi import one_step
from dpcalc.accounting.renyi.one_step import Array
from dpcalc.runs.dp_sgd import DpSgd
from dpcalc.runs.releases import EpsilonDelta, Gaussian, Laplace, Zcdp
from dpcalc.runs.run import Run

ROUND_UP = 1 + 1e-11
"""Covers the rounding of a sum of positive terms over 10,000 stages."""

_ORDERS = (1e-10, 1e18)
_GROUP_ORDERS = 12
_PILOT_STEPS = 48


@dataclass(frozen=True, kw_only=True)
class RenyiCurve:
    """A run by kind of stage. Each table has a column for each distinct stage."""

    rho: float
    """The zCDP of the stages whose divergence is linear in the order."""
    sampled: Array
    """Rows q, mu, count, for one record."""
    records: int
    """How many additions and removals of a record lie between neighbours, in the sampled steps."""
    laplace: Array
    """Rows epsilon, count."""
    pure: Array
    """Rows epsilon, count, of the (epsilon, delta) releases where none of them fails."""
    failure: float
    """The chance that one of them does."""

    def log_moment(self, lam: float) -> float:
        """An upper bound on the run's log moment, in either order of any pair of neighbours."""
        total = self.rho * lam * (lam + 1)
        if self.sampled.size:
            total += self._sampled(lam)
        if self.laplace.size:
            total += float(self.laplace[1] @ one_step.laplace(self.laplace[0], lam))
        if self.pure.size:
            total += float(self.pure[1] @ one_step.randomised_response(self.pure[0], lam))
        return total * ROUND_UP

    def largest_loss(self) -> float:
        """The epsilon that holds with no delta beyond `failure`."""
        if self.rho or self.sampled.size:
            return math.inf
        epsilons, counts = np.hstack([self.laplace, self.pure])
        total = float(epsilons @ counts)
        return total if counts.sum() == 1 else total * ROUND_UP

    def least(self, figure: Callable[[float, float], float], *, whole: bool = False) -> float:
        """The least `figure(lam, log_moment)` over lam, real or `whole`. It must have one valley."""
        pilot = self._pilot()
        low, lam, high = _valley(lambda lam: figure(lam, pilot.log_moment(lam)), width=1 if whole else 0)
        if whole and high - low < 1:
            candidates: Iterable[float] = range(max(math.floor(low), 1), math.ceil(high) + 1)
        else:
            candidates = {math.floor(lam), math.ceil(lam)} if whole else {lam}
        return min(figure(lam, self.log_moment(lam)) for lam in candidates)

    def _sampled(self, lam: float) -> float:
        if self.records == 1 and self.sampled.shape[1] == 1:
            [q], [mu], [count] = self.sampled.tolist()
            return float(count * _one_step(q, mu, lam))
        # Hoelder's inequality along a chain of n neighbours bounds the divergence of order a by the
        # sum, over b = na, na - 1, ..., na - n + 1, of na/b times one record's divergence of order b.
        chain = self.records * lam + np.arange(self.records, dtype=float)
        nodes = chain if self.records <= _GROUP_ORDERS else np.geomspace(chain[0], chain[-1], _GROUP_ORDERS)
        q, mu, counts = self.sampled
        each = one_step.sampled_gaussian(
            np.tile(q, len(nodes)), np.tile(mu, len(nodes)), np.repeat(nodes, len(q))
        )
        # A log moment is convex in the order, so interpolation errs upwards.
        moments = np.interp(chain, nodes, each.reshape(len(nodes), -1) @ counts)
        return lam * float(np.sum(moments / chain * (chain[-1] + 1) / (chain + 1)))

    def _pilot(self) -> "RenyiCurve":
        """A short run with nearly the same best order. Any order gives a bound, so this risks nothing."""
        if self.sampled.shape[1] <= _PILOT_STEPS:
            return self
        # A step's log moment is small up to an order near 2 ln(1/q) / mu^2, and then soars.
        q, mu, _ = self.sampled
        q, mu, counts = self.sampled[:, np.argsort(-np.log(q) / mu**2)]
        starts = np.unique(np.geomspace(1, len(q), _PILOT_STEPS).astype(int)) - 1
        variance = q**2 * np.expm1(np.minimum(mu**2, 100))
        weights = np.add.reduceat(counts * variance, starts) / variance[starts]
        return replace(self, sampled=np.array([q[starts], mu[starts], weights]))


def curve(run: Run, method: str) -> RenyiCurve:
    """Sort the stages of `run` by kind. `method` names the caller in a refusal."""
    rho = 0.0
    sampled: Counter[tuple[float, ...]] = Counter()
    laplace: Counter[tuple[float, ...]] = Counter()
    pure: Counter[tuple[float, ...]] = Counter()
    failures: Counter[float] = Counter()
    records = 1
    for stage in run.parts:
        match stage:
            case DpSgd() | Gaussian():
                steps = gaussian_steps(stage, run, method)
                if steps.q == 1 or math.isinf(steps.mu):
                    rho += steps.count * (steps.mu * steps.records) ** 2 / 2
                else:
                    # Where either order of the pair can occur at each step, the two log moments add.
                    sampled[steps.q, steps.mu] += steps.count * (2 if steps.either_order else 1)
                    records = max(records, steps.records)
            case Zcdp():
                rho += stage.repeat * stage.rho
            case Laplace(scale=0) | EpsilonDelta(epsilon=math.inf):
                rho = math.inf
            case Laplace(q=q) if q < 1:
                pure[stage.largest_loss() * ROUND_UP,] += stage.repeat
            case Laplace():
                laplace[math.nextafter(1 / stage.scale, math.inf),] += stage.repeat
            case EpsilonDelta():
                pure[stage.epsilon,] += stage.repeat
                failures[stage.delta] += stage.repeat
            case _:
                raise refusal(method, f"has no analysis of a {stage.mechanism} stage")
    return RenyiCurve(
        rho=rho,
        sampled=_table(sampled, rows=3),
        records=records,
        laplace=_table(laplace, rows=2),
        pure=_table(pure, rows=2),
        failure=_any_of(failures),
    )


@lru_cache(maxsize=4096)  # The searches at other lengths try many of the same orders.
def _one_step(q: float, mu: float, lam: float) -> float:
    return float(one_step.sampled_gaussian(*np.array([[q], [mu], [lam]], dtype=float))[0])


def _table(counts: Counter[tuple[float, ...]], rows: int) -> Array:
    return np.array([(*key, count) for key, count in counts.items()], dtype=float).reshape(-1, rows).T


def _any_of(chances: Counter[float]) -> float:
    del chances[0]
    if chances.total() <= 1:  # Exact, so that one release meets its own delta.
        return max(chances, default=0.0)
    log_none = math.fsum(count * math.log1p(-chance) for chance, count in chances.items())
    return min(-math.expm1(log_none) * ROUND_UP, 1.0)


def _valley(figure: Callable[[float], float], *, width: float) -> tuple[float, float, float]:
    """The best lam, between the ends of a range that is narrower than `width`, or level to 7 digits.

    Golden-section search on ln(lam). It needs no smoothness: the best order is often at a cliff.
    """
    shrink = (math.sqrt(5) - 1) / 2
    near, far = (math.log(lam) for lam in _ORDERS)
    best = near + shrink * (far - near)
    lowest = figure(math.exp(best))
    at_near = at_far = math.inf
    while abs(far - near) > 1e-6 and abs(math.exp(far) - math.exp(near)) >= width:
        if not width and max(at_near, at_far) - lowest < 1e-7 * abs(lowest):
            break
        trial = near + shrink * (best - near)
        value = figure(math.exp(trial))
        if value < lowest:
            far, at_far, best, lowest = best, lowest, trial, value
        else:
            near, at_near, far, at_far = far, at_far, trial, value
    return math.exp(min(near, far)), math.exp(best), math.exp(max(near, far))
