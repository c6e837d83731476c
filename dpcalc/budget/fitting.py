"""The noise, the length or the batch of one stage at which a whole run just meets a target.

Each function ignores the value that the stage has now, and raises an UnreachableError if none will do.
The value found is the very one that was accounted, and prints exactly. `near` is a value known to be close.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache, partial
from typing import Any, Generic

from dpcalc import rounding
from dpcalc.budget.solver import Axis, Solution, counts, guesses, solve, solve_count
from dpcalc.budget.solver.axes import Value
from dpcalc.budget.solver.batches import solve_batch
from dpcalc.budget.targets import Target
from dpcalc.budget.worst import Clients
from dpcalc.errors import UnreachableError
from dpcalc.runs import limits
from dpcalc.runs.dp_ftrl import DpFtrl
from dpcalc.runs.dp_sgd import DpSgd
from dpcalc.runs.federation import Federation
from dpcalc.runs.releases import Gaussian, Laplace
from dpcalc.runs.run import Run
from dpcalc.runs.samplers import BallsInBins
from dpcalc.runs.stages import Stage, stage_label

HasSigma = DpSgd | DpFtrl | Gaussian | Laplace | Federation
HasLength = DpSgd | DpFtrl | Federation


@dataclass(frozen=True, kw_only=True)
class Fit(Generic[Value]):
    run: Run
    """With the solved stage in it."""
    value: Value
    cost: float
    """What the client who decided it spends, in the target's measure."""
    at_limit: bool
    """Whether a limit ended the search, so that a value past it might meet the target too."""


def least_sigma(run: Run, index: int, target: Target, *, client: int = 0, near: float = 0) -> Fit[float]:
    """The least noise, one for all clients. The search starts with `client`, so name the worst if known."""
    stage = run.stages[index]
    assert isinstance(stage, HasSigma)
    mu = _room(run, index, target, client)
    if isinstance(stage, DpSgd):
        guess = guesses.sigma(stage, run, mu)
    elif isinstance(stage, DpFtrl):
        at_one = stage.with_sigma(1).as_dp_sgd()
        guess = guesses.sigma(at_one, run, mu) / at_one.sigma
    else:
        guess = 1 / mu if isinstance(stage, Gaussian | Laplace) else 1
    axis = target.sigmas(alone=len(run.stages) == 1 and not run.tunings)
    if near and isinstance(stage, DpSgd):
        # No rough search finds the slope, or makes up for rounding down.
        axis = replace(axis, slope=guesses.sigma_slope(stage.with_sigma(near), run))
        guess = float(rounding.nearest(near, rounding.digits_for(target.meter.tolerance)))
    most = "a sigma of 1e6"
    if isinstance(stage, Laplace):
        axis, most = replace(axis, least=limits.SCALE.least, most=limits.SCALE.most), "a scale of 1e9"
    found, solved = _fit(run, index, stage.with_sigma, client, target, axis, guess, is_near=near > 0)
    if not found.met:
        is_counted = isinstance(stage, Federation) and stage.count_sigma is not None
        fix = "raise `count_sigma`, or shorten the run" if is_counted else "or shorten the run"
        raise out_of_reach(target, found, f"the most noise, {most}", fix)
    return Fit(run=solved, value=found.value, cost=found.cost, at_limit=found.value == axis.least)


def longest(run: Run, index: int, target: Target, *, client: int = 0, near: float = 0) -> Fit[int]:
    """The most steps, epochs or rounds: whichever the stage is charged by."""
    stage = run.stages[index]
    assert isinstance(stage, HasLength)
    mu = _room(run, index, target, client)
    steps_left = (limits.MOST_TOTAL_STEPS - run.total_steps + stage.total_steps) // stage.repeat
    if isinstance(stage, DpSgd):
        most, guess = stage.longest_length(steps_left), guesses.length(stage, run, mu)
        unit = "epoch" if stage.sampler.charged_by_epoch else "step"
    elif isinstance(stage, DpFtrl):
        most, guess, unit = min(steps_left, int(limits.CORRELATED_STEPS.most)), stage.min_separation, "step"
    else:
        most, guess, unit = stage.rounds, 1, "round"
    # A peer is too slow to try every neighbour.
    axis = replace(counts(most=most), exhaustive=not target.meter.method.peer)
    found, solved = _fit(run, index, stage.with_length, client, target, axis, near or guess, is_near=near > 0)
    if not found.met:
        raise out_of_reach(target, found, f"the shortest run, one {unit}", "or raise `sigma`")
    return Fit(run=solved, value=found.value, cost=found.cost, at_limit=found.value == most)


