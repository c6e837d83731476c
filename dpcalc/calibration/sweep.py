"""A whole sweep: plan it, get each trial's record from the saved study or a runner, and sum it up."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace

from dpcalc.calibration.jobs import Sweep
from dpcalc.calibration.lengths import outlines
from dpcalc.calibration.own_sigmas import OwnSweeps, Picks
from dpcalc.calibration.planning import Planner
from dpcalc.calibration.results import Calibration
from dpcalc.calibration.store import Study
from dpcalc.calibration.subject import Subject
from dpcalc.calibration.summary import summarise
from dpcalc.calibration.trials import Runner, Trial, TrialRecord
from dpcalc.errors import TrainingError

Progress = Callable[[int, int], None]
"""Told how many trials are done, and how many there are."""


def run_sweep(
    planner: Planner, subject: Subject, runner: Runner, progress: Progress
) -> tuple[Calibration, Sweep, Study | None]:
    """The result, the sweep with a candidate for each of its rows, and the study that keeps its trials."""
    settings = planner.settings
    by_batch = outlines(settings, tuple(subject.holders.values()))
    own = OwnSweeps(planner, by_batch) if settings.federation and settings.federation.per_client else None
    sweeps = own.sweeps if own else [planner.sweep(by_batch)]
    study = Study(settings.out) if settings.out else None
    records: dict[Trial, TrialRecord] = {}

    def collect(trials: Sequence[Trial]) -> None:
        total = len(records) + len(trials)
        for trial in trials:
            if study and (saved := study.find(trial, subject.fingerprints[trial.seed], len(subject.classes))):
                records[trial] = saved
        progress(len(records), total)
        with closing(runner([trial for trial in trials if trial not in records])) as finished:
            for record in finished:
                if study:
                    study.keep(record, subject.fingerprints[record.trial.seed])
                records[record.trial] = record
                progress(len(records), total)
        if len(records) < total:
            raise TrainingError(f"Only {len(records)} of {total} trials came back. Run the sweep again.")

    collect([trial for sweep in sweeps for trial in sweep.trials])
    picks: Picks = {}
    if own:
        together, picks = own.picked(records, subject)
        collect(together.trials)
        sweeps = [together, *sweeps]
    if study:
        subject = replace(subject, notes=(*study.notes, *subject.notes))
    return summarise(settings, subject, sweeps, records, picks), sweeps[0], study
