"""Tests on a sample of noise. Each refutes fresh Gaussian noise with a chance of at most ALPHA."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
from scipy import special

from dpcalc.auditing.findings import ALPHA, Finding, named
from dpcalc.auditing.noise import LEADING, STEPS, Array, NoiseSample

_MOST_VALUES = 50_000
_LEAST_VALUES = 500
_ROUNDING = 0.01
"""How far rounding may move the noise's distribution function."""
_TAIL = 2.5
_SLIGHT = 0.1
"""A correlation below this is put down to rounding."""
_SEED_ONCE = "A seed is set inside the step, or noise is drawn once and kept. Seed once, before training."
_OWN_DRAWS = "Draw a value for each weight, once a step, from a generator that is seeded once."


def deviation_bounds(deviation: Array, count: Array, chance: float) -> tuple[Array, Array]:
    """The true deviation is below the first, or above the second, each with at most this chance."""
    least, most = (deviation * np.sqrt(count / special.chdtri(count, each)) for each in (chance, 1 - chance))
    return least, most


def scales(noise: NoiseSample, relative: Array | None) -> tuple[Array, Array]:
    """Each tensor's deviation, and an upper bound on it. Tensors are pooled unless the sample forbids it."""
    noisy = noise.counts > 0
    deviations, counts = noise.deviations[noisy], noise.counts[noisy]
    is_known = relative is not None and relative[noisy].all()
    shape = relative[noisy] if relative is not None and is_known else np.ones(len(counts))
    pooled = shape * np.sqrt(np.average((deviations / shape) ** 2, weights=counts))
    least, most = deviation_bounds(deviations, counts, (ALPHA if is_known else 5e-3) / len(counts))
    if ((least <= 1.01 * pooled) & (pooled <= 1.01 * most)).all():
        deviations, most = pooled, deviation_bounds(pooled, np.asarray(counts.sum()), ALPHA)[1]
    else:
        most = deviation_bounds(deviations, counts, ALPHA / len(counts))[1]
    result = np.zeros((2, len(noisy)))
    result[:, noisy] = deviations, most
    return result[0], result[1]


