"""How much of a step's transform is proven to cancel at every frequency past a given one."""

import math

import numpy as np

from dpcalc.accounting.contour.steps import SampledRun
from dpcalc.accounting.pld.losses import Array

_RADII = np.arange(0, 6, 0.3)
_OFFSETS = np.array([-_RADII, _RADII])[:, None, None]
"""The arrays below have this shape: an interval's two ends, the powers, the rows, and the radii."""
_MARGIN = 0.99
"""For the rounding. Where next to nothing cancels, the integrals' own errors cover that."""


def cancelled(run: SampledRun, powers: Array, low: float, high: float, frequencies: Array) -> Array:
    """For each power and frequency: a lower bound on the mass that cancels, summed over the steps.

    Weighted by exp(power * loss), the loss has a density that lies over a pile of ever narrower slabs.
    A slab of width w keeps at most 1 / sqrt(1 + (frequency * w)^2 / 12) of its mass.
    """
    total = np.zeros((len(powers), 1, len(frequencies)))
    exponents = powers[:, None, None] + 1
    for rows in run.in_parts(len(_RADII) * len(frequencies)):
        q_shift = rows.q * rows.shift
        centre = exponents * q_shift - rows.shift  # About the density's peak, though any point will do.
        z = np.minimum(np.maximum(centre + _OFFSETS, low), high)
        loss = rows.loss(z)
        at_centre = loss[0, ..., :1]
        tangent = at_centre + rows.slope(at_centre) * (z - z[0, ..., :1])
        # The loss is convex, so this is concave in z for either sign of the exponent, and least at an end.
        logs = np.minimum(exponents * loss, exponents * tangent) - 0.5 * (z + rows.shift) ** 2
        heights = np.exp(np.minimum(logs[0], logs[1]) + rows.shift**2)
        heights[..., :-1] -= heights[..., 1:].copy()
        widths = loss[1] - loss[0]
        masses = heights * widths * (rows.counts[:, None] / q_shift)
        kept = 1 / np.sqrt(1 + (widths**2).reshape(len(powers), -1, 1) * (frequencies**2 / 12))
        total += masses.reshape(len(powers), 1, -1) @ (1 - kept)
    return total[:, 0] * (_MARGIN / math.sqrt(math.tau))