def largest_batch(run: Run, target: Target, *, near: float = 0) -> Fit[int]:
    """The largest batch of a run of one DP-SGD stage, up to the one that it has."""
    [stage] = run.trainings
    records, most = stage.dataset_size, stage.batch_size
    assert records is not None
    assert most is not None

    def variant(batch: int) -> Run:
        return run.with_stage(0, stage.with_batch(batch))

    least = math.ceil(records * Fraction(str(limits.Q.least)))
    guess = near or records * guesses.rate(stage, run, target.gaussian_mu())
    if stage.stated_epochs:
        read = Fraction(stage.stated_epochs * records)
        axis = counts(max(least, math.ceil(read / int(limits.STEPS.most))), most)
        if stage.sampler == BallsInBins():  # Its cost changes only with the batches in one epoch.
            read = Fraction(records)
        solver = partial(solve_batch, batches=axis, records_read=read, guess=guess)
    else:
        solver = partial(solve_count, axis=counts(least, most, slope=1.1), guess=guess)
    found = target.search(solver, variant, is_count=True, is_near=near > 0)
    if not found.met:
        cheapest = f"the cheapest batch size, {found.value:,}"
        raise out_of_reach(target, found, cheapest, "raise `sigma`, or shorten the run")
    return Fit(run=variant(found.value), value=found.value, cost=found.cost, at_limit=False)


def out_of_reach(target: Target, found: Solution[Value], cheapest: str, fix: str) -> UnreachableError:
    """The error for a search that failed, where `cheapest` names its cheapest value."""
    if math.isinf(found.cost):
        return UnreachableError(f"{target} is out of reach without noise. Give a `sigma` above 0.")
    return UnreachableError(
        f"{target} is out of reach: {cheapest}, has {target.measure} {rounding.up(found.cost)}. "
        f"Raise the target to that, {fix}."
    )


def for_all_clients(
    run_of: Callable[[Value, int], Run],
    worst_at: Callable[[Value], int],
    first: int,
    target: Target,
    axis: Axis[Value],
    guess: float,
    *,
    is_near: bool = False,
) -> Solution[Value]:
    """Solve for the `first` client, and again for whoever is then still over the target.

    `run_of` gives a client's run at a value, and `worst_at` the client who then spends the most.
    """
    method: Callable[..., Any] = solve_count if axis.exhaustive else solve
    solver = partial(method, axis=axis, guess=guess)
    found = target.search(
        solver, lambda value: run_of(value, first), is_count=axis.exhaustive, is_near=is_near
    )
    if not found.met:
        return found
    worst = worst_at(found.value)
    if worst == first or target.cost(run_of(found.value, worst)) <= target.value:
        return found
    # Only cheaper values are left, so this ends.
    cheaper = replace(axis, least=found.value) if axis.slope < 0 else replace(axis, most=found.value)
    return for_all_clients(run_of, worst_at, worst, target, cheaper, found.value)


def _fit(
    run: Run,
    index: int,
    variant: Callable[[Value], Stage],
    client: int,
    target: Target,
    axis: Axis[Value],
    guess: float,
    *,
    is_near: bool,
) -> tuple[Solution[Value], Run]:
    solved = cache(lambda value: run.with_stage(index, variant(value)))
    found = for_all_clients(
        lambda value, each: solved(value).of_client(each),
        lambda value: Clients(solved(value)).worst(target.cost),
        client,
        target,
        axis,
        guess,
        is_near=is_near,
    )
    return found, solved(found.value)


def _room(run: Run, index: int, target: Target, client: int) -> float:
    """About the mu that the other stages leave for each repeat of this one, for a first guess."""
    stage, mu = run.stages[index], target.gaussian_mu()
    if len(run.stages) > 1:
        spent = target.cost(run.without(index).of_client(client))
        if spent > target.value:
            raise UnreachableError(
                f"{stage_label(index, stage.name)} cannot fit {target}: the other stages already spend "
                f"{rounding.up(spent)}. Raise the target, or make those stages cheaper."
            )
        mu = math.sqrt(max(mu**2 - replace(target, value=spent).gaussian_mu() ** 2, mu**2 / 100))
    return mu / math.sqrt(stage.repeat)
