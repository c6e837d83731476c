"""Renyi DP for tuning and `RenyiOnly` stages, by the theorems and at the orders that dp-accounting uses.

That library is not called. It misreads whole numbers, and turns a divergence of NaN into an epsilon of 0.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from dpcalc.accounting.interval import Interval
from dpcalc.accounting.renyi import one_step, queries, selection
from dpcalc.accounting.renyi.curve import ROUND_UP, RenyiCurve, curve
from dpcalc.accounting.renyi.one_step import Array
from dpcalc.errors import NoAnalysisError
from dpcalc.runs.releases import BestOfTrials
from dpcalc.runs.renyi_only import LinearRenyi, RandomisedResponse, RenyiOnly
from dpcalc.runs.run import Run
from dpcalc.runs.samplers import Adjacency

LAMS: Array = np.array([*(tenths / 10 for tenths in range(1, 100)), *range(10, 63), 127, 255, 511, 1023])
"""Each order, less 1."""

_Listed = RenyiOnly | BestOfTrials


def epsilon(run: Run, delta: float, tolerance: float) -> Interval:
    """An upper bound on epsilon."""
    return queries.epsilon(at_listed_orders(run), delta, queries.gain)


def delta(run: Run, epsilon: float, tolerance: float) -> Interval:
    """An upper bound on delta."""
    return queries.delta(at_listed_orders(run), epsilon, queries.gain)


@dataclass(frozen=True, kw_only=True)
class _WithEvents(RenyiCurve):
    events: Array
    """The foreign stages' log moment at each of `LAMS`."""
    events_loss: float
    """Their largest loss."""

    def largest_loss(self) -> float:
        return (super().largest_loss() + self.events_loss) * (1 + 2.0**-51)

    def least(self, figure: Callable[[float, float], float], *, whole: bool = False) -> float:
        return min(map(figure, LAMS.tolist(), self.log_moments().tolist()))

    def log_moments(self) -> Array:
        """Of the whole run, at each of `LAMS`."""
        if math.isinf(self.rho):
            return np.full_like(LAMS, math.inf)
        others: Array = np.array([self.log_moment(lam) for lam in LAMS.tolist()])
        return self.events + others


def at_listed_orders(run: Run) -> _WithEvents:
    try:
        others = curve(replace(run, stages=tuple(s for s in run.parts if not isinstance(s, _Listed))), "rdp")
    except NoAnalysisError:
        raise NoAnalysisError(
            "This run composes only in RDP, which has no analysis of some stages, such as truncated or "
            "balls-in-bins sampling. Leave out any `method`, or account for those apart and give the result "
            "as an epsilon-delta stage."
        ) from None
    events, losses = np.zeros_like(LAMS), []
    for stage in run.parts:
        if isinstance(stage, _Listed):
            events += stage.repeat * log_moments(stage, run.adjacency, run.group_size)
            loss = stage.largest_loss(run.adjacency) if isinstance(stage, RandomisedResponse) else math.inf
            losses.append(stage.repeat * loss)
    return _WithEvents(**vars(others), events=events * ROUND_UP, events_loss=math.fsum(losses))


@lru_cache(maxsize=64)  # A search for another stage's noise asks for the same ones at each try.
def log_moments(stage: _Listed, adjacency: Adjacency, group_size: int) -> Array:
    """Of one repeat, at each of `LAMS`."""
    if isinstance(stage, LinearRenyi):
        return LAMS * (stage.xi + stage.rho * (1 + LAMS))
    if isinstance(stage, RandomisedResponse):
        return _randomised_response(stage.noise, stage.buckets, adjacency)
    assert isinstance(stage, BestOfTrials)
    one_run = at_listed_orders(Run(stages=stage.stages, adjacency=adjacency, group_size=group_size))
    if one_run.failure:
        raise NoAnalysisError("RDP has no analysis of tuning a stage with a delta.", "Use `method` pld.")
    return selection.best_of_runs(LAMS, one_run.log_moments(), stage.trials.mean, stage.trials.shape)


def _randomised_response(noise: float, buckets: int, adjacency: Adjacency) -> Array:
    log_other = math.log(noise) - math.log(buckets)
    if adjacency == "replace":
        # Only the two records' own buckets tell them apart.
        loss = np.logaddexp(0, math.log1p(-noise) - log_other)
        return one_step.discrete(np.array([log_other, log_other + loss]), np.array([loss, -loss]), LAMS)
    # A record that is zeroed out gives a uniform draw: the record's own bucket, or any other.
    uniform = np.log([1 / buckets, 1 - 1 / buckets])
    losses = np.array([math.log1p((buckets - 1) * (1 - noise)), math.log(noise)])
    return np.maximum(
        one_step.discrete(uniform, losses, LAMS), one_step.discrete(uniform + losses, -losses, LAMS)
    )
