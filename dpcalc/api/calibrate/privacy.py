"""What a level spends, and the sigma or the length at which it just meets a budget."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial

from dpcalc import rounding
from dpcalc.accounting import tight
from dpcalc.accounting.solver import Axis, Solution, counts, guesses, solve
from dpcalc.accounting.solver.axes import Value
from dpcalc.api.targets import Target, read_target
from dpcalc.calibration.jobs import CentralJob, Job
from dpcalc.errors import UnreachableError
from dpcalc.runs.options import DEFAULT_TOLERANCE
from dpcalc.runs.stages import Run

ROUGH_TOLERANCE = 5e-3
"""For what is shown to three digits, or drawn."""


@lru_cache(maxsize=4096)
def epsilon_of(run: Run, delta: float, tolerance: float = DEFAULT_TOLERANCE) -> float:
    return float(tight.epsilon(run, delta, tolerance).upper) if run.stages else 0.0


def spent(job: Job) -> tuple[float, ...]:
    """The epsilon of each of the job's runs. Clients that are alike cost one evaluation."""
    found = {run: epsilon_of(run, job.delta) for run in set(job.runs)}
    return tuple(found[run] for run in job.runs)


def composed(jobs: Sequence[Job], repeat: int) -> float:
    """The epsilon of running each job `repeat` times on the same data, for the worst holder of it."""
    by_holder: dict[str, list[Run]] = defaultdict(list)
    for job in jobs:
        names = [""] if isinstance(job, CentralJob) else [client.name for client in job.federation.clients]
        for name, run in zip(names, job.runs, strict=True):
            by_holder[name].append(run)
    together = {
        replace(runs[0], stages=tuple(replace(stage, repeat=repeat) for run in runs for stage in run.stages))
        for runs in by_holder.values()
    }
    return max(epsilon_of(run, jobs[0].delta, ROUGH_TOLERANCE) for run in together)


def least_sigma(job: Job, epsilon: float) -> float:
    target = _target(job, epsilon)
    guess = guesses.sigma(job.training, target.gaussian_mu()) if isinstance(job, CentralJob) else 2.0
    found = _solve(job, job.at_sigma, target, target.sigmas(alone=job.pca_sigma is None), guess)
    if not found.met:
        fix = "shorten the job" if job.pca_sigma is None else "raise `pca_sigma`, which spends most of that"
        raise UnreachableError(
            f"`epsilon` {rounding.exact(epsilon)} is out of reach: the most noise, a sigma of 1e6, has "
            f"epsilon {rounding.up(found.cost)}. Raise the budget, or {fix}."
        )
    return found.value


def longest(job: Job, epsilon: float) -> int:
    """The most steps or, in a federation, rounds. 0 where one spends too much."""
    target = _target(job, epsilon)
    guess = guesses.length(job.training, target.gaussian_mu()) if isinstance(job, CentralJob) else 20
    found = _solve(job, job.of_length, target, counts(), guess)
    return found.value if found.met else 0


def _target(job: Job, epsilon: float) -> Target:
    return read_target({"epsilon": epsilon}, delta=job.delta, tolerance=DEFAULT_TOLERANCE)


def _solve(
    job: Job, variant: Callable[[Value], Job], target: Target, axis: Axis[Value], guess: float
) -> Solution[Value]:
    """Solve for the run that samples at the highest rate, and again for any that then spends too much."""

    def run(place: int, value: Value) -> Run:
        return variant(value).runs[place]

    rates = [stage.q for stage in job.stages]
    worst, solved = rates.index(max(rates)), set()
    while True:
        solved.add(worst)
        found = target.search(partial(solve, axis=axis, guess=guess), partial(run, worst))
        if len(rates) == 1 or not found.met:
            return found
        costs = spent(variant(found.value))
        worst = costs.index(max(costs))
        if costs[worst] <= target.value or worst in solved:
            return found
