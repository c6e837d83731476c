"""From a sweep's records to its result, with what a reader must know about it."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from dpcalc import rounding
from dpcalc.calibration import federated_summary, lengths
from dpcalc.calibration.accounting import Exposure, epsilon_of, has_bound
from dpcalc.calibration.jobs import Sweep
from dpcalc.calibration.own_sigmas import Picks
from dpcalc.calibration.results import Calibration, Choice, Row
from dpcalc.calibration.rows import correlations, rows_of, slice_rows, stability
from dpcalc.calibration.selection import rules_for
from dpcalc.calibration.settings import Settings
from dpcalc.calibration.subject import Subject
from dpcalc.calibration.trials import Records, Trial
from dpcalc.options.calibration import PRIVATE


def summarise(
    settings: Settings, subject: Subject, sweeps: Sequence[Sweep], records: Records, picks: Picks
) -> Calibration:
    """The first of the `sweeps` gives the rows. Any others are the clients' own, which led to `picks`."""
    sweep = sweeps[0]
    rows, baseline_row = rows_of(sweep.candidates, sweep.seeds, records, subject)
    rules = rules_for(settings, subject)
    choices = (rules.among_own_choices(rows, settings.rule),) if picks else rules.choices(rows)
    recommended = next(choice for choice in choices if choice.rule == settings.rule)
    delta, train_size = sweep.candidates[0].planned.delta, sum(subject.holders.values())
    trials_epsilon = _composed(sweeps, records, delta)
    shown = rows[-1 if recommended.row is None else recommended.row]
    return Calibration(
        recommended=recommended,
        task=subject.task,
        metric=subject.metric,
        label=subject.label,
        delta=delta,
        rows=federated_summary.on_one_client(rows, sweep, recommended),
        baseline_row=baseline_row,
        choices=choices,
        stability=stability(rows),
        correlation=correlations(rows),
        target_epsilon=settings.epsilon,
        federation=federated_summary.facts(settings, subject, sweep, records, picks),
        sampling="none" if settings.protects_clients else shown.sampling,
        adjacency=shown.adjacency or ("zero-out" if settings.protects_clients else "add-remove"),
        trials_epsilon=trials_epsilon,
        slice_column=subject.slices.column if subject.slices else None,
        slices=tuple(slice_rows(sweep, baseline_row, records, subject)),
        class_weight=settings.class_weight,
        optimizer=settings.optimizer,
        model=subject.model,
        parameters=subject.parameters,
        device=subject.device,
        seeds=settings.seeds,
        classes=subject.classes,
        train_size=train_size,
        val_size=subject.val_size,
        test_size=subject.test_size,
        unit="all of one client's data" if settings.protects_clients else subject.unit,
        feature_image=subject.feature_image,
        notes=(
            *subject.notes,
            *sweep.notes,
            *_remarks(settings),
            *lengths.remarks(sweep, train_size),
            *federated_summary.remarks(settings, subject, sweep, recommended),
            _not_private(trials_epsilon),
            *_warnings(settings, rows, recommended),
        ),
    )


def _composed(sweeps: Sequence[Sweep], records: Records, delta: float) -> float | None:
    """The epsilon of all the private trials together, at every rate that was tried, for the worst holder."""
    jobs = {replace(each.trial, lr=0, seed=0): each.tried for sweep in sweeps for each in sweep.candidates}
    by_holder: dict[int, list[Exposure]] = defaultdict(list)
    for trial in sorted(records, key=Trial.identity):
        if trial.is_private:
            job = jobs[replace(trial, lr=0, seed=0)]
            for holder in job.holders:
                by_holder[holder].append(job.exposure(holder))
    if not all(map(has_bound, by_holder.values())):
        return None
    spent = (epsilon_of(tuple(each), delta, rough=True) for each in by_holder.values())
    return max(spent, default=None)


def _remarks(settings: Settings) -> Iterator[str]:
    rounds = settings.federation and settings.federation.target_rounds
    if settings.target_epochs or settings.target_size or rounds:
        yield "Epsilon, q and steps are those of the planned job. The other columns are those of the trials."
    if settings.until_spent:
        yield (
            "Each level trained until the budget was spent, whatever length was given. "
            "The baseline is as long as the longest."
        )
    if settings.class_weight and settings.is_private:
        yield (
            "A class's weight, at most 1, multiplies the clipped gradient, since clipping would "
            "undo a weight in the loss. The real job must do the same. The classes' sizes count as public."
        )
    if unproven := [name for name in settings.mechanism if name not in PRIVATE]:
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


def _warnings(settings: Settings, rows: Sequence[Row], recommended: Choice) -> Iterator[str]:
    if diverged := [row.label for row in rows if row.diverged]:
        yield f"Warning: {len(diverged)} of {len(rows)} rows diverged. Lower `lr`, or the noise."
    spent = math.inf if recommended.epsilon is None else recommended.epsilon
    if settings.epsilon and recommended.row is not None and spent > settings.epsilon:
        yield f"Warning: the level that `select` {settings.rule} picks does not meet `epsilon`."
