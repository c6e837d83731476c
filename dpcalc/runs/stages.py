"""What is accounted: a run is a list of stages that read the same data.

These are plain records of values that are already valid; `describe` makes them from users' options.
"""

from dataclasses import dataclass
from typing import Literal

Sampling = Literal["poisson", "shuffle", "fixed", "truncated"]
Adjacency = Literal["add-remove", "zero-out", "replace"]


@dataclass(frozen=True, kw_only=True)
class DpSgd:
    """Steps of DP-SGD at one noise level. The whole stage runs `repeat` times."""

    q: float
    sigma: float
    steps: int
    sampling: Sampling = "poisson"
    passes: int
    """The most steps that one record can join if the loader shuffles."""
    dataset_size: int | None = None
    max_batch_size: int | None = None
    repeat: int = 1


@dataclass(frozen=True, kw_only=True)
class Gaussian:
    """A release with Gaussian noise of `sigma` times its L2 sensitivity."""

    sigma: float
    repeat: int = 1


@dataclass(frozen=True, kw_only=True)
class Laplace:
    """A release with Laplace noise of `scale` times its L1 sensitivity, on a Poisson sample of rate q."""

    scale: float
    q: float = 1.0
    repeat: int = 1


@dataclass(frozen=True, kw_only=True)
class Mixture:
    """A release with Gaussian noise of deviation `sigma`, whose sensitivity is drawn by `weights`."""

    sigma: float
    sensitivities: tuple[float, ...]
    weights: tuple[float, ...]
    repeat: int = 1


@dataclass(frozen=True, kw_only=True)
class EpsilonDelta:
    """A release of which only an (epsilon, delta) guarantee is known."""

    epsilon: float
    delta: float
    repeat: int = 1


@dataclass(frozen=True, kw_only=True)
class Zcdp:
    """A release of which only a rho-zCDP guarantee is known."""

    rho: float
    repeat: int = 1


Stage = DpSgd | Gaussian | Laplace | Mixture | EpsilonDelta | Zcdp


@dataclass(frozen=True, kw_only=True)
class Run:
    """Stages that compose.

    A release's sensitivity or stated guarantee already refers to the run's adjacency and group size,
    so those two change the analysis of the DP-SGD stages only.
    """

    stages: tuple[Stage, ...]
    adjacency: Adjacency = "add-remove"
    group_size: int = 1
