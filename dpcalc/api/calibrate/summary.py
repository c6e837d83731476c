"""From a sweep's records to its result, with what a reader must know about it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from dpcalc import rounding
from dpcalc.api import notes
from dpcalc.api.calibrate import federated_summary, miniature
from dpcalc.api.calibrate.own_sigmas import OwnSigmas
from dpcalc.api.calibrate.privacy import composed
from dpcalc.calibration import selection
from dpcalc.calibration.levels import Sweep
from dpcalc.calibration.results import Calibration, Choice, Row
from dpcalc.calibration.rows import correlations, row_of, stability
from dpcalc.calibration.settings import Settings
from dpcalc.calibration.trials import Trial, TrialRecord

if TYPE_CHECKING:
    from dpcalc.training.task import Task


def summarise(
    settings: Settings,
    task: "Task",
    sweep: Sweep,
    records: Mapping[Trial, TrialRecord],
    own: OwnSigmas | None = None,
) -> Calibration:
    """`own` is given where each client chose its own sigma."""
    rows = tuple(row_of(level, sweep.seeds, records) for level in sweep.levels)
    choices = (
        (selection.among_own_choices(rows, settings.rule, settings.epsilon),)
        if own
        else selection.choices(
            rows, epsilon=settings.epsilon, max_drop=settings.max_drop, guessing=task.guessing_accuracy
        )
    )
    recommended = next(choice for choice in choices if choice.rule == settings.rule)
    tried = (*sweep.levels, *(own.tried if own else ()))
    private = [level.tried for level in tried if level.epsilons]
    trials_epsilon = composed(private, settings.seeds) if private else None
    data = task.data
    federation = federated_summary.facts(settings, sweep, records, own)
    whole = federation if federation and federation.level == "client" else None
    protected = (whole.clients, "client") if whole else (settings.target_size or len(data.train), "record")
    return Calibration(
        recommended=recommended,
        delta=sweep.delta,
        rows=rows,
        choices=choices,
        stability=stability(rows),
        correlation=correlations(rows),
        target_epsilon=settings.epsilon,
        federation=federation,
        sampling="none" if whole else "poisson",
        adjacency="zero-out" if whole else "add-remove",
        trials_epsilon=trials_epsilon,
        model=task.model_name,
        parameters=task.parameters,
        device=str(task.device),
        seeds=settings.seeds,
        classes=data.classes,
        train_size=len(data.train),
        val_size=len(data.val),
        test_size=len(data.test),
        unit="all of one client's data" if whole else data.unit,
        feature_image=task.feature_grid,
        notes=(
            *data.notes,
            *data.quoting_notes,
            *task.notes,
            *sweep.notes,
            *_remarks(settings),
            *miniature.remarks(sweep, len(data.train)),
            *federated_summary.remarks(settings, sweep, recommended, data.examples_per_row),
            _not_private(trials_epsilon),
            *_warnings(settings, rows, recommended, task.guessing_accuracy),
            *(notes.on_delta(sweep.delta, *protected) if private else ()),
        ),
    )


def _remarks(settings: Settings) -> Iterator[str]:
    rounds = settings.federation and settings.federation.target_rounds
    if settings.target_epochs or settings.target_size or rounds:
        yield "Epsilon, q and steps are those of the planned job. The other columns are those of the trials."
    if settings.until_spent:
        yield (
            "Each level trained until the budget was spent, whatever length was given, and its PoS and PoA "
            "are against a baseline of its own length. The baseline shown is the longest."
        )
    if unproven := [name for name in settings.mechanism if name != "dp-sgd"]:
        yield (
            f"These mechanisms bound no record's influence, so they have no epsilon: {', '.join(unproven)}. "
            "A low attack AUC proves nothing."
        )


def _not_private(trials_epsilon: float | None) -> str:
    cost = ""
    if trials_epsilon == math.inf:
        cost = " The private trials themselves have too little noise for an epsilon."
    elif trials_epsilon is not None:
        cost = f" The private trials alone would compose to epsilon {rounding.up(trials_epsilon, 3)}."
    return (
        f"No epsilon covers these tables: they are computed from the data without noise.{cost} "
        "Column scaling, category lists and `clip` auto also read the data, and are treated as public. "
        "Calibrate on public or proxy data where you can."
    )


def _warnings(settings: Settings, rows: Sequence[Row], recommended: Choice, guessing: float) -> Iterator[str]:
    if diverged := [row.label for row in rows if row.diverged]:
        yield f"Warning: {len(diverged)} of {len(rows)} rows diverged. Lower `lr`, or the noise."
    learned = [row.val_accuracy or 0 for row in rows if not row.sigma and not row.diverged]
    if learned and max(learned) <= guessing + min(0.02, (1 - guessing) / 10):
        length = "rounds" if settings.federation else "epochs"
        yield (
            "Warning: the baseline does no better than always naming the commonest class, so the levels say "
            f"little. Raise `{length}`, or try another `lr` or `model`."
        )
    if recommended.epsilon is not None:
        yield from notes.on_epsilon(recommended.epsilon)
    spent = math.inf if recommended.epsilon is None else recommended.epsilon
    if settings.epsilon and recommended.row is not None and spent > settings.epsilon:
        yield f"Warning: the level that `select` {settings.rule} picks does not meet `epsilon`."
