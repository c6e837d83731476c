"""Warm starts for many searches that differ little, by interpolating the answers so far.

Like every guess, these only save evaluations.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_REMEMBERED = 2000
_CONSULTED = 48
_SMOOTH_OVER = 2.5
"""The distance over which an answer is expected to bend."""
_JITTER = 1e-4
"""How far the logarithm of an answer strays from a smooth surface, by its numerical error."""


class Guess(NamedTuple):
    answer: float
    doubt: float
    """About the error of its logarithm."""
    slopes: list[float]
    """Of its logarithm, along each coordinate. It is 0 along one that never changed."""


class Neighbours:
    """Positive answers at points, whose logarithm is smooth in each coordinate."""

    def __init__(self, coordinates: int) -> None:
        self._known = np.empty((0, coordinates + 1))

    def add(self, point: Sequence[float], answer: float) -> None:
        self._known = np.vstack([self._known[-_REMEMBERED:], (*point, math.log(answer))])

    def guess(self, point: Sequence[float]) -> Guess | None:
        """The mean of a Gaussian process through the nearest answers, or None if there are none yet."""
        if not len(self._known):
            return None
        offsets = (self._known[:, :-1] - point) / _SMOOTH_OVER
        squares = np.einsum("ij,ij->i", offsets, offsets)
        nearest = np.argsort(squares)[:_CONSULTED]
        offsets, squares, logs = offsets[nearest], squares[nearest], self._known[nearest, -1]
        with np.errstate(under="ignore"):
            to_point = np.exp(-squares / 2)
            between = np.exp(offsets @ offsets.T - (squares + squares[:, None]) / 2)
            weights = np.linalg.solve(
                between + _JITTER**2 * np.eye(len(logs)), np.c_[logs - logs[0], to_point]
            )
            rise, explained = to_point @ weights
            slopes = (to_point * weights[:, 0]) @ offsets / _SMOOTH_OVER
        return Guess(
            math.exp(logs[0] + min(max(rise, -3), 3)), math.sqrt(abs(1 - explained)), slopes.tolist()
        )