def gaussian(noise: NoiseSample, deviations: Array) -> Finding:
    """Kolmogorov and Smirnov's distance, and the count of values in the tails."""
    parts = [(each / scale).T.ravel() for each, scale in zip(noise.of_tensors(), deviations, strict=True)]
    values = np.concatenate(parts)
    values = np.sort(values[:: -(-len(values) // _MOST_VALUES)])
    if (count := len(values)) < _LEAST_VALUES:
        return Finding("gaussian", None, f"The job's seeds gave only {count} values of the noise.")
    distance = np.abs(special.ndtr(values) - (np.arange(count) + 0.5) / count).max()
    far, expected = int((np.abs(values) > _TAIL).sum()), 2 * special.ndtr(-_TAIL)
    if distance > _ROUNDING + np.sqrt(np.log(2 / ALPHA) / (2 * count)) or not is_plausible(
        far, count, 0.85 * expected, 1.15 * expected
    ):
        return Finding(
            "gaussian",
            False,
            f"The noise is not Gaussian. Of {count:,} values, {far / count:.2%} lie beyond {_TAIL} "
            f"deviations, where {expected:.2%} should, and its distribution is off by {distance:.3f}.",
            "It is drawn from another distribution, as by rand in place of randn, or it is clamped.",
        )
    return Finding("gaussian", True, f"{count:,} values of the noise fit a Gaussian.")


def is_plausible(hits: int, trials: int, least: float, most: float) -> bool:
    """An exact binomial test, for a chance that lies between `least` and `most`."""
    too_few = special.bdtr(hits, trials, min(max(least, 0), 1))
    too_many = special.bdtrc(hits - 1, trials, min(most, 1)) if hits else 1
    return bool(min(too_few, too_many) > ALPHA / 2)


def fresh_across_steps(noise: NoiseSample) -> Finding:
    check = "fresh-steps"
    states = [set(each.states) for each in noise.seen]
    if any(first & second for first, second in combinations(states, 2)):
        return Finding(check, False, "Two steps drew their noise from a generator in one state.", _SEED_ONCE)
    if not noise.is_noisy.any():
        cause = f"There is no noise, or it is the same each time. {_SEED_ONCE}"
        return Finding(check, False, "Each step on one batch made the same update.", cause)
    if noise.steps < 2:
        return Finding(check, None, "Steps could not be compared, as they may carry momentum.")
    values = np.concatenate([each / (each.std() or 1) for each in noise.of_tensors() if each.size], axis=1)
    rows = np.arange(1, len(values) + 1)
    lags = range(1, min(noise.steps, STEPS))
    for lag in lags:
        # Pairs within one job, which share no row.
        first = rows[(rows % noise.steps // lag % 2 == 0) & (rows % noise.steps + lag < noise.steps)] - 1
        if correlation := _correlation(values[first], values[first + lag], len(lags)):
            detail = f"The noise of steps {lag} apart has a correlation of {correlation:.2f}."
            return Finding(check, False, detail, _SEED_ONCE)
    return Finding(check, True, f"The noise of {len(noise.rows):,} steps is uncorrelated.")


def fresh_across_weights(noise: NoiseSample, names: list[str], shapes: list[tuple[int, ...]]) -> Finding:
    check = "fresh-weights"
    if any(len(set(each.states)) < len(each.states) for each in noise.seen):
        return Finding(
            check,
            False,
            "Two draws of noise in one step came from a generator in one state.",
            f"Tensors, or parts of a batch, share a seed. {_OWN_DRAWS}",
        )
    pairs = list(_pairs(noise, names, shapes))
    for involved, first, second in pairs:
        if correlation := _correlation(first, second, len(pairs)):
            detail = f"Weights of {named(involved)} share their noise: the correlation is {correlation:.2f}."
            return Finding(check, False, detail, f"A seed is reused, or a draw is broadcast. {_OWN_DRAWS}")
    return Finding(check, True, "The noise is uncorrelated between tensors, and within them.")


def _pairs(
    noise: NoiseSample, names: list[str], shapes: list[tuple[int, ...]]
) -> Iterator[tuple[list[str], Array, Array]]:
    """The values that a shared seed or a broadcast would make equal."""
    tensors = [noise.values[:, columns][:, :LEADING] for columns in noise.columns]
    latest: dict[tuple[int, ...], int] = {}
    for place, (values, shape) in enumerate(zip(tensors, shapes, strict=True)):
        for other in {*range(max(place - 8, 0), place), latest.get(shape, place)} - {place}:
            width = min(values.shape[1], tensors[other].shape[1])
            yield [names[other], names[place]], tensors[other][:, :width], values[:, :width]
        latest[shape] = place
        for lag in {1, *(int(np.prod(shape[axis:])) for axis in range(1, len(shape)))}:
            columns = np.arange(max(values.shape[1] - lag, 0))
            columns = columns[columns // lag % 2 == 0]
            yield [names[place]], values[:, columns], values[:, columns + lag]


def _correlation(first: Array, second: Array, tests: int) -> float:
    """The correlation if it is significant among so many tests, or else 0. Its square is beta distributed."""
    energy = np.sqrt((first**2).sum() * (second**2).sum())
    if first.size < 3 or not energy:
        return 0.0
    correlation = float(np.clip((first * second).sum() / energy, -1, 1))
    chance = special.betainc((first.size - 1) / 2, 0.5, 1 - correlation**2)
    return correlation if chance < ALPHA / tests and abs(correlation) > _SLIGHT else 0.0


def ratio_of(noise: NoiseSample, usual: NoiseSample, weight: float) -> tuple[float, bool]:
    """The one's deviation over the other's times `weight`, and whether an F test tells that from 1."""
    shared = (usual.counts > 0) & (noise.counts > 0)
    if not shared.any():
        return 0.0, True
    # An F test needs values of one scale.
    scale = usual.deviations[np.argmax(usual.counts * shared)]
    shared &= np.abs(np.log(np.where(shared, usual.deviations, scale) / scale)) < 0.5
    variances = [
        np.average(each.deviations[shared] ** 2, weights=each.counts[shared]) for each in (noise, usual)
    ]
    ratio = variances[0] / variances[1] / weight**2
    counts = noise.counts[shared].sum(), usual.counts[shared].sum()
    chance = min(special.fdtr(*counts, ratio * 1.04), special.fdtrc(*counts, ratio / 1.04))
    return float(np.sqrt(ratio)), bool(chance < ALPHA / 2)
