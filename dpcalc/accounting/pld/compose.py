"""One pass: discretise each step, then compose in levels, on a coarser grid at each."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dpcalc.accounting.pld import banded, spectral
from dpcalc.accounting.pld.blueprint import Blueprint
from dpcalc.accounting.pld.losses import UNIT, Array, Enclosure, Losses, Pair, Steps, from_above
from dpcalc.accounting.pld.sides import ABOVE, BELOW, Side


@dataclass(frozen=True, kw_only=True, slots=True)
class _Block:
    """Some steps, composed, that occur `count` times in the run."""

    losses: Enclosure
    count: int
    share: float
    """The part of a level's error that one occurrence may cause."""


def compose(steps: Steps, blueprint: Blueprint) -> Enclosure:
    """Bounds on the loss distribution of all `steps`."""
    total = sum(count for _, count in steps)
    schedule = blueprint.schedule
    fft = total <= schedule.fft_steps
    # Lazily, so that thousands of unlike steps are never in memory at once.
    blocks: Iterable[_Block] = (
        _Block(
            losses=_discretise(pair, blueprint.width(share, fft=fft), span, blueprint),
            count=count,
            share=share,
        )
        for (pair, count), share, span in zip(steps, blueprint.shares, blueprint.spans, strict=True)
    )
    while total > (1.5 * schedule.fft_radix if fft else 2):
        blocks = list(_level(blocks, schedule.fft_radix if fft else 2, blueprint, fft))
        total = sum(block.count for block in blocks)
        fft = total <= 1.4 * schedule.fft_steps and schedule.fft_steps > 1
    return _multiply(list(blocks), 1, blueprint, fft).losses


def product_of(one: Enclosure, other: Enclosure, share: float, blueprint: Blueprint) -> Enclosure:
    """Two parts of a run together, on the grid for that `share` of a level's error."""
    blocks = [_Block(losses=losses, count=1, share=share) for losses in (one, other)]
    return _multiply(blocks, 1, blueprint, fft=blueprint.schedule.fft_steps > 1).losses


def _discretise(
    pair: Pair, width: float, span: tuple[float, float, float], blueprint: Blueprint
) -> Enclosure:
    """Enclose one step on its grid, skipping ever more grid points away from its centre."""
    low, centre, high = (loss / width for loss in span)
    first, middle, last = math.floor(low) - 1, round(centre), math.ceil(high) + 1
    below, above = _outward(middle - first, blueprint.reach), _outward(last - middle, blueprint.reach)
    edges = (np.concatenate((-below[:0:-1], above)) + middle) * width
    upper, lower = pair.enclose(edges) if blueprint.attack else (from_above(pair, edges), None)
    limits = first * width, (last + 0.5) * width
    return Enclosure(
        upper=ABOVE.clip(upper, *limits, expose=True),
        lower=BELOW.clip(lower, *limits, expose=limits[1] >= blueprint.cap) if lower else None,
    )


def _outward(distance: int, reach: int) -> Array:
    """Whole numbers from 0 to `distance`: all of them up to `reach`, and then in a geometric series."""
    if distance <= reach + 1:
        return np.arange(distance + 1.0)
    far = np.exp(np.arange(0, math.log(distance / reach), 1 / reach)) * (reach + 1e-6)
    return np.concatenate((np.arange(reach), np.minimum(np.floor(far), distance), [distance]))


def _level(blocks: Iterable[_Block], size: int, blueprint: Blueprint, fft: bool) -> Iterator[_Block]:
    """Compose the blocks about `size` at a time."""
    loose: list[_Block] = []
    waiting = 0
    for block in blocks:
        left = block.count
        if left >= size:
            # A remainder costs a factor of its own, so look for a divisor.
            sizes = [*range(size, min(size * 5 // 4, left) + 1), *range(size, size * 3 // 4, -1)]
            power = min(sizes, key=left.__mod__)
            yield _multiply([replace(block, count=power)], left // power, blueprint, fft)
            left %= power
        if left:
            loose.append(replace(block, count=left))
            waiting += left
        if waiting >= size:
            yield _multiply(loose, 1, blueprint, fft)
            loose, waiting = [], 0
    if waiting > max(size // 4, 1):
        yield _multiply(loose, 1, blueprint, fft)
    else:
        yield from loose


def _multiply(blocks: list[_Block], copies: int, blueprint: Blueprint, fft: bool) -> _Block:
    """The composition of `blocks`, as a block that occurs `copies` times."""
    steps = sum(block.count for block in blocks)
    if steps == 1:
        return blocks[0]
    share = sum(block.count * block.share for block in blocks)

    def product(factors: Sequence[tuple[Losses, int]], side: Side) -> Losses:
        if not all(len(losses.loss) for losses, _ in factors):
            return _with_exposed(Losses(loss=np.empty(0), mass=np.empty(0)), factors, side)
        width = blueprint.width(share / steps, fft=fft) * (1 if side is ABOVE else blueprint.attack_stretch)
        if fft:
            finite = spectral.multiply(
                factors, side, width=width, tilt=blueprint.tilt, overflow=blueprint.overflow * share
            )
            return _with_exposed(finite, factors, side)
        finite = banded.multiply(factors[0][0], factors[-1][0], side, width=width, reach=blueprint.reach)
        return _trimmed(_with_exposed(finite, factors, side), side, share, blueprint)

    uppers = [(block.losses.upper, block.count) for block in blocks]
    lowers = [(block.losses.lower, block.count) for block in blocks if block.losses.lower]
    losses = Enclosure(upper=product(uppers, ABOVE), lower=product(lowers, BELOW) if lowers else None)
    return _Block(losses=losses, count=copies, share=share)


def _with_exposed(finite: Losses, factors: Sequence[tuple[Losses, int]], side: Side) -> Losses:
    """A composition is exposed as soon as any of its factors is."""

    def chance_of_any(chances: list[float]) -> float:
        logs = (
            count * math.log1p(-chance) if chance < 1 else -math.inf
            for chance, (_, count) in zip(chances, factors, strict=True)
        )
        return abs(math.expm1(math.fsum(logs)))

    error = side.sign * 16 * UNIT
    return replace(
        finite,
        exposed=chance_of_any([losses.exposed for losses, _ in factors]) * (1 + error),
        exposed_under_q=chance_of_any([losses.exposed_under_q for losses, _ in factors]) * (1 - error),
    )


def _trimmed(losses: Losses, side: Side, share: float, blueprint: Blueprint) -> Losses:
    """Without the tails that are too light to matter, and with nothing past the cap."""
    if not len(losses.loss):
        return losses
    low, high = losses.span(blueprint.low_tail * share, blueprint.high_tail * share)
    return side.clip(losses, min(low, blueprint.cap), min(high, blueprint.cap), expose=high >= blueprint.cap)
