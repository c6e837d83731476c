"""Renyi DP for a run with a `RenyiOnly` stage, by the theorems and at the orders that dp-accounting uses.

That library is not called. It misreads whole numbers, and turns a divergence of NaN into an epsilon of 0.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from dpcalc.accounting.interval import Interval
from dpcalc.accounting.renyi import one_step, queries, rdp, selection
from dpcalc.accounting.renyi.curve import ROUND_UP, Curve, curve
from dpcalc.accounting.renyi.one_step import Array
from dpcalc.errors import NoAnalysisError
from dpcalc.runs.renyi_only import BestOfRuns, LinearRenyi, RandomisedResponse, RenyiOnly
from dpcalc.runs.run import Run
from dpcalc.runs.samplers import Adjacency

_LAMS: Array = np.array([*(tenths / 10 for tenths in range(1, 100)), *range(10, 63), 127, 255, 511, 1023])
"""Each order, less 1."""


def epsilon(run: Run, delta: float, tolerance: float) -> Interval:
    """An upper bound on epsilon."""
    return queries.epsilon(_curve(run), delta, rdp.gain)


def delta(run: Run, epsilon: float, tolerance: float) -> Interval:
    """An upper bound on delta."""
    return queries.delta(_curve(run), epsilon, rdp.gain)


@dataclass(frozen=True, kw_only=True)
class _WithEvents(Curve):
    events: Array
    """The foreign stages' log moment at each of `_LAMS`."""

    def largest_loss(self) -> float:
        return math.inf

    def least(self, figure: Callable[[float, float], float], *, whole: bool = False) -> float:
        return min(map(figure, _LAMS.tolist(), self.log_moments().tolist()))

    def log_moments(self) -> Array:
        """Of the whole run, at each of `_LAMS`."""
        if math.isinf(self.rho):
            return np.full_like(_LAMS, math.inf)
        others: Array = np.array([self.log_moment(lam) for lam in _LAMS.tolist()])
        return self.events + others


def _curve(run: Run) -> _WithEvents:
    try:
        others = curve(
            replace(run, stages=tuple(s for s in run.parts if not isinstance(s, RenyiOnly))), "rdp"
        )
    except NoAnalysisError:
        raise NoAnalysisError(
            "This run has an event that composes only in RDP, which has no analysis of truncated sampling "
            "or of a mixture. Account for those apart, and give the result as an epsilon-delta stage."
        ) from None
    events = np.zeros_like(_LAMS)
    for stage in run.parts:
        if isinstance(stage, RenyiOnly):
            events += stage.repeat * _log_moments(stage, run.adjacency)
    return _WithEvents(**vars(others), events=events * ROUND_UP)


@lru_cache(maxsize=64)  # A search for another stage's noise asks for the same ones at each try.
def _log_moments(stage: RenyiOnly, adjacency: Adjacency) -> Array:
    if isinstance(stage, LinearRenyi):
        return _LAMS * (stage.xi + stage.rho * (1 + _LAMS))
    if isinstance(stage, RandomisedResponse):
        return _randomised_response(stage.noise, stage.buckets, adjacency)
    assert isinstance(stage, BestOfRuns)
    one_run = _curve(Run(stages=stage.stages, adjacency=adjacency))
    return selection.best_of_runs(_LAMS, one_run.log_moments(), stage.mean, stage.shape)


def _randomised_response(noise: float, buckets: int, adjacency: Adjacency) -> Array:
    log_other = math.log(noise) - math.log(buckets)
    if adjacency == "replace":
        # Only the two records' own buckets tell them apart.
        loss = np.logaddexp(0, math.log1p(-noise) - log_other)
        return one_step.discrete(np.array([log_other, log_other + loss]), np.array([loss, -loss]), _LAMS)
    # A record that is zeroed out gives a uniform draw: the record's own bucket, or any other.
    uniform = np.log([1 / buckets, 1 - 1 / buckets])
    losses = np.array([math.log1p((buckets - 1) * (1 - noise)), math.log(noise)])
    return np.maximum(
        one_step.discrete(uniform, losses, _LAMS), one_step.discrete(uniform + losses, -losses, _LAMS)
    )
