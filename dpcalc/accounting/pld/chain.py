"""One order of a run that grows, composed under one blueprint, so that a new step costs two products."""

from dataclasses import replace

from dpcalc.accounting.pld.blueprint import Blueprint
from dpcalc.accounting.pld.compose import compose, product_of
from dpcalc.accounting.pld.losses import Enclosure, Steps
from dpcalc.accounting.pld.spectral import UnfitError

_MOST_RECENT = 32
_MOST_GROWTH = 8
"""Steps that are so many times wider or more than those planned for would make the fine grids huge."""


class Chain:
    """The latest steps are kept apart on a step's fine grid, and join the others on a coarser one."""

    def __init__(self, blueprint: Blueprint, start: Enclosure) -> None:
        self._blueprint, self._share = blueprint, min(blueprint.shares)
        self._widest = max(high - low for low, _, high in blueprint.spans)
        self.whole = self._earlier = start
        self._recent: Enclosure | None = None
        self._additions = 0

    def add(self, steps: Steps) -> None:
        """Raises an UnfitError for steps that need a blueprint of their own."""
        blueprint, share = self._blueprint, self._share
        spans = [
            pair.sketch().extent(blueprint.low_tail * share, blueprint.high_tail * share, blueprint.cap)
            for pair, _ in steps
        ]
        widest, size = max(high - low for low, _, high in spans), sum(count for _, count in steps)
        if widest > _MOST_GROWTH * self._widest or size * share > _MOST_GROWTH:
            raise UnfitError
        recent = compose(steps, replace(blueprint, shares=[share] * len(steps), spans=spans))
        self._recent = product_of(self._recent, recent, share, blueprint) if self._recent else recent
        self.whole = product_of(self._earlier, self._recent, share * _MOST_RECENT / 2, blueprint)
        self._additions += 1
        if self._additions % _MOST_RECENT == 0:
            self._earlier, self._recent = self.whole, None
