"""The law of a sum of positive variables, bounded for the convex functions that rise, or for those that fall.

From above a value is spread over two grid points with its mean kept, and from below a cell is merged into
its mean. Both orders survive independent sums. All terms are positive, so rare events are as exact as
common ones.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dpcalc.accounting.pld.losses import UNIT, Array

LEAST_MASS = 1e-290
"""Lighter outcomes are dropped. From above the caller charges for them."""
_LEAST_OFFSET = 1e-18
"""Of a cell. It covers what underflow can do to the mean of a cell that holds the least mass."""


class Law(NamedTuple):
    values: Array
    masses: Array
    exposed: float = 0.0
    """From above: what was cut off. It is a part of the mean for rising functions, else a chance."""

    def quantile(self, share: float) -> float:
        below = self.masses.cumsum()
        return float(self.values[below.searchsorted(share * below[-1])])


class _Lattice(NamedTuple):
    start: int
    rows: Array
    """Each cell's mass and, from below, that mass times how far into the cell its mean lies."""


@dataclass(frozen=True, kw_only=True)
class Grid:
    """Bands of cells, each `ratio` times wider than the last. Any grid gives a bound."""

    width: float
    """Of the finest cells for one term. It grows with the root of the number of terms."""
    reach: int
    """How many of its cells a band ends above the bulk."""
    ratio: int
    top: float
    """Sums above this need not be told apart."""
    tail: float
    """The chance, for each term, with which the least sums may be cut off."""

    def widths(self, terms: int, least: float, largest: float) -> Array:
        """Powers of two, none so small beside the values that grid points would not add exactly."""
        finest = 2.0 ** round(math.log2(max(self.width * math.sqrt(terms), least * 2.0**-44)))
        bands = 2 + max(
            math.ceil((math.log(largest) - math.log(self.reach * finest)) / math.log(self.ratio)), 0
        )
        return np.ldexp(finest, np.arange(bands) * (self.ratio.bit_length() - 1))

    def ends(self, widths: Array, least: float, median: float) -> Array:
        """Where each band ends: on a point of the next one's grid."""
        bulk = min(median, least + 4 * self.reach * widths[0])
        return np.asarray(np.ceil((bulk / widths + self.reach) / self.ratio) * self.ratio * widths)


