"""Predict how long a pass takes, and so choose its engines. A clock would make answers irreproducible."""

import math
from dataclasses import dataclass

from dpcalc.accounting.pld.banded import BAND_RATIO

_MOST_FFT_POINTS = 2e6
_FFT_ERROR = 1.5e-14


@dataclass(frozen=True, kw_only=True, slots=True)
class Workload:
    """A run's size. Lengths are in cells of a grid on which one level would use up all the error."""

    steps: float
    pairs: int
    products: float
    """How many products of two the whole run would take."""
    span: float
    """The length of the widest step."""
    deviation: float
    """The standard deviation of an average step."""
    core: float
    """The same without the step's tails."""
    reach: float
    fft_error: float
    """The most relative error that FFTs may add."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Schedule:
    """The banded engine halves the number of blocks until `fft_steps` are left for the spectral one."""

    fft_steps: float
    fft_radix: int
    levels: float
    """How many times over the grids add their error."""
    seconds: float


def cheapest(work: Workload) -> Schedule:
    depth = math.log2(work.steps)
    # Unlike steps meet on a grid that is not their own, which adds to the error.
    extra = 0.4 if work.pairs > 1 else 0.0
    levels = 1 + 0.6 * depth + extra
    seconds = work.products * _product_seconds(work, levels, depth / 2)
    best = Schedule(fft_steps=1, fft_radix=2, levels=levels, seconds=seconds + work.reach * 2e-6 * work.pairs)

    if not work.fft_error:
        return best
    # Halving first pays only for a step whose rare losses lie far beyond its bulk, or to tame errors.
    needless = work.span < 3000 and work.steps * 1e-12 < work.fft_error
    for halvings in range(1 if needless else int(depth) - 1):
        if _halving_seconds(work, halvings, 1 + 0.7 * halvings + extra) >= best.seconds:
            break
        fewest = max(math.ceil(math.log(work.steps / 2**halvings, 20_000)), 1)
        for rounds in range(fewest, fewest + 3):
            schedule = _with_ffts(work, halvings, rounds, rounds + 0.7 * halvings + extra)
            best = schedule if schedule.seconds < best.seconds else best
    return best


def _halving_seconds(work: Workload, halvings: int, levels: float) -> float:
    if not halvings:
        return 0
    return min(halvings * work.pairs * 1.3, work.products) * _product_seconds(work, levels, halvings / 2)


def _with_ffts(work: Workload, halvings: int, rounds: int, levels: float) -> Schedule:
    left = work.steps / 2**halvings
    radix, finer = left ** (1 / rounds), math.sqrt(levels)
    seconds = _halving_seconds(work, halvings, levels)
    for level in range(rounds):
        jumps = 3 * work.span / math.sqrt(2**halvings * radix**level)
        points = finer * (17 * work.deviation * math.sqrt(radix) + jumps)
        factors = max(min(work.pairs, left / radix**level), 1 + halvings / 2 if level == 0 else 1)
        products = max(min(work.pairs, left / radix ** (level + 1)), 1)
        seconds += (factors + products) * (1.2e-4 + points * 4e-8)
        # Each block errs at every frequency that survives the product, and a narrow peak keeps many.
        frequencies = points / (1 + 2.5 * finer * work.core * math.sqrt(radix))
        if points > _MOST_FFT_POINTS or left / radix**level * frequencies * _FFT_ERROR > work.fft_error:
            seconds = math.inf
    return Schedule(fft_steps=left, fft_radix=math.ceil(radix) + 1, levels=levels, seconds=seconds)


def _product_seconds(work: Workload, levels: float, depth: float) -> float:
    """One banded product of two blocks of 2**depth steps each."""
    cells = math.sqrt(2 * levels) * (work.span / 2 ** (depth / 2) + 17 * work.deviation)
    reach = work.reach * math.sqrt(levels)
    bands = 1.5 + math.log(max(cells / reach, 0.5), BAND_RATIO)
    return bands * (3e-4 + min(cells, reach) ** 2 * 5e-10)
