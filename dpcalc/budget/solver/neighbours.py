"""Warm starts for many searches that differ little, by a local fit to the answers so far.

Like every guess, these only save evaluations.
"""

import math
from collections import deque

import numpy as np

_REMEMBERED = 16
_NEAR = 0.1
"""The largest change in a coordinate over which the fit beats a rough search."""
_RIDGE = 1e-6
"""Keeps a term at 0 while the points say nothing about it."""


class Neighbours:
    """Positive answers at points (x, y), visited in order of x. Their logarithm is smooth in both."""

    def __init__(self) -> None:
        self._known: deque[tuple[float, float, float]] = deque(maxlen=_REMEMBERED)

    def add(self, x: float, y: float, answer: float) -> None:
        self._known.append((x, y, math.log(answer)))

    def is_near(self, x: float) -> bool:
        """Whether `guess` will be close at `x`."""
        return len(self._known) > 2 and abs(x - self._known[-1][0]) < _NEAR

    def guess(self, x: float, y: float) -> float:
        """The answer at (x, y), within a factor of e of the last one, or 1 at first."""
        if not self._known:
            return 1.0
        last = self._known[-1][2]
        dx, dy, rise = (np.array(self._known) - (x, y, last)).T
        terms = np.stack([np.ones_like(dx), dx, dy, dx * dx, dx * dy], axis=1)
        normal = terms.T @ terms + np.diag([0, 1, 1, 1, 1]) * _RIDGE
        return math.exp(last + min(max(np.linalg.solve(normal, terms.T @ rise)[0], -1), 1))