@dataclass(frozen=True, kw_only=True)
class Summer:
    grid: Grid
    side: int
    """1 from above and -1 from below, which is also the way that masses are rounded."""
    rising: bool

    @property
    def lean(self) -> int:
        """The way that values are rounded."""
        return self.side if self.rising else -self.side

    def total(self, term: Law, count: int) -> Law:
        """The sum of `count` independent copies of `term`."""
        law, terms = term, 1
        for bit in bin(count)[3:]:
            terms *= 2
            law = self._sum(law, law, terms)
            if bit == "1":
                terms += 1
                law = self._sum(law, term, terms)
        return law

    def trimmed(self, law: Law, terms: int, top: float) -> Law:
        """In rising order, without the least values, and with those above `top` as one."""
        order = law.values.argsort(kind="stable")
        values, masses, exposed = law.values[order], law.masses[order], law.exposed
        last = int(values.searchsorted(top, side="right"))
        below = masses[:last].cumsum()
        first = max(min(int(below.searchsorted(self.grid.tail * terms)), last - 1), 0)
        error = (len(values) + 8) * UNIT
        if first and self.side > 0:
            if self.rising:
                masses[first] = below[first] * (1 + error)
            else:
                exposed += float(below[first - 1])
        if last < len(values):
            beyond, excess = float(masses[last:].sum()), float(masses[last:] @ (values[last:] - top))
            if self.side > 0 and self.rising:
                exposed += excess
            values[last] = top if self.side > 0 else (top + excess / beyond) * (1 + 3 * self.lean * error)
            masses[last] = beyond * (1 + self.side * error)
        return Law(values[first : last + 1], masses[first : last + 1], exposed * (1 + error))

    def _sum(self, a: Law, b: Law, terms: int) -> Law:
        """Each pair of outcomes is added once, on the grid of the one that lies further out."""
        least, largest = max(a.values[0], b.values[0]), max(a.values[-1], b.values[-1], self.grid.width)
        widths = self.grid.widths(terms, least, largest)
        bands_of_a = list(self._bands(a, widths))
        bands_of_b = bands_of_a if a is b else self._bands(b, widths)
        pieces = []
        for width, (inner_a, outer_a, _), (inner_b, outer_b, whole_b) in zip(
            widths.tolist(), bands_of_a, bands_of_b, strict=True
        ):
            if a is b:
                pairs = [(outer_a, outer_a and _overlaid(inner_b, whole_b))]
            else:
                pairs = [(outer_a, whole_b), (inner_a, outer_b)]
            pieces += [self._convolved(x, y, width) for x, y in pairs if x and y]
        values = np.concatenate([piece.values for piece in pieces])
        masses = np.concatenate([piece.masses for piece in pieces])
        return self.trimmed(Law(values, masses, a.exposed + b.exposed), terms, self.grid.top)

    def _bands(self, law: Law, widths: Array) -> Iterator[tuple[_Lattice | None, ...]]:
        """For each band, on its grid: the values under it, those in it, and both together."""
        stops = law.values.searchsorted(self.grid.ends(widths, law.values[0], law.quantile(0.5))).tolist()
        start, under = 0, None
        for width, stop in zip(widths.tolist(), stops, strict=True):
            inner = under and self._lattice(under.values, under.masses, width)
            outer = self._lattice(law.values[start:stop], law.masses[start:stop], width)
            whole = _overlaid(inner, outer)
            yield inner, outer, whole
            if outer and whole:
                under = self._law(whole, width, 0)
            start = stop

    def _lattice(self, values: Array, masses: Array, width: float) -> _Lattice | None:
        if not len(values):
            return None
        offsets, cells = np.modf(values / width)
        start = int(cells.min())
        index = cells.astype(np.intp) - start
        moved = np.bincount(index, masses * offsets)
        error = (int(np.bincount(index).max()) + 6) * UNIT
        if self.side > 0:
            rows = np.zeros((1, len(moved) + 1))
            rows[0, :-1] = np.bincount(index, masses * (1 - offsets))
            rows[0, 1:] += moved
        else:
            rows = np.array((np.bincount(index, masses), moved * (1 + 3 * self.lean * error)))
        return _Lattice(start, rows * (1 + self.side * error))

    def _convolved(self, a: _Lattice, b: _Lattice, width: float) -> Law:
        rows = [np.convolve(a.rows[0], b.rows[0])]
        if self.side < 0:
            rows.append(np.convolve(a.rows[1], b.rows[0]) + np.convolve(a.rows[0], b.rows[1]))
        terms = min(a.rows.shape[1], b.rows.shape[1])
        return self._law(_Lattice(a.start + b.start, np.array(rows)), width, terms)

    def _law(self, lattice: _Lattice, width: float, terms: int) -> Law:
        """Read back rows whose entries are sums of so many products."""
        error = (terms + 8) * UNIT
        (cells,) = (lattice.rows[0] > LEAST_MASS).nonzero()
        masses, points = lattice.rows[0][cells], cells + float(lattice.start)
        if self.side < 0:
            offsets = (
                lattice.rows[1][cells] / masses * (1 + 3 * self.lean * error) + self.lean * _LEAST_OFFSET
            )
            points = (points + np.maximum(offsets, 0)) * (1 + 4 * self.lean * UNIT)
        return Law(points * width, masses * (1 + self.side * error))


def _overlaid(a: _Lattice | None, b: _Lattice | None) -> _Lattice | None:
    if a is None or b is None:
        return a or b
    start = min(a.start, b.start)
    rows = np.zeros((len(a.rows), max(part.start + part.rows.shape[1] for part in (a, b)) - start))
    for part in a, b:
        rows[:, part.start - start : part.start - start + part.rows.shape[1]] += part.rows
    return _Lattice(start, rows)
