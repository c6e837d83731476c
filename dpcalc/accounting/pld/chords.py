"""A whole curve of delta, read from losses that bound the truth from above."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dpcalc.accounting.pld import query
from dpcalc.accounting.pld.losses import UNIT, Array, Losses


@dataclass(frozen=True, kw_only=True)
class Chords:
    """One order's bound on delta(epsilon): from each loss to the next it is tpr - exp(epsilon) fpr."""

    losses: Losses

    @cached_property
    def lefts(self) -> Array:
        return np.append(0.0, self.losses.loss[self.losses.loss > 0])

    @cached_property
    def rates(self) -> tuple[Array, Array]:
        """For each chord: its tpr, rounded up, and the logarithm of its fpr, rounded down."""
        loss, mass = self.lefts[:0:-1], self.losses.mass[self.losses.loss > 0][::-1]
        # Four units a term of the sums, and a logarithm of size up to 1000.
        error = UNIT * (4 * len(loss) + 4000)
        unplaced = self.losses.exposed + query.stray_delta(self.losses, self.lefts) + query.UNDERFLOW
        tpr = (np.append(mass.cumsum()[::-1], 0) + unplaced) * (1 + error)
        log_fpr = np.append(np.logaddexp.accumulate(np.log(mass) - loss)[::-1], -math.inf)
        return tpr, log_fpr - error * (1 + np.abs(log_fpr))

    def delta(self, epsilons: Array) -> Array:
        tpr, log_fpr = self.rates
        chord = self.lefts.searchsorted(epsilons, side="right") - 1
        return np.minimum(tpr[chord] - np.exp(epsilons + log_fpr[chord]), 1)
