"""Whether batches are drawn as declared. Each test refutes the truth with a chance of at most ALPHA."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import assert_never

import numpy as np
from scipy import special

from dpcalc.auditing.findings import ALPHA, Declaration, Finding
from dpcalc.auditing.loader import Drawn
from dpcalc.auditing.noise_tests import is_plausible
from dpcalc.runs.samplers import SAMPLERS, BallsInBins, Fixed, Poisson, Sampler, Shuffle, Truncated

_LEAST_BATCHES = 20
_LEAST_REPEATS = 200
_UNKNOWN = "The loader's indices cannot be followed, so records are known only by their content."


@dataclass(frozen=True)
class _Fault:
    words: str
    may_be_equal_records: bool = False


def has_public_sizes(sampler: Sampler) -> bool:
    """Whether a batch's size says nothing of the data, so that a step may divide by it."""
    return isinstance(sampler, Shuffle | Fixed)


def dataset_size(drawn: Drawn, declared: Declaration) -> tuple[int | None, float]:
    """The loader's own, or else the declared one, or else an estimate. Then its relative error."""
    if known := drawn.dataset_size or declared.dataset_size:
        return known, 0
    repeats = int(drawn.joins.sum()) - len(drawn.joins)
    if repeats < _LEAST_REPEATS or drawn.has_record_twice_in_a_batch:
        return None, 0
    # Good and Turing: the records that came once show how many never came.
    unseen = (drawn.joins == 1).sum() / drawn.joins.sum()
    return round(len(drawn.joins) / (1 - unseen)), 6 / math.sqrt(repeats) + min(unseen, 0.1)


def rate(drawn: Drawn, declared: Declaration) -> Finding:
    (records, error), sizes = dataset_size(drawn, declared), drawn.sizes
    if declared.batch_size and not (declared.dataset_size and records):
        expected = most = declared.batch_size
    elif declared.q and records:
        expected = declared.q * records
        most = expected * (1 + error)
    else:
        return Finding(
            "batch-size", None, "The data set's size is unknown. Give the batch size in place of q."
        )
    # A loader with ceil(N/B) batches an epoch, as Opacus's is, samples a little less.
    batches = records / expected if records else len(drawn.epochs[0])
    least = expected * batches / (math.ceil(batches - 1e-9) if records and not error else batches + 1)
    least *= expected / most
    if has_public_sizes(declared.sampler):
        size = float(sizes.max())
        fits = math.floor(least) <= size <= math.ceil(most)
    else:
        size, population = float(sizes.mean()), records or 10**6 * math.ceil(expected)
        if declared.max_batch_size:
            cap = declared.max_batch_size
            least = float(
                special.bdtrc(np.arange(min(cap, population)), population, least / population).sum()
            )
        # Past 2**31 trials, Poisson's law stands in for the binomial, which is the narrower.
        trials = min(len(sizes) * population, 2**31 - 1)
        fits = is_plausible(int(sizes.sum()), trials, *(len(sizes) * each / trials for each in (least, most)))
    of_all = f" of {records:,}" if records else ""
    detail = f"An update holds {size:,.4g} records{of_all}, and the declared rate makes that {expected:,.4g}."
    if fits:
        return Finding("batch-size", True, detail)
    times = size / expected
    if times > 1.5 and abs(times - round(times)) < 0.1 * times:
        cause = (
            "The declared batch may be the physical one. Declare it after accumulation, and over all ranks."
        )
    else:
        cause = "The loader has another batch size or data set. With Opacus, drop_last also raises the rate."
    return Finding("batch-size", False, detail, cause)


def sampling(drawn: Drawn, declared: Declaration) -> tuple[Finding, Sampler | None]:
    """The finding, and a sampler that fits the batches, if one does."""
    name, count = declared.sampler.name, len(drawn.sizes)
    faults = list(_faults(drawn, declared))
    are_distinct = drawn.are_indices or len(drawn.joins) == (drawn.dataset_size or declared.dataset_size)
    if sure := [fault for fault in faults if are_distinct or not fault.may_be_equal_records]:
        # Shuffling claims the least, so it is tried last.
        others = [each for each in SAMPLERS.values() if not each.capped]
        others.sort(key=lambda each: isinstance(each, Shuffle))
        fitting = next(
            (each for each in others if not any(_faults(drawn, replace(declared, sampler=each)))), None
        )
        cause = (
            f"The batches fit {fitting.name} sampling. Declare that, or change the loader's sampler."
            if fitting
            else "The loader has a sampler of another kind, weighs its records, or is seeded in each epoch."
        )
        return Finding("sampling", False, f"This is not {name} sampling. {sure[0].words}", cause), fitting
    lacks_size = not dataset_size(drawn, declared)[0] and not isinstance(declared.sampler, Shuffle)
    if faults:
        doubt = f"{faults[0].words} {_UNKNOWN} Some may be equal."
    elif isinstance(declared.sampler, Shuffle) and len(drawn.epochs) == 1:
        doubt = None
    elif count < _LEAST_BATCHES:
        doubt = f"The loader gave only {count} batches."
    elif not drawn.are_indices and (drawn.joins.max() == 1 or lacks_size):
        doubt = f"{_UNKNOWN} Too few came twice to follow them."
    else:
        doubt = None
    if doubt:
        return Finding("sampling", None, doubt), declared.sampler
    return Finding("sampling", True, f"{count:,} batches fit {name} sampling."), declared.sampler


