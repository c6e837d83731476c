"""Microsoft's prv-accountant: the upper end of its interval, at the error that Opacus asks of it."""

import math
from typing import Any

from dpcalc.accounting.gaussian_steps import for_one_record, gaussian_steps, refusal
from dpcalc.accounting.interval import Interval
from dpcalc.accounting.peers.process import ask
from dpcalc.runs.releases import EpsilonDelta, Laplace
from dpcalc.runs.run import Run
from dpcalc.runs.stages import Stage

_NAME = "prv-accountant"
_EPSILON_ERROR = 0.01


def epsilon(run: Run, delta: float, tolerance: float) -> Interval:
    """The library's epsilon."""
    return ask(_NAME, _epsilon, run, delta, worst=math.inf)


def delta(run: Run, epsilon: float, tolerance: float) -> Interval:
    """The library's delta, which includes 1e-10 for its own error."""
    return ask(_NAME, _delta, run, epsilon, worst=1.0)


def _epsilon(run: Run, delta: float) -> float:
    accountant, counts = _accountant(run, delta_error=delta / 1000)
    return float(accountant.compute_epsilon(delta, counts)[2])


def _delta(run: Run, epsilon: float) -> float:
    accountant, counts = _accountant(run, delta_error=1e-10)
    return min(float(accountant.compute_delta(epsilon, counts)[2]), 1.0)


def _accountant(run: Run, delta_error: float) -> tuple[Any, tuple[int, ...]]:
    from prv_accountant import PRVAccountant

    variables, counts = zip(*(_variable(stage, run) for stage in run.parts), strict=True)
    return PRVAccountant(variables, _EPSILON_ERROR, delta_error, counts), counts


def _variable(stage: Stage, run: Run) -> tuple[Any, int]:
    import prv_accountant as variables

    match stage:
        case Laplace(q=1):
            return variables.LaplaceMechanism(1 / stage.scale), stage.repeat
        case EpsilonDelta():
            return variables.ApproximateDPMechanism(stage.epsilon, stage.delta), stage.repeat
    steps = for_one_record(gaussian_steps(stage, run, _NAME), _NAME)
    if steps.q == 1:
        return variables.GaussianMechanism(1 / steps.mu), steps.count
    if steps.either_order:
        raise refusal(_NAME, "has no analysis of fixed sampling under replace adjacency")
    return variables.PoissonSubsampledGaussianMechanism(steps.q, 1 / steps.mu), steps.count
