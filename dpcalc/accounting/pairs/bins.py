"""One epoch of balls-in-bins sampling: the mean of N(shift e_i, I) over the batches i, against N(0, I).

Without the record, the likelihood ratio R is the mean of one lognormal for each batch. Delta is
E(R - exp(epsilon))+, which rises with each of them. In the reversed order it is E(1 - exp(epsilon) R)+,
which falls.
"""

import math
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from dpcalc.accounting.pairs import normal
from dpcalc.accounting.pairs.sums import LEAST_MASS, Grid, Law, Summer
from dpcalc.accounting.pld.losses import UNIT, Array, CostlyPair, Losses

_DEPTH = 14.5
"""How many deviations of a batch's noise are resolved. What lies beyond is still counted."""
_LEAST_TAIL = 1e-44
_MOST_PRODUCTS = 2e9
"""Of one side's convolutions. It keeps a pass to about a second, at the cost of wider cells."""


@dataclass(frozen=True, kw_only=True)
class BinsPair(CostlyPair):
    batches: int
    shift: float
    """At most 20, so that the lognormals and their masses fit a float."""
    backward: bool = False

    def reversed(self) -> "BinsPair":
        return replace(self, backward=not self.backward)

    def sketch(self) -> Losses:
        return self._losses(_rough(self.batches, self.shift), 1)

    def enclose(self, edges: Array) -> tuple[Losses, Losses]:
        return self._bound(edges, 1), self._bound(edges, -1)

    def above(self, edges: Array) -> Losses:
        return self._bound(edges, 1)

    def _bound(self, edges: Array, side: int) -> Losses:
        grid = self._grid(-edges[::-1] if self.backward else edges)
        summer = Summer(grid=grid, side=side, rising=not self.backward)
        return self._losses(_total(self.batches, self.shift, summer), side)

    def _grid(self, edges: Array) -> Grid:
        """A grid on which an epoch's sums err about as these `edges` of ln(R) would. It only steers."""
        rough, batches = _rough(self.batches, self.shift), self.batches
        least, most = np.log(rough.values[rough.values > 0][[0, -1]] / batches)
        if self.backward:  # Large sums matter only by their chance.
            most = math.log(rough.quantile(1 - 1e-9) / batches)
        low, high = (min(max(float(edge), least), most) for edge in edges[[0, -1]])
        # Each doubling adds an error, and the errors add as variances.
        levels = math.log2(batches) + 1
        step = min(1.4 * float(np.diff(edges).min()) / math.sqrt(levels), 0.5)
        extent = 0.6 * min(max(high - low, step) / 2, 1)
        bands = 2 + (high - low) + math.log(batches) / 2
        step = max(step, extent / math.sqrt(_MOST_PRODUCTS / levels / (bands + 25)))
        cells = extent / step
        # Where bands are short, their number sets the time, so there are fewer.
        ratio = 4 if cells > 150 else 16 if cells > 20 else 64
        under = float(rough.masses[: rough.values.searchsorted(batches * math.exp(low))].sum())
        return Grid(
            width=step * math.sqrt(batches) * math.exp(low),
            reach=math.ceil(max(cells, 8) * ratio / 4),
            ratio=ratio,
            top=batches * math.exp(high + 2 * step),
            tail=max(min(1e-5 * under, 1e-12) / batches / levels, _LEAST_TAIL),
        )

    def _losses(self, law: Law, side: int) -> Losses:
        """The losses of the ratio whose sum over the batches has this law."""
        positive = law.values > 0
        ratios, masses = law.values[positive] / self.batches, law.masses[positive]
        logs = np.log(ratios)
        margin = side * 8 * UNIT * (np.abs(logs) + 1)
        # Each outcome that was dropped as too light takes at most the largest ratio and a mean with it.
        underflow = 1e20 * LEAST_MASS * _largest(self.shift) if side > 0 else 0.0
        if self.backward:
            exposed = law.exposed + (float(law.masses[~positive].sum()) if side > 0 else 0.0)
            loss, masses = np.maximum.accumulate((margin - logs)[::-1]), masses[::-1]
        else:
            exposed = law.exposed / self.batches
            loss, masses = np.maximum.accumulate(logs + margin), masses * ratios * (1 + 4 * side * UNIT)
        return Losses(loss=loss, mass=masses, exposed=exposed * (1 + 1e-9) + underflow)


