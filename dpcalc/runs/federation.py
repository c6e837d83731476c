"""Clients that train one model together, and the DP-SGD stage that each of them is accounted as."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Any, Literal, Self

from dpcalc import rounding
from dpcalc.errors import InputError
from dpcalc.runs import limits
from dpcalc.runs.dp_ftrl import CONVENTION, DpFtrl, column_size
from dpcalc.runs.dp_sgd import DpSgd, batch_rate, exact_batch
from dpcalc.runs.samplers import Adjacency, Poisson, PublicDraw, Sampler, Shuffle
from dpcalc.runs.stages import Level, Stage
from dpcalc.runs.toeplitz import Column

ClientSampling = Literal["fixed", "uniform", "poisson"]
Weights = Literal["size", "equal"]

UNAMPLIFIED = "unamplified"
CLIENT_DRAWS = {
    "poisson, of clients": (
        "Each client joins each round independently and in secret, and the server divides by a constant."
    ),
    "fixed, of clients": "Each round draws a fresh set of clients of one size, at random and in secret.",
    "uniform, of clients": PublicDraw.sentence,
    UNAMPLIFIED: "Clients can be chosen for any round. No amplification by sampling is claimed.",
}
"""How a server can draw its clients, and what a privacy statement says of each."""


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
    """The DP-SGD that a client runs in one round. It has `epochs` or `steps`."""

    batch_size: int
    epochs: Fraction | None
    steps: int | None
    sampler: Sampler
    max_batch_size: int | None
    drop_last: bool

    def stage(self, size: int, sigma: float, rounds: int) -> DpSgd:
        """All of a client's rounds. A client smaller than the batch reads all its records at each step."""
        batch = min(self.batch_size, size)
        rate = batch_rate(batch, size, self.sampler, drop_last=self.drop_last)
        steps = self.steps or math.ceil((self.epochs or 0) * math.ceil(1 / rate))
        # Each round starts a new epoch, and a loader that drops its short batch ends one the soonest.
        epochs = math.ceil(self.epochs or Fraction(steps, math.floor(1 / rate)))
        return DpSgd(
            rate=rate,
            sigma=sigma,
            steps=rounds * steps,
            stated_epochs=rounds * epochs,
            sampler=self.sampler,
            dataset_size=size,
            stated_batch=exact_batch(batch, self.sampler, drop_last=self.drop_last),
            max_batch_size=self.max_batch_size,
            stand_in=self.sampler.charged_by_epoch and steps * rate < 1,  # No round finishes its epoch.
        )


