"""Choose the tilts, the frequencies and the panels. A poor choice costs an answer, never soundness."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dpcalc.accounting.contour import damping
from dpcalc.accounting.contour.quadrature import NODES
from dpcalc.accounting.contour.steps import SampledRun
from dpcalc.accounting.pld.losses import Array

_ROUGH_GRID = np.linspace(0, 1, 64)
_TILTS = np.geomspace(1 / 50, 4, 32)
"""Relative to the best one for a normal loss."""
_FREQUENCIES = np.geomspace(4, 4000, 28)
"""Relative to the inverse of the loss's deviation."""
_RADIANS_A_PANEL = 16
_WORK_A_NODE = 60
"""Besides one for each frequency."""
_WORK_A_PAIR = 1e6
"""What `pld` takes in the same unit. It also needs the time of three pairs to start."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Layout:
    tilt: float
    steeper_tilt: float
    """Bounds the tail that wraps around the period."""
    spacing: float
    """Of the frequencies. The period is 2 pi over this."""
    frequencies: int
    edges: Array
    """Of the panels of outcomes. What lies outside them is cut off."""
    epsilon: float
    """A guess at the answer."""


class _Chernoff(NamedTuple):
    """Rough bounds on delta, from the outcomes `z`: ln(delta) is at most log_bounds - tilts * epsilon."""

    z: Array
    tilts: Array
    log_bounds: Array
    deviation: float
    """Of the run's loss."""
    rise: Array
    """The most that one step's loss has risen by each z."""


def for_delta(run: SampledRun, delta: float, slack: float, *, room: int = 0) -> Layout | None:
    """For a run with sampled steps. Each error is aimed at `slack` times delta; None if that is too dear.

    `room` lowers the tilts by so many places in `_TILTS`, which suits a run that is yet to grow.
    """
    log_odds, log_error = -math.log(delta), -math.log(slack) - math.log(delta)
    z, tilts, log_bounds, deviation, rise = _chernoff(run, log_odds, log_error)
    epsilons = np.fmin((log_bounds + log_odds) / tilts, np.inf)
    best = int(epsilons.argmin())
    if not room < best < len(tilts) - 2 or not epsilons[best] > 0:
        return None
    chosen = best - 1 - room  # A tilt under the best gives rare large losses less weight.
    tilt, bound, scale = float(tilts[chosen]), float(epsilons[best]), 1 / float(tilts[best])
    # The answer lies a few `scale`s under Chernoff's bound. With a heavy tail it is nearer a normal loss's.
    if_normal = deviation * (deviation / 2 + _reach(log_odds + math.log(min(deviation, 1) / 4)))
    least = min(bound - 3 * scale, if_normal + 4 * scale)
    # The period must be long enough to damp this excess over the error that is allowed.
    log_excess = log_bounds - tilts * least + log_error
    steep = slice(chosen + 1, best if room else None)
    periods = np.fmin(log_excess[steep] / (tilts[steep] - tilt), np.inf)
    steeper = int(periods.argmin())
    spacing = math.tau / max(float(periods[steeper]), log_error / tilt)

    low, high, ladder = float(z[0]), float(z[-1]), _FREQUENCIES / deviation
    [cancelled] = damping.cancelled(run, np.array([1 + tilt]), low, high, ladder)
    # The bounds have a factor of about 1 / (e (1 + tilt)) that the transform lacks.
    log_factor = math.log1p(tilt) + 1
    all_totals = run.size * math.exp(min(max(float(log_bounds[chosen]) + log_factor, 0) / run.size, 700))
    fall = -run.size * np.log1p(np.maximum(cancelled / -all_totals, -0.9))
    decay = fall + (run.mu * ladder) ** 2 / 2 + np.log(ladder)
    rung = int(decay.searchsorted(float(log_excess[chosen]) + log_factor))
    if rung == len(ladder):
        return None

    last, steeper_tilt = float(ladder[rung]), float(tilts[steep][steeper])
    # The integrand has singularities pi / shift off the real line, and turns as the loss rises.
    for_turns = rise * (math.hypot(last, steeper_tilt) / _RADIANS_A_PANEL)
    panels_by_z = (z - low) * max(1 / 7, run.largest_shift / 5) + for_turns
    panels, frequencies = math.ceil(panels_by_z[-1]), math.ceil(last / spacing) + 1
    work = len(run.rows.counts) * panels * len(NODES) * (frequencies + _WORK_A_NODE)
    if work > _WORK_A_PAIR * (3 + run.pairs_on_grids):
        return None
    return Layout(
        tilt=tilt,
        steeper_tilt=steeper_tilt,
        spacing=spacing,
        frequencies=frequencies,
        edges=np.interp(np.arange(panels + 1) * (panels_by_z[-1] / panels), panels_by_z, z),
        epsilon=least + 2 * scale,
    )


def rough_delta(run: SampledRun, epsilon: float, near: float, slack: float) -> float:
    """The delta whose layout suits `epsilon`, if it is somewhere `near` a given one."""
    rough = _chernoff(run, -math.log(near), -math.log(slack) - math.log(near))
    return math.exp(float(np.fmin(rough.log_bounds - rough.tilts * epsilon, 0).min()) - 1.5)


def _chernoff(run: SampledRun, log_odds: float, log_error: float) -> _Chernoff:
    low = -_reach(math.log(4 * run.size) + log_error)
    high = max(-low, run.largest_shift + _reach(math.log(2 * run.draws) + log_error))
    z = low + (high - low) * _ROUGH_GRID
    density = np.exp(z * z * -0.5)
    density /= density.sum()
    losses = [(rows.counts, rows.loss(z)) for rows in run.in_parts(len(z) * len(_TILTS))]
    variance = run.mu**2 + sum(float(counts @ (loss * np.expm1(loss)) @ density) for counts, loss in losses)
    tilts = _TILTS * math.sqrt(2 * log_odds / variance)
    powers = tilts + 1
    cumulants, rise = run.mu**2 / 2 * tilts * powers, np.zeros(len(z))
    for counts, loss in losses:
        cumulants += counts @ np.log(density @ np.exp(loss[..., None] * powers))
        np.maximum(rise, (loss - loss[:, :1]).max(axis=0), out=rise)
    log_bounds = cumulants - np.log(powers) - tilts * np.log1p(1 / tilts)
    return _Chernoff(z, tilts, log_bounds, math.sqrt(variance), rise)


def _reach(log_odds: float) -> float:
    """About the z past which a normal has the mass exp(-log_odds), and never less than 4."""
    return math.sqrt(2 * max(log_odds - math.log(4 * math.pi * max(log_odds, 1)) / 2, 8))
