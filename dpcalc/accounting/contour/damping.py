"""How much of a step's transform is proven to cancel at every frequency past a given one."""

import math

import numpy as np

from dpcalc.accounting.contour.steps import SampledRun
from dpcalc.accounting.pld.losses import Array

_RADII = np.arange(0.3, 7, 0.3)
_OFFSETS = np.array([-_RADII, _RADII])[:, None]
_LOG_HEIGHTS = -(_RADII**2) / 2 - math.log(math.tau) / 2


def cancelled(run: SampledRun, powers: Array, low: float, high: float, frequencies: Array) -> Array:
    """For each power and frequency: at most the mass that cancels, summed over the steps.

    Weighted by exp(power * loss), the loss has a density that lies over a pile of ever narrower slabs.
    A slab of width w keeps at most 1 / sqrt(1 + (frequency * w)^2 / 12) of its mass.
    """
    total = np.zeros((len(powers), len(frequencies)))
    for rows in run.in_parts(len(_RADII) * len(frequencies)):
        ends = rows.loss(np.minimum(np.maximum(_OFFSETS - rows.shift, low), high))
        at_ends = ends[:, None] * (powers[:, None, None] + 1)
        heights = np.exp(np.minimum(at_ends[0], at_ends[1]) + (_LOG_HEIGHTS + rows.shift**2))
        heights[..., :-1] -= heights[..., 1:].copy()
        widths = ends[1] - ends[0]
        masses = heights * (widths * (rows.counts[:, None] / (rows.q * rows.shift)))
        kept = 1 / np.sqrt(1 + (widths**2).reshape(-1, 1) * (frequencies**2 / 12))
        total += masses.reshape(len(powers), -1) @ (1 - kept)
    return 0.99 * total  # A hundredth covers the rounding.
