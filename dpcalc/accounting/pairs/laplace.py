"""The Laplace mechanism, perhaps on a Poisson sample."""

import math
from dataclasses import dataclass, replace

import numpy as np

from dpcalc.accounting.pld.losses import UNIT, Array, Losses, Pair
from dpcalc.accounting.pld.sides import spread


@dataclass(frozen=True, kw_only=True)
class LaplacePair:
    """With chance q, Laplace(epsilon, 1), and otherwise Laplace(0, 1); against Laplace(0, 1).

    Outcomes are named by their loss x without sampling, which has atoms at -epsilon and epsilon and
    P[loss <= x] = exp((x - epsilon)/2)/2 between them. So a merged cell's x is its midpoint.
    """

    epsilon: float
    q: float = 1.0
    backward: bool = False

    def reversed(self) -> Pair:
        return self if self.q == 1 else replace(self, backward=not self.backward)

    def sketch(self) -> Losses:
        from_end = np.linspace(0, min(self.epsilon, 125), 80)
        return self._bounds(np.concatenate((from_end - self.epsilon, self.epsilon - from_end[::-1])))[1]

    def enclose(self, edges: Array) -> tuple[Losses, Losses]:
        return self._bounds(_amplified(-edges[::-1] if self.backward else edges, 1 / self.q))

    def _bounds(self, cuts: Array) -> tuple[Losses, Losses]:
        top = self.epsilon
        # The two atoms are the first and the last cell, of no width.
        cuts = np.concatenate(([-top, -top], np.unique(cuts[np.abs(cuts) < top]), [top, top]))
        widths = cuts[1:] - cuts[:-1]
        kept = -np.expm1(-widths / 2) / 2
        kept[[0, -1]] = 0.5
        present, absent = np.exp((cuts[1:] - top) / 2) * kept, np.exp((-cuts[:-1] - top) / 2) * kept
        edges, merged = _amplified(cuts, self.q), _amplified(cuts[:-1] + widths / 2, self.q)
        mass = (1 - self.q) * absent + self.q * present
        if self.backward:
            edges, merged, mass = -edges[::-1], -merged[::-1], absent[::-1]

        # These cover the rounding of 1/scale, of the midpoints and of the sampled losses.
        error = UNIT * (32 + min(4 * top, 3000))
        shift = 32 * UNIT * (1 - math.log(self.q)) * (float(np.abs(edges).max()) + (top if top > 1 else 0))
        most = mass * (1 + error)
        lift = most * -np.expm1(edges[:-1] - merged - 2 * shift)
        edges = np.maximum.accumulate(edges)
        return (
            Losses(
                loss=edges + 2 * shift, mass=spread(most, lift, np.maximum(edges[1:] - edges[:-1], 1e-300))
            ),
            Losses(
                loss=np.maximum.accumulate(merged)[mass > 0] - 2 * shift, mass=mass[mass > 0] * (1 - error)
            ),
        )


def _amplified(loss: Array, q: float) -> Array:
    """ln(1 + q (exp(loss) - 1)): the loss after sampling at rate q. The rate 1/q undoes it."""
    if q == 1:
        return loss
    grown = q * np.expm1(loss)
    plain = np.log1p(grown) if q > 1 else np.logaddexp(math.log1p(-q), math.log(q) + loss)
    return np.where(
        loss > 600, plain if q < 1 else loss + math.log(q), np.where(np.abs(loss) < 1, np.log1p(grown), plain)
    )
