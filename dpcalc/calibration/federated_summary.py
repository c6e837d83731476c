"""What a federated sweep adds to the result: each client's part, and the limits of its guarantee."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from dpcalc import rounding
from dpcalc.calibration.accounting import epsilon_of
from dpcalc.calibration.jobs import Candidate, Sweep
from dpcalc.calibration.own_sigmas import Picks
from dpcalc.calibration.results import Choice, ClientPart, FederationFacts, Row
from dpcalc.calibration.rows import rows_of
from dpcalc.calibration.settings import Settings
from dpcalc.calibration.subject import Subject
from dpcalc.calibration.trials import Records

_CLIENTS_DRAWN = 7
_POINTS_DRAWN = 11


def facts(
    settings: Settings, subject: Subject, sweep: Sweep, records: Records, picks: Picks
) -> FederationFacts | None:
    if settings.federation is None:
        return None
    rounds = sweep.candidates[0].tried.rounds
    return FederationFacts(
        level=rounds.level,
        partition=str(settings.federation.partition),
        clients=rounds.clients,
        clients_per_round=rounds.per_round,
        rounds=max(candidate.tried.rounds.count for candidate in sweep.candidates),
        local_epochs=float(settings.federation.local_epochs),
        stop_at_accuracy=rounds.stop_at_accuracy,
        per_client=settings.federation.per_client,
        rows=tuple(
            client
            for row, candidate in enumerate(sweep.candidates)
            if candidate.trial.sigma
            for client in _clients(row, candidate, subject, picks, drawn=settings.out is not None)
        ),
        centralized=rows_of(sweep.centralized, sweep.seeds, records, subject)[0],
    )


def on_one_client(rows: tuple[Row, ...], sweep: Sweep, recommended: Choice) -> tuple[Row, ...]:
    """A baseline has no worst client, so it shows the q and steps of the recommended row's."""
    noisy = next(each for each in sweep.candidates if each.trial.sigma)
    client = (noisy if recommended.row is None else sweep.candidates[recommended.row]).worst

    def shown(row: Row, candidate: Candidate) -> Row:
        if candidate.trial.sigma:
            return row
        planned, tried = candidate.planned.exposures[client], candidate.tried.exposures[client]
        return replace(row, q=planned.q, steps=planned.steps, trial_steps=tried.steps)

    return tuple(map(shown, rows, sweep.candidates))


def remarks(settings: Settings, subject: Subject, sweep: Sweep, recommended: Choice) -> Iterator[str]:
    federation = settings.federation
    if federation is None:
        return
    if federation.stop_at_accuracy:
        yield (
            "Epsilon covers all the planned rounds, since an early stop depends on the data. Levels that "
            "stop end near one accuracy, so compare them by the rounds that they ran."
        )
    sizes = list(subject.holders.values())
    if (
        federation.partition.kind == "column"
        and federation.level == "record"
        and 2 * sizes.count(1) > len(sizes)
    ):
        yield (
            f"Warning: {sizes.count(1):,} of the {len(sizes):,} clients have one training example. "
            "Check that `partition` names a column of sites, and not a measurement or an ID."
        )
    if settings.pca and "dp-sgd" in settings.mechanism:
        yield "Under dp-sgd each client adds the noise of `pca_sigma` to its own Gram matrix."
    if federation.level == "record":
        yield "The clients' sizes weight the average, and are treated as public."
    if subject.examples_per_row > 1 and federation.partition.kind != "column":
        yield (
            "Warning: windows that overlap can be at different clients, and a row then spends at each. "
            "No client's epsilon covers that. Leave out `stride`, or use a column as the `partition`."
        )
    private = [place for place, candidate in enumerate(sweep.candidates) if candidate.epsilons]
    if private and sweep.candidates[0].planned.rounds.counts_on_turns:
        place = next((place for place in private if place == recommended.row), private[0])
        which = "the recommended" if place == recommended.row else "the first private"
        job = sweep.candidates[place].planned
        always = max(job.changed(rounds=replace(job.rounds, per_round=job.rounds.clients)).epsilons())
        yield (
            f"Warning: the clients take turns, so none trains in over {job.rounds.turns(0):,} of the "
            f"{job.rounds.count:,} rounds, and epsilon counts on that. Flower's FedAvg draws at random, and "
            f"can draw a client every time: {which} level would then have epsilon {rounding.up(always, 4)}."
        )


def _clients(
    row: int, candidate: Candidate, subject: Subject, picks: Picks, *, drawn: bool
) -> Iterator[ClientPart]:
    job, epsilons = candidate.planned, candidate.epsilons
    curves = _epsilon_by_round(candidate) if drawn and epsilons else {}
    for client, (name, exposure) in enumerate(zip(subject.holders, job.exposures, strict=True)):
        pick = picks[candidate.series][client] if picks else None
        yield ClientPart(
            row=row,
            client=name,
            dataset_size=job.sizes[client],
            rounds=job.rounds.count if exposure.whole_client else job.rounds.turns(client),
            q=exposure.q,
            steps=exposure.steps,
            sigma=exposure.sigma,
            epsilon=epsilons[client] if epsilons else None,
            snr_db=pick.snr_db if pick else None,
            val_score=pick.val_score if pick else None,
            val_accuracy=pick.val_accuracy if pick else None,
            epsilon_by_round=curves.get(client, ()),
        )


def _epsilon_by_round(candidate: Candidate) -> dict[int, tuple[tuple[int, float], ...]]:
    """For a few clients, evenly spaced in rank from the worst to the best."""
    job, epsilons = candidate.planned, candidate.epsilons
    ranked = sorted(job.holders, key=lambda client: -epsilons[client])
    ranks = np.unique(np.linspace(0, len(ranked) - 1, _CLIENTS_DRAWN).round().astype(int))
    # Epsilon rises like a root, so the points are closer together at the start.
    counts = np.unique((np.linspace(0, 1, _POINTS_DRAWN) ** 1.7 * job.rounds.count).round().astype(int))

    def curve(client: int) -> Iterator[tuple[int, float]]:
        for count in counts[:-1].tolist():
            yield count, epsilon_of((job.of_length(count).exposure(client),), job.delta, rough=True)
        yield job.rounds.count, epsilons[client]

    return {ranked[rank]: tuple(curve(ranked[rank])) for rank in ranks}
