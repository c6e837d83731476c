"""The sigma or the length at which a job's worst holder just meets a budget."""

from collections.abc import Callable
from functools import cache

from dpcalc import rounding
from dpcalc.accounting.methods import DEFAULT_METHOD, DEFAULT_TOLERANCE, METHODS
from dpcalc.budget.fitting import for_all_clients
from dpcalc.budget.meter import Meter
from dpcalc.budget.solver import Axis, Solution, counts, guesses
from dpcalc.budget.solver.axes import Value
from dpcalc.budget.targets import Target
from dpcalc.calibration.accounting import run_of
from dpcalc.calibration.jobs import Job
from dpcalc.errors import UnreachableError
from dpcalc.runs.dp_sgd import DpSgd
from dpcalc.runs.run import Run


def least_sigma(job: Job, epsilon: float) -> float:
    target = _target(job, epsilon)
    guess = 2.0 if job.trial.rounds else guesses.sigma(*_training_and_run(job), target.gaussian_mu())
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
    guess = 20 if job.trial.rounds else guesses.length(*_training_and_run(job), target.gaussian_mu())
    found = _solve(job, job.of_length, target, counts(), guess)
    return found.value if found.met else 0


def _target(job: Job, epsilon: float) -> Target:
    meter = Meter(method=METHODS[DEFAULT_METHOD], delta=job.delta, tolerance=DEFAULT_TOLERANCE)
    return Target(measure="epsilon", value=epsilon, meter=meter)


def _training_and_run(job: Job) -> tuple[DpSgd, Run]:
    run = run_of(job.exposures)
    return run.trainings[0], run


def _solve(
    job: Job, variant: Callable[[Value], Job], target: Target, axis: Axis[Value], guess: float
) -> Solution[Value]:
    """The search starts with the holder that samples at the highest rate."""
    changed, rates = cache(variant), [exposure.q for exposure in job.exposures]

    def run(value: Value, place: int) -> Run:
        return run_of([changed(value).exposure(job.holders[place])])

    def worst_at(value: Value) -> int:
        return max(range(len(rates)), key=lambda place: target.cost(run(value, place)))

    return for_all_clients(run, worst_at, rates.index(max(rates)), target, axis, guess)
