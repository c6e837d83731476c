"""The ways to draw batches. Each states for whom it has a proven bound, and how it is charged."""

from dataclasses import dataclass
from typing import ClassVar, Literal, get_args

from dpcalc.errors import InputError
from dpcalc.runs.parsing import either

Adjacency = Literal["add-remove", "zero-out", "replace"]
ADJACENCIES: tuple[Adjacency, ...] = get_args(Adjacency)


@dataclass(frozen=True)
class _Sampler:
    name: ClassVar[str]
    sentence: ClassVar[str]
    """What a privacy statement says that it assumes."""
    adjacencies: ClassVar[tuple[Adjacency, ...]]
    """Those under which one record has a proven bound."""
    group_adjacencies: ClassVar[tuple[Adjacency, ...]]
    """Those under which a group has one."""
    usual_adjacencies: ClassVar[tuple[Adjacency, ...]]
    """Those that may be taken where the user names none, the most usual first."""
    charged_by_epoch: ClassVar[bool]
    """Whether an epoch is paid for in full once it starts. Otherwise each step is paid for."""
    capped: ClassVar[bool]
    """Whether it cuts batches at `max_batch_size`."""

    def sensitivity(self, adjacency: Adjacency, q: float) -> int:
        """By how many clip norms one record can move a batch's sum."""
        return 2 if adjacency == "replace" else 1

    def require_analysis(self, adjacency: Adjacency, group_size: int) -> None:
        """Refuse a combination for which no bound is proven."""
        if adjacency not in self.adjacencies:
            raise InputError(
                f"`sampling` {self.name} has no valid analysis under `adjacency` {adjacency}: adding a "
                f"record moves the others between batches. Use {either(self.adjacencies)}."
            )
        if group_size > 1 and adjacency not in self.group_adjacencies:
            analysed = ", and for ".join(
                f"{sampler.name} with {either(sampler.group_adjacencies)}"
                for sampler in SAMPLERS.values()
                if sampler.group_adjacencies
            )
            raise InputError(
                f"`group_size` {group_size} has no proven bound with `sampling` {self.name} and `adjacency` "
                f"{adjacency}. Groups are analysed for {analysed}."
            )


class Poisson(_Sampler):
    name = "poisson"
    sentence = "Each record joins each batch independently, with probability q. Batches are kept secret."
    adjacencies = ADJACENCIES
    group_adjacencies = ("add-remove",)
    usual_adjacencies = ("add-remove", "zero-out")  # Zeroing a record out costs what removing it does.
    charged_by_epoch = False
    capped = False


class Shuffle(_Sampler):
    name = "shuffle"
    sentence = (
        "Each record is in one batch an epoch, and no batch is above a stated batch size. "
        "No amplification by sampling is claimed."
    )
    adjacencies = ("zero-out", "replace")
    group_adjacencies = ("zero-out", "replace")
    usual_adjacencies = ("zero-out",)
    charged_by_epoch = True
    capped = False


class Fixed(_Sampler):
    name = "fixed"
    sentence = "Each step draws a fresh batch of one size, without replacement. Batches are kept secret."
    adjacencies = ADJACENCIES
    group_adjacencies = ()
    usual_adjacencies = ("replace",)
    charged_by_epoch = False
    capped = False

    def sensitivity(self, adjacency: Adjacency, q: float) -> int:
        # A record that joins a batch pushes another out, unless every record is in it anyway.
        return 1 if adjacency == "zero-out" and q == 1 else 2


class Truncated(_Sampler):
    name = "truncated"
    sentence = "Each record joins each batch independently, and a batch above the cap is cut at random."
    adjacencies = ADJACENCIES
    group_adjacencies = ()
    usual_adjacencies = ("add-remove",)
    charged_by_epoch = False
    capped = True


class BallsInBins(_Sampler):
    name = "balls-in-bins"
    sentence = (
        "In each epoch every record goes to one batch, drawn uniformly, independently and afresh. "
        "Batches are kept secret."
    )
    adjacencies = ADJACENCIES
    group_adjacencies = ADJACENCIES
    usual_adjacencies = ("add-remove", "zero-out")
    charged_by_epoch = True
    capped = False

    def amplifies(self, adjacency: Adjacency, group_size: int) -> bool:
        """Whether the secret draws are proven to lower the cost. If not, it is that of shuffling."""
        return adjacency != "replace" and group_size == 1


class PublicDraw(_Sampler):
    """How a server draws a round's clients. No loader is accounted this way, so no user names it."""

    name = "uniform"
    sentence = "A trusted server draws each round's clients uniformly at random. The draws may be public."
    adjacencies = ("zero-out", "replace")
    group_adjacencies = ()
    usual_adjacencies = ("zero-out",)
    charged_by_epoch = False
    capped = False


Sampler = Poisson | Shuffle | Fixed | Truncated | BallsInBins
SAMPLERS: dict[str, Sampler] = {kind.name: kind() for kind in get_args(Sampler)}
