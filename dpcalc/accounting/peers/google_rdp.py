"""dp-accounting's RDP accountant, for the events of which dpcalc has no analysis.

It gives their divergences at its own list of orders. The other stages' are added to those, and the sum is
converted here, since that library turns a divergence that is negative or NaN into an epsilon of 0.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from dpcalc.accounting import rdp
from dpcalc.accounting.interval import Interval
from dpcalc.accounting.renyi import queries
from dpcalc.accounting.renyi.curve import ROUND_UP, Curve, curve
from dpcalc.errors import InputError
from dpcalc.runs.events import Foreign, kind_of
from dpcalc.runs.stages import Run

_RELATIONS = {"add-remove": "ADD_OR_REMOVE_ONE", "zero-out": "REPLACE_SPECIAL", "replace": "REPLACE_ONE"}


def epsilon(run: Run, delta: float, tolerance: float) -> Interval:
    """An upper bound on epsilon."""
    return queries.epsilon(_curve(run), delta, rdp.gain)


def delta(run: Run, epsilon: float, tolerance: float) -> Interval:
    """An upper bound on delta."""
    return queries.delta(_curve(run), epsilon, rdp.gain)


@dataclass(frozen=True, kw_only=True)
class _WithEvents(Curve):
    events: dict[float, float]
    """The events' log moment at each lam where it is known."""

    def largest_loss(self) -> float:
        return math.inf

    def least(self, figure: Callable[[float, float], float], *, whole: bool = False) -> float:
        return min(figure(lam, moment + self.log_moment(lam)) for lam, moment in self.events.items())


def _curve(run: Run) -> Curve:
    import numpy as np
    from dp_accounting import NeighboringRelation, UnsupportedEventError
    from dp_accounting.rdp import RdpAccountant

    events = [stage for stage in run.stages if isinstance(stage, Foreign)]
    try:
        ours = curve(replace(run, stages=tuple(s for s in run.stages if not isinstance(s, Foreign))), "rdp")
    except InputError:
        raise InputError(
            f"A {kind_of(events[0].event)} composes only in RDP, which has no analysis of truncated "
            "sampling or of a mixture. Account for those apart, and give the result as an epsilon-delta "
            "stage."
        ) from None
    accountant = RdpAccountant(neighboring_relation=NeighboringRelation[_RELATIONS[run.adjacency]])
    for stage in events:
        try:
            with np.errstate(all="ignore"):
                accountant.compose(stage.event, stage.repeat)
        except (UnsupportedEventError, ArithmeticError, TypeError, ValueError) as error:
            reason = "it does not support a part of it" if isinstance(error, UnsupportedEventError) else error
            raise InputError(
                f"dp-accounting's RDP accountant cannot account for this {kind_of(stage.event)}: {reason}. "
                "If you know its guarantee, give that as an epsilon-delta or a zcdp stage."
            ) from None
    moments = {
        float(order - 1): float((order - 1) * divergence * ROUND_UP) if divergence >= 0 else math.inf
        for order, divergence in zip(accountant.orders, accountant.rdp, strict=True)
    }
    return _WithEvents(**vars(ours), events=moments) if events else ours
