"""The transform of a run's loss: the product of its steps', kept as sums so that more steps can join."""

import math

import numpy as np

from dpcalc.accounting.contour import damping
from dpcalc.accounting.contour.layout import Layout
from dpcalc.accounting.contour.quadrature import Rule
from dpcalc.accounting.contour.steps import SampledRun
from dpcalc.accounting.pld.losses import UNIT


class Transform:
    """Arrays have an entry for the first order, then the reversed, and any third is the steeper tilt's."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        # E[exp(tilt * loss)] is the mean of exp(power * loss) without the record.
        self._powers = np.array([1 + layout.tilt, -layout.tilt, 1 + layout.steeper_tilt])
        self._rule = Rule(self._powers, layout.spacing, layout.frequencies, layout.edges)
        self._log_scales, self._errors, self._largest = np.zeros((3, 3))
        """Over the steps: the sum of ln(total), the sum of the errors, and the largest total."""
        self._cancelled = np.zeros(2)
        self._size = self._parts = self._longest_part = 0.0
        self.logs = np.zeros((2, layout.frequencies), np.complex128)
        """For each order and frequency, the logarithm of the sampled steps' product over its scale."""
        self.last = layout.spacing * (layout.frequencies - 1)
        """The highest of the frequencies."""
        self.variance = 0.0
        """Of the Gaussian mechanisms, which need no quadrature."""
        self.cut_off = 0.0
        """At least the chance, with the record or without, that some step's outcome is cut off."""

    @classmethod
    def of(cls, run: SampledRun, layout: Layout) -> "Transform":
        transform = cls(layout)
        transform.add(run)
        return transform

    def add(self, run: SampledRun) -> None:
        for rows in run.in_parts(self._rule.values_a_row):
            totals, values, errors = self._rule.integrals(rows)
            self.logs.real += rows.counts @ np.log(np.abs(values))
            self.logs.imag += rows.counts @ np.arctan2(values.imag, values.real)
            self._log_scales += np.log(totals) @ rows.counts
            self._errors += errors @ rows.counts
            np.maximum(self._largest, totals.max(axis=1), out=self._largest)
            self._parts += 1
            self._longest_part = max(self._longest_part, len(rows.counts))
        low, high = float(self.layout.edges[0]), float(self.layout.edges[-1])
        self._cancelled += damping.cancelled(run, self._powers[:2], low, high, np.array([self.last]))[:, 0]
        noise_alone = run.size * (_normal_tail(-low) + _normal_tail(high))
        self.cut_off += 1.01 * (noise_alone + run.draws * _normal_tail(high - run.largest_shift))
        if run.mu:
            self.variance = math.nextafter(self.variance + run.mu**2, math.inf)
            self._errors += 4 * UNIT * self.variance * (self.last + self.layout.steeper_tilt + 1) ** 2
        self._size += run.size

    def bounds(self) -> tuple[list[float], list[float], list[float]]:
        """ln of the scale, the sum of the steps' relative errors, and how far ln(modulus) falls by `last`."""
        # The logarithms and their sums err as if each step's value did. A term is added up in its part first.
        additions = self._longest_part + self._parts
        of_sums = UNIT * self._size * (additions + 17) * (8 + np.abs(np.log(self._largest)))
        # The steps' moduli have a product of at most their mean to the power of their number.
        fall = -self._size * np.log1p((self._errors[:2] - self._cancelled / self._largest[:2]) / self._size)
        return self._log_scales.tolist(), (self._errors + of_sums).tolist(), fall.tolist()


def _normal_tail(z: float) -> float:
    return math.erfc(z / math.sqrt(2)) / 2
