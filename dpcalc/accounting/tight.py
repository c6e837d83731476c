"""The default accountant, `pld`: the true epsilon or delta of any run, enclosed to a tolerance."""

import math
from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction

from dpcalc.accounting import gaussian, shuffling
from dpcalc.accounting.floats import quietly
from dpcalc.accounting.interval import Interval
from dpcalc.accounting.methods import METHODS
from dpcalc.accounting.pld import search
from dpcalc.accounting.reduction import reduce
from dpcalc.errors import InputError
from dpcalc.runs.stages import DpSgd, EpsilonDelta, Gaussian, Laplace, Run, Zcdp


@quietly()
def epsilon(run: Run, delta: float, tolerance: float, *, attack: bool = True) -> Interval:
    """Bounds on the epsilon of `run` at `delta`. Without `attack`, a lower bound is only a by-product."""
    reduced = reduce(run)
    if math.isinf(reduced.mu):
        return Interval(upper=math.inf, lower=math.inf if _chance_without_noise(run) > delta else None)
    if reduced.others:
        found = search.epsilon(reduced.steps, delta, tolerance)
    else:
        found = gaussian.epsilon(reduced.mu, delta)
    if (summed := _summed(run)) and summed.delta <= delta and summed.epsilon < found.upper:
        lower = min(found.lower or 0.0, summed.epsilon)
        found = Interval(
            upper=summed.epsilon, lower=lower, converged=summed.epsilon <= lower * (1 + tolerance)
        )
    # RDP overstates by more than this, so it can win only against a wider interval.
    margin = 0.01 * min(found.upper, 2 * math.sqrt(found.upper))
    if _has_zcdp(run) or (attack and (found.upper - (found.lower or 0) > margin or not found.converged)):
        found = _capped_by_rdp(found, lambda: METHODS["rdp"].epsilon(run, delta, tolerance))
    if reduced.attained:
        return found
    return replace(found, lower=shuffling.epsilon(run, delta) if attack else None)


@quietly()
def estimate(run: Run, delta: float, tolerance: float) -> float:
    """Mostly the upper bound that `epsilon` gives, at under half the cost. It can only steer a search."""
    reduced = reduce(run)
    if reduced.others and reduced.mu < math.inf:
        return search.first_epsilon(reduced.steps, delta, tolerance)
    return gaussian.epsilon(reduced.mu, delta).upper


@quietly()
def delta(run: Run, epsilon: float, tolerance: float) -> Interval:
    """Bounds on the delta of `run` at `epsilon`."""
    reduced = reduce(run)
    if math.isinf(reduced.mu):
        return Interval(upper=1.0, lower=_chance_without_noise(run))
    if reduced.others:
        found = search.delta(reduced.steps, epsilon, tolerance)
    else:
        found = gaussian.delta(reduced.mu, epsilon)
    if (summed := _summed(run)) and summed.epsilon <= epsilon and summed.delta < found.upper:
        found = Interval(upper=summed.delta, lower=min(found.lower or 0.0, summed.delta))
    if _has_zcdp(run) or not found.converged:
        found = _capped_by_rdp(found, lambda: METHODS["rdp"].delta(run, epsilon, tolerance))
    return found if reduced.attained else replace(found, lower=shuffling.delta(run, epsilon))


@quietly()
def advantage(run: Run, tolerance: float) -> float:
    """At least the true-positive rate less the false-positive rate of any attack: delta at epsilon 0."""
    reduced = reduce(run)
    if reduced.others and reduced.mu < math.inf and not _has_zcdp(run):
        return search.total_variation(reduced.steps, tolerance)
    return delta(run, 0.0, tolerance).upper


def _summed(run: Run) -> EpsilonDelta | None:
    """The sums of the stated epsilons and deltas, if the run is nothing else.

    They are added as the decimals that the user wrote, so a release fits a budget equal to its guarantee.
    """
    epsilon = delta = Fraction(0)
    for stage in run.stages:
        if isinstance(stage, Laplace) and stage.q == 1:
            epsilon += stage.repeat / Fraction(repr(stage.scale))
        elif isinstance(stage, EpsilonDelta):
            epsilon += stage.repeat * Fraction(repr(stage.epsilon))
            delta += stage.repeat * Fraction(repr(stage.delta))
        else:
            return None
    return EpsilonDelta(epsilon=_decimal_above(epsilon), delta=_decimal_above(delta))


def _decimal_above(exact: Fraction) -> float:
    nearest = float(exact)
    return nearest if Fraction(repr(nearest)) >= exact else math.nextafter(nearest, math.inf)


def _has_zcdp(run: Run) -> bool:
    """A zCDP release loses something in becoming a pair, so composing in RDP can be the tighter."""
    return any(isinstance(stage, Zcdp) for stage in run.stages)


def _capped_by_rdp(found: Interval, by_rdp: Callable[[], Interval]) -> Interval:
    try:
        return replace(found, upper=min(found.upper, by_rdp().upper))
    except InputError:  # RDP has no analysis of this run.
        return found


def _chance_without_noise(run: Run) -> float:
    """At most the chance that a stage without noise reads the record, and so gives it away."""
    chances = [0.0]
    for stage in run.stages:
        match stage:
            case Gaussian(sigma=0) | Laplace(scale=0, q=1) | DpSgd(sigma=0, q=1, max_batch_size=None):
                chances.append(1.0)
            case DpSgd(sigma=0, sampling="poisson" | "fixed" | "shuffle"):
                chances.append(-math.expm1(stage.steps * math.log1p(-stage.q)) * (1 - 1e-14))
    return max(chances)
