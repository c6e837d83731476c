"""The fits of many runs that differ little: a federation's clients, or the cells of a grid."""

import math
from collections import defaultdict
from fractions import Fraction
from typing import NamedTuple

from dpcalc.budget import fitting
from dpcalc.budget.solver import guesses
from dpcalc.budget.solver.neighbours import Neighbours
from dpcalc.budget.targets import Target
from dpcalc.runs.dp_sgd import DpSgd
from dpcalc.runs.run import Run

_MOST_DOUBT = 0.03
"""With more than this, a rough search beats the neighbours' guess."""


class _Place(NamedTuple):
    """One run among those that differ from it only in the numbers of its `point`."""

    neighbours: Neighbours
    """They know by what factor the central-limit estimate errs, which changes slowly."""
    point: list[float]
    estimate: float

    def near(self) -> float:
        factor, doubt = self.neighbours.guess(self.point)
        return self.estimate * factor if doubt < _MOST_DOUBT else 0

    def learn(self, value: float, excess: float, slope: float, grain: float = 0) -> None:
        """`value` costs `excess` times what was aimed at. Answers stray by `grain` from a smooth surface."""
        if excess > 0.5:
            step = -math.log(excess) / slope
            self.neighbours.add(self.point, value * math.exp(step) / self.estimate, abs(step) / 4 + grain)


class Series:
    """The functions of `fitting`, for runs of one client. Each search starts from the answers before it.

    Those only steer, so every answer is proven alone.
    """

    def __init__(self) -> None:
        self._neighbours: dict[object, Neighbours] = defaultdict(Neighbours)

    def least_sigma(self, run: Run, index: int, target: Target) -> fitting.Fit[float]:
        stage = run.stages[index]
        if not isinstance(stage, DpSgd) or not target.value:
            return fitting.least_sigma(run, index, target)
        mu = target.gaussian_mu()
        known = stage.q, stage.q * max(stage.steps, 1), mu
        place = self._place(run, index, target, known, guesses.sigma(stage, run, mu))
        fit = fitting.least_sigma(run, index, target, near=place.near())
        if not fit.at_limit:
            # The middle of the room that a search accepts.
            aim = target.value * (1 - 0.3 * target.meter.tolerance)
            place.learn(fit.value, fit.cost / aim, guesses.sigma_slope(stage.with_sigma(fit.value), run))
        return fit

    def longest(self, run: Run, index: int, target: Target) -> fitting.Fit[int]:
        stage = run.stages[index]
        if not isinstance(stage, DpSgd) or not target.value or not stage.sigma:
            return fitting.longest(run, index, target)
        mu = target.gaussian_mu()
        place = self._place(run, index, target, (stage.q, stage.sigma**2, mu), guesses.length(stage, run, mu))
        fit = fitting.longest(run, index, target, near=place.near())
        if not fit.at_limit:
            place.learn(fit.value, fit.cost / target.value, slope=0.5)
        return fit

    def largest_batch(self, run: Run, target: Target) -> fitting.Fit[int]:
        [stage] = run.trainings
        if not target.value or not stage.sigma:
            return fitting.largest_batch(run, target)
        mu = target.gaussian_mu()
        known = stage.stated_epochs or stage.steps, stage.sigma**2, mu
        estimate = (stage.dataset_size or 1) * guesses.rate(stage, run, mu)
        place = self._place(run, 0, target, known, estimate)
        fit = fitting.largest_batch(run, target, near=place.near())
        if fit.value != stage.batch_size:
            # At fixed epochs, the steps are rounded up.
            slope, grain = (0.55, 0.2 / fit.run.trainings[0].steps) if stage.stated_epochs else (1.1, 0)
            place.learn(fit.value, fit.cost / target.value, slope, grain)
        return fit

    def _place(
        self, run: Run, index: int, target: Target, known: tuple[float | Fraction, ...], estimate: float
    ) -> _Place:
        stage, meter = run.stages[index], target.meter
        assert isinstance(stage, DpSgd)
        blank = DpSgd(
            rate=Fraction(1),
            steps=1,
            sigma=1,
            sampler=stage.sampler,
            repeat=stage.repeat,
            tuning=stage.tuning,
        )
        shared = run.with_stage(index, blank), target.measure, meter.method.name, meter.tolerance
        point = [*map(math.log, known), math.log(max(meter.delta, 1e-30)) / 8]
        return _Place(self._neighbours[shared], point, estimate)
