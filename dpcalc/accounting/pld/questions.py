"""The two questions, epsilon at a delta and delta at an epsilon: where each aims, and how it is read."""

import math
from dataclasses import dataclass, replace
from typing import Protocol

from dpcalc.accounting.pld import query
from dpcalc.accounting.pld.blueprint import Aim
from dpcalc.accounting.pld.losses import Losses
from dpcalc.accounting.pld.sketch import LEAST_DELTA, Sketch

_HEADROOM = 0.8
"""The part of the tolerance that a pass aims at, so that a second one is rare."""


class Question(Protocol):
    @property
    def floor(self) -> float:
        """An upper bound this low needs no refining."""

    def aim(self, sketch: Sketch, tolerance: float, answer: float | None = None) -> Aim:
        """Where to look, from the sketch or from an earlier pass's `answer`."""

    def guess(self, aim: Aim) -> float:
        """The answer that `aim` expects."""

    def point(self, answer: float) -> tuple[float, float]:
        """The epsilon and the delta that an answer stands for."""

    def allowed(self, aim: Aim, tolerance: float) -> float:
        """The largest relative width of the answer."""

    def above(self, losses: Losses) -> float: ...

    def below(self, losses: Losses) -> float: ...


@dataclass(frozen=True, kw_only=True)
class Epsilon:
    delta: float
    floor: float = 0.0

    def aim(self, sketch: Sketch, tolerance: float, answer: float | None = None) -> Aim:
        delta = max(self.delta - sketch.exposed, 1e-6 * self.delta)
        guess, tilt = sketch.at_delta(delta)
        if answer is None:
            return Aim(
                epsilon=guess, delta=delta, tilt=tilt, error=_HEADROOM * tolerance * sketch.scale(guess)
            )
        return Aim(epsilon=answer, delta=delta, tilt=tilt, error=_HEADROOM * tolerance * answer)

    def guess(self, aim: Aim) -> float:
        return aim.epsilon

    def point(self, answer: float) -> tuple[float, float]:
        return answer, self.delta

    def allowed(self, aim: Aim, tolerance: float) -> float:
        return tolerance

    def above(self, losses: Losses) -> float:
        return query.epsilon_above(losses, self.delta)

    def below(self, losses: Losses) -> float:
        return query.epsilon_below(losses, self.delta)


@dataclass(frozen=True, kw_only=True)
class Delta:
    epsilon: float
    floor: float = 100 * LEAST_DELTA

    def aim(self, sketch: Sketch, tolerance: float, answer: float | None = None) -> Aim:
        guess, tilt = sketch.at_epsilon(self.epsilon)
        delta = min(guess if answer is None else answer, 0.9)
        if delta <= LEAST_DELTA:
            # It only has to be shown to be far under the limit of 1e-30, which a smaller epsilon can do.
            aim = Epsilon(delta=LEAST_DELTA).aim(sketch, tolerance)
            return replace(aim, error=max(aim.error, min(self.epsilon - aim.epsilon, aim.epsilon / 10) / 2))
        # A bounded loss has a Chernoff tilt without limit near its top, which says nothing of the slope.
        steepest = 2 * (3 - math.log(delta)) / min(sketch.scale(self.epsilon), 10 * sketch.spread)
        aim = Aim(epsilon=self.epsilon, delta=delta, tilt=min(tilt, steepest), error=0)
        slope = aim.tilt + 0.3 / sketch.scale(self.epsilon)
        return replace(aim, error=_HEADROOM * self.allowed(aim, tolerance) / slope)

    def guess(self, aim: Aim) -> float:
        return aim.delta

    def point(self, answer: float) -> tuple[float, float]:
        return self.epsilon, answer

    def allowed(self, aim: Aim, tolerance: float) -> float:
        # On a steep curve, what a tenth of the tolerance in epsilon amounts to.
        return min(tolerance * max(1, aim.tilt * self.epsilon / 10), max(tolerance, 0.5))

    def above(self, losses: Losses) -> float:
        return query.delta_above(losses, self.epsilon)

    def below(self, losses: Losses) -> float:
        return query.delta_below(losses, self.epsilon)
