"""The noise or the length of one stage at which all the stages together just meet a target."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial

from dpcalc import rounding
from dpcalc.accounting.solver import Solution, counts, guesses, solve
from dpcalc.accounting.solver.axes import Value
from dpcalc.api.targets import Target
from dpcalc.errors import UnreachableError
from dpcalc.runs import limits
from dpcalc.runs.composition import Composition
from dpcalc.runs.describe import Description, steps_in
from dpcalc.runs.stages import Gaussian


@dataclass(frozen=True, kw_only=True)
class Fit:
    """A solved stage. Its numbers print exactly, and meet the target when they are fed back."""

    composed: Composition
    """All the stages as they were accounted, the solved one among them."""
    sigma: float
    steps: int
    """Of one repeat of the stage, as are the epochs."""
    epochs: float
    cost: float
    """What all the stages spend, in the target's measure."""
    notes: tuple[str, ...]


def least_sigma(composed: Composition, index: int, target: Target) -> Fit:
    """The least noise for one DP-SGD or Gaussian stage, whatever it has now, or an UnreachableError."""
    stage = composed.stages[index]
    mu = _room(composed, index, target)
    guess = 1 / mu if stage.training is None else guesses.sigma(_training(composed, index), mu)

    def variant(sigma: float) -> Composition:
        return composed.with_stage(index, stage.with_sigma(sigma))

    axis = target.sigmas(alone=len(composed.stages) == 1)
    found = target.search(partial(solve, axis=axis, guess=guess), lambda sigma: variant(sigma).run)
    if not found.met:
        raise out_of_reach(target, found, "the most noise, a sigma of 1e6", "or shorten the run")
    at_limit = "This is the least sigma that dpcalc accounts for. Less might meet the target too."
    return Fit(
        composed=variant(found.value),
        sigma=found.value,
        steps=stage.training.steps if stage.training else 1,
        epochs=stage.training.epochs if stage.training else 1.0,
        cost=found.cost,
        notes=(at_limit,) if found.value == axis.least else (),
    )


def longest(composed: Composition, index: int, target: Target) -> Fit:
    """The most epochs for one DP-SGD stage, whatever it has now, or an UnreachableError."""
    stage, training = composed.stages[index], _training(composed, index)
    guess = guesses.length(training, _room(composed, index, target))
    shuffles = training.sampling == "shuffle"

    def variant(length: int) -> Composition:
        return composed.with_stage(index, stage.with_training(lasting(training, length)))

    most_steps = (limits.MOST_TOTAL_STEPS - composed.total_steps + stage.total_steps) // stage.stage.repeat
    axis = counts(most=max(math.floor(most_steps * training.rate), 1) if shuffles else most_steps)
    found = target.search(partial(solve, axis=axis, guess=guess), lambda length: variant(length).run)
    if not found.met:
        shortest = "one epoch" if shuffles else "one step"
        raise out_of_reach(target, found, f"the shortest run, {shortest}", "or raise `sigma`")
    at_limit = "This is the longest run that dpcalc accounts for. A longer one might meet the target too."
    steps, epochs = steps_and_epochs(training, found.value)
    return Fit(
        composed=variant(found.value),
        sigma=training.sigma,
        steps=steps,
        epochs=epochs,
        cost=found.cost,
        notes=(at_limit,) if found.value == axis.most else (),
    )


def lasting(training: Description, length: int) -> Description:
    """The run at `length` steps or, if it shuffles, epochs: it pays for an epoch in full once it starts."""
    return replace(training, length=length, in_epochs=training.sampling == "shuffle")


def steps_and_epochs(training: Description, length: int) -> tuple[int, float]:
    """Both ways to state the `length` of `lasting`. Each gives that run when it is fed back."""
    if training.sampling != "shuffle":
        return length, _short_epochs(length, training.rate)
    # A loader that drops its last batch would start one more epoch within ceil(epochs / q) steps.
    return length * math.floor(1 / training.rate), float(length)


def out_of_reach(target: Target, found: Solution[Value], best: str, fix: str) -> UnreachableError:
    """The error for a search that failed, where `best` names its cheapest value."""
    if math.isinf(found.cost):
        return UnreachableError(f"{target} is out of reach without noise. Give a `sigma` above 0.")
    return UnreachableError(
        f"{target} is out of reach: {best}, has {target.measure} {rounding.up(found.cost)}. "
        f"Raise the target to that, {fix}."
    )


def _training(composed: Composition, index: int) -> Description:
    training = composed.stages[index].training
    assert training is not None
    return replace(training, adjacency=composed.adjacency, group_size=composed.group_size)


def _room(composed: Composition, index: int, target: Target) -> float:
    """About the mu that the other stages leave for each repeat of this one, for a first guess."""
    stage = composed.stages[index]
    assert stage.training is not None or isinstance(stage.stage, Gaussian)
    mu = target.gaussian_mu()
    if len(composed.stages) > 1:
        spent = target.cost(composed.without(index))
        if spent > target.value:
            raise UnreachableError(
                f"{composed.label(index)} cannot fit {target}: the other stages already spend "
                f"{rounding.up(spent)}. Raise the target, or make those stages cheaper."
            )
        mu = math.sqrt(max(mu**2 - replace(target, value=spent).gaussian_mu() ** 2, mu**2 / 100))
    return mu / math.sqrt(stage.stage.repeat)


def _short_epochs(steps: int, rate: Fraction) -> float:
    """A short number of epochs that gives exactly `steps`."""
    nearest = float(steps * rate)
    # The nearest float can be a short decimal just above the exact number, which adds a step.
    shortened = (
        Fraction(rounding.down(epochs, digits))
        for epochs in (nearest, math.nextafter(nearest, 0))
        for digits in range(rounding.DIGITS, 18)
    )
    return float(next(epochs for epochs in shortened if steps_in(epochs, rate) == steps))
