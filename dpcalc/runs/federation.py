"""A federation, and the run that each of its clients is accounted as.

These are records of values that are already valid; `describe_federation` makes them from users' options.
"""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Literal

from dpcalc.runs import limits
from dpcalc.runs.stages import Adjacency, DpSgd, Run, Sampling

Level = Literal["record", "client"]
ClientSampling = Literal["fixed", "poisson"]
Weights = Literal["size", "equal"]


@dataclass(frozen=True, kw_only=True)
class Client:
    """One client, or `count` clients that are alike."""

    name: str
    size: int | None
    """Its records. None only at client level with equal weights."""
    sigma: float
    """The noise multiplier of its own DP-SGD or, at client level, of the server."""
    rounds: int
    """The most rounds that it trains in."""
    count: int = 1


@dataclass(frozen=True, kw_only=True)
class LocalTraining:
    """The DP-SGD that a client runs in one round."""

    batch_size: int
    length: Fraction | int
    in_epochs: bool
    """Whether `length` counts epochs or steps."""
    sampling: Sampling
    max_batch_size: int | None

    def steps(self, size: int) -> int:
        """The steps of one round, for a client of `size` records."""
        return math.ceil(self.length * (-(-size // self.batch_size) if self.in_epochs else 1))

    def stage(self, size: int, sigma: float, rounds: int) -> DpSgd:
        """All of a client's rounds. A client smaller than the batch reads all its records at each step."""
        batch = min(self.batch_size, size)
        # Each round starts a new epoch, and a loader that drops its short batch ends one the soonest.
        epochs = self.length if self.in_epochs else Fraction(self.length, size // batch)
        return DpSgd(
            q=batch / size,
            sigma=sigma,
            steps=rounds * self.steps(size),
            sampling=self.sampling,
            passes=rounds * math.ceil(epochs),
            dataset_size=size,
            max_batch_size=self.max_batch_size,
        )


@dataclass(frozen=True, kw_only=True)
class Federation:
    """Clients that hold separate data, so its guarantee is that of its worst client."""

    clients: tuple[Client, ...]
    rounds: int
    local: LocalTraining | None
    """None at client level, where the clients' own training does not matter."""
    client_sampling: ClientSampling
    clients_per_round: int | Fraction
    """Under Poisson sampling of clients, the expected number."""
    weights: Weights
    adjacency: Adjacency
    group_size: int
    delta: float
    tolerance: float

    @property
    def level(self) -> Level:
        return "client" if self.local is None else "record"

    @cached_property
    def population(self) -> int:
        """How many clients there are."""
        return sum(client.count for client in self.clients)

    @property
    def protected(self) -> int:
        """How many records or, at client level, clients the guarantee protects."""
        return self.population if self.local is None else self._total_size

    def runs(self) -> tuple[Run, ...]:
        """The run of each of `clients`. Clients that are alike have equal runs, which hash alike."""
        return tuple(map(self.run, self.clients))

    def run(self, client: Client) -> Run:
        """The run of one of `clients`, whose `sigma` and `rounds` may have been replaced."""
        stages = (self.stage(client),) if client.rounds else ()
        return Run(stages=stages, adjacency=self.adjacency, group_size=self.group_size)

    def stage(self, client: Client) -> DpSgd:
        """All that is released about one client, as one stage."""
        if self.local is not None:
            assert client.size is not None
            return self.local.stage(client.size, client.sigma, client.rounds)
        sigma = self.effective_sigma(client)
        rounds = client.rounds
        if self.client_sampling == "poisson":
            # Below the least sigma that is accounted with sampling, the bound without it still holds.
            q = float(Fraction(self.clients_per_round, self.population)) if sigma >= limits.SIGMA.least else 1
            return DpSgd(q=q, sigma=min(sigma, limits.SIGMA.most), steps=rounds, passes=rounds)
        # As with shuffling, a client counts at most once a round, and cannot be added or removed.
        return DpSgd(q=1, sigma=sigma, steps=rounds, passes=rounds, sampling="shuffle")

    def effective_sigma(self, client: Client) -> float:
        """The server's noise over the most that the client can move the average, rounded down.

        Flower's fixed-clipping wrappers add noise of sigma C / m to a weighted mean of m clipped updates.
        """
        exact = Fraction(client.sigma) / (self.clients_per_round * self.share(client))
        return float(exact) if float(exact) <= exact else math.nextafter(float(exact), 0)

    def share(self, client: Client) -> Fraction:
        """The largest weight that the client's update can have in one round's average."""
        if self.weights == "equal":
            return 1 / Fraction(self.clients_per_round)
        assert client.size is not None
        if self.client_sampling == "poisson":
            return Fraction(client.size * self.population, self._total_size) / self.clients_per_round
        # It weighs the most beside the smallest others. If it is itself among those, that is their round.
        total, largest = self._lightest_round
        return Fraction(client.size, total + max(client.size - largest, 0))

    @cached_property
    def _total_size(self) -> int:
        return sum((client.size or 0) * client.count for client in self.clients)

    @cached_property
    def _lightest_round(self) -> tuple[int, int]:
        """The total and the largest size in the round with the fewest records."""
        total, size, places = 0, 0, int(self.clients_per_round)
        for size, count in sorted((client.size or 0, client.count) for client in self.clients):
            total += size * min(count, places)
            if (places := places - count) <= 0:
                break
        return total, size
