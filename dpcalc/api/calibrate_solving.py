"""The `Solver` of a calibration: the sigma or the length at which a job just meets a budget."""

from collections.abc import Callable
from functools import partial

from dpcalc import rounding
from dpcalc.accounting.solver import Axis, Solution, counts, guesses, solve
from dpcalc.accounting.solver.axes import Value
from dpcalc.api.targets import Target, read_target
from dpcalc.calibration.accounting import run_of
from dpcalc.calibration.jobs import Job
from dpcalc.errors import UnreachableError
from dpcalc.runs.describe import Description, describe
from dpcalc.runs.options import DEFAULT_TOLERANCE
from dpcalc.runs.stages import Run


def least_sigma(job: Job, epsilon: float) -> float:
    target = _target(job, epsilon)
    guess = 2.0 if job.trial.rounds else guesses.sigma(_described(job), target.gaussian_mu())
    axis = target.sigmas(alone=not job.trial.pca)
    found = _solve(job, lambda sigma: job.changed(sigma=sigma), target, axis, guess)
    if not found.met:
        fix = "raise `pca_sigma`, which spends most of that" if job.trial.pca else "shorten the job"
        raise UnreachableError(
            f"`epsilon` {rounding.exact(epsilon)} is out of reach: the most noise, a sigma of 1e6, has "
            f"epsilon {rounding.up(found.cost)}. Raise the budget, or {fix}."
        )
    return found.value


def longest(job: Job, epsilon: float) -> int:
    """The most steps or, in a federation, rounds. 0 where one spends too much."""
    target = _target(job, epsilon)
    guess = 20 if job.trial.rounds else guesses.length(_described(job), target.gaussian_mu())
    found = _solve(job, job.of_length, target, counts(), guess)
    return found.value if found.met else 0


def _target(job: Job, epsilon: float) -> Target:
    return read_target({"epsilon": epsilon}, delta=job.delta, tolerance=DEFAULT_TOLERANCE)


def _described(job: Job) -> Description:
    options = {name: getattr(job.trial, name) for name in ("batch_size", "sigma", "steps")}
    return describe({"dataset_size": job.sizes[0], **options})


def _solve(
    job: Job, variant: Callable[[Value], Job], target: Target, axis: Axis[Value], guess: float
) -> Solution[Value]:
    """Solve for the holder that samples at the highest rate, and again for any that then spends too much."""

    def run(place: int, value: Value) -> Run:
        return run_of([variant(value).exposure(job.holders[place])])

    rates = [exposure.q for exposure in job.exposures]
    worst, solved = rates.index(max(rates)), set()
    while True:
        solved.add(worst)
        found = target.search(partial(solve, axis=axis, guess=guess), partial(run, worst))
        if len(rates) == 1 or not found.met:
            return found
        costs = variant(found.value).epsilons()
        worst = costs.index(max(costs))
        if costs[worst] <= target.value or worst in solved:
            return found
