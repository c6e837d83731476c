"""What a calibration's trainings release, as runs that can be accounted."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache

from dpcalc.accounting import bounds
from dpcalc.accounting.methods import DEFAULT_TOLERANCE
from dpcalc.calibration.federation_settings import FederationSettings
from dpcalc.runs.describe_federation import describe_federation
from dpcalc.runs.dp_sgd import DpSgd, describe_dp_sgd
from dpcalc.runs.releases import Gaussian
from dpcalc.runs.run import Run
from dpcalc.runs.samplers import Adjacency, Poisson, Shuffle
from dpcalc.runs.stages import Stage

_ROUGH_TOLERANCE = 5e-3


@dataclass(frozen=True, kw_only=True)
class Exposure:
    """What one training releases about one holder's data: Poisson steps, maybe after a private PCA."""

    q: float
    sigma: float
    steps: int
    pca_sigma: float | None = None
    whole_client: bool = False
    """Whether the steps are a server's rounds, which protect all of a client's data."""
    group_size: int = 1


def run_of(exposures: Sequence[Exposure], *, repeat: int = 1) -> Run:
    """Trainings on the same data, each `repeat` times."""
    stages: list[Stage] = []
    whole_client = exposures[0].whole_client
    for each in exposures:
        if each.pca_sigma is not None:
            stages.append(Gaussian(sigma=each.pca_sigma, repeat=repeat))
        if each.steps:
            sampler = Shuffle() if whole_client else Poisson()
            stages.append(
                DpSgd(
                    rate=Fraction(each.q), sigma=each.sigma, steps=each.steps, sampler=sampler, repeat=repeat
                )
            )
    adjacency: Adjacency = "zero-out" if whole_client else "add-remove"
    return Run(stages=tuple(stages), adjacency=adjacency, group_size=exposures[0].group_size)


@lru_cache(maxsize=16384)  # Clients that are alike cost one evaluation.
def epsilon_of(
    exposures: tuple[Exposure, ...], delta: float, *, repeat: int = 1, rough: bool = False
) -> float:
    """An upper bound. A `rough` one is for what is shown to three digits, or drawn."""
    run = run_of(exposures, repeat=repeat)
    tolerance = _ROUGH_TOLERANCE if rough else DEFAULT_TOLERANCE
    return float(bounds.epsilon(run, delta, tolerance).upper) if run.stages else 0.0


def steps_of(size: int, batch_size: int, *, epochs: Fraction | None, steps: int | None) -> int:
    """The steps of a run of one of the two lengths. A run that cannot be accounted is refused."""
    length = {"steps": steps} if steps else {"epochs": epochs}
    return describe_dp_sgd({"dataset_size": size, "batch_size": batch_size, "sigma": 0, **length}).steps


def per_round(settings: FederationSettings, sizes: Sequence[int], batch_size: int, rounds: int) -> int:
    """The clients in a round. A federation that cannot be accounted is refused."""
    options = {
        "client_sizes": dict(enumerate(sizes)),
        "batch_size": batch_size,
        "rounds": rounds,
        "sigma": (0,),
    }
    for name in ("level", "fraction", "local_epochs"):
        options[name] = getattr(settings, name)
    return int(describe_federation(options).clients_per_round)
