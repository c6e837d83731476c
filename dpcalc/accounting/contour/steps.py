"""A run as arrays: sampled steps, a row for each kind, and one Gaussian mechanism."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeGuard

import numpy as np

from dpcalc.accounting.pairs.sgd import Sampled
from dpcalc.accounting.pld.losses import Array, Pair, Steps

# The margins for rounding hold up to these.
_MOST_Q = 0.9
_MOST_SHIFT = 3.0
_VALUES_AT_ONCE = 50_000


def is_known(pair: Pair) -> TypeGuard[Sampled]:
    """Whether this package can bound such a step."""
    return isinstance(pair, Sampled) and pair.q <= _MOST_Q and pair.shift <= _MOST_SHIFT


class Rows(NamedTuple):
    """Steps of (1 - q) N(0, 1) + q N(shift, 1) against N(0, 1). `q` and `shift` are columns."""

    q: Array
    shift: Array
    counts: Array

    def loss(self, z: Array) -> Array:
        """Each row's loss at the outcomes `z`. It rises with z."""
        return np.log1p(self.q * np.expm1(self.shift * (z - self.shift / 2)))

    def slope(self, loss: Array) -> Array:
        """How fast the loss rises with z, where it is `loss`."""
        return self.shift * -np.expm1(np.log1p(-self.q) - loss)


@dataclass(frozen=True, kw_only=True, slots=True)
class SampledRun:
    rows: Rows
    mu: float
    size: float
    """The number of steps."""
    draws: float
    """How many of them read the record, on average."""
    largest_shift: float
    pairs_on_grids: float
    """About how many pairs' work `pld` would have, once `schedules` has joined those that share a rate."""

    @classmethod
    def of(cls, steps: Steps, mu: float) -> "SampledRun | None":
        """None unless this package knows all the steps."""
        table = [(pair.q, pair.shift, count) for pair, count in steps if is_known(pair)]
        if len(table) < len(steps):
            return None
        shifts = [shift for _, shift, _ in table]
        spread = math.log(max(shifts) / min(shifts)) if shifts else 0
        pairs_a_rate = 200 + 15_000 * spread  # As timed. The wider the shifts' spread, the more bands.
        columns = np.array(table).reshape(-1, 3)
        return cls(
            rows=Rows(columns[:, :1], columns[:, 1:2], columns[:, 2]),
            mu=mu,
            size=sum(count for _, _, count in table),
            draws=sum(q * count for q, _, count in table),
            largest_shift=max(shifts, default=0),
            pairs_on_grids=min(len(table), len({q for q, _, _ in table}) * pairs_a_rate),
        )

    def in_parts(self, values_a_row: int) -> Iterator[Rows]:
        """The rows, so few at a time that arrays of this width stay in the processor's cache."""
        most = max(_VALUES_AT_ONCE // values_a_row, 1)
        q, shift, counts = self.rows
        for start in range(0, len(counts), most):
            part = slice(start, start + most)
            yield Rows(q[part], shift[part], counts[part])
