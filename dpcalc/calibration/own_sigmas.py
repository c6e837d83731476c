"""A sigma for each client: each sweeps alone and picks, and the federation then trains at those sigmas."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from dpcalc import rounding
from dpcalc.calibration.jobs import Candidate, Job, Sweep, centralized
from dpcalc.calibration.planning import Planner
from dpcalc.calibration.results import Row
from dpcalc.calibration.rows import rows_of
from dpcalc.calibration.selection import rules_for
from dpcalc.calibration.subject import Subject
from dpcalc.calibration.trials import Records

Picks = Mapping[str, Sequence[Row]]
"""By series, the row that each client picked from its own sweep."""


class OwnSweeps:
    """A sweep for each client. A candidate's epsilon is what the client would spend in the federation."""

    def __init__(self, planner: Planner, outlines: Sequence[Candidate]) -> None:
        self._settings, clients = planner.settings, outlines[0].tried.holders
        parts = [
            planner.sweep([_part(each, client) for each in outlines], len(clients)) for client in clients
        ]
        self._first = parts[0]
        self.sweeps = [
            replace(part, candidates=tuple(map(_alone, part.candidates)), centralized=()) for part in parts
        ]

    def picked(self, sweeps: Sequence[Sweep], records: Records, subject: Subject) -> tuple[Sweep, Picks]:
        """From the trained `sweeps`, the federations to train: the baselines and one for each series."""
        settings = self._settings
        rows = [rows_of(sweep.candidates, sweep.seeds, records, subject)[0] for sweep in sweeps]
        candidates, picks, notes = [], {}, []
        for series, candidate in {each.series: each for each in self._first.candidates}.items():
            if not candidate.trial.sigma:
                baseline = series
                candidates.append(_together(candidate, ()))
                continue
            # A series without a guarantee cannot meet a budget, so its clients keep near the baseline.
            rule = "tolerance" if settings.rule == "budget" and not candidate.epsilons else settings.rule
            chosen, undecided = [], 0
            for own in rows:
                options = [row for row in own if row.series in (baseline, series)]
                place, by_rule = rules_for(settings, subject).own_choice(options, rule)
                chosen.append(options[place])
                undecided += not by_rule
            if undecided:
                notes.append(
                    f"Warning: for {rounding.counted(undecided, 'client')}, no level of {series} qualifies "
                    f"under the {rule} rule, so the best one stands in. Add lower `sigmas`, or "
                    "choose another rule with `select`."
                )
            picks[series] = chosen
            candidates.append(_together(candidate, tuple(row.sigma for row in chosen)))
        pooled = tuple(centralized(candidates))
        return replace(
            self._first, candidates=tuple(candidates), centralized=pooled, notes=tuple(notes)
        ), picks


def _part(outline: Candidate, client: int) -> Candidate:
    """One client's part in the federation."""
    part = outline.changed(client=client)
    return replace(part, tried=part.tried.of_length(part.tried.rounds.count))


def _alone(part: Candidate) -> Candidate:
    """The client trains without a server, for the steps that it would take in the federation."""
    job, (client,) = part.tried, part.tried.holders
    turns = replace(job.trial, rounds=replace(job.rounds, count=job.rounds.turns(client)))
    trial = replace(turns.on(job.sizes[client]), partition=job.trial.partition)
    return replace(part, tried=replace(job, trial=trial))


def _together(part: Candidate, sigmas: tuple[float, ...]) -> Candidate:
    """One client's candidate, as that of all the clients at their `sigmas`."""

    def joined(job: Job) -> Job:
        largest = job.trial.on(max(job.sizes))
        rounds = replace(job.rounds, sigmas=sigmas)
        return job.changed(client=None, rounds=rounds, steps=largest.steps, decay_steps=largest.decay_steps)

    whole = replace(part, tried=joined(part.tried), planned=joined(part.planned))
    return replace(whole, tried=whole.tried.changed(sigma=sigmas[whole.worst])) if sigmas else whole
