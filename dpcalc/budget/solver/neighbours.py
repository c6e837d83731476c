"""Warm starts for many searches that differ little, by interpolating the answers so far.

Like every guess, these only save evaluations.
"""

import math
from collections.abc import Sequence

import numpy as np

_REMEMBERED = 2000
_CONSULTED = 48
_SMOOTH_OVER = 2.2
"""The distance over which an answer is expected to bend."""
_JITTER = 1e-5
"""How far the logarithm of an answer strays from a smooth surface, by its numerical error."""


class Neighbours:
    """Positive answers at points, whose logarithm is smooth in each coordinate."""

    def __init__(self) -> None:
        self._known = np.empty(0)

    def add(self, point: Sequence[float], answer: float, error: float) -> None:
        """`error` is about that of the answer's logarithm."""
        row = (*point, math.log(answer), error**2 + _JITTER**2)
        self._known = np.vstack([self._known.reshape(-1, len(row))[-_REMEMBERED:], row])

    def guess(self, point: Sequence[float]) -> tuple[float, float]:
        """The mean of a Gaussian process through the nearest answers, and about its logarithm's error."""
        if not len(self._known):
            return 1.0, math.inf
        offsets = (self._known[:, :-2] - point) / _SMOOTH_OVER
        squares = np.einsum("ij,ij->i", offsets, offsets)
        nearest = np.argsort(squares)[:_CONSULTED]
        offsets, squares, (logs, variances) = offsets[nearest], squares[nearest], self._known[nearest, -2:].T
        with np.errstate(under="ignore"):
            to_point = np.exp(-squares / 2)
            between = np.exp(offsets @ offsets.T - (squares + squares[:, None]) / 2)
            weights = np.linalg.solve(between + np.diag(variances), to_point)
            rise, explained = weights @ (logs - logs[0]), weights @ to_point
        return math.exp(logs[0] + min(max(rise, -3), 3)), math.sqrt(abs(1 - explained))
