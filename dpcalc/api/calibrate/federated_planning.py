"""From the settings and the clients' sizes to the rows that a federated sweep will have."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from dpcalc.api.calibrate.planning import central_jobs, default_batch, sweep_of
from dpcalc.calibration.jobs import FederatedJob
from dpcalc.calibration.levels import Level, Sweep
from dpcalc.calibration.settings import Settings
from dpcalc.calibration.trials import Rounds
from dpcalc.errors import InputError
from dpcalc.runs.describe_federation import describe_federation

Sizes = Mapping[str, int]
"""The training examples of each client, by its name."""


def plan_federated_sweep(settings: Settings, sizes: Sizes) -> Sweep:
    sweep = sweep_of(settings, partial(federated_jobs, settings, sizes), usual_batch(settings, sizes))
    return with_centralized(sweep, settings, sizes)


def with_centralized(sweep: Sweep, settings: Settings, sizes: Sizes) -> Sweep:
    """The sweep, with each baseline once more on all the data, for as many epochs."""
    total, levels = sum(sizes.values()), []
    for level in sweep.levels:
        if level.trial.mechanism == "none":
            trial = level.trial.on(total)
            alone = Settings(steps=trial.steps, delta=sweep.delta)
            job, _ = central_jobs(alone, total, trial.batch_size)
            levels.append(Level(trial=trial, series=f"centralized {level.series}", tried=job, planned=job))
    return replace(sweep, centralized=tuple(levels))


def usual_batch(settings: Settings, sizes: Sizes) -> int:
    """A round averages several clients' batches, so each can be smaller, which leaves more steps."""
    mean = sum(sizes.values()) // len(sizes)
    return default_batch(
        min(mean, max(_planned_sizes(settings, sizes).values())), mean, 64 if len(sizes) == 1 else 32
    )


def federated_jobs(settings: Settings, sizes: Sizes, batch_size: int) -> tuple[FederatedJob, FederatedJob]:
    """The trial and the planned job, without noise yet."""
    assert settings.federation is not None
    rounds, target = settings.federation.rounds, settings.federation.target_rounds
    planned = _job(settings, _planned_sizes(settings, sizes), batch_size, target or rounds, settings.delta)
    return _job(settings, sizes, batch_size, rounds, planned.delta), planned


def _planned_sizes(settings: Settings, sizes: Sizes) -> Sizes:
    """`target_size` is shared out as the data is, rounded down."""
    total = sum(sizes.values())
    return {name: max(size * (settings.target_size or total) // total, 1) for name, size in sizes.items()}


def _job(settings: Settings, sizes: Sizes, batch_size: int, count: int, delta: float | None) -> FederatedJob:
    own = settings.federation
    assert own is not None
    if batch_size > (largest := max(sizes.values())):
        raise InputError(
            f"`batch_size` {batch_size:,} is above the {largest:,} training examples of the largest client. "
            "Lower it, or use fewer `clients`."
        )
    federation = describe_federation(
        {
            "level": own.level,
            "client_sizes": sizes,
            "rounds": count,
            "fraction": own.fraction,
            "sigma": 0,
            "batch_size": batch_size,
            "local_epochs": own.local_epochs,
            "weights": "equal" if own.level == "client" else None,
            "delta": delta,
        }
    )
    rounds = Rounds(
        count=count,
        clients=len(sizes),
        per_round=int(federation.clients_per_round),
        local_epochs=str(own.local_epochs),
        level=own.level,
        stop_at_accuracy=own.stop_at_accuracy,
    )
    if not rounds.turns(len(sizes) - 1):
        raise InputError(
            f"With {rounds.per_round:,} of {len(sizes):,} clients in a round, some would never train. "
            f"Raise `fraction`, or give {-(-len(sizes) // rounds.per_round):,} `rounds` or more."
        )
    pca_sigma = None if settings.pca is None else settings.pca_sigma
    return FederatedJob(federation=federation, rounds=rounds, pca_sigma=pca_sigma).of_length(count)