@dataclass(frozen=True, kw_only=True)
class Federation(Stage):
    """Clients hold separate data, so each is accounted alone, and the worst of them decides."""

    mechanism = "federated"

    clients: tuple[Client, ...]
    rounds: int
    local: LocalTraining | None
    """None at client level, where the clients' own training does not matter."""
    client_sampling: ClientSampling
    clients_per_round: int | Fraction
    """Under Poisson sampling of clients, the expected number."""
    weights: Weights
    max_participations: int | None = None
    min_separation: int | None = None
    """The least j - i, for rounds i < j in which one client trains."""
    column: Column | None = None
    """With DP-FTRL, the matrix that correlates the server's noise over the rounds."""
    count_sigma: float | None = None
    """With adaptive clipping, the deviation of the noise on the count of clipped updates."""

    @property
    def level(self) -> Level:
        return "client" if self.local is None else "record"

    @cached_property
    def population(self) -> int:
        """How many clients there are."""
        return sum(client.count for client in self.clients)

    @cached_property
    def heaviest(self) -> int:
        """The place of the client whose update can weigh the most."""
        return self.clients.index(max(self.clients, key=self.share))

    @property
    def is_capped(self) -> bool:
        return self.turns_in(self.rounds) < self.rounds

    @property
    def is_amplified(self) -> bool:
        """Whether the draws earn credit. Under a cap they depend on earlier ones, so only the cap counts."""
        return self.client_sampling != "fixed" and not self.is_capped

    @property
    def least_records(self) -> int:
        """One model is released about everyone, so this counts all the records, or all the clients."""
        return self.population if self.local is None else self._total_size

    @property
    def total_steps(self) -> int:
        return self.training(max(self.clients, key=lambda client: client.size or 0)).total_steps

    @property
    def faint_noise(self) -> float:
        return self.training(min(self.clients, key=lambda client: client.sigma)).faint_noise

    @property
    def usual_adjacencies(self) -> tuple[Adjacency, ...]:
        return self.training(self.clients[0]).usual_adjacencies

    def require_analysis(self, adjacency: Adjacency, group_size: int) -> None:
        if self.local is not None:
            self.local.sampler.require_analysis(adjacency, group_size)
        elif adjacency == "add-remove" and self.client_sampling != "poisson":
            raise InputError(
                "`level` client has no valid analysis under `adjacency` add-remove: adding a client changes "
                "the others' weights in the average. Use zero-out or replace."
            )

    def parts(self, records: int) -> tuple[Stage, ...]:
        raise TypeError("A federation is accounted client by client. See Run.of_client.")

    def keys(self) -> dict[str, Any]:
        keys = {
            "clients": self.population,
            "rounds": self.rounds,
            "max_participations": self.max_participations,
            "min_separation": self.min_separation,
        }
        if self.local is None:
            server = {"weights": self.weights, "count_sigma": self.count_sigma}
            noise = column_size(self.column) if self.column else {}
            return keys | {"clients_per_round": float(self.clients_per_round)} | server | noise
        return keys | {
            "batch_size": self.local.batch_size,
            "max_batch_size": self.local.max_batch_size,
            "local_epochs": float(self.local.epochs) if self.local.epochs else None,
            "local_steps": self.local.steps,
            "drop_last": self.local.drop_last or None,
        }

    def summary(self, client: int = 0) -> dict[str, Any]:
        """As one of the clients sees it."""
        own = self.clients[client]
        q, steps = self.training(own).q, self.steps(own)
        figures = {"sigma": own.sigma, "q": q, "steps": steps, "sampling": self._sampling}
        return figures | self.keys() | {"dataset_size": own.size}

    def assumptions(self) -> dict[str, str]:
        if self.local is not None:
            said = self.training(self.clients[0]).assumptions()
        else:
            said = {
                f"Sampling: {self._sampling}": CLIENT_DRAWS[self._sampling],
                "Aggregation": "The noise is added to the plain mean of clipped updates, as in FedAvg.",
            }
        if (self.max_participations or self.rounds) < self.rounds:
            said["Participation"] = "No client trains in more rounds than its stage's max_participations."
        if self.min_separation:
            said["Separation"] = "A client's rounds i < j have j - i of at least its stage's min_separation."
        if self.column:
            said["Correlated noise"] = CONVENTION
            said["Correlated rounds"] = (
                "A round is a step, and its sum is its weighted mean times the clients in a round. The clip "
                "norm never changes, and who trains in a round does not depend on the clients' data."
            )
        if self.count_sigma is not None:
            said["Adaptive clipping"] = (
                "A round's noise is sized by the norm at which that round was clipped."
            )
        return said

    def turns_in(self, rounds: int) -> int:
        """The most of the first so many rounds in which one client can train."""
        return min(-(-rounds // (self.min_separation or 1)), self.max_participations or rounds)

    def steps(self, client: Client) -> int:
        """The client's noisy updates or, at client level, its rounds."""
        return client.rounds if self.local is None else self.training(client).steps

    def training(self, client: Client, *, after: int | None = None) -> DpSgd:
        """All that is released about one client, `after` so many rounds or at the end.

        The client's `sigma` and `rounds` may have been replaced.
        """
        if after:
            client = replace(client, rounds=min(client.rounds, self.turns_in(after)))
        if self.column:
            correlated = DpFtrl(
                column=self.column,
                sigma=self.effective_sigma(client),
                steps=after or self.rounds,
                min_separation=self.min_separation or 1,
                participations=client.rounds,
                stand_in=self.clients_per_round < self.population,
            )
            stage = correlated.as_dp_sgd()
        elif self.local is None:
            stage = self._rounds_at_server(client)
        else:
            assert client.size is not None
            stage = self.local.stage(client.size, client.sigma, client.rounds)
            # A client that is charged for every round is not really drawn in all of them.
            stage = replace(stage, stand_in=stage.stand_in or self.clients_per_round < self.population)
        stand_in = stage.stand_in or self.stand_in or self.is_capped or self.count_sigma is not None
        return replace(stage, name=self.name, repeat=self.repeat, stand_in=stand_in)

    def _rounds_at_server(self, client: Client) -> DpSgd:
        sigma, chance = self.effective_sigma(client), Fraction(self.clients_per_round, self.population)
        # Outside the limits on sigma with sampling, the bound without it still holds.
        if self.is_amplified and chance < 1 and sigma >= limits.SIGMA.least:
            return DpSgd(
                rate=chance,
                sigma=min(sigma, limits.SIGMA.most),
                steps=client.rounds,
                sampler=Poisson() if self.client_sampling == "poisson" else PublicDraw(),
                stand_in=sigma > limits.SIGMA.most,
            )
        # As with shuffling, a client counts at most once a round. Only Poisson draws let one be added.
        sampler = Poisson() if self.client_sampling == "poisson" else Shuffle()
        return DpSgd(rate=Fraction(1), sigma=sigma, steps=client.rounds, sampler=sampler, stand_in=chance < 1)

    def with_sigma(self, sigma: float) -> Self:
        return replace(self, clients=tuple(replace(client, sigma=sigma) for client in self.clients))

    def with_length(self, rounds: int) -> Self:
        most = self.turns_in(rounds)
        clients = tuple(replace(client, rounds=most) for client in self.clients)
        return replace(self, rounds=rounds, clients=clients)

    def effective_sigma(self, client: Client) -> float:
        """The server's noise over the most that the client can move the average, rounded down.

        Flower's fixed-clipping wrappers add noise of sigma C / m to a weighted mean of m clipped updates.
        A count of clipped updates, which the client moves by 1, is one more coordinate of that Gaussian.
        """
        sigma = rounding.float_below(Fraction(client.sigma) / (self.clients_per_round * self.share(client)))
        if self.count_sigma is None:
            return sigma
        if sigma == 0 or self.count_sigma == 0:
            return 0.0
        return (1 - 1e-15) / math.hypot(1 / sigma, 1 / self.count_sigma)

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

    @property
    def _sampling(self) -> str:
        if self.local is not None:
            return self.local.sampler.name
        return f"{self.client_sampling}, of clients" if self.is_amplified else UNAMPLIFIED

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
