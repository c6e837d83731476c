"""A rough picture of a whole run. It steers the grids and the tilt, and no bound rests on it."""

import math

import numpy as np

from dpcalc.accounting.pld.losses import CostlyPair, Losses, Steps
from dpcalc.accounting.pld.query import estimate_epsilon
from dpcalc.accounting.pld.tilting import Moments, PooledLosses

LEAST_DELTA = 1e-32
"""Below this, delta is still bounded but no longer resolved."""


class Sketch:
    """Where a run's losses lie, and roughly where its delta(epsilon) curve passes."""

    def __init__(self, steps: Steps) -> None:
        self.steps = [pair.sketch() for pair, _ in steps]
        self.pooled = pooled = PooledLosses.of(self.steps, [count for _, count in steps])
        self.is_costly = any(isinstance(pair, CostlyPair) for pair, _ in steps)
        self.size = float(pooled.counts.sum())
        self.exposed = float(pooled.counts @ [step.exposed for step in self.steps])
        expected = np.exp(pooled.log_mass) * pooled.counts[pooled.owner]
        self._jumps = Losses.joined([Losses(loss=pooled.loss, mass=expected)])

        low, high = self.steps[int(pooled.counts.argmax())].span(0.1, 0.1)
        self.core = (high - low) / 2
        """About the deviation of the commonest step, leaving out its tails."""
        self._least_jump = self._jumps.span(0, 0.01)[1]
        self._guesses: dict[float, tuple[float, float]] = {}
        bulk = pooled.without_jumps(self._least_jump).moments(0.0)
        self.variance = bulk.variance
        self.deviations = np.sqrt(bulk.step_variances).tolist()
        self.spread = math.sqrt(bulk.variance) + max(-bulk.mean, 0) or float(np.abs(pooled.loss).max()) or 1.0
        self.drop = 3 * math.sqrt(bulk.variance) + max(-bulk.mean, 0) + bulk.variance
        """How far the other steps can pull down one step's large loss."""

    def scale(self, epsilon: float) -> float:
        """What errors are measured against. An epsilon near 0 would ask for an absurdly fine grid."""
        return max(epsilon, 0.3 * self.spread)

    def spans(self, low_tail: float, high_tail: float, cap: float) -> list[tuple[float, float, float]]:
        """Each pair's `extent`, leaving out these masses over the whole run."""
        return [step.extent(low_tail / self.size, high_tail / self.size, cap) for step in self.steps]

    def at_delta(self, delta: float) -> tuple[float, float]:
        """Roughly epsilon at `delta`, and the tilt there. One jump or many small losses may decide it."""
        if delta not in self._guesses:
            jump = estimate_epsilon(self._jumps.loss, self._jumps.mass, delta)
            at = self._saddle(jump, delta=delta)
            self._guesses[delta] = max(jump, (at.log_chernoff(0) - math.log(delta)) / at.tilt), at.tilt
        return self._guesses[delta]

    def at_epsilon(self, epsilon: float) -> tuple[float, float]:
        """Roughly delta at `epsilon`, and the tilt there."""
        jump = float(self._jumps.mass @ -np.expm1(np.minimum(epsilon - self._jumps.loss, 0)))
        at = self._saddle(epsilon, epsilon=epsilon)
        bulk = math.exp(min(at.log_chernoff(epsilon), 0))
        return max(jump if epsilon > self._least_jump else 0, bulk, LEAST_DELTA), at.tilt

    def _saddle(self, jump: float, *, delta: float | None = None, epsilon: float = 0.0) -> Moments:
        pooled = self.pooled.without_jumps(max(jump, self._least_jump, self.spread))
        return pooled.saddle(4 / self.spread, 1e5 / self.spread, delta=delta, epsilon=epsilon)
