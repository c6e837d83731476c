"""Secant steps in log-log space, where privacy costs are nearly straight lines.

The search only proposes values. An answer is always a value at which the cost was computed and met
the target, so no quirk of the cost, and no fault here, can yield one that overspends.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Generic

from dpcalc.accounting.methods import DEFAULT_TOLERANCE
from dpcalc.budget.solver.axes import Axis, Value, milestones

Cost = Callable[[Value], float]

ROUGH_TOLERANCE = 0.02
"""How far a rough cost may be from the real one."""

_PATIENCE = 12
"""Evaluations after which the search only bisects, and even an exhaustive one stops at the tolerance."""
_ROOM = 0.6
"""How far an answer may stop short of the best one, as a share of the tolerance."""
_FIRST_REACH = 2.0


@dataclass(frozen=True, kw_only=True)
class Solution(Generic[Value]):
    """The costliest value that meets the target or, where none does, the cheapest on the axis."""

    value: Value
    cost: float
    met: bool


def solve(
    cost: Cost[Value],
    target: float,
    axis: Axis[Value],
    *,
    tolerance: float = DEFAULT_TOLERANCE,
    guess: float = 1.0,
    rough: Cost[Value] | None = None,
) -> Solution[Value]:
    """Go as far along `axis` as `cost` stays at or below `target`.

    `cost` need be monotone only up to the relative `tolerance`, and may be 0, infinite or flat.
    A good `guess` saves evaluations. So does `rough`, a cheaper cost that steers the first of them.

    >>> from dpcalc.budget.solver import counts, sigmas
    >>> solve(lambda steps: math.sqrt(steps), 100, counts()).value
    10000
    >>> round(solve(lambda sigma: 1 / sigma**2, 0.25, sigmas(5e-4)).value, 2)
    2.0
    """
    guess, slope, reach = _scouted(rough, target, axis, guess)
    search = _Search(cost, target, axis, tolerance, slope)
    search.run(guess, reach, until=search.is_solved)
    return search.best()


def solve_count(
    cost: Cost[int],
    target: float,
    axis: Axis[int],
    *,
    tolerance: float = DEFAULT_TOLERANCE,
    guess: float = 1.0,
    rough: Cost[int] | None = None,
    estimate: Cost[int] | None = None,
) -> Solution[int]:
    """As `solve`, with an answer that does not depend on `guess` or on `rough`.

    Where one more changes the cost by less than its numerical error, the cost crosses the target many
    times. But only one pair of milestones encloses the target, so the last steps start from those.
    `estimate` is a cheaper cost that mostly equals the real one.
    """
    cost = cache(cost)
    coarse = milestones(axis, 2 * max(tolerance, DEFAULT_TOLERANCE))

    def at_milestone(count: int) -> float:
        # The real cost is needed of the answer and of the next value, which these two may be.
        return (cost if estimate is None or coarse.after(count) == axis.after(count) else estimate)(count)

    guess, slope, reach = _scouted(rough, target, axis, guess)
    first = _Search(at_milestone, target, coarse, tolerance, slope)
    first.run(guess, reach, until=lambda: False)
    guess, slope = first.between_ends()
    return solve(cost, target, replace(axis, slope=slope), tolerance=tolerance, guess=guess)


def _scouted(
    rough: Cost[Value] | None, target: float, axis: Axis[Value], guess: float
) -> tuple[float, float, float]:
    """Where to start, the slope there, and the longest first step."""
    if rough is None:
        return guess, axis.slope, _FIRST_REACH
    scout = _Search(rough, target, replace(axis, steep=False), ROUGH_TOLERANCE, axis.slope)
    scout.run(guess, _FIRST_REACH, until=scout.is_near)
    if not (axis.steep or axis.exhaustive):
        scout.measure_slope()
    return scout.estimate(), scout.slope, 2 * ROUGH_TOLERANCE


class _Search(Generic[Value]):
    """The state of one search. Distances are differences of logarithms."""

    def __init__(
        self, cost: Cost[Value], target: float, axis: Axis[Value], tolerance: float, slope: float
    ) -> None:
        self.cost: Cost[Value] = cost
        self.target = target
        self.axis: Axis[Value] = axis
        self.tolerance = tolerance
        self.slope = slope
        self.tried: list[Solution[Value]] = []
        # The answer lies between these. None stands for that end of the axis, not yet tried.
        self.low: Solution[Value] | None = None
        self.high: Solution[Value] | None = None
        self.streak = 0
        """How many trials in a row fell on the same side of the answer."""

    def run(self, guess: float, reach: float, until: Callable[[], bool]) -> None:
        """Try values from `guess` on. `reach` is the longest first step away from it."""
        self._try(guess)
        while not (self._is_exhausted() or until()):
            self._try(self._proposal(reach))

    def best(self) -> Solution[Value]:
        ends = [end for end in (self.low, self.high) if end is not None]
        return next((end for end in ends if end.met), ends[0])

    def is_near(self) -> bool:
        return min(abs(self._step()), self._gap()) < 2 * self.tolerance and len(self.tried) > 1

    def is_solved(self) -> bool:
        if self.axis.exhaustive and len(self.tried) < _PATIENCE:
            return False
        best = self.best()
        room = -self._excess(best) if self.axis.steep and best.met else math.inf
        return min(room, self._gap()) <= _ROOM * self.tolerance

    def estimate(self) -> float:
        """Where the secant puts the answer."""
        step = self._step()
        return self.tried[-1].value * (math.exp(step) if abs(step) < 1 else 1)

    def between_ends(self) -> tuple[float, float]:
        """Where the line through the two ends meets the target, and its slope. No other trial counts."""
        low, high = self.low, self.high
        if low and high and 0 < abs(rise := self._excess(high) - self._excess(low)) < math.inf:
            slope = rise / self._gap()
            return min(low.value * math.exp(-self._excess(low) / slope), high.value), slope
        return self.best().value, self.axis.slope

    def measure_slope(self) -> None:
        """Learn the slope next to the last trial, since closing a bracket depends on it."""
        last = self.tried[-1]
        value = self.axis.floor(min(last.value * (1 + 4 * self.tolerance), self.axis.most))
        if value > last.value:
            cost = self.cost(value)
            self._learn_slope(last, Solution(value=value, cost=cost, met=cost <= self.target))

    def _try(self, wanted: float) -> None:
        axis = self.axis
        least = axis.least if self.low is None else axis.after(self.low.value)
        most = axis.most if self.high is None else axis.floor(math.nextafter(self.high.value, 0))
        value = axis.floor(min(max(wanted, least), most))
        # The values on both sides of the answer must be tried, and the nearer is more surely one of them.
        if axis.exhaustive and value < most and wanted > (value + axis.after(value)) / 2:
            value = axis.after(value)
        cost = self.cost(value)
        trial = Solution(value=value, cost=cost, met=cost <= self.target)
        if trial.met == (axis.slope > 0):
            self.low = trial
        else:
            self.high = trial
        self.streak = self.streak + 1 if self.tried and self.tried[-1].met == trial.met else 1
        if self.tried:
            self._learn_slope(self.tried[-1], trial)
        self.tried.append(trial)

    def _learn_slope(self, one: Solution[Value], other: Solution[Value]) -> None:
        run = math.log(other.value / one.value)
        rise = self._excess(other) - self._excess(one)
        # Over a short run, the difference of two costs is mostly their numerical error.
        if math.isfinite(rise) and max(abs(rise), abs(run * self.slope)) > 2 * self.tolerance:
            self.slope = rise / run if rise / run * self.slope > 0 else self.slope / 8

    def _proposal(self, reach: float) -> float:
        last = self.tried[-1]
        onward = 1 if last is self.low else -1
        step = abs(self._step())
        if not (self.axis.steep or self.axis.exhaustive):
            # A small overshoot puts the next trial on the other side, and so closes the gap.
            step += self.tolerance / 8
        # A run of trials on one side means that the secant falls short, so go further each time.
        if self.streak > 2:
            step = max(step, 0.5 / last.value if self.axis.exhaustive else 0) * 3 ** (self.streak - 2)
        if self.low is None or self.high is None:
            return last.value * math.exp(onward * min(step, reach * 2 ** (self.streak - 1)))
        if len(self.tried) >= _PATIENCE or step > self._gap():
            return math.sqrt(self.low.value * self.high.value)
        return last.value * math.exp(onward * step)

    def _step(self) -> float:
        """The secant step from the last trial, to the target or to the middle of the room under it."""
        aim = -_ROOM * self.tolerance / 2 if self.axis.steep else 0
        return (aim - self._excess(self.tried[-1])) / self.slope

    def _excess(self, trial: Solution[Value]) -> float:
        """log(cost / target), which is infinite where either is 0 or the cost is not a finite number."""
        if self.target > 0 and 0 < trial.cost < math.inf:
            return math.log(trial.cost) - math.log(self.target)
        return -math.inf if trial.met else math.inf

    def _gap(self) -> float:
        if self.low is None or self.high is None:
            return math.inf
        return math.log(self.high.value / self.low.value)

    def _is_exhausted(self) -> bool:
        if self.low is None:
            return self.high is not None and self.high.value <= self.axis.least
        if self.high is None:
            return self.low.value >= self.axis.most
        return self.axis.after(self.low.value) >= self.high.value
