"""One step's integrals of exp(s loss) against N(0, 1), by Gauss and Legendre's rule, and their errors."""

import math

import numpy as np
from numpy.typing import NDArray

from dpcalc.accounting.contour.steps import Rows
from dpcalc.accounting.pld.losses import UNIT, Array

Complex = NDArray[np.complex128]

# The positive half of the rule with 32 nodes on [-1, 1], and its weights, each rounded to nearest.
_HALF = np.array([
    (0.04830766568773832, 0.0965400885147278),
    (0.1444719615827965, 0.09563872007927486),
    (0.23928736225213706, 0.09384439908080457),
    (0.33186860228212767, 0.09117387869576389),
    (0.42135127613063533, 0.08765209300440381),
    (0.5068999089322294, 0.08331192422694675),
    (0.5877157572407623, 0.07819389578707031),
    (0.6630442669302152, 0.0723457941088485),
    (0.7321821187402897, 0.06582222277636185),
    (0.7944837959679424, 0.058684093478535544),
    (0.84936761373257, 0.050998059262376175),
    (0.8963211557660521, 0.04283589802222668),
    (0.9349060759377397, 0.03427386291302143),
    (0.9647622555875064, 0.02539206530926206),
    (0.9856115115452684, 0.01627439473090567),
    (0.9972638618494816, 0.007018610009470096),
])  # fmt: skip
NODES = np.concatenate((-_HALF[:, 0], _HALF[:, 0]))
WEIGHTS = np.tile(_HALF[:, 1], 2)

# The error is bounded on the ellipse around [-1, 1] whose half axes, these two, add up to 2.
_LONG_AXIS, _SHORT_AXIS = 1.25, 0.75
_ENDS = np.array([[-_LONG_AXIS], [_LONG_AXIS]])
_RULE_ERROR = 2 * (16 / 3) * 2.0**-64 / (1 - 2.0**-2) / math.sqrt(math.tau)
"""Doubled, for the rounding of the bound itself."""


class Rule:
    """For s = power + i frequency, at the `frequencies` 0, `spacing` and so on, between the `edges`."""

    def __init__(self, powers: Array, spacing: float, frequencies: int, edges: Array) -> None:
        self._powers, self._spacing, self._frequencies = powers[:, None, None], spacing, frequencies
        self._centres, self._halves = (edges[1:] + edges[:-1]) / 2, (edges[1:] - edges[:-1]) / 2
        halves = self._halves[:, None]
        self._z = z = (self._centres[:, None] + halves * NODES).ravel()
        self._density = np.exp(z * z * -0.5) * (halves * WEIGHTS).ravel() / math.sqrt(math.tau)
        self._modulus = math.hypot(max(map(abs, powers.tolist())), spacing * frequencies)
        """At least that of any s."""
        self._reach = max(-float(edges[0]), float(edges[-1]))
        self._side = math.ceil(math.sqrt(frequencies))
        self.values_a_row = len(z) * self._side

    def integrals(self, rows: Rows) -> tuple[Array, Complex, Array]:
        """For each power and row: the total, the integrals divided by it, and a bound on their error.

        The total is the computed integral at frequency 0. The others are taken for two powers only.
        """
        loss = rows.loss(self._z)
        weights = np.exp(self._powers * loss) * self._density
        totals = weights.sum(axis=2)
        weights /= totals[..., None]
        sizes = (weights * np.abs(loss)).sum(axis=2)
        q, shift = rows.q[:, 0], rows.shift[:, 0]
        # A node is off by 5 units of the reach, and the loss has a slope of at most shift (q + |loss|).
        # The rest of its error is relative, and log1p magnifies that by at most 1 / (1 - q).
        of_loss = 10 * shift * (self._reach + shift) * (q + sizes) + 16 * sizes / (1 - q)
        # The errors of the density, the sum over the nodes, and the powers of the turn.
        of_rest = 6 * self._reach**2 + 4 * len(self._z) + 16 * self._frequencies
        errors = UNIT * (self._modulus * of_loss + of_rest) + self._rule_error(rows) / totals
        return totals, self._turned(weights[:2], loss), errors

    def _turned(self, weights: Array, loss: Array) -> Complex:
        """The sums of weights exp(i frequency loss). Two short tables of powers stand for one long one."""
        turn = np.exp(1j * self._spacing * loss)
        fine = _powers_of(turn, self._side)
        coarse = _powers_of(fine[-1] * turn, self._side)
        sums = (weights[:, :, None] * coarse.transpose(1, 0, 2)) @ fine.transpose(1, 2, 0)
        return sums.reshape(*weights.shape[:2], -1)[..., : self._frequencies]

    def _rule_error(self, rows: Rows) -> Array:
        """From a bound on the integrand over the rectangle around each panel's ellipse."""
        centres, halves = self._centres, self._halves
        left, right = rows.loss((centres + _ENDS * halves)[:, None])
        height, nearest = _SHORT_AXIS * halves, np.maximum(np.abs(centres) - _LONG_AXIS * halves, 0)
        angle = rows.shift * height
        # How far the loss can be from its value on the real line. At an angle of pi it has a singularity.
        moved = np.where(angle < 3, height * rows.slope(right) / np.cos(angle / 2), np.inf)
        logs = np.maximum(self._powers * left, self._powers * right) + self._modulus * moved
        return np.asarray(np.exp(logs + (height**2 - nearest**2) / 2) @ halves * _RULE_ERROR)


def _powers_of(base: Complex, count: int) -> Complex:
    table = np.empty((count, *base.shape), np.complex128)
    table[0] = 1
    for power in range(1, count):
        np.multiply(table[power - 1], base, out=table[power])
    return table
