"""A whole curve of delta, from above, for mechanisms that are made into one pair."""

from collections.abc import Sequence

import numpy as np

from dpcalc.accounting.pld import search
from dpcalc.accounting.pld.chords import Chords
from dpcalc.accounting.pld.losses import Array, Steps

KNOTS = 2000
FLOOR = 1e-32
"""A curve is followed down to this delta, which is under any positive one that a user can ask about."""
_TOLERANCE = 3e-4


def highest(mechanisms: Sequence[Steps], floor: float = FLOOR) -> tuple[Array, Array]:
    """Epsilons from 0, and at each a delta that holds for all the `mechanisms`, in both orders."""
    orders = [
        Chords(losses=search.curve(order, floor, _TOLERANCE))
        for steps in mechanisms
        for order in search.orders(steps)
    ]
    corners = np.concatenate([order.lefts[:: -(len(order.lefts) // KNOTS + 1)] for order in orders])
    epsilons = np.unique(np.append(corners, 0))
    return epsilons, np.max([order.delta(epsilons) for order in orders], axis=0)
