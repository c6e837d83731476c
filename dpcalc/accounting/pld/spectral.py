"""The fast engine: hundreds of steps in one FFT.

An FFT's error is absolute, so the masses are first tilted by exp(tilt * loss). That makes the tail
that decides delta the bulk. Every error is bounded: from above it becomes stray mass, and from below
it is taken off each outcome.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dpcalc.accounting.pld.losses import UNIT, Array, Losses
from dpcalc.accounting.pld.sides import Rows, Side, merge, times

_NEGLIGIBLE = 1e-35
_MOST_POINTS = 2**23

# Once it has freed a block this large, glibc keeps smaller ones and stops faulting their pages in anew.
np.empty(2**21)


class UnfitError(Exception):
    """The product does not fit an FFT: it is too wide, or has no mass left to tilt."""


@dataclass(frozen=True, kw_only=True, slots=True)
class _Tilted:
    """A lattice with mass[i] = rows[0][i] * total * exp(tilt * width * (anchor - start - i))."""

    count: int
    start: int
    anchor: int
    log_total: float
    rows: Array
    log_stray: float
    """Relative to the tilted mass, which is 1."""
    shift: float = 0.0
    """From below: the loss that was moved out of the lifts, so that they add up to zero."""
    lift_size: float = 0.0
    """From below: at least the sum of the lifts' absolute values."""


def multiply(
    factors: Sequence[tuple[Losses, int]], side: Side, *, width: float, tilt: float, overflow: float
) -> Losses:
    """The finite losses of the composition. At most `overflow` of the tilted mass wraps around.

    `tilt` has a short mantissa, so that its products with grid points are exact.
    """
    parts = [_tilted(losses, count, side, width, tilt) for losses, count in factors]
    steps = sum(part.count for part in parts)
    first, size = _window(parts, overflow)
    rows, mass_error, lift_error = _cyclic_product(parts, size)
    mass_error += overflow
    origin = first % size
    rows = np.concatenate((rows[:, origin:], rows[:, :origin]), axis=1)

    clear = rows[0] > 2 * mass_error
    kept = slice(int(clear.argmax()), size - int(clear[::-1].argmax()))
    weights, offsets = rows[0, kept], np.arange(kept.stop - kept.start, dtype=np.float64)
    start = sum(part.count * part.start for part in parts) + first + kept.start
    points = (offsets + start) * width
    anchor = sum(part.count * part.anchor for part in parts)
    logs = [part.count * part.log_total for part in parts] + [tilt * width * (anchor - start)]
    error = UNIT * (8 * steps + 8 * sum(map(abs, logs)) + 16)
    log_scale = math.fsum(logs)
    untilt = np.exp(offsets * (-tilt * width)) * (math.exp(log_scale) * (1 + side.sign * error))

    if side.sign < 0:
        lift = rows[1, kept] - (lift_error + overflow * min(1.0, steps * width))
        share = lift / (weights + np.copysign(mass_error, lift))
        shift = math.fsum(part.count * part.shift for part in parts) * (1 - 8 * UNIT)
        return merge(points + shift, (weights - mass_error) * untilt, share - 4 * UNIT * np.abs(share))

    dropped = float(np.abs(np.concatenate((rows[0, : kept.start], rows[0, kept.stop :]))).sum())
    stray = size * (mass_error - overflow) + overflow + dropped
    growth = sum(part.count * float(np.logaddexp(0, part.log_stray)) for part in parts)
    log_stray = log_scale + tilt * width * start + growth + math.log(stray - math.expm1(-growth))
    # The stray mass is a bound with room to spare, so a hundredth covers the rounding of its own sum.
    margin = 0.01 + error + 8 * UNIT * abs(tilt * width * start)
    return Losses(loss=points, mass=np.maximum(weights, 0) * untilt, log_stray=log_stray + margin, tilt=tilt)


def _tilted(losses: Losses, count: int, side: Side, width: float, tilt: float) -> _Tilted:
    if losses.loss[-1] - losses.loss[0] > width * _MOST_POINTS:
        raise UnfitError
    lattice = side.lattice(losses, width)
    rows = np.array(lattice.rows)
    exponents = np.arange(rows.shape[1]) * (tilt * width)
    peak = int((np.log(rows[0]) + exponents).argmax())
    rows *= np.exp(np.minimum(exponents - exponents[peak], 700))
    total = float(rows[0].sum())
    if not total > 0:
        raise UnfitError
    rows /= total
    # Under a steep tilt most of the lattice is empty.
    skipped = int((rows[0] > _NEGLIGIBLE).argmax())
    anchor, log_total = int(lattice.start) + peak, math.log(total)
    log_stray = losses.log_stray - log_total - tilt * width * anchor
    part = _Tilted(
        count=count,
        start=int(lattice.start) + skipped,
        anchor=anchor,
        log_total=log_total,
        rows=rows[:, skipped:],
        log_stray=float(np.logaddexp(log_stray, math.log(rows.shape[1] * _NEGLIGIBLE))),
    )
    if side.sign > 0:
        return part
    # With equal totals under P and Q, neither is lost under the other's rounding errors.
    lift = float(rows[1].sum())
    moved = min(lift, 0.999)
    rows[1] = (rows[1] - moved * rows[0]) / (1 - moved)
    return replace(part, shift=-math.log1p(-moved), lift_size=2 * lift / (1 - moved))


