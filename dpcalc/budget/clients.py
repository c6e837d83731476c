"""The noise that a federation needs: each client's own or, at client level, the server's."""

import math
from dataclasses import replace
from functools import partial

from dpcalc import rounding
from dpcalc.budget.fitting import least_sigma, out_of_reach
from dpcalc.budget.solver import solve
from dpcalc.budget.solver.neighbours import Neighbours
from dpcalc.budget.targets import Target
from dpcalc.runs.dp_sgd import DpSgd
from dpcalc.runs.federation import Federation
from dpcalc.runs.run import Run

_SLOPE_EVERY = 25
_SLOPE_STEP = 1.02


def with_least_noise(run: Run, target: Target) -> Run:
    """A run of one federation, with the sigmas that just meet `target`."""
    [federation] = run.stages
    assert isinstance(federation, Federation)
    clients = federation.clients
    if federation.level == "client":
        return least_sigma(run, 0, target, client=federation.heaviest).run
    stages = {(client.size or 0, client.rounds): federation.training(client) for client in clients}
    sizes = sorted(stages, key=lambda size_and_rounds: size_and_rounds[0])
    sigmas = dict(zip(sizes, _each_sigma([stages[size] for size in sizes], run, target), strict=True))
    solved = tuple(replace(client, sigma=sigmas[client.size or 0, client.rounds]) for client in clients)
    return run.with_stage(0, replace(federation, clients=solved))


def _each_sigma(stages: list[DpSgd], run: Run, target: Target) -> list[float]:
    """The least noise of each stage alone. Each search starts from those of the stages before it."""
    axis, tolerance, neighbours = target.sigmas(alone=not run.tunings), target.meter.tolerance, Neighbours()
    sigmas = []
    for index, stage in enumerate(stages):

        def variant(sigma: float, stage: DpSgd = stage) -> Run:
            return run.with_stage(0, stage.with_sigma(sigma))

        # The steps jump with the size, so the epochs that they make are a coordinate of their own.
        x, y = -math.log(stage.q), math.log(stage.q * max(stage.steps, 1))
        guess = float(rounding.nearest(neighbours.guess(x, y), rounding.digits_for(tolerance)))
        found = target.search(
            partial(solve, axis=axis, guess=guess), variant, scout=not neighbours.is_near(x)
        )
        if not found.met:
            raise out_of_reach(target, found, "the most noise, a sigma of 1e6", "or use fewer `rounds`")
        sigmas.append(ideal := found.value)
        if 0 < found.cost <= target.value < found.cost * (1 + 10 * tolerance):
            if index % _SLOPE_EVERY == 2:
                nearby = target.cost(variant(found.value * _SLOPE_STEP))
                axis = replace(axis, slope=min(math.log(nearby / found.cost or 1, _SLOPE_STEP), -0.1))
            # Where the cost would be in the middle of the room that a search accepts.
            ideal *= (target.value * (1 - 0.3 * tolerance) / found.cost) ** (1 / axis.slope)
        neighbours.add(x, y, ideal)
    return sigmas
