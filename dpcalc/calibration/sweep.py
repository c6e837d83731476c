"""Getting every trial's record: from the saved study where it has one, and from a runner otherwise."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing

from dpcalc.calibration.store import Study
from dpcalc.calibration.trials import Runner, Trial, TrialRecord
from dpcalc.errors import TrainingError

Progress = Callable[[int, int], None]
"""Told how many trials are done, and how many there are."""


def collect(
    trials: Sequence[Trial],
    runner: Runner,
    *,
    study: Study | None,
    fingerprints: Mapping[int, str],
    classes: int,
    progress: Progress,
) -> dict[Trial, TrialRecord]:
    """`fingerprints` has, for each seed, what else than the trial its record depends on."""
    saved = (study.find(trial, fingerprints[trial.seed], classes) for trial in trials) if study else ()
    records = {record.trial: record for record in saved if record}
    progress(len(records), len(trials))
    with closing(runner([trial for trial in trials if trial not in records])) as finished:
        for record in finished:
            if study:
                study.keep(record, fingerprints[record.trial.seed])
            records[record.trial] = record
            progress(len(records), len(trials))
    if len(records) < len(trials):
        raise TrainingError(f"Only {len(records)} of {len(trials)} trials came back. Run the sweep again.")
    return records
