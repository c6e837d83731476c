"""The two ways to put losses on a grid: spread them out, or merge them.

Both start from cells. A cell's `lift` is P(cell) - exp(lower edge) Q(cell): zero if all its mass sits
on the lower edge, and growing as the mass moves up.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, cast

import numpy as np
from numpy.typing import NDArray

from dpcalc.accounting.pld.losses import TINY, UNIT, Array, Losses

Rows = tuple[NDArray[Any], ...]
"""From above, the masses alone. From below, the masses and their lifts."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Lattice:
    """Rows at the losses (start + i) * width. The width has a short mantissa, so those are exact."""

    start: float
    rows: Rows


class Side(Protocol):
    """A direction of rounding."""

    sign: int

    def lattice(self, losses: Losses, width: float) -> Lattice: ...

    def narrow_lattice(self, losses: Losses, width: float) -> Lattice:
        """The same, for losses that lie mostly within a small part of a cell from 0."""

    def losses(self, points: Array, rows: Rows, error: float) -> Losses:
        """Read back rows that were computed with the given relative error."""

    def clip(self, losses: Losses, low: float, high: float, *, expose: bool) -> Losses:
        """Leave no finite loss outside [low, high], and take none that is stray.

        `expose` says that a loss above `high` decides an attack.
        """


class Above:
    """Sends each loss to the two grid points around it, keeping its mass under both P and Q.

    The result dominates the input (Doroshenko et al. 2022, "Connect the Dots").
    """

    sign = 1

    def lattice(self, losses: Losses, width: float) -> Lattice:
        start, mass, lift, error = _cells(losses, width)
        return Lattice(start=start, rows=(spread(mass * (1 + error), lift * (1 + error), width),))

    narrow_lattice = lattice

    def losses(self, points: Array, rows: Rows, error: float) -> Losses:
        return Losses(loss=points, mass=rows[0] * (1 + error))

    def clip(self, losses: Losses, low: float, high: float, *, expose: bool) -> Losses:
        first, last = losses.loss.searchsorted(low), losses.loss.searchsorted(high, side="right")
        loss, mass, exposed = [losses.loss[first:last]], [losses.mass[first:last]], losses.exposed
        if first:
            loss.insert(0, np.array([low]))
            mass.insert(0, losses.mass[:first].sum(keepdims=True) * (1 + (first + 1) * UNIT))
        if last < len(losses.loss):
            beyond, gap = losses.mass[last:], high - losses.loss[last:]
            margin = 1 + (len(gap) + 8) * UNIT
            loss.append(np.array([high]))
            mass.append(np.array([beyond @ np.exp(gap * (1 - 2 * UNIT)) * margin]))
            exposed = (exposed - float(beyond @ np.expm1(gap)) * margin) * (1 + 2 * UNIT)
        return Losses(loss=np.concatenate(loss), mass=np.concatenate(mass), exposed=exposed)


class Below:
    """Merges the outcomes in each cell. An attacker may always forget which of them occurred."""

    sign = -1

    def lattice(self, losses: Losses, width: float) -> Lattice:
        start, mass, lift, error = _cells(losses, width)
        return Lattice(start=start, rows=(mass * (1 - error), lift * (1 - 3 * error)))

    def narrow_lattice(self, losses: Losses, width: float) -> Lattice:
        # An edge at 0 would cut the losses in two at random, so the cells move by half a width.
        raised = np.nextafter(losses.loss + width / 2, -np.inf)
        lattice = self.lattice(Losses(loss=raised, mass=losses.mass), width)
        return Lattice(start=lattice.start - 0.5, rows=lattice.rows)

    def losses(self, points: Array, rows: Rows, error: float) -> Losses:
        mass, lift = rows
        return merge(points, mass * (1 - error), lift / mass * (1 - 3 * error))

    def clip(self, losses: Losses, low: float, high: float, *, expose: bool) -> Losses:
        first, last = losses.loss.searchsorted(low), losses.loss.searchsorted(high, side="right")
        exposed, under_q = losses.exposed, losses.exposed_under_q
        if expose and last < len(losses.loss):
            beyond = losses.mass[last:]
            error = (len(beyond) + 8) * UNIT
            exposed = (exposed + float(beyond.sum())) * (1 - error)
            under_q = (under_q + float(beyond @ np.exp(-losses.loss[last:])) + 1e-300) * (1 + error)
        loss, mass = losses.loss[first:last], losses.mass[first:last]
        return Losses(loss=loss, mass=mass, exposed=exposed, exposed_under_q=under_q)


ABOVE, BELOW = Above(), Below()


def spread(mass: Array, lift: Array, widths: Array | float) -> Array:
    """The masses on the edges of neighbouring cells, given upper bounds on their masses and lifts."""
    up = np.minimum(lift * ((1 + 8 * UNIT) / -np.expm1(-widths)), mass)
    edges = np.zeros(len(mass) + 1)
    edges[:-1] = mass - up
    edges[1:] += up
    edges *= 1 + 4 * UNIT
    return edges


def merge(points: Array, mass: Array, lift_share: Array) -> Losses:
    """One outcome a cell, given lower bounds on its mass and on its lift divided by its mass."""
    present = mass > TINY
    if not present.all():
        points, mass, lift_share = points[present], mass[present], lift_share[present]
    rise = -np.log1p(-np.minimum(lift_share, 1 - 8 * UNIT))
    loss = points + rise - 8 * UNIT * (np.abs(points) + np.abs(rise))
    order = loss.argsort(kind="stable")
    return Losses(loss=loss[order], mass=mass[order])


def times(a: Rows, b: Rows, multiply: Callable[[Any, Any], NDArray[Any]]) -> Rows:
    """Compose two lattices, by convolving their rows or by multiplying their spectra.

    Carrying the lift, and not the mass under Q, keeps the losses exact to a fraction of a cell.
    """
    mass = multiply(a[0], b[0])
    if len(a) == 1:
        return (mass,)
    if a is b:
        return mass, multiply(a[1], 2 * a[0] - a[1])
    return mass, multiply(a[1], b[0]) + multiply(a[0] - a[1], b[1])


def _cells(losses: Losses, width: float) -> tuple[int, Array, Array, float]:
    """The first cell's number, each cell's mass and lift, and the relative error of both."""
    floor = np.floor(losses.loss / width)
    floor -= floor * width > losses.loss  # The division may have rounded up to a whole number.
    start = int(floor[0])
    index = (floor - start).astype(np.intp)
    lift = np.expm1(floor * width - losses.loss)
    lift *= losses.mass
    # A sum errs by a unit a term. The losses are sorted, so this counts all but 16 of the fullest cell's.
    error = (np.count_nonzero(index[16:] == index[:-16]) + 24) * UNIT
    return start, cast(Array, np.bincount(index, losses.mass)), cast(Array, -np.bincount(index, lift)), error
