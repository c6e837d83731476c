"""Where to start a search, from the central-limit estimate mu^2 = q^2 steps (exp(1/sigma^2) - 1).

A guess only saves evaluations; it never decides an answer.
"""

import math

from dpcalc.runs.dp_sgd import DpSgd
from dpcalc.runs.run import Run
from dpcalc.runs.samplers import Shuffle


def sigma(stage: DpSgd, run: Run, mu: float) -> float:
    """The noise at which the stage is about `mu`-GDP."""
    if stage.sampler == Shuffle():
        return _sensitivity(stage, run) * math.sqrt(stage.passes) / mu
    per_step = (mu / stage.q) ** 2 / max(stage.steps, 1)
    return _sensitivity(stage, run) / math.sqrt(math.log1p(per_step))


def sigma_slope(stage: DpSgd, run: Run) -> float:
    """About d log(epsilon) / d log(sigma), at the stage's noise."""
    if stage.sampler == Shuffle() or stage.q == 1:
        return -1.15
    variance = _variance(stage, run)
    return -1.15 * math.log1p(variance) * (1 + 1 / variance)


def length(stage: DpSgd, run: Run, mu: float) -> float:
    """The steps at which the stage is about `mu`-GDP or, if it is charged by the epoch, the epochs."""
    if stage.sampler == Shuffle():
        return (mu * stage.sigma / _sensitivity(stage, run)) ** 2
    steps = (mu / stage.q) ** 2 / _variance(stage, run)
    return steps * stage.q if stage.sampler.charged_by_epoch else steps


def rate(stage: DpSgd, run: Run, mu: float) -> float:
    """The sampling rate at which the stage is about `mu`-GDP."""
    if stage.stated_epochs:
        return mu**2 / _variance(stage, run) / stage.epochs
    return math.sqrt(mu**2 / _variance(stage, run) / stage.steps)


def _sensitivity(stage: DpSgd, run: Run) -> int:
    return run.group_size * stage.sampler.sensitivity(run.adjacency, stage.q)


def _variance(stage: DpSgd, run: Run) -> float:
    # Below a sigma of about 0.3 the estimate is of no use, and overflows.
    return math.expm1(1 / max(stage.sigma / _sensitivity(stage, run), 0.3) ** 2)
