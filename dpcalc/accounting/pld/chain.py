"""One order of a run that grows, composed under one plan, so that a new step costs two products."""

from dataclasses import replace

from dpcalc.accounting.pld.compose import compose, product_of
from dpcalc.accounting.pld.losses import Enclosure, Steps
from dpcalc.accounting.pld.plan import Plan
from dpcalc.accounting.pld.spectral import UnfitError

_MOST_RECENT = 32
_MOST_GROWTH = 8
"""Steps that are so many times wider or more than those planned for would make the fine grids huge."""


class Chain:
    """The latest steps are kept apart on a step's fine grid, and join the others on a coarser one."""

    def __init__(self, plan: Plan, start: Enclosure) -> None:
        self._plan, self._share = plan, min(plan.shares)
        self._widest = max(high - low for low, _, high in plan.spans)
        self.whole = self._earlier = start
        self._recent: Enclosure | None = None
        self._additions = 0

    def add(self, steps: Steps) -> None:
        """Raises an UnfitError for steps that need a plan of their own."""
        plan, share = self._plan, self._share
        spans = [
            pair.sketch().extent(plan.low_tail * share, plan.high_tail * share, plan.cap) for pair, _ in steps
        ]
        widest, size = max(high - low for low, _, high in spans), sum(count for _, count in steps)
        if widest > _MOST_GROWTH * self._widest or size * share > _MOST_GROWTH:
            raise UnfitError
        recent = compose(steps, replace(plan, shares=[share] * len(steps), spans=spans))
        self._recent = product_of(self._recent, recent, share, plan) if self._recent else recent
        self.whole = product_of(self._earlier, self._recent, share * _MOST_RECENT / 2, plan)
        self._additions += 1
        if self._additions % _MOST_RECENT == 0:
            self._earlier, self._recent = self.whole, None
