"""A stage is anything that reads the private data. This is what every kind of stage states about itself.

Stages hold values that are already valid. `dpcalc.options` makes them from what users give.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, Self

from dpcalc.errors import InputError
from dpcalc.runs.parsing import either, shown
from dpcalc.runs.samplers import ADJACENCIES, Adjacency
from dpcalc.runs.tuning import Tuning

Level = Literal["record", "client"]


@dataclass(frozen=True, kw_only=True)
class Stage(ABC):
    mechanism: ClassVar[str]

    name: str | None = field(default=None, compare=False)
    repeat: int = 1
    tuning: Tuning | None = None
    """If each repeat is the best of a random number of trials. `Run.parts` charges for that."""
    stand_in: bool = False
    """Whether its numbers only bound what ran, so that an attack on it proves nothing."""
    adjacencies: tuple[Adjacency, ...] | None = None
    """For a stage made from an event of dp-accounting: those under which that is defined, the usual first."""

    @property
    @abstractmethod
    def level(self) -> Level | None:
        """Whom it protects. None for a release, which takes the run's own unit."""

    @abstractmethod
    def parts(self, records: int) -> "tuple[Stage, ...]":
        """What an accountant composes for it, where neighbours are `records` additions and removals apart."""

    @abstractmethod
    def keys(self) -> dict[str, Any]:
        """The keys that describe it, besides those that every stage has. None is one that is not given."""

    @abstractmethod
    def assumptions(self) -> dict[str, str]:
        """What a privacy statement says that it assumes, by topic. {level} stands for record or client."""

    @property
    def total_steps(self) -> int:
        """With repeats. A release is one step."""
        return self.repeat

    @property
    def least_records(self) -> int:
        """The least that the data set's size can be, as far as the stage tells."""
        return 1

    @property
    def faint_noise(self) -> float:
        """Its noise if that is below the limits, and else 0. A gate counts such noise as none."""
        return 0

    @property
    def usual_adjacencies(self) -> tuple[Adjacency, ...]:
        """Those that may be taken where the user names none, the most usual first."""
        return ADJACENCIES if self.adjacencies is None else self.adjacencies

    def require_analysis(self, adjacency: Adjacency, group_size: int) -> None:
        """Refuse a unit of privacy for which the stage has no proven bound."""
        if self.adjacencies is not None and adjacency not in self.adjacencies:
            allowed = either(self.adjacencies or ["one that all its parts share"])
            raise InputError(
                f"This event has no analysis under `adjacency` {adjacency}, only under {allowed}. "
                "All stages need the same one."
            )

    def summary(self) -> dict[str, Any]:
        """Its keys and what follows from them, for a row of a report."""
        return self.keys()

    def split(self) -> tuple[Self, int]:
        """The stage as so many times its smallest piece."""
        return replace(self, repeat=1), self.repeat

    def times(self, count: int) -> Self:
        """The inverse of `split`."""
        return replace(self, repeat=count)


def stage_label(index: int, name: object) -> str:
    """What a message calls the stage at `index`, which counts from 0.

    >>> stage_label(0, None), stage_label(1, "pca")
    ('Stage 1', "Stage 'pca'")
    """
    return f"Stage {shown(name) if isinstance(name, str) and name.strip() else index + 1}"
