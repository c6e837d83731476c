"""The two questions. Each answer's gap is at most `tolerance` of its lower bound; None is no answer."""

from dpcalc.accounting.contour import layout
from dpcalc.accounting.contour.series import Series
from dpcalc.accounting.contour.steps import SampledRun
from dpcalc.accounting.contour.transform import Transform
from dpcalc.accounting.interval import Interval

_SHARE = 1 / 20
"""The part of the tolerance that each kind of error may take."""
_DELTAS = 1e-32, 1e-2
"""A delta outside these is left to `pld`."""


def epsilon(run: SampledRun, delta: float, tolerance: float) -> Interval | None:
    chosen = layout.for_delta(run, delta, _SHARE * tolerance)
    return _enclosed(Transform.of(run, chosen), delta, tolerance, chosen.epsilon) if chosen else None


def delta(run: SampledRun, epsilon: float, tolerance: float) -> Interval | None:
    guess, slack = 1e-8, _SHARE * tolerance
    for _ in range(3):  # Where to cut the outcomes off depends on the answer.
        guess = max(layout.rough_delta(run, epsilon, guess, slack), _DELTAS[0])
    if not _DELTAS[0] < guess < _DELTAS[1] or not (chosen := layout.for_delta(run, guess, slack / 10)):
        return None
    series = Series(Transform.of(run, chosen))
    lower, upper = series.below(epsilon), series.above(epsilon)
    return Interval(lower=lower, upper=upper) if upper <= lower * (1 + tolerance) else None


class Growing:
    """Epsilon of a run that grows. A new step costs one integral, until the layout no longer suits."""

    def __init__(self, delta: float, tolerance: float) -> None:
        self._delta, self._tolerance = delta, tolerance
        self._transform: Transform | None = None
        self._epsilon = 0.0

    def add(self, run: SampledRun) -> Interval | None:
        if self._transform is None:
            # Lower tilts, and errors that start small, leave room to grow.
            chosen = layout.for_delta(run, self._delta, _SHARE * self._tolerance / 30, room=3)
            if chosen is None:
                return None
            self._transform, self._epsilon = Transform(chosen), chosen.epsilon
        self._transform.add(run)
        if found := _enclosed(self._transform, self._delta, self._tolerance, self._epsilon):
            self._epsilon = found.upper
        return found


def _enclosed(transform: Transform, delta: float, tolerance: float, guess: float) -> Interval | None:
    """Two points around the series' root, at which the bounds are seen to lie either side of `delta`."""
    series = Series(transform)
    root = series.root(delta, guess, tolerance / 100)
    for gap in (_SHARE * tolerance, tolerance / 3):
        lower, upper = root * (1 - gap), root * (1 + gap)
        if root > 0 and series.above(upper) <= delta < series.below(lower):
            return Interval(lower=lower, upper=upper)
    return None
