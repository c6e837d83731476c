"""The stages that a training loop has recorded, kept inside the limit on stages however long it runs."""

import math
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from fractions import Fraction

from dpcalc.runs import limits
from dpcalc.runs.composition import require_stage_count
from dpcalc.runs.stage_options import DescribedStage
from dpcalc.runs.stages import DpSgd

_BITS = (53, *range(16, 3, -1))
"""The significant bits to try, of which 53 change nothing."""
_RATE_BITS = 10
"""A constant q, the common case, is left as it is for as long as rounding sigma alone may do."""


def unit_of(described: DescribedStage) -> tuple[DescribedStage, int]:
    """A stage as so many times its smallest part: one step or, where steps are not alike, one repeat."""
    training = described.training
    once = replace(described, stage=replace(described.stage, repeat=1))
    if training is None or training.sampling == "shuffle":
        return once, described.stage.repeat
    return once.with_training(replace(training, length=1, in_epochs=False)), described.total_steps


def times(unit: DescribedStage, count: int) -> DescribedStage:
    """The inverse of `unit_of`."""
    if count == 1:
        return unit
    if unit.training is None or unit.training.sampling == "shuffle":
        return replace(unit, stage=replace(unit.stage, repeat=count))
    return unit.with_training(replace(unit.training, length=count))


def condensed(entries: Iterable[tuple[DescribedStage, int]], most: int) -> tuple[DescribedStage, ...]:
    """Units and their counts as at most `most` stages that cost at least as much, or an InputError.

    Past that many, equal units are joined wherever they stand. If that is not enough, sigma is rounded down,
    and at last a Poisson rate up. Each grid holds the coarser ones, so that saving and restoring again and
    again adds no more error.
    """
    entries = list(entries)
    for bits in _BITS if len(entries) > most else ():
        alike: dict[Hashable, list[tuple[DescribedStage, int]]] = {}
        for entry in entries:
            alike.setdefault(_likeness(entry[0], bits), []).append(entry)
            if len(alike) > most:
                break
        else:
            entries = [(_rounded(group[0][0], bits), sum(n for _, n in group)) for group in alike.values()]
            break
    if len(entries) > most:
        require_stage_count(limits.MOST_STAGES + 1)
    return tuple(times(unit, count) for unit, count in entries)


def _likeness(unit: DescribedStage, bits: int) -> Hashable:
    """What is equal for units that are equal once rounded. It is far quicker to make than they are."""
    stage = unit.stage
    if not isinstance(stage, DpSgd):
        return unit
    sizes = stage.steps, stage.passes, stage.dataset_size, stage.max_batch_size
    return unit.name, stage.sampling, sizes, level_of(stage, bits)


def _rounded(unit: DescribedStage, bits: int) -> DescribedStage:
    if unit.training is None or not isinstance(unit.stage, DpSgd):
        return unit
    sigma, q = level_of(unit.stage, bits)
    rate = unit.training.rate if q == unit.stage.q else Fraction(q)
    return unit.with_training(replace(unit.training, sigma=sigma, rate=rate))


def level_of(stage: DpSgd, bits: int) -> tuple[float, float]:
    """A sigma and a q of so many significant `bits`, at which the stage costs at least as much."""
    sigma = stage.sigma and max(_to_bits(stage.sigma, bits, math.floor), limits.SIGMA.least)
    rounds_rate = bits <= _RATE_BITS and stage.sampling == "poisson"
    return sigma, _to_bits(stage.q, bits, math.ceil) if rounds_rate else stage.q


def _to_bits(value: float, bits: int, direction: Callable[[float], int]) -> float:
    mantissa, exponent = math.frexp(value)
    return math.ldexp(direction(math.ldexp(mantissa, bits)), exponent - bits)