@lru_cache(maxsize=8)
def _rough(batches: int, shift: float) -> Law:
    """The whole law of the sum on a coarse grid, down to where the terms' geometric mean can be."""
    root = math.sqrt(batches)
    least = math.exp(-(shift**2) / 2 - _DEPTH * shift / root)
    grid = Grid(
        width=0.25 * least * min(shift, root),
        reach=64,
        ratio=16 if shift < 3 else 32,
        top=batches * _largest(shift),
        tail=_LEAST_TAIL,
    )
    return _total(batches, shift, Summer(grid=grid, side=1, rising=True))


@lru_cache(maxsize=8)
def _total(batches: int, shift: float, summer: Summer) -> Law:
    # More noise is a function of less, so the rounding of 1/sigma goes to the side's own way.
    return summer.total(_lognormal(shift * (1 + 4 * summer.side * UNIT), summer), batches)


def _largest(shift: float) -> float:
    return math.exp(shift**2 / 2 + _DEPTH * shift)


def _cuts(shift: float, grid: Grid) -> Array:
    """The points of the grid over all of one lognormal that matters."""
    median = math.exp(-(shift**2) / 2)
    least, most = 1 / _largest(shift), min(_largest(shift), grid.top)
    widths = grid.widths(1, least, most)
    ends = grid.ends(widths, least, median)
    starts = np.append(max(least // widths[0], 1) * widths[0], ends[:-1])
    bands = zip(starts, np.minimum(ends, most + widths), widths, strict=True)
    return np.unique(np.concatenate([starts[:1], *(np.arange(*band) for band in bands)]))


def _lognormal(shift: float, summer: Summer) -> Law:
    """Bounds exp(shift z - shift^2 / 2) for a normal z. Its integral on a cell is a mass of N(shift, 1)."""
    side, lean, cuts = summer.side, summer.lean, _cuts(shift, summer.grid)
    logs = np.log(cuts)
    (masses, moments), errors = normal.cells(logs / shift + shift / 2, np.array([0, shift]))
    mass_error, moment_error = errors + 4 * UNIT * np.array([masses, moments]) + 1e-300
    known = masses > 2 * mass_error + LEAST_MASS
    means = np.maximum(moments + lean * moment_error, 0) / np.where(known, masses - lean * mass_error, 1)
    if side < 0:
        return summer.trimmed(Law(means[known], (masses - mass_error)[known]), 1, summer.grid.top)

    # The cells are cut at rounded values of z, so their true ends lie within this of the grid's points.
    points, doubt = np.append(0, cuts), np.append(0, 16 * UNIT * (np.abs(logs) + shift**2 + 1) * cuts)
    spans = np.diff(points) - lean * (doubt[1:] + doubt[:-1])
    climbed = (means - points + lean * doubt)[:-1] / spans * (1 + 8 * lean * UNIT)
    upward = np.where(known[:-1] & (spans > 0), np.clip(climbed, 0, 1), lean > 0)
    most = masses + mass_error
    on_points = np.append(most[:-1] * (1 - upward), most[-1]) + np.append(0, most[:-1] * upward)
    excess = moments[-1] + moment_error[-1] - (points - doubt)[-1] * (masses - mass_error)[-1]
    law = Law(points + lean * doubt, on_points * (1 + 4 * UNIT), float(excess) if summer.rising else 0.0)
    return summer.trimmed(law, 1, summer.grid.top)
