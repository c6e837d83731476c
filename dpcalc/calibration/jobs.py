"""The jobs that a sweep's rows stand for, as the accountant and a plan file see them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property

from dpcalc.calibration.trials import Rounds
from dpcalc.runs import limits
from dpcalc.runs.describe import Description
from dpcalc.runs.federation import Federation
from dpcalc.runs.stages import DpSgd, Gaussian, Run


@dataclass(frozen=True, kw_only=True)
class CentralJob:
    """A private training, and the private PCA that comes before it, if any."""

    training: Description
    pca_sigma: float | None = None
    share: Fraction = Fraction(1)
    """A miniature of `training` has only this share of its batch and of its sigma."""

    @property
    def delta(self) -> float:
        return self.training.delta

    @property
    def stages(self) -> tuple[DpSgd, ...]:
        return (self._as_run.stage,)

    @property
    def runs(self) -> tuple[Run, ...]:
        return (_after_pca(self._as_run.run, self.pca_sigma),)

    @property
    def _as_run(self) -> Description:
        if self.share == 1:
            return self.training
        sigma = self.training.sigma * float(self.share)
        # Less noise than the accountant takes counts as none.
        counted = sigma if sigma >= limits.SIGMA.least else 0.0
        return replace(self.training, rate=self.training.rate * self.share, sigma=counted)

    def at_sigma(self, sigma: float) -> "CentralJob":
        return replace(self, training=replace(self.training, sigma=sigma))

    def of_length(self, steps: int) -> "CentralJob":
        return replace(self, training=replace(self.training, length=steps, in_epochs=False))

    def options(self, worst: int) -> dict[str, object]:
        """The training, in the words of `dpcalc epsilon` and of a plan's stage."""
        return {key: getattr(self.training, key) for key in ("dataset_size", "batch_size", "sigma", "steps")}


@dataclass(frozen=True, kw_only=True)
class FederatedJob:
    """A federation. Under a private PCA each client adds its own noise, so each spends on that."""

    federation: Federation
    rounds: Rounds
    pca_sigma: float | None = None

    @property
    def delta(self) -> float:
        return self.federation.delta

    @cached_property
    def stages(self) -> tuple[DpSgd, ...]:
        """Each client's training."""
        return tuple(map(self.federation.stage, self.federation.clients))

    @cached_property
    def runs(self) -> tuple[Run, ...]:
        """All that is released about each client."""
        return tuple(_after_pca(run, self.pca_sigma) for run in self.federation.runs())

    def at_sigma(self, sigma: float) -> "FederatedJob":
        return self.at_sigmas([sigma] * len(self.federation.clients))

    def at_sigmas(self, sigmas: Sequence[float]) -> "FederatedJob":
        pairs = zip(self.federation.clients, sigmas, strict=True)
        clients = tuple(replace(client, sigma=sigma) for client, sigma in pairs)
        return replace(self, federation=replace(self.federation, clients=clients))

    def of_length(self, count: int) -> "FederatedJob":
        """`count` rounds. At client level all count for everyone, as in `dpcalc federated`."""
        rounds = replace(self.rounds, count=count)
        clients = tuple(
            replace(client, rounds=count if rounds.level == "client" else rounds.turns(place))
            for place, client in enumerate(self.federation.clients)
        )
        federation = replace(self.federation, clients=clients, rounds=count)
        return replace(self, rounds=rounds, federation=federation)

    def of_client(self, place: int) -> "FederatedJob":
        """One client's part of the job."""
        return replace(self, federation=replace(self.federation, clients=(self.federation.clients[place],)))

    def options(self, worst: int) -> dict[str, object]:
        """The training, in the words of `dpcalc federated` and of a plan's stage.

        Those give all clients the same rounds, so they get the clients that train as often as the `worst`.
        """
        federation, local = self.federation, self.federation.local
        lead = federation.clients[worst]
        if local is None:
            counts = {"clients": federation.population, "clients_per_round": federation.clients_per_round}
            return {
                "level": "client",
                **counts,
                "weights": "equal",
                "rounds": lead.rounds,
                "sigma": lead.sigma,
            }
        alike = [client for client in federation.clients if client.rounds == lead.rounds]
        sizes, sigmas = [client.size or 0 for client in alike], [client.sigma for client in alike]
        return {
            "client_sizes": sizes,
            "batch_size": min(local.batch_size, max(sizes)),
            "sigma": sigmas if len(set(sigmas)) > 1 else lead.sigma,
            "rounds": lead.rounds,
            "local_epochs": local.length,
        }


Job = CentralJob | FederatedJob


def _after_pca(run: Run, sigma: float | None) -> Run:
    return run if sigma is None else replace(run, stages=(Gaussian(sigma=sigma), *run.stages))
