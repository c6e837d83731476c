"""The best of a random number of runs: Papernot and Steinke (2022), arXiv:2110.03620v2."""

import math

import numpy as np

from dpcalc.accounting.renyi import queries
from dpcalc.accounting.renyi.curve import ROUND_UP
from dpcalc.accounting.renyi.one_step import Array


def best_of_runs(lams: Array, one_run: Array, mean: float, shape: float) -> Array:
    """The log moments at the rising `lams`, from those of `one_run`. They are never below one run's.

    The number of runs has a `mean` of at least 1. It is truncated negative binomial with this `shape`,
    or Poisson where that is infinite.
    """
    if math.isinf(shape):
        # Theorem 6. The chance of no run at all is added, as an outcome that the two sides share.
        at_lams = deltas(lams, one_run, epsilons=np.log1p(1 / lams))
        moments = np.logaddexp(one_run + lams * mean * at_lams + math.log(mean), -mean)
    else:
        # Theorem 2, at the best of its second orders.
        choosing = (1 + shape) * np.min((one_run + log_inverse_gamma(mean, shape)) / (1 + lams))
        moments = one_run + lams * choosing + math.log(mean)
    # A divergence does not fall as the order rises, so any higher order's bound holds too.
    divergences = np.minimum.accumulate((moments / lams)[::-1])[::-1]
    return np.maximum(lams * divergences * ROUND_UP, one_run)


def deltas(lams: Array, log_moments: Array, epsilons: Array) -> Array:
    """A bound on delta at each of `epsilons`."""
    gains = np.array([queries.gain(lam) for lam in lams.tolist()])
    log_deltas = np.min(log_moments - (np.outer(epsilons, lams) + gains) / ROUND_UP, axis=1)
    # Bretagnolle and Huber's bound on the total variation, since no divergence here is below KL.
    variation = math.sqrt(-math.expm1(-np.min(log_moments / lams)))
    return np.asarray(np.minimum(np.exp(np.clip(log_deltas, -700, 0)), variation))


def log_inverse_gamma(mean: float, shape: float) -> float:
    """At least ln(1/gamma), for the gamma at which the number of runs has this mean (Definition 1)."""
    low, high = 0.0, 50.0
    for _ in range(120):
        middle = (low + high) / 2
        scaled = max(shape * middle, 1e-20)  # Below this, a shape gives the mean of shape 0.
        if math.expm1(middle) / middle * scaled / -math.expm1(-scaled) < mean * ROUND_UP:
            low = middle
        else:
            high = middle
    return high
