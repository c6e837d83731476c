"""Run passes, each planned from what the last one measured, until the bounds meet the tolerance.

The true value is the larger of two: with the pairs as given, and with all of them reversed.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from dpcalc.accounting.interval import Interval
from dpcalc.accounting.pld import saddle
from dpcalc.accounting.pld.blueprint import Aim, Blueprint, design
from dpcalc.accounting.pld.compose import compose
from dpcalc.accounting.pld.losses import Enclosure, Losses, Steps, from_above
from dpcalc.accounting.pld.query import stray_delta
from dpcalc.accounting.pld.questions import Delta, Epsilon, Question
from dpcalc.accounting.pld.sketch import LEAST_DELTA, Sketch
from dpcalc.accounting.pld.spectral import UnfitError

_MOST_PASSES = 8


def epsilon(steps: Steps, delta: float, tolerance: float) -> Interval:
    """Bounds on the epsilon of `steps` at `delta`, whose gap is at most `tolerance` of the lower one."""
    return answer(steps, Epsilon(delta=delta), tolerance)


def delta(steps: Steps, epsilon: float, tolerance: float) -> Interval:
    """Bounds on the delta of `steps` at `epsilon`, as close as `Delta.allowed` says."""
    return answer(steps, Delta(epsilon=epsilon), tolerance)


def answer(steps: Steps, question: Question, tolerance: float) -> Interval:
    return _Search(question=question, tolerance=tolerance).run(*orders(steps))


def attack(steps: Steps, question: Question, tolerance: float) -> float:
    """The bound from below, for the pairs in this order alone."""
    return _Search(question=question, tolerance=tolerance).run(steps).lower or 0.0


def allowed(steps: Steps, question: Question, tolerance: float) -> float:
    """The largest relative width of an answer."""
    with np.errstate(all="ignore"):
        return question.allowed(question.aim(Sketch(steps), tolerance), tolerance)


def first_epsilon(steps: Steps, delta: float, tolerance: float) -> float:
    """What `epsilon` finds from above in its first pass. Mostly its answer, but no bound by itself."""
    with np.errstate(all="ignore"):
        sketch, question = Sketch(steps), Epsilon(delta=delta)
        return question.above(
            _one_pass(steps, sketch, question.aim(sketch, tolerance), above_only=True)[0].upper
        )


def total_variation(steps: Steps, tolerance: float) -> float:
    """At least delta at epsilon 0. The bulk decides it, in both orders alike, so one pass is enough."""
    with np.errstate(all="ignore"):
        sketch, question = Sketch(steps), Delta(epsilon=0.0)
        aim = replace(question.aim(sketch, tolerance / 2), attack=False)
        return question.above(_one_pass(steps, sketch, aim)[0].upper)


def curve(steps: Steps, delta_floor: float, tolerance: float) -> Losses:
    """Losses from above, in this order of the pairs, that are tight down to `delta_floor`."""
    sketch = Sketch(steps)
    aim = Epsilon(delta=delta_floor).aim(sketch, tolerance)
    # Near epsilon = 0 the bulk decides, and that can be far narrower than the tail.
    error = min(aim.error, tolerance * sketch.spread**2 * (1 + aim.tilt))
    aim = replace(aim, epsilon=1.2 * aim.epsilon, error=error, from_zero=True, attack=False)
    return _one_pass(steps, sketch, aim)[0].upper


def reversed_steps(steps: Steps) -> Steps:
    return [(pair.reversed(), count) for pair, count in steps]


def orders(steps: Steps) -> Iterator[Steps]:
    """The steps as given and, unless that changes nothing, reversed."""
    yield steps
    backward = reversed_steps(steps)
    if any(one is not other for (one, _), (other, _) in zip(steps, backward, strict=True)):
        yield backward


@dataclass(kw_only=True)
class _Search:
    question: Question
    tolerance: float
    upper: float = 0.0
    """The largest bound from above among the orders that are done."""
    lower: float = 0.0
    allowed: float = 0.0
    """The largest relative width of the answer."""

    def run(self, steps: Steps, backward: Steps | None = None) -> Interval:
        with np.errstate(all="ignore"):
            sketch = Sketch(steps)
            aim = self.question.aim(sketch, self.tolerance)
            self.allowed = self.question.allowed(aim, self.tolerance)
            self.upper = self._narrowed(math.inf, steps, sketch, aim)
            if backward and self.upper < math.inf and not self._trails(backward, sketch):
                first, sketch = sketch, Sketch(backward)
                bound = self._rough_bound(backward, sketch, first)
                aim = self.question.aim(sketch, self.tolerance)
                self.upper = max(self.upper, self._narrowed(bound, backward, sketch, aim))
        return Interval(lower=self.lower, upper=self.upper, converged=self._settles(self.upper))

    def _trails(self, steps: Steps, first: Sketch) -> bool:
        """Whether three moments show that the reversed order is the smaller, as it nearly always is."""
        epsilon, delta = self.question.point(self.upper)
        _, tilt = first.at_delta(_resolved(delta))
        # The grid's error then matches that of the normal approximation.
        unit_edges = np.sinh(np.arange(-7, 3.6, 0.5 / first.size**0.25))
        bounded = (
            (from_above(pair, unit_edges * (deviation or first.spread)), count)
            for (pair, count), deviation in zip(steps, first.deviations, strict=True)
        )
        return saddle.delta_above(bounded, epsilon, tilt) <= delta

    def _rough_bound(self, steps: Steps, sketch: Sketch, first: Sketch) -> float:
        """A bound on the reversed order that is only as fine as its lag behind the first needs."""
        epsilon, delta = self.question.point(self.upper)
        question = Epsilon(delta=_resolved(delta))
        aim = question.aim(sketch, self.tolerance)
        # Guesses run high, and those of the two orders by about as much.
        ahead = min(question.aim(first, self.tolerance).epsilon, 1.1 * epsilon)
        lead = min(1 - aim.epsilon / ahead, 0.3) if ahead else 0.3
        coarse = replace(aim, error=aim.error * max(0.4, 0.8 * lead / self.tolerance), attack=False)
        return self.question.above(_one_pass(steps, sketch, coarse)[0].upper)

    def _narrowed(self, bound: float, steps: Steps, sketch: Sketch, aim: Aim) -> float:
        """Lower one order's `bound` until it is close enough, or until that stops paying."""
        best_width, best_error = math.inf, math.inf
        for _ in range(_MOST_PASSES):
            if bound <= self.upper or self._settles(bound) or math.isinf(self.lower):
                break
            losses, used = _one_pass(steps, sketch, aim)
            assert losses.lower is not None
            high, low = self.question.above(losses.upper), self.question.below(losses.lower)
            bound, self.lower, width = min(bound, high), max(self.lower, low), high - low
            if self._settles(bound) or (used.limited and self.question.guess(aim) / 2 < bound < math.inf):
                break
            if width < 0.8 * best_width:
                best_width, best_error = width, aim.error
            elif used.schedule.fft_steps > 1:
                aim = replace(aim, allow_fft=False)
            elif aim.error < best_error / 50 and math.isfinite(best_width):  # Rounding sets the width.
                break
            aim = self._next_aim(aim, sketch, losses.upper, bound, width)
        return bound

    def _next_aim(self, aim: Aim, sketch: Sketch, losses: Losses, bound: float, width: float) -> Aim:
        if math.isinf(width):  # The cap was under the answer, or the tails were cut too short.
            return replace(aim, epsilon=3 * aim.epsilon + sketch.spread, delta=aim.delta * 1e-3)
        fresh = self.question.aim(sketch, self.tolerance, bound)
        if stray_delta(losses, fresh.epsilon) > 0.2 * fresh.delta * aim.error * aim.tilt:
            return replace(fresh, error=min(fresh.error, aim.error), allow_fft=False)
        shrink = min(max(0.6 * self.allowed * bound / width, 1 / 30), 0.5)
        return replace(fresh, error=min(fresh.error, aim.error * shrink), allow_fft=aim.allow_fft)

    def _settles(self, bound: float) -> bool:
        return bound <= max(self.lower * (1 + self.allowed), self.question.floor)


def _resolved(delta: float) -> float:
    return min(max(delta, LEAST_DELTA), 0.9)


def _one_pass(
    steps: Steps, sketch: Sketch, aim: Aim, *, above_only: bool = False
) -> tuple[Enclosure, Blueprint]:
    chosen = design(sketch, aim)
    try:
        return compose(steps, replace(chosen, attack=False) if above_only else chosen), chosen
    except UnfitError:
        return _one_pass(steps, sketch, replace(aim, allow_fft=False), above_only=above_only)
