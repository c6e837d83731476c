"""A whole sweep: plan it, get each trial's record from the saved study or a runner, and sum it up."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from itertools import islice

from dpcalc.calibration.jobs import Sweep
from dpcalc.calibration.own_sigmas import OwnSweeps, Picks
from dpcalc.calibration.planning import Planner
from dpcalc.calibration.progress import SweepProgress, listening
from dpcalc.calibration.rates import tuned
from dpcalc.calibration.results import Calibration
from dpcalc.calibration.store import Study
from dpcalc.calibration.subject import Subject
from dpcalc.calibration.summary import summarise
from dpcalc.calibration.trials import Records, Runner, Trial, TrialRecord
from dpcalc.errors import TrainingError


def run_sweep(
    planner: Planner, subject: Subject, runner: Runner, progress: SweepProgress
) -> tuple[Calibration, Sweep, Study | None]:
    """The result, the sweep with a candidate for each of its rows, and the study that keeps its trials."""
    settings = planner.settings
    by_batch = planner.outlines(tuple(subject.holders.values()))
    own = OwnSweeps(planner, by_batch) if settings.federation and settings.federation.per_client else None
    sweeps = own.sweeps if own else [planner.sweep(by_batch)]
    study = Study(settings.out) if settings.out else None
    records: dict[Trial, TrialRecord] = {}
    kept: set[Trial] = set()

    def keep(record: TrialRecord) -> None:
        if study and record.trial not in kept:
            study.keep(record, subject.fingerprints[record.trial.seed])
            kept.add(record.trial)

    def train(trials: Sequence[Trial], later: Sequence[Trial]) -> Records:
        missing = []
        for trial in dict.fromkeys(trial for trial in trials if trial not in records):
            if study and (saved := study.find(trial, subject.fingerprints[trial.seed], subject)):
                records[trial] = saved
            else:
                missing.append(trial)
        total = len(records) + len(missing)
        progress.expect([*missing, *later], done=len(records))
        with listening(progress.stepped, keep), closing(runner(missing)) as finished:
            for record in finished:
                keep(record)
                records[record.trial] = record
                progress.finished(record.trial)
        if len(records) < total:
            raise TrainingError(f"Only {len(records)} of {total} trials came back. Run the sweep again.")
        return records

    def trained(sweeps: Sequence[Sweep]) -> list[Sweep]:
        """All in the same rounds, and with the rates that were found."""
        candidates = [each for sweep in sweeps for each in (*sweep.centralized, *sweep.candidates)]
        found = iter(tuned(candidates, settings.each_seed, subject.scorer, train, settings.rate_factor))
        return [
            replace(
                sweep,
                centralized=tuple(islice(found, len(sweep.centralized))),
                candidates=tuple(islice(found, len(sweep.candidates))),
            )
            for sweep in sweeps
        ]

    sweeps = trained(sweeps)
    picks: Picks = {}
    if own:
        together, picks = own.picked(sweeps, records, subject)
        sweeps = [*trained([together]), *sweeps]
    if study:
        subject = replace(subject, notes=(*study.notes, *subject.notes))
    return summarise(settings, subject, sweeps, records, picks), sweeps[0], study
