"""Thousands of steps whose noise differs, as a few kinds of step that cost a little more or a little less.

Steps at one rate and with nearly the same noise form a band. docs/proofs.md shows that what stands in for a
band is a bound. Where bands would not pay, or miss the tolerance, the steps are composed as they are.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from dpcalc.accounting.contour import curve
from dpcalc.accounting.interval import Interval
from dpcalc.accounting.pairs import sgd
from dpcalc.accounting.pld import search
from dpcalc.accounting.pld.losses import UNIT, Array, Pair, Steps
from dpcalc.accounting.pld.questions import Delta, Epsilon, Question

_FEWEST_PAIRS = 100
_LEAST_SAVING = 2.5
"""Bands are composed from above and again from below, so they pay only if they are far fewer."""
_GRID_SHARE = 0.5
"""The tolerance of each of those two searches, as a part of the whole. Only one side of each is kept."""


@dataclass(frozen=True, kw_only=True)
class Bracket:
    """A run between two others."""

    above: Steps
    below: Steps
    """In this order of the pairs only, and once `excess` is taken off its losses and its log masses."""
    excess: float = 0.0


def epsilon(steps: Steps, delta: float, tolerance: float) -> Interval:
    """As `search.epsilon`."""

    def attack(few: Bracket) -> float:
        needed = delta * math.exp(few.excess) * (1 + 8 * UNIT)
        reached = search.attack(few.below, Epsilon(delta=min(needed, 1)), tolerance * _GRID_SHARE)
        return max(reached - few.excess, 0.0) * (1 - 2 * UNIT)

    from_bands = _enclosed(steps, Epsilon(delta=delta), tolerance, attack)
    return from_bands or search.epsilon(steps, delta, tolerance)


def delta(steps: Steps, epsilon: float, tolerance: float) -> Interval:
    """As `search.delta`."""

    def attack(few: Bracket) -> float:
        further = Delta(epsilon=(epsilon + few.excess) * (1 + 2 * UNIT))
        reached = search.attack(few.below, further, tolerance * _GRID_SHARE)
        return reached * math.exp(-few.excess) * (1 - 8 * UNIT)

    from_bands = _enclosed(steps, Delta(epsilon=epsilon), tolerance, attack)
    return from_bands or search.delta(steps, epsilon, tolerance)


def first_epsilon(steps: Steps, delta: float, tolerance: float) -> float:
    """As `search.first_epsilon`."""
    return search.first_epsilon(above(steps, tolerance), delta, tolerance)


def total_variation(steps: Steps, tolerance: float) -> float:
    """As `search.total_variation`."""
    return search.total_variation(curve.joined(above(steps, tolerance), 1e-5, tolerance), tolerance)


def above(steps: Steps, tolerance: float) -> Steps:
    """Steps that dominate `steps`. No bound from below checks them, so their bands are the narrower."""
    few = bracket(steps, tolerance / 3)
    return few.above if few else steps


def bracket(steps: Steps, tolerance: float) -> Bracket | None:
    """Far fewer pairs that should come within `tolerance` of `steps`, or None if there are none."""
    if len(steps) < _FEWEST_PAIRS:
        return None
    by_rate: dict[float, list[tuple[float, int]]] = defaultdict(list)
    kept = []
    for pair, count in steps:
        if isinstance(pair, sgd.Sampled):
            by_rate[pair.q].append((pair.shift, count))
        else:
            kept.append((pair, count))
    total = sum(count for _, count in steps)
    bands = []
    for q, alike in by_rate.items():
        for members in _neighbours(sorted(alike), total, tolerance):
            if len(members) > 1:
                bands.append(_Band(q, *np.array(members).T))
            else:
                kept.append((sgd.Sampled(q=q, shift=members[0][0]), members[0][1]))
    excess = -math.fsum(band.count * math.log1p(-band.lost) for band in bands) * (1 + 16 * UNIT)
    if (len(kept) + len(bands)) * _LEAST_SAVING > len(steps) or excess > 1:
        return None
    return Bracket(
        above=[*kept, *((band.stronger(), band.count) for band in bands)],
        below=[*kept, *((band.weaker(), band.count) for band in bands)],
        excess=excess,
    )


def _enclosed(
    steps: Steps, question: Question, tolerance: float, attack: Callable[[Bracket], float]
) -> Interval | None:
    """The answer from ever narrower bands, or None where they do not pay or miss the tolerance."""
    for aimed in (tolerance, tolerance / 4, tolerance / 25):
        if not (few := bracket(steps, aimed)):
            break
        found = search.answer(few.above, question, tolerance * _GRID_SHARE)
        lower = attack(few)
        if found.upper <= max(lower * (1 + search.allowed(few.above, question, tolerance)), question.floor):
            return Interval(upper=found.upper, lower=lower)
        if not found.converged:  # Narrower bands would not help.
            break
    return None


def _neighbours(
    alike: list[tuple[float, int]], total: int, tolerance: float
) -> Iterator[list[tuple[float, int]]]:
    """Shifts and counts in rising order, cut into bands for a run of `total` steps."""
    members: list[tuple[float, int]] = []
    end = 0.0
    for shift, count in alike:
        if shift > end:
            if members:
                yield members
            # The error from above grows as the width to the power 1.5, and that from below as its square.
            width = min(1.2 * tolerance ** (2 / 3), 4 * math.sqrt(tolerance / (shift * math.sqrt(total))))
            members, end = [], shift * (1 + width / (1 + shift**2))
        members.append((shift, count))
    yield members


class _Band:
    """Steps at rate `q`, with `shifts` in rising order. The margins cover the rounding of a million."""

    def __init__(self, q: float, shifts: Array, counts: Array) -> None:
        self.q, self.shifts, self.count = q, shifts, int(counts.sum())
        self._weights = counts / self.count
        self._mean = float(self._weights @ shifts)
        variance = float(self._weights @ (np.abs(shifts - self._mean) + 8 * UNIT * self._mean) ** 2)
        self.lost = -q * math.expm1(-variance / 2) * (1 + 1e-9)
        """At least the mass that the geometric mean of the steps' densities lacks."""

    def stronger(self) -> Pair:
        """A public draw between the least shift and a larger one, which all the steps make afresh."""
        least, most = float(self.shifts[0]), float(self.shifts[-1])
        far = most * (1 + 1e-6) + 0.22 * math.sqrt((most - least) * least / (1 + 2 * least**2))
        slope = far / 4 * (1 + 8 * UNIT)
        chances = np.expm1(slope * (least - self.shifts)) / math.expm1(slope * (least - far))
        chance = 1e-8 - math.expm1(float(self._weights @ np.log1p(-chances)))
        return sgd.one_of((1 - chance, sgd.sampled(self.q, least)), (chance, sgd.sampled(self.q, far)))

    def weaker(self) -> Pair:
        """One step that stands for that geometric mean, with its mass made up to 1."""
        return sgd.sampled((self.q - self.lost) / (1 - self.lost) * (1 - 4 * UNIT), self._mean * (1 - 1e-9))
