"""Delta from epsilon 0 on. A series is tight over a stretch of epsilons, so a few cover a whole curve."""

import math

import numpy as np

from dpcalc.accounting.contour import layout
from dpcalc.accounting.contour.series import Series
from dpcalc.accounting.contour.steps import SampledRun, is_known
from dpcalc.accounting.contour.transform import Transform
from dpcalc.accounting.pairs import guarantees
from dpcalc.accounting.pld.losses import Array, Pair, Steps

_FEWEST_KINDS = 100
"""Fewer kinds of step are as quick on `pld`'s grids."""
_JOINED_KINDS, _JOINED_STEPS = 1000, 5000
"""The least of each. Joining makes the loss symmetric, which overstates that of a short run."""
_LARGEST_MU = 4
"""Of the steps that one pair stands for. Past about 6, the series cannot tell delta from 1."""
_KNOTS = 1000
_FINEST_TOLERANCE = 1e-4
"""The chords between the knots would miss a finer one."""
_MOST_SERIES = 8
_SHARE = 1e-4
"""The part of the tolerance that errors may take where a series is aimed. They grow away from there."""


def of_many_kinds(steps: Steps, mu: float) -> SampledRun | None:
    """These steps beside a Gaussian mechanism, if they are many and this package knows them all."""
    return SampledRun.of(steps, mu) if len(steps) >= _FEWEST_KINDS else None


def joined(steps: Steps, floor: float, tolerance: float) -> Steps:
    """Steps that dominate these: a few pairs for the sampled ones, if those are many, and then the others."""
    sampled: list[tuple[Pair, int]] = []
    kept: list[tuple[Pair, int]] = []
    for step in steps:
        (sampled if is_known(step[0]) else kept).append(step)
    whole = SampledRun.of(sampled, 0) if len(sampled) >= _JOINED_KINDS else None
    if whole is None or whole.size < _JOINED_STEPS:
        return steps
    parts = min(1 + int((_rough_mu(whole) / _LARGEST_MU) ** 2), len(sampled) // _FEWEST_KINDS)
    for part in (sampled[start::parts] for start in range(parts)):
        run = SampledRun.of(part, 0)
        # What is left at a part's last knot becomes infinite loss.
        found = knots(run, floor * tolerance / parts, tolerance) if run else None
        kept += [(guarantees.under(*found), 1)] if found else part
    return kept


def total_variation(run: SampledRun, tolerance: float) -> float | None:
    """At least delta at epsilon 0. None misses the tolerance."""
    series = _series(run, _delta_in_the_bulk(run), tolerance)
    if series and (upper := series.above(0)) <= series.below(0) * (1 + tolerance / 2):
        return min(upper, 1.0)
    return None


def knots(run: SampledRun, floor: float, tolerance: float) -> tuple[Array, Array] | None:
    """Epsilons from 0, and at least their deltas, which fall below `floor`. None misses the tolerance."""
    if tolerance < _FINEST_TOLERANCE or not (last := layout.for_delta(run, floor / 100, tolerance)):
        return None
    epsilons = np.linspace(0, 1, _KNOTS) ** 1.5 * last.epsilon
    upper, lower = np.ones(_KNOTS), np.zeros(_KNOTS)
    loose, aimed = np.arange(_KNOTS), _delta_in_the_bulk(run)
    for _ in range(_MOST_SERIES):
        if not (series := _series(run, aimed, tolerance)):
            break
        first, points = loose[0], epsilons[loose].tolist()
        upper[loose] = np.fmin(upper[loose], list(map(series.above, points)))
        lower[loose] = np.fmax(lower[loose], list(map(series.below, points)))
        # The further delta is from a half, the less its relative error moves mu.
        tail = np.minimum(lower, 1 - upper)
        is_close = upper - lower <= tolerance / 4 * tail * (1 - np.log(tail))
        loose = np.flatnonzero(~is_close & (upper > floor / 2))
        if not len(loose):
            return (epsilons, upper) if upper[-1] < floor else None
        if loose[0] == first:
            break
        aimed = max(float(upper[loose[0]]) / 100, floor)
    return None


def _delta_in_the_bulk(run: SampledRun) -> float:
    """About a fifth of delta at epsilon 0, or a large one where that is near 1."""
    return min(_rough_mu(run) / 12, 0.8)


def _rough_mu(run: SampledRun) -> float:
    q, shift, counts = run.rows
    return math.sqrt(run.mu**2 + counts @ (q**2 * np.expm1(shift**2))[:, 0])


def _series(run: SampledRun, delta: float, tolerance: float) -> Series | None:
    chosen = layout.for_delta(run, delta, _SHARE * tolerance)
    return Series(Transform.of(run, chosen)) if chosen else None
