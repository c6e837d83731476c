"""Epsilon of a run that is asked about again and again as it grows, from what is already composed."""

import math
from dataclasses import replace
from itertools import cycle

from dpcalc.accounting import bounds, schedules
from dpcalc.accounting.analysis import analyse
from dpcalc.accounting.contour.answers import Growing
from dpcalc.accounting.contour.steps import SampledRun
from dpcalc.accounting.floats import quietly
from dpcalc.accounting.pld.blueprint import Blueprint, design
from dpcalc.accounting.pld.chain import Chain
from dpcalc.accounting.pld.compose import compose
from dpcalc.accounting.pld.losses import Steps
from dpcalc.accounting.pld.questions import Epsilon
from dpcalc.accounting.pld.search import orders
from dpcalc.accounting.pld.sketch import Sketch
from dpcalc.accounting.pld.spectral import UnfitError
from dpcalc.runs.dp_sgd import DpSgd
from dpcalc.runs.run import Run

_GRID_SHARE = 0.5


class Tally:
    """It keeps to the engine that first answers. Each answer is checked against a bound from below."""

    def __init__(self, delta: float, tolerance: float) -> None:
        self._question, self._tolerance = Epsilon(delta=delta), tolerance
        self._growing: Growing | None = None
        self._chains: list[Chain] | None = None
        """One for each order of the pairs that differs."""
        self._steps_left = math.inf
        """Until a run that `contour` could not answer has doubled, and it is worth another try."""
        self._excess = 0.0

    @quietly()
    def add(self, run: Run) -> float | None:
        """At least the epsilon of all that was added. None misses the tolerance, and ends the tally."""
        analysis = analyse(run)
        trains = any(isinstance(part, DpSgd) for part in run.parts)
        # Releases alone, and what RDP suits, have other bounds that can be the tighter.
        if math.isinf(analysis.mu) or bounds.suits_rdp(run) or not (self._chains or self._growing or trains):
            return None
        sampled = SampledRun.of(analysis.others, analysis.mu)
        if self._growing:
            found = self._growing.add(sampled) if sampled else None
            return found.upper if found else None
        if sampled and sampled.size and self._chains is None:
            growing = Growing(self._question.delta, self._tolerance)
            if found := growing.add(sampled):
                self._growing = growing
                return found.upper
            self._steps_left = sampled.size
        elif sampled:
            self._steps_left -= sampled.size
            if self._steps_left < 0:
                return None
        return self._on_grids(analysis.steps) if analysis.steps else None

    def _on_grids(self, steps: Steps) -> float | None:
        try:
            if self._chains is None:
                self._chains = self._start(steps)
            else:
                added = list(orders(steps))
                if len(added) > len(self._chains):
                    return None
                for chain, order in zip(self._chains, cycle(added)):
                    chain.add(order)
        except UnfitError:
            return None
        forward = self._chains[0].whole
        assert forward.lower is not None
        upper = max(self._question.above(chain.whole.upper) for chain in self._chains)
        lower = (
            Epsilon(delta=self._question.delta * math.exp(self._excess)).below(forward.lower) - self._excess
        )
        return upper if upper <= lower * (1 + self._tolerance) else None

    def _start(self, steps: Steps) -> list[Chain]:
        few = schedules.bracket(steps, self._tolerance / 3)
        above, *reverse = orders(few.above if few else steps)
        forward = self._design(above, attack=True)
        start = compose(above, forward)
        if few:
            start, self._excess = replace(start, lower=compose(few.below, forward).lower), few.excess
        chains = [Chain(forward, start)]
        for order in reverse:
            backward = self._design(order, attack=False)
            chains.append(Chain(backward, compose(order, backward)))
        return chains

    def _design(self, steps: Steps, *, attack: bool) -> Blueprint:
        """Grids that suit twice the run."""
        sketch = Sketch([(pair, 2 * count) for pair, count in steps])
        aim = replace(self._question.aim(sketch, self._tolerance * _GRID_SHARE), attack=attack)
        chosen = design(sketch, aim)
        # The banded engine cannot take what an FFT leaves, so a chain keeps to one engine.
        if chosen.schedule.fft_steps >= sketch.size:
            return chosen
        return design(sketch, replace(aim, allow_fft=False))
