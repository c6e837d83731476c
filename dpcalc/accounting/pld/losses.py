"""Discrete loss distributions, and the one-step pairs that they stand for."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

UNIT = 2.0**-53
"""The relative error of one rounded operation. A library's exp or log is allowed four of these."""

TINY = 1e-280
"""Masses below this may underflow. `query` charges all of them at once."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Losses:
    """Mass under P at each privacy loss ln(P/Q), in rising order of loss.

    It is a bound from one side. From above, some distribution that dominates the truth has at most
    these masses. From below, some attack on the truth has outcomes with at least these masses and losses.
    """

    loss: Array
    mass: Array
    exposed: float = 0.0
    """Mass of the outcomes past every finite loss here. From above, their loss is infinite."""
    exposed_under_q: float = 0.0
    """From below: at least the mass of those outcomes under Q."""
    log_stray: float = -math.inf
    """From above: bounds ln E[exp(tilt * loss)] over the mass whose place is unknown."""
    tilt: float = 0.0

    def part(self, index: slice | NDArray[np.intp]) -> "Losses":
        """Some of the finite losses, and nothing else."""
        return Losses(loss=self.loss[index], mass=self.mass[index])

    def median(self) -> float:
        below = self.mass.cumsum()
        return float(self.loss[below.searchsorted(below[-1] / 2)])

    def span(self, low_tail: float, high_tail: float) -> tuple[float, float]:
        """The narrowest range of losses with at most these masses below it and above it."""
        last = max(len(self.mass) - 1 - int(self.mass[::-1].cumsum().searchsorted(high_tail)), 0)
        first = min(int(self.mass.cumsum().searchsorted(low_tail)), last)
        return float(self.loss[first]), float(self.loss[last])

    def extent(self, low_tail: float, high_tail: float, cap: float) -> tuple[float, float, float]:
        """The least, the median and the largest loss of that range, none of them past `cap`."""
        low, high = self.span(low_tail, high_tail)
        high = min(high, cap)
        return min(low, high), min(max(self.median(), low), high), high

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """The finite losses of all `parts`, which are disjoint sets of outcomes."""
        loss = np.concatenate([part.loss for part in parts])
        order = loss.argsort(kind="stable")
        return cls(loss=loss[order], mass=np.concatenate([part.mass for part in parts])[order])


@dataclass(frozen=True, kw_only=True, slots=True)
class Enclosure:
    """One loss distribution, bounded from both sides."""

    upper: Losses
    lower: Losses | None


class Pair(Protocol):
    """The two output distributions (P, Q) of one step, on neighbouring data sets."""

    def sketch(self) -> Losses:
        """A rough picture of the whole distribution. It only steers the blueprint, so it need be no bound."""

    def enclose(self, edges: Array) -> tuple[Losses, Losses]:
        """Bounds from above and from below that resolve the losses about as finely as `edges`."""

    def reversed(self) -> "Pair":
        """The pair (Q, P); the same object if that has the same losses."""


class CostlyPair(ABC):
    """A pair that takes longer to enclose than to compose, so that most of the error is left to it."""

    @abstractmethod
    def above(self, edges: Array) -> Losses:
        """The first half of `enclose`."""


def from_above(pair: Pair, edges: Array) -> Losses:
    return pair.above(edges) if isinstance(pair, CostlyPair) else pair.enclose(edges)[0]


Steps = Sequence[tuple[Pair, int]]
"""Each pair, with the number of times that it is composed."""