def _faults(drawn: Drawn, declared: Declaration) -> Iterator[_Fault]:
    sampler, (records, error) = declared.sampler, dataset_size(drawn, declared)
    match sampler:
        case Poisson() | Truncated():
            cap = declared.max_batch_size if sampler.capped else None
            if cap and drawn.sizes.max() > cap:
                yield _Fault(f"A batch has {drawn.sizes.max():,} records, above the cap of {cap:,}.")
            yield from _binomial_sizes(drawn, records, cap, declared.batch_size)
            yield from _independent_batches(drawn, records, error)
        case Fixed():
            if np.ptp(drawn.sizes):
                yield _Fault(f"Batches have from {drawn.sizes.min():,} to {drawn.sizes.max():,} records.")
            yield from _independent_batches(drawn, records, error)
        case Shuffle():
            yield from _once_an_epoch(drawn)
        case BallsInBins():
            yield from _once_an_epoch(drawn)
            yield from _binomial_sizes(drawn, records)
            yield from _fresh_epochs(drawn, records, error) if records else ()
        case _:
            assert_never(sampler)


def _binomial_sizes(
    drawn: Drawn, records: int | None, cap: int | None = None, before_cap: float | None = None
) -> Iterator[_Fault]:
    """As many batches must be clearly small, and clearly large, as the binomial law says."""
    sizes = drawn.sizes
    uncut = before_cap if cap and before_cap and (sizes == cap).mean() > 0.01 else sizes.mean()
    population = records or round(100 * sizes.mean() + 100)
    # A cap pulls the mean down, so the rate may then be anything up to the declared one.
    rates = [min(mean / population, 1) for mean in (sizes.mean(), uncut)]
    spread = 0.8 * math.sqrt(sizes.mean() * (1 - rates[0]))
    small, large = max(math.ceil(sizes.mean() - spread) - 1, 0), math.floor(sizes.mean() + spread) + 1
    tails = {f"at most {small:,}": (sizes <= small, special.bdtr(small, population, rates))}
    if large <= (cap or population):
        tails[f"at least {large:,}"] = (sizes >= large, special.bdtrc(large - 1, population, rates))
    for words, (hits, chances) in tails.items():
        # The rate is itself measured, and in a data set of unknown size, sizes may vary less.
        least, most = chances.min() * (0.8 if records else 0.4) - 0.01, chances.max() * 1.2 + 0.01
        if not is_plausible(int(hits.sum()), len(sizes), least, most):
            yield _Fault(
                f"{hits.mean():.0%} of the batches have {words} records, where {chances[0]:.0%} should."
            )


def _independent_batches(drawn: Drawn, records: int | None, error: float) -> Iterator[_Fault]:
    if drawn.has_record_twice_in_a_batch:
        yield _Fault("A batch holds a record twice.", may_be_equal_records=True)
    if not records or (not drawn.are_indices and drawn.joins.max() == 1 and len(drawn.epochs) > 1):
        return
    again, expected = 0, 0.0
    for epoch in drawn.epochs:
        seen: set[int] = set()
        for batch in epoch:
            again += len(seen.intersection(batch.tolist()))
            expected += len(batch) * min(len(seen) / records, 1)
            seen.update(batch.tolist())
    if _is_far(again, expected, error):
        words = f"Records came again within an epoch {again:,} times, where {expected:,.0f} are expected."
        yield _Fault(words, may_be_equal_records=again > expected)
    yield from _fresh_epochs(drawn, records, error)
    batches, most = len(drawn.sizes), int(drawn.joins.max())
    if (
        special.bdtrc(most - 1, batches, min((1.05 + error) * drawn.sizes.mean() / records, 1))
        < ALPHA / records
    ):
        words = f"One record is in {most:,} of {batches:,} batches, which is far more than its share."
        yield _Fault(words, may_be_equal_records=True)


def _fresh_epochs(drawn: Drawn, records: int, error: float) -> Iterator[_Fault]:
    pairs = [pair for epochs in pairwise(drawn.epochs) for pair in zip(*epochs, strict=False)]
    shared = sum(len(np.intersect1d(*pair)) for pair in pairs)
    expected = sum(len(first) * len(second) for first, second in pairs) / records
    if shared > expected and _is_far(shared, expected, error):
        words = (
            f"Epochs repeat their batches: {shared:,} records kept their place, where {expected:,.0f} should."
        )
        are_copies = all(np.array_equal(*pair) for pair in pairs)
        yield _Fault(words, may_be_equal_records=not are_copies)


def _once_an_epoch(drawn: Drawn) -> Iterator[_Fault]:
    epochs = [np.sort(np.concatenate(epoch)) for epoch in drawn.epochs if epoch]
    # Equal records come equally often in each epoch. Draws with replacement do not.
    are_alike = len(epochs) > 1 and all(np.array_equal(epochs[0], each) for each in epochs)
    if not drawn.are_indices and are_alike and len(epochs[0]) < 1.5 * len(np.unique(epochs[0])):
        return
    if any((each[1:] == each[:-1]).any() for each in epochs):
        yield _Fault("A record is in one epoch twice.", may_be_equal_records=True)


def _is_far(count: int, expected: float, error: float) -> bool:
    """Chernoff's bound, which holds for sums of draws without replacement."""
    nearest = np.clip(count, expected / (1 + error), expected * (1 + error))
    return bool(special.kl_div(count, nearest) > math.log(2 / ALPHA))
