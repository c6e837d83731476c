"""Masses of unit normal distributions on the cells that rising points z cut, each with an error bound.

There is one cell under z[0], one between each two neighbours, and one over z[-1].
"""

import math

import numpy as np

from dpcalc.accounting.pld.losses import UNIT, Array


def cells(z: Array, shifts: Array) -> tuple[Array, Array]:
    """For each shift, the masses of N(shift, 1)."""
    offsets = np.concatenate(([-math.inf], z, [math.inf])) - shifts[:, None]
    distance = np.minimum(np.abs(offsets), 40)
    near = distance < 40
    scaled = (distance[near] * math.sqrt(0.5)).tolist()
    tails = np.zeros(offsets.shape)
    tails[near] = np.fromiter(map(math.erfc, scaled), np.float64, len(scaled))
    # The distribution function is a step less a signed tail; kept apart, the far tails do not cancel.
    before, signed = np.signbit(offsets), np.copysign(tails, offsets)
    masses = 0.5 * (signed[:, :-1] - signed[:, 1:]) + (before[:, :-1] ^ before[:, 1:])
    # erfc is allowed 10 units; the rest is the rounding of its argument.
    errors = tails * (5 * UNIT + (distance + 1) * (2 * UNIT * (distance + np.abs(shifts)[:, None])))
    return np.maximum(masses, 0), errors[:, 1:] + errors[:, :-1]


def gaps(z: Array, shifts: Array, masses: Array, errors: Array) -> tuple[Array, Array]:
    """For each shift, the masses of N(shift, 1) less those of N(0, 1).

    `masses` and `errors` are the `cells` of N(0, 1) and then of each shift.
    """
    if abs(shifts[-1]) > 1e-3:
        return masses[1:] - masses[0], errors[1:] + errors[0]
    # That difference would cancel. What crosses each z is the integral of the density over a short
    # range, which is a series around its middle.
    shift = shifts[:, None]
    middle = z - shift / 2
    square = middle * middle
    crossing, error = np.zeros((2, len(shifts), len(z) + 2))
    crossing[:, 1:-1] = (
        np.exp(-square / 2) * (shift / math.sqrt(2 * math.pi)) * (1 + (square - 1) * shift**2 / 24)
    )
    error[:, 1:-1] = np.abs(crossing[:, 1:-1]) * (
        UNIT * (20 + 3 * square) + (shift**2 * (square + 3)) ** 2 / 1000
    )
    return crossing[:, :-1] - crossing[:, 1:], error[:, :-1] + error[:, 1:]
