"""The default method, `pld`: the true epsilon or delta of any run, enclosed to a tolerance.

Most runs are answered by `contour`. So the grids, which take long to import, load only for the others.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache

from dpcalc import rounding
from dpcalc.accounting import gaussian, shuffling
from dpcalc.accounting.analysis import analyse
from dpcalc.accounting.contour import answers as contour
from dpcalc.accounting.contour.steps import SampledRun
from dpcalc.accounting.floats import quietly
from dpcalc.accounting.interval import Interval
from dpcalc.accounting.methods import METHODS
from dpcalc.errors import NoAnalysisError
from dpcalc.runs.dp_sgd import DpSgd
from dpcalc.runs.releases import BestOfTrials, EpsilonDelta, Gaussian, Laplace, Zcdp
from dpcalc.runs.run import Run
from dpcalc.runs.samplers import BallsInBins, Fixed, Poisson, Shuffle


@quietly()
def epsilon(run: Run, delta: float, tolerance: float, *, attack: bool = True) -> Interval:
    """Bounds on the epsilon of `run` at `delta`. Without `attack`, a lower bound is only a by-product."""
    analysis = analyse(run)
    if math.isinf(analysis.mu):
        return Interval(upper=math.inf, lower=math.inf if _chance_without_noise(run) > delta else None)
    found = _by_contour(run, delta, tolerance) if analysis.others else gaussian.epsilon(analysis.mu, delta)
    if found is None:
        from dpcalc.accounting import schedules

        found = schedules.epsilon(analysis.steps, delta, tolerance)
    if (summed := _summed(run)) and summed.delta <= delta and summed.epsilon < found.upper:
        lower = min(found.lower or 0.0, summed.epsilon)
        found = Interval(
            upper=summed.epsilon, lower=lower, converged=summed.epsilon <= lower * (1 + tolerance)
        )
    # RDP overstates by more than this, so it can win only against a wider interval.
    margin = 0.01 * min(found.upper, 2 * math.sqrt(found.upper))
    if suits_rdp(run) or (attack and (found.upper - (found.lower or 0) > margin or not found.converged)):
        found = _capped_by_rdp(found, lambda: METHODS["rdp"].epsilon(run, delta, tolerance))
    if analysis.attained:
        return found
    return replace(found, lower=shuffling.epsilon(run, delta) if attack else None)


@quietly()
def estimate(run: Run, delta: float, tolerance: float) -> float:
    """Mostly the upper bound that `epsilon` gives, and never dearer. It can only steer a search."""
    analysis = analyse(run)
    if analysis.others and analysis.mu < math.inf:
        if found := _by_contour(run, delta, tolerance):
            return found.upper
        from dpcalc.accounting import schedules

        return schedules.first_epsilon(analysis.steps, delta, tolerance)
    return gaussian.epsilon(analysis.mu, delta).upper


@quietly()
def delta(run: Run, epsilon: float, tolerance: float) -> Interval:
    """Bounds on the delta of `run` at `epsilon`."""
    analysis = analyse(run)
    if math.isinf(analysis.mu):
        return Interval(upper=1.0, lower=_chance_without_noise(run))
    if analysis.others:
        sampled = SampledRun.of(analysis.others, analysis.mu)
        found = contour.delta(sampled, epsilon, tolerance) if sampled else None
    else:
        found = gaussian.delta(analysis.mu, epsilon)
    if found is None:
        from dpcalc.accounting import schedules

        found = schedules.delta(analysis.steps, epsilon, tolerance)
    if (summed := _summed(run)) and summed.epsilon <= epsilon and summed.delta < found.upper:
        found = Interval(upper=summed.delta, lower=min(found.lower or 0.0, summed.delta))
    if suits_rdp(run) or not found.converged:
        found = _capped_by_rdp(found, lambda: METHODS["rdp"].delta(run, epsilon, tolerance))
    return found if analysis.attained else replace(found, lower=shuffling.delta(run, epsilon))


@quietly()
def advantage(run: Run, tolerance: float) -> float:
    """At least the true-positive rate less the false-positive rate of any attack: delta at epsilon 0."""
    analysis = analyse(run)
    if analysis.others and analysis.mu < math.inf and not suits_rdp(run):
        from dpcalc.accounting import schedules
        from dpcalc.accounting.contour import curve

        sampled = curve.of_many_kinds(analysis.others, analysis.mu)
        by_contour = curve.total_variation(sampled, tolerance) if sampled else None
        return by_contour or schedules.total_variation(analysis.steps, tolerance)
    return delta(run, 0.0, tolerance).upper


@lru_cache(maxsize=4)  # A search has to prove one of its last estimates.
def _by_contour(run: Run, delta: float, tolerance: float) -> Interval | None:
    analysis = analyse(run)
    sampled = SampledRun.of(analysis.others, analysis.mu)
    return contour.epsilon(sampled, delta, tolerance) if sampled else None


def _summed(run: Run) -> EpsilonDelta | None:
    """The sums of the stated epsilons and deltas, if the run is nothing else.

    They are added as the decimals that the user wrote, so a release fits a budget equal to its guarantee.
    """
    epsilon = delta = Fraction(0)
    for stage in run.parts:
        if isinstance(stage, Laplace) and stage.q == 1:
            epsilon += stage.repeat / Fraction(repr(stage.scale))
        elif isinstance(stage, EpsilonDelta):
            epsilon += stage.repeat * Fraction(repr(stage.epsilon))
            delta += stage.repeat * Fraction(repr(stage.delta))
        else:
            return None
    return EpsilonDelta(epsilon=rounding.decimal_above(epsilon), delta=rounding.decimal_above(delta))


def suits_rdp(run: Run) -> bool:
    """zCDP and tuning lose something in becoming a pair, so composing in RDP can be the tighter."""
    return any(isinstance(stage, Zcdp | BestOfTrials) for stage in run.parts)


def _capped_by_rdp(found: Interval, by_rdp: Callable[[], Interval]) -> Interval:
    try:
        return replace(found, upper=min(found.upper, by_rdp().upper))
    except NoAnalysisError:
        return found


def _chance_without_noise(run: Run) -> float:
    """At most the chance that a stage without noise reads the record, and so gives it away."""
    chances = [0.0]
    for stage in run.parts:
        match stage:
            case _ if stage.stand_in:
                pass
            case Gaussian(sigma=0) | Laplace(scale=0, q=1) | DpSgd(sigma=0, q=1, max_batch_size=None):
                chances.append(1.0)
            case DpSgd(sigma=0, sampler=Poisson() | Fixed()):
                chances.append(-math.expm1(stage.steps * math.log1p(-stage.q)) * (1 - 1e-14))
            case DpSgd(sigma=0, sampler=Shuffle() | BallsInBins()):
                chances.append(min(stage.steps, stage.whole_batches) * stage.q * (1 - 1e-14))
    return max(chances)
