"""Epsilon at a delta of 0, for a run whose every part has a pure guarantee. Proofs has the argument."""

import math
from dataclasses import replace
from fractions import Fraction

from dpcalc import rounding
from dpcalc.accounting.interval import Interval
from dpcalc.accounting.methods import DEFAULT_METHOD, METHODS
from dpcalc.errors import InputError
from dpcalc.runs.releases import BestOfTrials, EpsilonDelta, Gaussian, Laplace, Parallel, Zcdp
from dpcalc.runs.renyi_only import RandomisedResponse
from dpcalc.runs.run import Run
from dpcalc.runs.stages import Stage

delta = METHODS[DEFAULT_METHOD].delta


def epsilon(run: Run, delta: float, tolerance: float) -> Interval:
    """The largest privacy loss of `run`, or an InputError if it has none."""
    total = _total(run)
    if math.isinf(total):
        return Interval(upper=math.inf)
    upper = rounding.decimal_above(Fraction(total))
    is_attained = all(isinstance(part, Laplace | EpsilonDelta) and not part.stand_in for part in run.parts)
    return Interval(upper=upper, lower=upper * (1 - 1e-12) if is_attained else None)


def _total(run: Run) -> Fraction | float:
    return sum((part.repeat * _largest_loss(part, run) for part in run.parts), Fraction(0))


def _largest_loss(part: Stage, run: Run) -> Fraction | float:
    """Stated numbers count as the decimals that were written, so a release fits a budget equal to its own."""
    match part:
        case Laplace(scale=0) | Gaussian(sigma=0):  # Noise below the limits becomes the second.
            return math.inf
        case Laplace(q=1):
            return 1 / Fraction(repr(part.scale))
        case Laplace():
            return Fraction(part.largest_loss())
        case EpsilonDelta(delta=0):
            return Fraction(repr(part.epsilon))
        case Zcdp(rho=0):
            return Fraction(0)
        case RandomisedResponse():
            return Fraction(part.largest_loss(run.adjacency))
        case Parallel():
            return max(_total(replace(run, stages=branch, tuning=None)) for branch in part.branches)
        case BestOfTrials():
            trial = _total(replace(run, stages=part.stages, tuning=None))
            if math.isinf(part.trials.shape):
                return trial + Fraction(part.trials.mean * math.tanh(trial / 2) * (1 + 1e-10))
            return (2 + Fraction(part.trials.shape)) * trial
    raise InputError(
        f"`delta` 0 needs a pure guarantee, and {part.name or f'this {part.mechanism} stage'} has none. Only "
        "Laplace noise and releases with a delta of 0 have one. Use a small `delta`, such as 1e-5."
    )
