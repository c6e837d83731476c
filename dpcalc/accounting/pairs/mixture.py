"""Pairs of Gaussian mixtures: every step of DP-SGD is dominated by one."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dpcalc.accounting.pairs import normal
from dpcalc.accounting.pld.losses import TINY, UNIT, Array, Losses
from dpcalc.accounting.pld.sides import merge, spread

_LOG_TAIL = -125.0
"""ln of the mass that lies outside the landmarks; it is still counted, as two wide cells."""
_LANDMARKS = np.linspace(0, 1, 256)
_MOST_TERMS = 5_000_000
"""Components times cells. It keeps a large group under 1 GB, at the cost of wider cells."""


@dataclass(frozen=True, kw_only=True, eq=False)
class MixturePair:
    """P and Q are mixtures of N(shifts[j], 1), with weights exp(log_weights[0]) and exp(log_weights[1]).

    The shifts start at 0 and end at the largest in size. No other is in both mixtures, and the loss
    ln(P(z)/Q(z)) must not fall as z rises.
    """

    shifts: Array
    log_weights: Array
    cancelled: float = 0
    """How much larger the terms of a log weight are than their sum; they set its rounding error."""
    symmetric: bool = False
    start: float | None = None
    """If given, the outcomes below this z are left out."""

    def reversed(self) -> "MixturePair":
        if self.symmetric:
            return self
        return replace(self, shifts=-self.shifts, log_weights=self.log_weights[::-1])

    def sketch(self) -> Losses:
        z, loss = self._landmarks
        spacing = float(z[1] - z[0])
        if spacing > 0.5 or self.start is not None:  # Samples of the density would not add up to its mass.
            both = Losses.joined(self._bounds(z, *self._loss(z)))
            return replace(both, mass=both.mass / 2)
        density = self._weights[0] @ np.exp(-0.5 * (z - self.shifts[:, None]) ** 2)
        return Losses(loss=loss, mass=density * (spacing / math.sqrt(2 * math.pi)) + TINY)

    def enclose(self, edges: Array) -> tuple[Losses, Losses]:
        # Any cells are sound; these only have to lie close to the edges, so interpolation inverts the loss.
        known_z, known_loss = self._landmarks
        first, last = edges.searchsorted((known_loss[0], known_loss[-1]))
        edges = edges[max(first - 1, 0) : last + 1]
        if len(edges) * len(self.shifts) > _MOST_TERMS:
            edges = edges[np.linspace(0, len(edges) - 1, _MOST_TERMS // len(self.shifts)).round().astype(int)]
        wanted = np.minimum(np.maximum(edges, known_loss[0]), known_loss[-1])
        allowed = 0.04 * (edges[1:] - edges[:-1])
        for _ in range(12):
            z = np.interp(wanted, known_loss, known_z)
            if wanted[0] == known_loss[0]:  # The loss may be flat here, to rounding, over much of the mass.
                z[0] = known_z[0]
            z = np.maximum.accumulate(z)
            loss, error = self._loss(z)
            if (np.abs(loss - wanted)[:-1] <= allowed).all():
                break
            known_z, known_loss = np.concatenate((known_z, z)), np.concatenate((known_loss, loss))
            order = known_z.argsort(kind="stable")
            known_z, known_loss = known_z[order], np.maximum.accumulate(known_loss[order])
        return self._bounds(z, loss, error)

    @cached_property
    def _weights(self) -> Array:
        return np.exp(self.log_weights)

    @cached_property
    def _weight_errors(self) -> Array:
        """For each component: the relative error of its weight, and of a sum that it enters."""
        # A log weight of size x carries 6x units, which exp turns into a relative error.
        size = np.where(self._weights > 0, -self.log_weights, 0).max(axis=0)
        return np.asarray(UNIT * (6 * (size + self.cancelled) + len(size) + 12))

    @cached_property
    def _landmarks(self) -> tuple[Array, Array]:
        """Points z across all the mass of P, and their losses."""
        reach = np.sqrt(2 * (self.log_weights[0] - _LOG_TAIL))
        low = np.fmin.reduce(self.shifts - reach) if self.start is None else self.start
        z = low + (np.fmax.reduce(self.shifts + reach) - low) * _LANDMARKS
        return z, np.maximum.accumulate(self._loss(z)[0])

    def _loss(self, z: Array) -> tuple[Array, Array]:
        """The loss at each of the rising points z, and a bound on its error."""
        shifts, weights = self.shifts[1:, None], self._weights[:, 1:]
        exponents = shifts * (z - shifts / 2)
        largest = abs(float(self.shifts[-1]))
        # Two units for the shift, which enters twice, and one for each operation.
        exponent_error = (np.abs(z) + largest) * (6 * UNIT * largest)
        # Relative to N(0, 1) a density is 1 + sum(weight * expm1(exponent)), which keeps small losses exact.
        grown = np.expm1(exponents)
        excess = weights.dot(grown)
        logs = np.log1p(excess)
        errors = weights.dot(np.abs(grown)) * (exponent_error + self._weight_errors.max())
        errors += weights.sum(axis=1, keepdims=True) * exponent_error
        errors = 1.01 * errors / (1 + excess) + 6 * UNIT * np.abs(logs)
        if not -0.9 < excess.min() <= excess.max() < 1e200 or largest > 20:
            hard = ~((excess > -0.9).all(axis=0) & (exponents.max(axis=0) < 400))
            terms = np.insert(exponents[:, hard], 0, 0, axis=0) + self.log_weights[:, :, None]
            peak = terms.max(axis=1)
            logs[:, hard] = peak + np.log(np.exp(terms - peak[:, None]).sum(axis=1))
            # A term that counts has a log weight no larger than the peak and its exponent together.
            rounded = 8 * UNIT * (np.abs(peak) + self.cancelled + len(shifts) + 100)
            errors[:, hard] = 4 * exponent_error[hard] + rounded
        return logs[0] - logs[1], errors[0] + errors[1]

    def _bounds(self, z: Array, loss: Array, loss_error: Array) -> tuple[Losses, Losses]:
        """Bounds from the cells that `z` cuts, with one more below the first and above the last."""
        # An edge is at least the loss at its z, so the cell under it lies wholly under it.
        edges = np.maximum.accumulate(loss + loss_error)
        overshoot = np.expm1(edges - (loss - loss_error))
        cells, cell_errors = normal.cells(z, self.shifts)
        gaps, gap_errors = normal.gaps(z, self.shifts[1:], cells, cell_errors)
        weight_errors = self._weight_errors[:, None]
        values = self._weights.dot(cells)
        errors = self._weights.dot(cell_errors + weight_errors * cells) + 1e-300
        lowest = values[0, 0] + errors[0, 0] if self.start is None else 0
        (mass, under_q), (mass_error, q_error) = values[:, 1:], errors[:, 1:]
        # P - Q is summed without the weight that the two share, which would only add rounding.
        unshared = self._weights[0, 1:] - self._weights[1, 1:]
        difference = unshared.dot(gaps)[1:]
        difference_error = np.abs(unshared).dot(gap_errors + weight_errors[1:] * np.abs(gaps))[1:] + 1e-300
        most, least = mass + mass_error, mass - mass_error

        grown = np.expm1(edges)
        lift, lift_error = difference - grown * under_q, difference_error + np.abs(grown) * q_error
        if edges[0] < -1 or edges[-1] > 600:
            low, high, ratio = edges < -1, edges > 600, np.exp(edges)
            lift[low], lift_error[low] = (mass - ratio * under_q)[low], (mass_error + ratio * q_error)[low]
            # Where Q underflows, all that is known is that the cell lies between its edges.
            lift[high], lift_error[high] = 0, most[high]

        widths = np.concatenate((edges[1:] - edges[:-1], [math.inf]))
        on_edges = spread(most, np.maximum(lift + lift_error + overshoot * most, 1e-300), widths)
        on_edges[0] += lowest * (1 + 4 * UNIT)
        upper = Losses(loss=edges, mass=on_edges[:-1], exposed=float(on_edges[-1]))
        share = np.fmax((lift - lift_error) / most * (1 - 8 * UNIT), 0)
        # Without a proven lift, a cell's loss is only known to be at least that at its lower end.
        return upper, merge(np.where(share > 0, edges, loss - loss_error), least, share)
