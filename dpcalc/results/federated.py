"""What `federated` returns."""

from dataclasses import dataclass

from dpcalc.accounting.methods import Kind
from dpcalc.base_result import Result
from dpcalc.budget.measures import Measure
from dpcalc.runs.federation import ClientSampling, Weights
from dpcalc.runs.samplers import Adjacency
from dpcalc.runs.stages import Level


@dataclass(frozen=True, kw_only=True)
class ClientRow:
    """What one client spends over all rounds, or each of `count` clients that are alike."""

    client: str
    count: int
    dataset_size: int | None
    q: float
    """The sampling rate that is accounted: of its records or, at client level, of the client."""
    steps: int
    """The noisy updates: its own or, at client level, the rounds."""
    sigma: float
    share: float | None
    """At client level, the largest weight that its update can have in a round."""
    effective_sigma: float | None
    """At client level, the server's noise over the most that this client can move the average."""
    epsilon: float


@dataclass(frozen=True, kw_only=True)
class FederatedResult(Result):
    """What a federation spends. A field that does not apply at its level is None."""

    epsilon: float
    """The worst client's, which holds for all."""
    delta: float
    level: Level
    worst_client: str
    sigma: float
    """The largest of the clients'. After a solve, it meets the target for all of them."""
    rows: tuple[ClientRow, ...]
    clients: int
    clients_per_round: float
    rounds: int
    max_participations: int | None
    min_separation: int | None
    bands: int | None = None
    """With correlated noise, the number of coefficients, or else the `buffers` of the BLT."""
    buffers: int | None = None
    count_sigma: float | None
    batch_size: int | None
    local_epochs: float | None
    local_steps: int | None
    sampling: str | None
    max_batch_size: int | None
    client_sampling: ClientSampling | None
    weights: Weights | None
    adjacency: Adjacency
    group_size: int
    method: str
    kind: Kind
    tolerance: float
    epsilon_if_shuffled: float | None
    """Under Poisson sampling of records, what could be claimed if the loaders shuffle instead."""
    epsilon_if_equal_weights: float | None
    """At client level with unequal weights, what the same noise would give with equal ones."""
    target: Measure | None
    target_value: float | None
    max_epsilon: float | None
    passed: bool | None
    """Whether `epsilon` is at most `max_epsilon`, or None without one."""
    notes: tuple[str, ...]