def _window(parts: list[_Tilted], overflow: float) -> tuple[int, int]:
    """The first index and the length of a range that holds all but `overflow`, by Chernoff bounds."""
    centre = variance = 0.0
    centred = []
    for part in parts:
        index = (part.rows[0] > 0).nonzero()[0]
        weights = part.rows[0].take(index)
        mean = float(weights.dot(index))
        offsets = index - mean
        centre += part.count * mean
        variance += part.count * float(weights.dot(offsets * offsets))
        centred.append((weights, offsets))

    longest = max(part.rows.shape[1] for part in parts)
    log_odds = math.log(4 / overflow)  # Two tails, and a factor of two for rounding.
    # The best slope is a normal's for a light tail, and a few over the length for a long one.
    steepest = min(math.sqrt(2 * log_odds / (variance + 1e-3)), 60 / longest)
    rungs = max(math.ceil(math.log(steepest * longest / 4, 1.5)) + 1, 3)
    slopes = steepest / 1.5 ** np.arange(rungs)
    signed = np.concatenate((-slopes, slopes))[:, None]
    cumulant = sum(
        part.count * np.log(np.exp(signed * offsets).dot(weights))
        for part, (weights, offsets) in zip(parts, centred, strict=True)
    )
    down, up = map(min, (np.reshape(cumulant + log_odds, (2, -1)) / slopes).tolist())
    first = max(math.floor(centre - down), 0)
    last = min(math.ceil(centre + up), sum(part.count * (part.rows.shape[1] - 1) for part in parts))
    needed = max(last - first + 1, longest, 8)
    if needed > _MOST_POINTS:
        raise UnfitError
    eighth = 1 << ((needed - 1).bit_length() - 3)
    return first, next(eighth * n for n in (5, 6, 8) if eighth * n >= needed)


def _cyclic_product(parts: list[_Tilted], size: int) -> tuple[Array, float, float]:
    """The product modulo `size`, and the largest error of any one mass and of any one lift."""
    # Each output of an FFT reaches each input through log2(size) butterflies. The rest covers the powers.
    fft_error = UNIT * (8 * math.log2(size) + 16)
    product: Rows | None = None
    bands = size // 2 + 1
    # At each frequency: a bound on the product, and the sums that bound its derivatives.
    bound, per_mass, per_lift, lifted = np.ones(bands), np.zeros(bands), np.zeros(bands), np.zeros(bands)
    for part in parts:
        padded = np.zeros((len(part.rows), size))
        padded[:, : part.rows.shape[1]] = part.rows
        spectra = np.fft.rfft(padded)[:, :bands]
        error = fft_error * (1 + part.lift_size)
        modulus = np.abs(spectra[0])
        if len(spectra) > 1:
            modulus = np.maximum(modulus, np.abs(spectra[0] - spectra[1]))
        # Past these frequencies this factor alone makes the product negligible.
        bands -= int((modulus >= _NEGLIGIBLE ** (1 / part.count) - error)[::-1].argmax())
        spectra, modulus = spectra[:, :bands], modulus[:bands] + error
        bound = bound[:bands] * modulus**part.count
        weight = part.count / modulus
        per_mass = per_mass[:bands] + error * weight
        if len(spectra) > 1:
            per_lift = per_lift[:bands] + fft_error * part.lift_size * weight
            lifted = lifted[:bands] + (np.abs(spectra[1]) + fft_error * part.lift_size) * weight
        power = _power(tuple(spectra), part.count)
        product = power if product is None else times(tuple(r[:bands] for r in product), power, np.multiply)

    # Doubled for the negative frequencies; the inverse FFT adds an error of its own.
    scale = 2.01 / size
    mass_error = scale * float(bound @ (per_mass + fft_error)) + 4 * _NEGLIGIBLE
    lift_error = scale * float(bound @ (per_lift[:bands] + lifted[:bands] * (per_mass + fft_error)))
    lift_error += 4 * _NEGLIGIBLE
    return np.fft.irfft(np.array(product), size), mass_error, lift_error


def _power(rows: Rows, count: int) -> Rows:
    result = rows
    for bit in bin(count)[3:]:
        result = times(result, result, np.multiply)
        if bit == "1":
            result = times(result, rows, np.multiply)
    return result
