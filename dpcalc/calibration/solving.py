"""The sigma or the length at which a job's worst holder just meets a budget, and its correlated noise."""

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
from dpcalc.calibration.jobs import Candidate, Job
from dpcalc.errors import InputError, UnreachableError
from dpcalc.runs import limits
from dpcalc.runs.dp_ftrl import FIXED_ORDER, DpFtrl
from dpcalc.runs.dp_sgd import DpSgd
from dpcalc.runs.run import Run
from dpcalc.runs.toeplitz import Blt, Column

_MOST_BANDS = 32
"""Each keeps a copy of the weights' noise."""


def least_sigma(job: Job, epsilon: float) -> float:
    target = _target(job, epsilon)
    guess = 2.0
    if not job.trial.rounds:
        training, run = _training_and_run(job.changed(sigma=1))
        guess = guesses.sigma(training, run, target.gaussian_mu()) / training.sigma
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


def column_for(candidate: Candidate, epsilon: float | None) -> Column:
    """How dp-ftrl is to correlate the planned job's noise: by a BLT in a fixed order, or else in bands."""
    job, (size,) = candidate.planned, candidate.planned.sizes
    from dpcalc.budget import strategies  # Only this noise pays for SciPy's import.

    steps, batch_size = job.trial.steps, job.trial.batch_size
    if steps not in limits.CORRELATED_STEPS:
        raise InputError(
            f"The job has {steps:,} steps, and under `mechanism` dp-ftrl they must be "
            f"{limits.CORRELATED_STEPS}. Use fewer epochs or a larger batch."
        )
    if job.trial.sampling == FIXED_ORDER:
        apart = size // batch_size
        column = strategies.blt_stage(steps, apart, -(-steps // apart)).column
    else:
        assert epsilon is not None
        # The trial's data is split into as many parts, and each must fill its batch.
        most = min(candidate.tried.sizes[0] // candidate.trial.as_run().batch_size, _MOST_BANDS)
        stage = strategies.best_cyclic(steps, size, batch_size, _target(job, epsilon), most).stage
        assert isinstance(stage, DpFtrl)
        column = stage.column
    if isinstance(column, Blt):
        decays = tuple(round(1 - _short(1 - decay), 15) for decay in column.decays)
        return Blt(decays=decays, scales=tuple(map(_short, column.scales)))
    return tuple(map(_short, column))


def _short(value: float) -> float:
    """It names a saved trial, and an optimiser's last digits differ between processors."""
    return float(f"{value:.3g}")


def _target(job: Job, epsilon: float) -> Target:
    meter = Meter(method=METHODS[DEFAULT_METHOD], delta=job.delta, tolerance=DEFAULT_TOLERANCE)
    return Target(measure="epsilon", value=epsilon, meter=meter)


def _training_and_run(job: Job) -> tuple[DpSgd, Run]:
    run = run_of(job.exposures)
    training = run.stages[-1]
    assert isinstance(training, DpSgd | DpFtrl)
    return training.as_dp_sgd() if isinstance(training, DpFtrl) else training, run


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
