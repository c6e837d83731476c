"""A run as arrays: sampled steps, a row for each kind, and one Gaussian mechanism."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dpcalc.accounting.pairs.sgd import Sampled
from dpcalc.accounting.pld.losses import Array, Steps

# The margins for rounding hold up to these.
_MOST_Q = 0.9
_MOST_SHIFT = 3.0
_BANDS_A_RATE = 200
_VALUES_AT_ONCE = 50_000


class Rows(NamedTuple):
    """Steps of (1 - q) N(0, 1) + q N(shift, 1) against N(0, 1). `q` and `shift` are columns."""

    q: Array
    shift: Array
    counts: Array

    def loss(self, z: Array) -> Array:
        """Each row's loss at the outcomes `z`. It rises with z."""
        return np.log1p(self.q * np.expm1(self.shift * (z - self.shift / 2)))


@dataclass(frozen=True, kw_only=True, slots=True)
class SampledRun:
    rows: Rows
    mu: float
    size: float
    """The number of steps."""
    draws: float
    """How many of them read the record, on average."""
    largest_shift: float
    unlike: int
    """About how many pairs are left once `schedules` has joined those that share a rate."""

    @classmethod
    def of(cls, steps: Steps, mu: float) -> "SampledRun | None":
        """None unless there are steps, and this package knows them all."""
        table = [(pair.q, pair.shift, count) for pair, count in steps if isinstance(pair, Sampled)]
        if not table or len(table) < len(steps):
            return None
        rates, shifts, counts = zip(*table, strict=True)
        if max(rates) > _MOST_Q or max(shifts) > _MOST_SHIFT:
            return None
        columns = np.array(table)
        return cls(
            rows=Rows(columns[:, :1], columns[:, 1:2], columns[:, 2]),
            mu=mu,
            size=sum(counts),
            draws=sum(q * count for q, _, count in table),
            largest_shift=max(shifts),
            unlike=min(len(table), _BANDS_A_RATE * len(set(rates))),
        )

    def in_parts(self, values_a_row: int) -> Iterator[Rows]:
        """The rows, so few at a time that arrays of this width stay in the processor's cache."""
        most = max(_VALUES_AT_ONCE // values_a_row, 1)
        for start in range(0, len(self.rows.counts), most):
            yield Rows(*(column[start : start + most] for column in self.rows))
