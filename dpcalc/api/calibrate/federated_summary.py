"""What a federated sweep adds to the result: each client's part, and the limits of its guarantee."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from dpcalc import rounding
from dpcalc.api.calibrate import privacy
from dpcalc.api.calibrate.own_sigmas import OwnSigmas
from dpcalc.calibration.jobs import FederatedJob, Job
from dpcalc.calibration.levels import Level, Sweep
from dpcalc.calibration.results import Choice, ClientRow, FederationFacts
from dpcalc.calibration.rows import row_of
from dpcalc.calibration.settings import Settings
from dpcalc.calibration.trials import Trial, TrialRecord

_CLIENTS_DRAWN = 7
_POINTS_DRAWN = 11


def facts(
    settings: Settings, sweep: Sweep, records: Mapping[Trial, TrialRecord], own: OwnSigmas | None
) -> FederationFacts | None:
    rounds = sweep.levels[0].trial.rounds
    if settings.federation is None or rounds is None:
        return None
    return FederationFacts(
        level=rounds.level,
        partition=str(settings.federation.partition),
        clients=rounds.clients,
        clients_per_round=rounds.per_round,
        rounds=max(level.trial.rounds.count for level in sweep.levels if level.trial.rounds),
        local_epochs=float(settings.federation.local_epochs),
        stop_at_accuracy=rounds.stop_at_accuracy,
        per_client=own is not None,
        rows=tuple(
            client
            for row, level in enumerate(sweep.levels)
            if level.trial.sigma
            for client in _clients(row, level, own, drawn=settings.out is not None)
        ),
        centralized=tuple(row_of(level, sweep.seeds, records) for level in sweep.centralized),
    )


def remarks(settings: Settings, sweep: Sweep, recommended: Choice, examples_per_row: int) -> Iterator[str]:
    own = settings.federation
    if own is None:
        return
    if own.stop_at_accuracy:
        yield (
            "Epsilon covers all the planned rounds, since an early stop depends on the data. Levels that "
            "stop end near one accuracy, so compare them by the rounds that they ran."
        )
    sizes = [client.size for client in _job(sweep.levels[0].tried).federation.clients]
    if own.partition.kind == "column" and own.level == "record" and 2 * sizes.count(1) > len(sizes):
        yield (
            f"Warning: {sizes.count(1):,} of the {len(sizes):,} clients have one training example. "
            "Check that `partition` names a column of sites, and not a measurement or an ID."
        )
    if settings.pca and "dp-sgd" in settings.mechanism:
        yield "Under dp-sgd each client adds the noise of `pca_sigma` to its own Gram matrix."
    if own.level == "record":
        yield "The clients' sizes weight the average, and are treated as public."
    if examples_per_row > 1 and own.partition.kind != "column":
        yield (
            "Warning: windows that overlap can be at different clients, and a row then spends at each. "
            "No client's epsilon covers that. Leave out `stride`, or use a column as the `partition`."
        )
    # The recommended level where that has a guarantee, and otherwise the first that has one.
    private = [place for place, level in enumerate(sweep.levels) if level.epsilons]
    place = next((place for place in private if place == recommended.row), min(private, default=0))
    job = _job(sweep.levels[place].planned)
    if private and own.level == "record" and job.rounds.per_round < job.rounds.clients:
        which = "the recommended" if place == recommended.row else "the first private"
        clients = tuple(replace(client, rounds=job.rounds.count) for client in job.federation.clients)
        always = max(privacy.spent(replace(job, federation=replace(job.federation, clients=clients))))
        yield (
            f"Warning: the clients take turns, so none trains in over {job.rounds.turns(0):,} of the "
            f"{job.rounds.count:,} rounds, and epsilon counts on that. Flower's FedAvg draws at random, and "
            f"can draw a client every time: {which} level would then have epsilon {rounding.up(always, 4)}."
        )


def _job(job: Job) -> FederatedJob:
    assert isinstance(job, FederatedJob)
    return job


def _clients(row: int, level: Level, own: OwnSigmas | None, *, drawn: bool) -> Iterator[ClientRow]:
    job = _job(level.planned)
    curves = _epsilon_by_round(level) if drawn and level.epsilons else {}
    for place, (client, stage) in enumerate(zip(job.federation.clients, job.stages, strict=True)):
        pick = own.picks[level.series][place] if own else None
        yield ClientRow(
            row=row,
            client=client.name,
            dataset_size=client.size or 0,
            rounds=client.rounds,
            q=float(stage.q),
            steps=stage.steps,
            sigma=pick.sigma if pick else level.trial.sigma,
            epsilon=level.epsilons[place] if level.epsilons else None,
            snr_db=pick.snr_db if pick else None,
            val_accuracy=pick.val_accuracy if pick else None,
            epsilon_by_round=curves.get(place, ()),
        )


def _epsilon_by_round(level: Level) -> dict[int, tuple[tuple[int, float], ...]]:
    """For a few clients, evenly spaced in rank from the worst to the best."""
    job = _job(level.planned)
    ranked = sorted(range(len(level.epsilons)), key=lambda place: -level.epsilons[place])
    ranks = np.unique(np.linspace(0, len(ranked) - 1, _CLIENTS_DRAWN).round().astype(int))
    # Epsilon rises like a root, so the points are closer together at the start.
    counts = np.unique((np.linspace(0, 1, _POINTS_DRAWN) ** 1.7 * job.rounds.count).round().astype(int))
    earlier = {int(count): job.of_length(int(count)) for count in counts[:-1]}

    def curve(place: int) -> Iterator[tuple[int, float]]:
        for count, shorter in earlier.items():
            yield count, privacy.epsilon_of(shorter.runs[place], job.delta, privacy.ROUGH_TOLERANCE)
        yield job.rounds.count, level.epsilons[place]

    return {ranked[rank]: tuple(curve(ranked[rank])) for rank in ranks}
