"""The mean and variance of a run's loss when its masses are weighted by exp(tilt * loss)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dpcalc.accounting.pld.losses import Array, Losses
from dpcalc.accounting.pld.query import log_chernoff_factor


@dataclass(frozen=True, kw_only=True, slots=True)
class Moments:
    """The run's loss under one tilt."""

    tilt: float
    cumulant: float
    mean: float
    variance: float
    step_variances: Array

    def log_chernoff(self, epsilon: float) -> float:
        """ln of the Chernoff bound on delta."""
        return self.cumulant - self.tilt * epsilon + log_chernoff_factor(self.tilt)


@dataclass(frozen=True, kw_only=True, slots=True)
class PooledLosses:
    """The losses of all the steps, end to end."""

    loss: Array
    log_mass: Array
    owner: np.ndarray
    starts: np.ndarray
    counts: Array

    @classmethod
    def of(cls, steps: Sequence[Losses], counts: Sequence[int]) -> Self:
        lengths = np.array([len(step.loss) for step in steps])
        return cls(
            loss=np.concatenate([step.loss for step in steps]),
            log_mass=np.log(np.concatenate([step.mass for step in steps])),
            owner=np.repeat(np.arange(len(steps)), lengths),
            starts=lengths.cumsum() - lengths,
            counts=np.array(counts, dtype=np.float64),
        )

    def capped(self, caps: Array) -> Self:
        """With each step's losses past its cap spread onto the cap and infinity."""
        loss = np.minimum(self.loss, caps[self.owner])
        return replace(self, loss=loss, log_mass=self.log_mass + (loss - self.loss))

    def without_jumps(self, above: float) -> Self:
        """With the losses past `above` left out, but for a trace that keeps every step present."""
        log_mass = np.where(self.loss > above, self.log_mass - 300, self.log_mass)
        return replace(self, loss=np.minimum(self.loss, above), log_mass=log_mass)

    def moments(self, tilt: float) -> Moments:
        logs = self.log_mass + tilt * self.loss
        peaks = np.maximum.reduceat(logs, self.starts)
        weights = np.exp(logs - peaks[self.owner])
        totals = np.add.reduceat(weights, self.starts)
        means = np.add.reduceat(weights * self.loss, self.starts) / totals
        offsets = self.loss - means[self.owner]
        variances = np.add.reduceat(weights * offsets * offsets, self.starts) / totals
        return Moments(
            tilt=tilt,
            cumulant=float(self.counts @ (peaks + np.log(totals))),
            mean=float(self.counts @ means),
            variance=float(self.counts @ variances),
            step_variances=variances,
        )

    def saddle(
        self, tilt: float, most: float, *, delta: float | None = None, epsilon: float = 0.0
    ) -> Moments:
        """From a first `tilt`, the best Chernoff bound at `delta` if that is given, else at `epsilon`."""
        low, high = 0.0, most
        for _ in range(60):
            at = self.moments(tilt := min(tilt, most))
            # Newton's method on ln(tilt), to bring a rising value to its goal.
            value, goal, slope = at.mean, epsilon + math.log1p(1 / tilt), tilt * at.variance + 1 / (1 + tilt)
            if delta is not None:
                value, goal = tilt * at.mean - at.cumulant + math.log1p(tilt), -math.log(delta)
                slope *= tilt
            low, high = (low, tilt) if value > goal else (tilt, high)
            # Rare large losses make the value grow exponentially, so from above its logarithm is used.
            excess = value * math.log(value / goal) if value > goal else value - goal
            step = max(-2.0, min(-excess / slope, 2.0))
            untilted = value > goal and tilt * (1 + math.sqrt(at.variance)) < 1e-3
            if abs(step) < 0.02 or high < 1.05 * low or untilted:
                break
            tilt *= math.exp(step)
            if low and not 1.02 * low < tilt < high / 1.02:
                tilt = math.sqrt(low * high)
        return at
