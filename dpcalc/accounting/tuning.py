"""The best of a random number of trials, as one pair. Proofs has the argument.

Its curve is the lesser of two bounds: one from the trial's own curve (Koskela, Redberg and Wang,
arXiv:2402.06701), and one in Renyi DP.
"""

import math

import numpy as np

from dpcalc.accounting import gaussian
from dpcalc.accounting.pairs import guarantees
from dpcalc.accounting.pld import search
from dpcalc.accounting.pld.chords import Chords
from dpcalc.accounting.pld.losses import Array, Pair, Steps
from dpcalc.accounting.renyi import events, selection
from dpcalc.errors import NoAnalysisError
from dpcalc.runs.releases import BestOfTrials
from dpcalc.runs.run import Run
from dpcalc.runs.tuning import Tuning

_KNOTS = 2000
_FLOOR = 1e-32
"""The curve is followed down to this delta, which is under any that a user can ask about."""
_TOLERANCE = 3e-4
_ROUND_UP = 1 + 1e-10
"""Covers a few operations, and the rounding in the mean of the number that is drawn."""


def pair(best: BestOfTrials, trial: Run, steps: Steps, mu: float | None) -> Pair | None:
    """A pair that dominates `best`, whose `trial` is dominated by `steps`, or is exactly `mu`-GDP.

    None if the trials' own deltas leave no guarantee.
    """
    floor = _FLOOR / best.trials.mean
    curve = _trial_curve(steps, floor) if mu is None else _gaussian_curve(mu, floor)
    epsilons, deltas = _best_of(*curve, best.trials)
    if deltas.min() > 1 - 1e-9:
        return None
    try:
        log_moments = events.log_moments(best, trial.adjacency, trial.group_size)
    except NoAnalysisError:
        return guarantees.under(epsilons, deltas)
    last = min(epsilons[-1], float(np.min((log_moments - math.log(_FLOOR)) / events.LAMS)))
    knots = np.linspace(0, last, _KNOTS // 2)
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


def _trial_curve(steps: Steps, floor: float) -> tuple[Array, Array]:
    orders = [Chords(losses=search.curve(each, floor, _TOLERANCE)) for each in search.orders(steps)]
    corners = np.concatenate([order.lefts[:: -(len(order.lefts) // _KNOTS + 1)] for order in orders])
    epsilons = np.unique(np.append(corners, 0))
    return epsilons, np.max([order.delta(epsilons) for order in orders], axis=0)


def _gaussian_curve(mu: float, floor: float) -> tuple[Array, Array]:
    first, last = max(mu * (mu / 2 - 8), 0), gaussian.epsilon(mu, floor).upper
    epsilons = np.append(0, np.linspace(first, last, _KNOTS))
    return epsilons, np.array([gaussian.delta(mu, epsilon).upper for epsilon in epsilons.tolist()])
