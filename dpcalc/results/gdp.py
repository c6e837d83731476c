"""What `gdp` returns."""

from dataclasses import dataclass
from typing import Literal

from dpcalc.base_result import Result
from dpcalc.runs.samplers import Adjacency

Unknown = Literal["run", "epsilon", "delta", "mu"]

DEFAULT_FPRS = (0.001, 0.01, 0.1)


@dataclass(frozen=True, kw_only=True)
class AttackRow:
    """No attack with a false-positive rate of `fpr` has a true-positive rate above `tpr`."""

    fpr: float
    tpr: float


@dataclass(frozen=True, kw_only=True)
class GdpResult(Result):
    """A run, or a conversion, in Gaussian differential privacy. Without a run, the run's fields are None."""

    question: Unknown
    """What was asked about: a run, or the unknown of a conversion."""
    mu: float
    """An upper bound. If it is the unknown, it is the largest mu that suffices, and no guarantee."""
    delta_floor: float = 0.0
    """The least delta at which `mu` holds. 0 means full mu-GDP."""
    mu_clt: float | None = None
    """The central-limit estimate, where there is one. It can be far too low."""
    regret: float = 0.0
    """The largest gap, along the diagonal, between the certified trade-off curve and that of `mu`."""
    advantage: float
    """The most that an attack's true-positive rate can exceed its false-positive rate."""
    epsilon: float
    """For a run, its own tight bound at `delta`."""
    delta: float
    rows: tuple[AttackRow, ...]
    epsilon_from_mu: float | None = None
    """For a run, `mu` converted at `delta`. It is never below the true epsilon."""
    composed: tuple[float, ...] = ()
    """The values of mu that were given."""
    sigma: float | None = None
    q: float | None = None
    steps: int | None = None
    epochs: float | None = None
    batch_size: int | None = None
    dataset_size: int | None = None
    max_batch_size: int | None = None
    tolerance: float | None = None
    sampling: str | None = None
    adjacency: Adjacency | None = None
    group_size: int | None = None
    mu_if_shuffled: float | None = None
    epsilon_if_shuffled: float | None = None
    """Under Poisson sampling, what the run could claim if its loader shuffles instead."""
    notes: tuple[str, ...] = ()
