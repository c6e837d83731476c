"""Accounting and solving for every client of a federation. Clients that are alike cost one evaluation."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial

from dpcalc import rounding
from dpcalc.accounting.interval import Interval
from dpcalc.accounting.methods import Method
from dpcalc.accounting.solver import Axis, Solution, solve
from dpcalc.accounting.solver.neighbours import Neighbours
from dpcalc.api import gate
from dpcalc.api.targets import Target
from dpcalc.errors import UnreachableError
from dpcalc.runs.federation import Client, Federation
from dpcalc.runs.stages import Run

Account = Callable[[Run, float], Interval]
"""The epsilon of a run at a tolerance."""

_SLOPE_EVERY = 25
_SLOPE_STEP = 1.02


def accountant(method: Method, delta: float) -> Account:
    """`method` at `delta`, for runs that may be empty."""
    return lambda run, tolerance: method.epsilon(run, delta, tolerance) if run.stages else Interval(upper=0.0)


def spent_by(
    runs: Sequence[Run], account: Account, tolerance: float, budget: float | None = None
) -> list[Interval]:
    """The epsilon of each run. With a `budget`, those that it falls inside of are tightened."""
    spent = {run: account(run, tolerance) for run in dict.fromkeys(runs)}
    if budget is not None:
        for run in sorted(spent, key=lambda run: -spent[run].upper):
            if spent[run].upper > budget:
                spent[run] = _settled(run, account, budget, tolerance)
            if spent[run].upper > budget:
                break  # One failure decides.
    return [spent[run] for run in runs]


def by_round(
    federation: Federation, client: Client, rounds: Iterable[int], account: Account, tolerance: float
) -> list[float]:
    """A client's epsilon after it has trained in each of so many `rounds`."""
    runs = [federation.run(replace(client, rounds=count)) for count in rounds]
    return [float(spent.upper) for spent in spent_by(runs, account, tolerance)]


def with_least_noise(federation: Federation, target: Target) -> Federation:
    """The federation with each client's sigma or, at client level, the server's just meeting `target`."""
    axis = target.sigmas()
    if federation.level == "record":
        found = _each_sigma(federation, target, axis)
        clients = [replace(client, sigma=found[client.size, client.rounds]) for client in federation.clients]
    else:
        heaviest = max(federation.clients, key=federation.share)
        sigma = _search(federation, heaviest, target, axis, guess=1.0, near=False).value
        clients = [replace(client, sigma=sigma) for client in federation.clients]
    return replace(federation, clients=tuple(clients))


def _settled(run: Run, account: Account, budget: float, tolerance: float) -> Interval:
    return gate.settle(lambda finer: account(run, finer), budget, tolerance)[0]


def _each_sigma(
    federation: Federation, target: Target, axis: Axis[float]
) -> dict[tuple[int | None, int], float]:
    """Sigmas by size and rounds. Each search starts from those of the next smaller clients."""
    unlike = {(client.size, client.rounds): client for client in federation.clients}
    neighbours = Neighbours()
    found = {}
    for index, client in enumerate(sorted(unlike.values(), key=lambda client: client.size or 0)):
        stage = federation.stage(client)
        # The steps jump with the size, so the epochs that they make are a coordinate of their own.
        x, y = -math.log(stage.q), math.log(stage.q * max(stage.steps, 1))
        guess = float(rounding.nearest(neighbours.guess(x, y), rounding.digits_for(target.tolerance)))
        solution = _search(federation, client, target, axis, guess=guess, near=neighbours.is_near(x))
        found[client.size, client.rounds] = ideal = solution.value
        if 0 < solution.cost <= target.value < solution.cost * (1 + 10 * target.tolerance):
            if index % _SLOPE_EVERY == 2:
                nearby = target.cost(federation.run(replace(client, sigma=solution.value * _SLOPE_STEP)))
                axis = replace(axis, slope=min(math.log(nearby / solution.cost or 1, _SLOPE_STEP), -0.1))
            # Where the cost would be in the middle of the room that a search accepts.
            ideal *= (target.value * (1 - 0.3 * target.tolerance) / solution.cost) ** (1 / axis.slope)
        neighbours.add(x, y, ideal)
    return found


def _search(
    federation: Federation, client: Client, target: Target, axis: Axis[float], *, guess: float, near: bool
) -> Solution[float]:
    def run(sigma: float) -> Run:
        return federation.run(replace(client, sigma=sigma))

    found = target.search(partial(solve, axis=axis, guess=guess), run, scout=not near)
    if not found.met:
        raise UnreachableError(
            f"{target} is out of reach: with the most noise, a sigma of 1e6, a client has {target.measure} "
            f"{rounding.up(found.cost)}. Raise the target to that, or use fewer `rounds`."
        )
    return found
