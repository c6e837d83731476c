"""The careful engine: two factors at a time, by direct convolution.

Sums of positive terms have small relative errors, so rare events are as exact as common ones. To keep
the arrays short, only the bulk is on the finest grid, and each band further out is on a coarser one.
"""

import math

import numpy as np

from dpcalc.accounting.pld.losses import UNIT, Losses
from dpcalc.accounting.pld.sides import Lattice, Side, times

BAND_RATIO = 4


def multiply(a: Losses, b: Losses, side: Side, *, width: float, reach: int) -> Losses:
    """The finite losses of the composition. Each band ends `reach` of its cells from the median."""
    centres = a.median(), b.median()
    extent = max(
        max(centre - x.loss[0], x.loss[-1] - centre) for x, centre in zip((a, b), centres, strict=True)
    )
    count = 1 + math.ceil(math.log(max(extent / (reach * width), 1), BAND_RATIO))
    widths = [width * BAND_RATIO**band for band in range(count)]
    bands_of_a = _bands(a, centres[0], side, widths, reach)
    bands_of_b = bands_of_a if a is b else _bands(b, centres[1], side, widths, reach)
    pieces = []
    for grid, (inner_a, outer_a), (inner_b, outer_b) in zip(widths, bands_of_a, bands_of_b, strict=True):
        # Each pair of outcomes is counted once, in the band of the one that lies further out.
        pairs = [(outer_a, outer_b, 1), (outer_a, inner_b, 2 if a is b else 1)]
        if a is not b:
            pairs.append((inner_a, outer_b, 1))
        pieces += [_convolve(x, y, copies, side, grid) for x, y, copies in pairs if x and y]
    return Losses.joined(pieces)


def _bands(
    losses: Losses, centre: float, side: Side, widths: list[float], reach: int
) -> list[tuple[Lattice | None, Lattice | None]]:
    """For each band, the losses nearer to the centre and the losses in the band, both on its grid."""
    radii = np.array([0, *widths[:-1], math.inf]) * reach
    starts, stops = losses.loss.searchsorted(centre - radii), losses.loss.searchsorted(centre + radii)
    bands = []
    for band, width in enumerate(widths):
        index = np.concatenate(
            (np.arange(starts[band + 1], starts[band]), np.arange(stops[band], stops[band + 1]))
        )
        inner, outer = losses.part(slice(starts[band], stops[band])), losses.part(index)
        bands.append(
            (
                side.narrow_lattice(inner, width) if len(inner.loss) else None,
                side.lattice(outer, width) if len(outer.loss) else None,
            )
        )
    return bands


def _convolve(a: Lattice, b: Lattice, copies: int, side: Side, width: float) -> Losses:
    rows = tuple(copies * row for row in times(a.rows, b.rows, np.convolve))
    points = (np.arange(len(rows[0])) + (a.start + b.start)) * width
    return side.losses(points, rows, (min(len(a.rows[0]), len(b.rows[0])) + 8) * UNIT)
