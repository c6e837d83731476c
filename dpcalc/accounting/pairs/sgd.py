"""One step of DP-SGD, for each way to sample a batch. A `shift` is a sensitivity divided by sigma."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property, lru_cache

import numpy as np

from dpcalc.accounting.pairs.guarantees import stated
from dpcalc.accounting.pairs.mixture import MixturePair
from dpcalc.accounting.pairs.symmetric import Symmetrised
from dpcalc.accounting.pld.losses import UNIT, Array, Losses, Pair


def sampled(q: float, shift: float, records: int = 1) -> MixturePair:
    """N(k shift, 1) with k ~ Binomial(records, q), against N(0, 1)."""
    if q == 1:
        log_weights = np.array([[-math.inf, 0], [0, -math.inf]])
        return MixturePair(shifts=np.array([0.0, records * shift]), log_weights=log_weights, symmetric=True)
    present = [
        math.log(math.comb(records, k)) + k * math.log(q) + (records - k) * math.log1p(-q)
        for k in range(records + 1)
    ]
    return MixturePair(
        shifts=np.arange(records + 1, dtype=np.float64) * shift,
        log_weights=np.array([present, [0.0] + [-math.inf] * records]),
        cancelled=2 * math.log(math.comb(records, records // 2)),
    )


@dataclass(frozen=True, kw_only=True)
class Sampled:
    """`sampled` for one record and a q below 1, kept as its two numbers so that near ones can be joined."""

    q: float
    shift: float

    def sketch(self) -> Losses:
        return self._pair.sketch()

    def enclose(self, edges: Array) -> tuple[Losses, Losses]:
        return self._pair.enclose(edges)

    def reversed(self) -> Pair:
        return self._pair.reversed()

    @cached_property
    def _pair(self) -> MixturePair:
        return sampled(self.q, self.shift)


def mixed(shifts: Sequence[float], weights: Sequence[float]) -> MixturePair:
    """N(shift, 1) with a shift drawn by `weights`, against N(0, 1). Some shift is positive."""
    merged = dict.fromkeys([0.0, *sorted(shifts)], 0.0)
    for shift, weight in zip(shifts, weights, strict=True):
        merged[shift] += weight / math.fsum(weights)
    present = [math.log(weight) if weight else -math.inf for weight in merged.values()]
    log_weights = np.array([present, [0.0] + [-math.inf] * (len(merged) - 1)])
    return MixturePair(shifts=np.array(list(merged)), log_weights=log_weights, cancelled=len(weights))


def replaced(q: float, shift: float) -> MixturePair:
    """With chance q, N(shift, 1) against N(-shift, 1); otherwise N(0, 1) on both sides."""
    rest = math.log1p(-q) if q < 1 else -math.inf
    log_weights = np.array([[rest, math.log(q), -math.inf], [rest, -math.inf, math.log(q)]])
    return MixturePair(shifts=np.array([0.0, shift, -shift]), log_weights=log_weights, symmetric=True)


def either_order(q: float, shift: float) -> Pair:
    """Dominates `sampled` in both orders: the subsampling theorem of Dong, Roth and Su (2022)."""
    # The loss is 0 halfway to the shift. Starting a hair lower can only add losses that are not positive.
    return Symmetrised(positive_part=replace(sampled(q, shift), start=shift / 2 * (1 - 4 * UNIT)))


def occasional(chance: float, shift: float) -> Pair:
    """With this chance N(shift, 1) against N(0, 1), and otherwise nothing. The attacker is told which."""
    return one_of((chance, sampled(1, shift)), (1 - chance, stated(0, 0)))


def one_of(*cases: tuple[float, Pair]) -> Pair:
    """One of these pairs, drawn with its chance and made public."""
    return _Cases(cases=cases)


def truncated(
    untruncated: Pair, displacing: Callable[[float], Pair], loaders: Sequence[tuple[float, int, int]]
) -> Pair:
    """Poisson batches that are cut to a largest size, by the case split of dp-accounting 0.6.

    If the other records leave room, the step is `untruncated`. If they fill the batch, the record can
    only take another's place, and the step is `displacing` at the chance of that. The attacker may know
    which case holds. The pair holds for each of the `loaders`: a rate, a data set's size and a cap.
    """
    rooms, fulls, joins = zip(*(_odds(*loader) for loader in loaders), strict=True)
    room, full, q = min(rooms), min(fulls), max(rate for rate, _, _ in loaders)
    # What is in doubt, by the size or by SciPy's error, goes to a pair that dominates both cases.
    cases: list[tuple[float, Pair]] = [(float(1 - room - full), displacing(q))]
    if room:
        cases.append((float(room), untruncated))
    if full:
        cases.append((float(full), displacing(max(joins))))
    return one_of(*cases)


@lru_cache(maxsize=2**15)  # A client is in several groups, and a schedule has one loader.
def _odds(q: float, size: int, cap: int) -> tuple[Fraction, Fraction, float]:
    """At most the chances that the others leave room and that they fill the batch, and at least the
    chance that the record gets into a full one.
    """
    room, full = _binomial_tails(cap, size - 1, q)
    error = scipy_error(size, q)
    # Only the smaller of the two chances has all its digits.
    smaller = Fraction(min(room, full))
    doubt = smaller * Fraction(error) + Fraction(1e-200)
    rare, common = (smaller - doubt if smaller > 2 * doubt else Fraction(0)), 1 - smaller - doubt
    least_room, least_full = (rare, common) if room < full else (common, rare)
    if not least_full:
        return least_room, least_full, q
    joins = _binomial_tails(cap + 1, size, q)[1] * cap / size / full
    return least_room, least_full, min(joins * (1 + 3 * error), q)


def _binomial_tails(count: int, trials: int, q: float) -> tuple[float, float]:
    """The chances of fewer than `count` successes, and of at least that many."""
    from scipy.special import betainc, betaincc, errstate  # scipy.stats takes four times as long to import.

    if count > trials:
        return 1.0, 0.0
    with errstate(all="ignore"):
        return float(betaincc(count, trials - count + 1, q)), float(betainc(count, trials - count + 1, q))


def scipy_error(trials: int, q: float) -> float:
    """The relative error allowed to SciPy's binomial tails, which grows with the deviation."""
    # For a small count, SciPy raises a rounded 1 - q to the power of the trials, up to 2^31 of them.
    return 1e-9 * max(1, math.sqrt(trials * q) / 1e4) + 4 * UNIT * min(trials, 2**31)


@dataclass(frozen=True, kw_only=True, eq=False)
class _Cases:
    """One of several pairs, drawn with the given weights and made public."""

    cases: tuple[tuple[float, Pair], ...]

    def sketch(self) -> Losses:
        return self._mixed([pair.sketch() for _, pair in self.cases], 1)

    def enclose(self, edges: Array) -> tuple[Losses, Losses]:
        uppers, lowers = zip(*(pair.enclose(edges) for _, pair in self.cases), strict=True)
        return self._mixed(list(uppers), 1 + 8 * UNIT), self._mixed(list(lowers), 1 - 8 * UNIT)

    def reversed(self) -> Pair:
        cases = tuple((weight, pair.reversed()) for weight, pair in self.cases)
        return self if cases == self.cases else _Cases(cases=cases)

    def _mixed(self, parts: list[Losses], margin: float) -> Losses:
        weighted = [
            replace(part, mass=part.mass * (weight * margin), exposed=part.exposed * (weight * margin))
            for (weight, _), part in zip(self.cases, parts, strict=True)
        ]
        return replace(Losses.joined(weighted), exposed=math.fsum(part.exposed for part in weighted))
