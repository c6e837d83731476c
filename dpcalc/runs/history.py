"""Stages that have already run, as an accountant recorded them."""

import math
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

from dpcalc.errors import InputError
from dpcalc.runs import limits
from dpcalc.runs.dp_ftrl import DpFtrl
from dpcalc.runs.dp_sgd import DpSgd
from dpcalc.runs.federation import CLIENT_DRAWS, UNAMPLIFIED
from dpcalc.runs.run import require_stage_count, shared_adjacencies
from dpcalc.runs.samplers import Adjacency, Poisson
from dpcalc.runs.stages import Level, Stage

_BITS = (53, *range(16, 3, -1))
"""The significant bits to try, of which 53 change nothing."""
_RATE_BITS = 10
"""A constant q, the common case, is left as it is for as long as rounding sigma alone may do."""


@dataclass(frozen=True, kw_only=True)
class History(Stage):
    """The entries of one saved accountant, as one stage."""

    mechanism = "history"

    entries: tuple[Stage, ...]
    of_clients: bool = False
    """Whether clients take the place of records in its entries."""
    adjacency: Adjacency | None = None
    """The one that the accountant named, which a plan takes unless it names its own."""
    group_size: int | None = None
    binding: bool = False
    """Whether the entries hold only under that adjacency and group size."""

    @property
    def level(self) -> Level:
        return "client" if self.of_clients else "record"

    @property
    def total_steps(self) -> int:
        return self.repeat * sum(entry.total_steps for entry in self.entries)

    @property
    def least_records(self) -> int:
        return max(entry.least_records for entry in self.entries)

    @property
    def faint_noise(self) -> float:
        return min((entry.faint_noise for entry in self.entries if entry.faint_noise), default=0)

    @property
    def usual_adjacencies(self) -> tuple[Adjacency, ...]:
        if self.adjacency:
            return (self.adjacency,)
        return shared_adjacencies(entry.usual_adjacencies for entry in self.entries)

    def require_analysis(self, adjacency: Adjacency, group_size: int) -> None:
        for name, planned in (("adjacency", adjacency), ("group_size", group_size)):
            if self.binding and getattr(self, name) not in (None, planned):
                raise InputError(
                    f"It was recorded with `{name}` {getattr(self, name)}, and the plan's is {planned}. "
                    "Give the same one under [budget]."
                )
        for entry in self.entries:
            entry.require_analysis(adjacency, group_size)

    def parts(self, records: int) -> tuple[Stage, ...]:
        return tuple(
            replace(part, repeat=part.repeat * self.repeat, stand_in=part.stand_in or self.stand_in)
            for entry in self.entries
            for part in entry.parts(records)
        )

    def keys(self) -> dict[str, Any]:
        return {"entries": len(self.entries), "releases": len(self.entries) - len(self._trainings) or None}

    def summary(self) -> dict[str, Any]:
        """With the least sigma and the largest q."""
        return self.keys() | {
            "sigma": min((each.sigma for each in self._trainings), default=None),
            "q": max((each.q for each in self._trainings if each.q), default=None),
            "steps": sum(each.total_steps for each in self._trainings),
            "sampling": self._sampling,
        }

    def assumptions(self) -> dict[str, str]:
        if self.of_clients:
            return {f"Sampling: {self._sampling}": CLIENT_DRAWS[str(self._sampling)]}
        return {topic: text for entry in self.entries for topic, text in entry.assumptions().items()}

    @property
    def _trainings(self) -> list[DpSgd | DpFtrl]:
        return [entry for entry in self.entries if isinstance(entry, DpSgd | DpFtrl)]

    @property
    def _sampling(self) -> str | None:
        names = " and ".join(sorted({each.keys()["sampling"] for each in self._trainings})) or None
        if not self.of_clients:
            return names
        return f"{names}, of clients" if any(each.q != 1 for each in self._trainings) else UNAMPLIFIED


def condensed(pieces: Iterable[tuple[Stage, int]], most: int) -> tuple[Stage, ...]:
    """Pieces from `Stage.split`, as at most `most` stages that cost at least as much, or an InputError.

    Past that many, equal pieces are joined wherever they stand. If that is not enough, sigma is rounded down,
    and at last a Poisson rate up. Each grid holds the coarser ones, so that saving and restoring again and
    again adds no more error.
    """
    pieces = list(pieces)
    if len(pieces) > most:
        pieces = _fewer(pieces, most)
    require_stage_count(len(pieces) or 1)
    return tuple(piece.times(count) for piece, count in pieces)


def on_grid(stage: Stage, bits: int) -> Stage:
    """A stage that costs at least as much, whose sigma and q have so many significant `bits`."""
    if not isinstance(stage, DpSgd) or (rounded := _sigma_and_q(stage, bits)) == (stage.sigma, stage.q):
        return stage
    sigma, q = rounded
    return replace(stage, sigma=sigma, rate=stage.rate if q == stage.q else Fraction(q), stand_in=True)


def _fewer(pieces: list[tuple[Stage, int]], most: int) -> list[tuple[Stage, int]]:
    """Joined on the finest grid that leaves at most so many, or as they are if none does."""
    for bits in _BITS:
        alike: dict[Hashable, list[tuple[Stage, int]]] = {}
        for piece in pieces:
            alike.setdefault(_likeness(piece[0], bits), []).append(piece)
            if len(alike) > most:
                break
        if len(alike) <= most:
            return [_joined(group, bits) for group in alike.values()]
    return pieces


def _joined(group: list[tuple[Stage, int]], bits: int) -> tuple[Stage, int]:
    first = group[0][0]
    joined = on_grid(first, bits)
    if any(piece != first for piece, _ in group):
        joined = replace(joined, stand_in=True)
    return joined, sum(count for _, count in group)


def _likeness(piece: Stage, bits: int) -> Hashable:
    """What is equal for pieces that are equal once rounded. It is far quicker to make than they are."""
    if not isinstance(piece, DpSgd) or piece.tuning:
        return piece.name, piece
    sizes = piece.steps, piece.passes, piece.dataset_size, piece.max_batch_size, piece.stated_batch
    return piece.name, piece.sampler.name, sizes, _sigma_and_q(piece, bits)


def _sigma_and_q(stage: DpSgd, bits: int) -> tuple[float, float]:
    sigma = max(_to_bits(stage.sigma, bits, math.floor), min(stage.sigma, limits.SIGMA.least))
    rounds_rate = bits <= _RATE_BITS and stage.sampler == Poisson()
    return sigma, _to_bits(stage.q, bits, math.ceil) if rounds_rate else stage.q


def _to_bits(value: float, bits: int, direction: Callable[[float], int]) -> float:
    mantissa, exponent = math.frexp(value)
    return math.ldexp(direction(math.ldexp(mantissa, bits)), exponent - bits)
