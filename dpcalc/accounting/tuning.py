"""The best of a random number of trials, as one pair. Proofs has the argument.

Its curve is the lesser of two bounds: one from the trial's own curve (Koskela, Redberg and Wang,
arXiv:2402.06701), and one in Renyi DP.
"""

import math

import numpy as np

from dpcalc.accounting import curves, gaussian
from dpcalc.accounting.pairs import guarantees
from dpcalc.accounting.pld.losses import Array, Pair, Steps
from dpcalc.accounting.renyi import events, selection
from dpcalc.errors import NoAnalysisError
from dpcalc.runs.releases import BestOfTrials
from dpcalc.runs.run import Run
from dpcalc.runs.tuning import Tuning

_ROUND_UP = 1 + 1e-10
"""Covers a few operations, and the rounding in the mean of the number that is drawn."""


def pair(best: BestOfTrials, trial: Run, steps: Steps, mu: float | None) -> Pair | None:
    """A pair that dominates `best`, whose `trial` is dominated by `steps`, or is exactly `mu`-GDP.

    None if the trials' own deltas leave no guarantee.
    """
    floor = curves.FLOOR / best.trials.mean
    curve = curves.highest([steps], floor) if mu is None else _gaussian_curve(mu, floor)
    epsilons, deltas = _best_of(*curve, best.trials)
    if deltas.min() > 1 - 1e-9:
        return None
    try:
        log_moments = events.log_moments(best, trial.adjacency, trial.group_size)
    except NoAnalysisError:
        return guarantees.under(epsilons, deltas)
    last = min(epsilons[-1], float(np.min((log_moments - math.log(curves.FLOOR)) / events.LAMS)))
    knots = np.linspace(0, last, curves.KNOTS // 2)
    by_rdp = selection.deltas(events.LAMS, log_moments, knots) * _ROUND_UP
    return guarantees.under(np.append(epsilons, knots), np.append(deltas, by_rdp))


def draw(tuning: Tuning, seed: int | None) -> int:
    """The number of trials. Without a `seed`, the operating system gives one."""
    generator = np.random.default_rng(seed)
    if math.isinf(tuning.shape):
        return int(generator.poisson(tuning.mean))
    if tuning.distribution == "geometric":
        return int(generator.geometric(1 / tuning.mean))
    return int(generator.logseries(-math.expm1(-selection.log_inverse_gamma(tuning.mean, 0))))


def _best_of(epsilons: Array, deltas: Array, trials: Tuning) -> tuple[Array, Array]:
    """Points on or above the best trial's curve, from those of one trial, which start at an epsilon of 0."""
    if math.isinf(trials.shape):
        choosing = trials.mean * deltas[0]
    else:
        odds = math.expm1(selection.log_inverse_gamma(trials.mean, trials.shape))
        choosing = (1 + trials.shape) * np.min(epsilons + np.log1p(odds * deltas * np.exp(-epsilons)))
    # Total variation adds up over the trials, which gives the point at 0.
    epsilons, deltas = np.append(0, epsilons + choosing), np.append(deltas[0], deltas)
    return epsilons * _ROUND_UP, trials.mean * deltas * _ROUND_UP


def _gaussian_curve(mu: float, floor: float) -> tuple[Array, Array]:
    first, last = max(mu * (mu / 2 - 8), 0), gaussian.epsilon(mu, floor).upper
    epsilons = np.append(0, np.linspace(first, last, curves.KNOTS))
    return epsilons, np.array([gaussian.delta(mu, epsilon).upper for epsilon in epsilons.tolist()])
