"""Google's dp-accounting: its PLD accountant at its defaults. An estimate, as it can understate."""

import math
from typing import Any

from dpcalc.accounting.gaussian_steps import gaussian_steps, refusal
from dpcalc.accounting.interval import Interval
from dpcalc.accounting.peers.process import ask
from dpcalc.runs.dp_sgd import DpSgd
from dpcalc.runs.releases import Gaussian, Laplace, Mixture
from dpcalc.runs.run import Run
from dpcalc.runs.samplers import Poisson, Truncated
from dpcalc.runs.stages import Stage

_NAME = "dp-accounting"


def epsilon(run: Run, delta: float, tolerance: float) -> Interval:
    """The library's epsilon."""
    return ask(_NAME, _epsilon, run, delta, worst=math.inf)


def delta(run: Run, epsilon: float, tolerance: float) -> Interval:
    """The library's delta."""
    return ask(_NAME, _delta, run, epsilon, worst=1.0)


def _epsilon(run: Run, delta: float) -> float:
    return float(_accountant(run).get_epsilon(delta))


def _delta(run: Run, epsilon: float) -> float:
    return min(float(_accountant(run).get_delta(epsilon)), 1.0)


def _accountant(run: Run) -> Any:
    from dp_accounting import NeighboringRelation, pld

    replaced = run.adjacency == "replace"
    accountant = pld.PLDAccountant(NeighboringRelation["REPLACE_ONE" if replaced else "ADD_OR_REMOVE_ONE"])
    for stage in run.parts:
        # Under its replace relation the library doubles every sensitivity itself.
        accountant.compose(*_event(stage, run, doubled=2 if replaced else 1))
    return accountant


def _event(stage: Stage, run: Run, doubled: int) -> tuple[Any, int]:
    from dp_accounting import dp_event as events
    from scipy.stats import binom

    match stage:
        case Laplace() if doubled == 1:
            release = events.LaplaceDpEvent(stage.scale)
            return release if stage.q == 1 else events.PoissonSampledDpEvent(stage.q, release), stage.repeat
        case Mixture() if doubled == 1:
            return events.MixtureOfGaussiansDpEvent(
                stage.sigma, stage.sensitivities, stage.weights
            ), stage.repeat
        case DpSgd(covered=[_, *_]):  # The library takes one loader. At worst, every batch is full.
            noise = events.GaussianDpEvent(stage.sigma / 2)
            return events.PoissonSampledDpEvent(stage.q, noise), stage.total_steps
        case DpSgd(sampler=Truncated()) if run.group_size == 1:
            truncated = events.TruncatedSubsampledGaussianDpEvent(
                stage.dataset_size, stage.q, stage.max_batch_size, stage.sigma
            )
            return truncated, stage.steps * stage.repeat
        case DpSgd() | Gaussian():
            steps = gaussian_steps(stage, run, _NAME)
            records = steps.records / doubled
            if steps.q == 1:
                return events.GaussianDpEvent(1 / (steps.mu * records)), steps.count
            noise = events.GaussianDpEvent(1 / steps.mu)
            if records == 1 and not steps.either_order:
                return events.PoissonSampledDpEvent(steps.q, noise), steps.count
            if doubled == 1 and isinstance(stage, DpSgd) and stage.sampler == Poisson():
                sizes = list(range(steps.records + 1))
                chances = binom.pmf(sizes, steps.records, steps.q).tolist()
                return events.MixtureOfGaussiansDpEvent(stage.sigma, sizes, chances), steps.count
    raise refusal(_NAME, "has no PLD for this kind of stage, adjacency and group size")
