"""What a calibration's trainings release, as runs that can be accounted."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache

from dpcalc import samplers
from dpcalc.accounting import bounds
from dpcalc.accounting.methods import DEFAULT_TOLERANCE
from dpcalc.calibration.federation_settings import FederationSettings
from dpcalc.calibration.trials import Trial
from dpcalc.errors import InputError
from dpcalc.options.stages import read_stage
from dpcalc.runs.describe_federation import describe_federation
from dpcalc.runs.dp_ftrl import FIXED_ORDER, DpFtrl
from dpcalc.runs.dp_sgd import DpSgd, describe_dp_sgd
from dpcalc.runs.releases import Gaussian
from dpcalc.runs.run import Run, shared_adjacencies
from dpcalc.runs.samplers import Adjacency, Poisson, Shuffle
from dpcalc.runs.stages import Stage
from dpcalc.runs.toeplitz import Blt

_ROUGH_TOLERANCE = 5e-3


@dataclass(frozen=True, kw_only=True)
class Exposure:
    """What one training releases about one holder's data: noisy steps, maybe after a private PCA."""

    q: float
    sigma: float
    steps: int
    pca_sigma: float | None = None
    whole_client: bool = False
    """Whether the steps are a server's rounds, which protect all of a client's data."""
    group_size: int = 1
    stage: DpSgd | DpFtrl | None = None
    """Those steps, where they are not Poisson's."""


def stage_keys(trial: Trial, size: int) -> dict[str, object]:
    """A private training on `size` examples in one place, in the words of a command and of a plan."""
    batch = trial.batch_size
    keys: dict[str, object] = {"dataset_size": size, "batch_size": batch}
    if trial.sampling == "truncated":
        keys = samplers.TruncatedPoisson(size, batch, max_batch_size=trial.max_batch_size).description()
    elif trial.sampling == FIXED_ORDER:
        apart = size // batch
        keys = {"dataset_size": size, "min_separation": apart, "participations": -(-trial.steps // apart)}
    keys |= {"sigma": trial.sigma, "steps": trial.steps}
    if trial.sampling != "poisson":
        keys["sampling"] = trial.sampling
    if isinstance(trial.column, Blt):
        keys |= {"buffer_decays": trial.column.decays, "output_scales": trial.column.scales}
    elif trial.column:
        keys["coefficients"] = trial.column
    return keys | {"mechanism": trial.mechanism} if trial.column else keys


def stage_of(trial: Trial, size: int) -> DpSgd | DpFtrl:
    # A miniature's sigma can be below what a user may state.
    stage = read_stage(stage_keys(trial, size) | {"sigma": 1})
    assert isinstance(stage, DpSgd | DpFtrl)
    return stage.with_sigma(trial.sigma)


def run_of(exposures: Sequence[Exposure]) -> Run:
    """Trainings on the same data. Those without a proven bound together are refused."""
    stages: list[Stage] = []
    whole_client = exposures[0].whole_client
    for each in exposures:
        if each.pca_sigma is not None:
            stages.append(Gaussian(sigma=each.pca_sigma))
        if each.stage:
            stages.append(each.stage)
        elif each.steps:
            sampler = Shuffle() if whole_client else Poisson()
            stages.append(DpSgd(rate=Fraction(each.q), sigma=each.sigma, steps=each.steps, sampler=sampler))
    # Every sampler has a bound under zero-out.
    usual = shared_adjacencies({stage.usual_adjacencies for stage in stages})
    adjacency: Adjacency = next(iter(usual), "zero-out")
    for stage in stages:
        stage.require_analysis(adjacency, exposures[0].group_size)
    return Run(stages=tuple(stages), adjacency=adjacency, group_size=exposures[0].group_size)


def has_bound(exposures: Sequence[Exposure]) -> bool:
    """Some samplers have none for a group."""
    try:
        run_of(exposures)
    except InputError:
        return False
    return True


@lru_cache(maxsize=16384)  # Clients that are alike cost one evaluation.
def epsilon_of(exposures: tuple[Exposure, ...], delta: float, *, rough: bool = False) -> float:
    """An upper bound. A `rough` one is for what is shown to three digits, or drawn."""
    run = run_of(exposures)
    tolerance = _ROUGH_TOLERANCE if rough else DEFAULT_TOLERANCE
    return float(bounds.epsilon(run, delta, tolerance).upper) if run.stages else 0.0


def epoch_steps(trial: Trial, size: int) -> Fraction:
    """Those of one epoch on `size` examples. Some samplers pay for a whole epoch once it is begun."""
    batches = Fraction(size, trial.batch_size)
    if batches > 1 and trial.sampling == "balls-in-bins":
        return Fraction(math.ceil(batches))
    if batches > 1 and trial.sampling in ("shuffle", FIXED_ORDER):
        return Fraction(math.floor(batches))
    return batches


def steps_of(trial: Trial, size: int, *, epochs: Fraction, steps: int | None) -> int:
    """The `steps`, or else those of the `epochs`. A run that cannot be accounted is refused."""
    length = {"steps": steps} if steps else {"epochs": epochs}
    describe_dp_sgd({"dataset_size": size, "batch_size": trial.batch_size, "sigma": 0, **length})
    return steps or math.ceil(epochs * epoch_steps(trial, size))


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
