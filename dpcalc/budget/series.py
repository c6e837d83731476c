"""The least noise of many runs that differ little: a federation's clients, or the cells of a grid."""

import math
from collections import defaultdict
from dataclasses import replace
from fractions import Fraction
from functools import partial

from dpcalc import rounding
from dpcalc.budget import fitting
from dpcalc.budget.solver import solve
from dpcalc.budget.solver.neighbours import Neighbours
from dpcalc.budget.targets import Target
from dpcalc.runs.dp_sgd import DpSgd
from dpcalc.runs.run import Run

_MOST_DOUBT = 0.03
"""With more than this, a rough search beats the neighbours' guess."""
_SLOPE_EVERY = 25
_SLOPE_STEP = 1.02


class Series:
    """Each search starts from the answers before it. Those only steer, so every answer is proven alone."""

    def __init__(self) -> None:
        self._surfaces: dict[object, _Surface] = defaultdict(_Surface)

    def least_sigma(self, run: Run, index: int, target: Target) -> fitting.Fit[float]:
        """As `fitting.least_sigma`, for a run of one client."""
        stage, meter = run.stages[index], target.meter
        if not isinstance(stage, DpSgd) or not target.value:
            return fitting.least_sigma(run, index, target)
        blank = replace(stage, rate=Fraction(1), steps=1, stated_epochs=None, dataset_size=None, sigma=1)
        shared = run.with_stage(index, blank), target.measure, meter.method.name, meter.delta, meter.tolerance
        return self._surfaces[shared].least_sigma(run, index, stage, target)


class _Surface:
    """The answers for runs that differ only in their rate, their length and their target's value."""

    def __init__(self) -> None:
        self._neighbours = Neighbours(coordinates=3)
        self._slope = -1.5
        """Of the cost against sigma, in logarithms."""
        self._searches = 0

    def least_sigma(self, run: Run, index: int, stage: DpSgd, target: Target) -> fitting.Fit[float]:
        def variant(sigma: float) -> Run:
            return run.with_stage(index, stage.with_sigma(sigma))

        tolerance = target.meter.tolerance
        point = math.log(stage.q), math.log(stage.q * max(stage.steps, 1)), math.log(target.value)
        guess, fit = self._neighbours.guess(point), None
        # Where the targets differ, the answers also show the slope.
        along_target = guess.slopes[-1] if guess else 0
        if shows_slope := along_target < -0.02:
            self._slope = 1 / along_target
        if guess is not None and guess.doubt < _MOST_DOUBT:
            axis = replace(target.sigmas(alone=len(run.stages) == 1 and not run.tunings), slope=self._slope)
            start = float(rounding.nearest(guess.answer, rounding.digits_for(tolerance)))
            found = target.search(partial(solve, axis=axis, guess=start), variant, scout=False)
            if found.met and found.value > axis.least:
                fit = fitting.Fit(
                    run=variant(found.value), value=found.value, cost=found.cost, at_limit=False
                )
        fit = fit or fitting.least_sigma(run, index, target)

        self._searches += 1
        if target.value < fit.cost * (1 + 10 * tolerance):
            # Where the answers do not show the slope, it is measured now and then, from the third search on.
            if self._searches % _SLOPE_EVERY == 3 and not shows_slope:
                nearby = target.cost(variant(fit.value * _SLOPE_STEP))
                self._slope = min(math.log(nearby / fit.cost, _SLOPE_STEP), -0.1) if nearby else -0.1
            # Where the cost would be in the middle of the room that a search accepts.
            middle = target.value * (1 - 0.3 * tolerance)
            self._neighbours.add(point, fit.value * (middle / fit.cost) ** (1 / self._slope))
        return fit
