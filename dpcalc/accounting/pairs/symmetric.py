"""Pairs that equal their own reversal, built from their positive losses alone."""

from dataclasses import dataclass

import numpy as np

from dpcalc.accounting.pld.losses import UNIT, Array, Losses, Pair
from dpcalc.accounting.pld.sides import ABOVE, BELOW, Side


def mirrored(losses: Losses, side: Side) -> Losses:
    """The symmetric distribution with the same delta(epsilon) for epsilon >= 0.

    A loss x of mass m gets a twin -x of mass m exp(-x), and a loss of 0 takes what is left. If nothing
    is left, the smallest losses give way: the guarantee at a larger epsilon then already rules them out.
    """
    positive = losses.part(slice(losses.loss.searchsorted(0.0, side="right"), None))
    loss, mass = positive.loss[::-1], positive.mass[::-1]
    odds = np.exp(-loss)
    both = mass * (1 + odds)
    room = 1 + side.sign * (len(loss) + 32) * UNIT - np.append(losses.exposed, both).cumsum()
    mass = np.clip(room[:-1] / (1 + odds), 0, mass)
    twins = mass * odds * (1 + side.sign * 8 * UNIT)
    loss, mass = np.concatenate((-loss, [0], loss[::-1])), np.concatenate((twins, room[-1:], mass[::-1]))
    return Losses(loss=loss[mass > 0], mass=mass[mass > 0], exposed=losses.exposed)


@dataclass(frozen=True, kw_only=True, eq=False)
class Symmetrised:
    """Dominates a pair in both orders, given the part with positive losses of the larger order."""

    positive_part: Pair

    def sketch(self) -> Losses:
        return mirrored(self.positive_part.sketch(), BELOW)

    def enclose(self, edges: Array) -> tuple[Losses, Losses]:
        upper, lower = self.positive_part.enclose(np.append(0.0, edges[edges > 0]))
        return mirrored(upper, ABOVE), mirrored(lower, BELOW)

    def reversed(self) -> Pair:
        return self
