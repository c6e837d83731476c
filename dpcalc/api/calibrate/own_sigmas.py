"""A sigma for each client: each sweeps alone and picks, and the federation then trains at those levels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from dpcalc import rounding
from dpcalc.api.calibrate import privacy
from dpcalc.api.calibrate.federated_planning import Sizes, federated_jobs, usual_batch, with_centralized
from dpcalc.api.calibrate.planning import sweep_of
from dpcalc.calibration.jobs import FederatedJob
from dpcalc.calibration.levels import Level, Sweep
from dpcalc.calibration.results import Row
from dpcalc.calibration.rows import row_of
from dpcalc.calibration.selection import own_choice
from dpcalc.calibration.settings import Settings
from dpcalc.calibration.trials import Trial, TrialRecord


@dataclass(frozen=True, kw_only=True)
class OwnSigmas:
    """What the clients' own sweeps led to."""

    sweep: Sweep
    """The federations to train: one for each series, and the baselines."""
    picks: Mapping[str, Sequence[Row]]
    """By series, the row that each client picked from its own sweep."""
    tried: Sequence[Level]


class OwnSweeps:
    """A sweep for each client. A level's epsilon is what the client would spend in the federation."""

    def __init__(self, settings: Settings, sizes: Sizes) -> None:
        self._settings, self._sizes = settings, sizes
        batch = usual_batch(settings, sizes)
        self._jobs = {each: federated_jobs(settings, sizes, each) for each in settings.batch_size or (batch,)}
        self._sweeps = [
            sweep_of(settings, partial(self._jobs_of, place), batch, copies=len(sizes))
            for place in range(len(sizes))
        ]

    @property
    def trials(self) -> list[Trial]:
        return [trial for place in range(len(self._sizes)) for trial in self._alone(place).trials]

    def picked(self, records: Mapping[Trial, TrialRecord], guessing: float) -> OwnSigmas:
        settings, first = self._settings, self._sweeps[0]
        alone = [self._alone(place) for place in range(len(self._sizes))]
        rows = [[row_of(level, sweep.seeds, records) for level in sweep.levels] for sweep in alone]
        levels, picks, notes = [], {}, []
        for series, level in {level.series: level for level in first.levels}.items():
            if not level.trial.sigma:
                baseline = series
                levels.append(self._together(level, ()))
                continue
            # A series without a guarantee cannot meet a budget, so its clients keep near the baseline.
            rule = "tolerance" if settings.rule == "budget" and not level.epsilons else settings.rule
            chosen, undecided = [], []
            for name, own in zip(self._sizes, rows, strict=True):
                options = [row for row in own if row.series in (baseline, series)]
                place, by_rule = own_choice(
                    options, rule, epsilon=settings.epsilon, max_drop=settings.max_drop, guessing=guessing
                )
                chosen.append(options[place])
                if not by_rule:
                    undecided.append(name)
            picks[series] = chosen
            notes += [_on_undecided(undecided, series, rule)] if undecided else []
            levels.append(self._together(level, tuple(row.sigma for row in chosen)))
        sweep = replace(first, levels=tuple(levels), notes=tuple(notes))
        return OwnSigmas(
            sweep=with_centralized(sweep, settings, self._sizes),
            picks=picks,
            tried=[level for sweep in self._sweeps for level in sweep.levels],
        )

    def _jobs_of(self, place: int, batch_size: int) -> tuple[FederatedJob, FederatedJob]:
        tried, planned = self._jobs[batch_size]
        return tried.of_client(place), planned.of_client(place)

    def _alone(self, place: int) -> Sweep:
        """The client trains without a server, for the steps that it would take in the federation."""
        sweep, levels = self._sweeps[place], []
        for level in sweep.levels:
            assert isinstance(level.tried, FederatedJob)
            (client,) = level.tried.federation.clients
            own_rounds = replace(
                level.trial, rounds=replace(level.tried.rounds, count=level.tried.rounds.turns(place))
            )
            trial = replace(own_rounds.on(client.size or 0), partition=level.trial.partition, client=place)
            levels.append(replace(level, trial=trial))
        return replace(sweep, levels=tuple(levels))

    def _together(self, level: Level, sigmas: tuple[float, ...]) -> Level:
        """One client's level, as that of all the clients at `sigmas`."""
        tried, planned = self._jobs[level.trial.batch_size]
        largest = level.trial.on(max(self._sizes.values()))
        rounds = replace(tried.rounds, sigmas=sigmas)
        trial = replace(level.trial, steps=largest.steps, decay_steps=largest.decay_steps, rounds=rounds)
        if level.epsilons:
            tried, planned = tried.at_sigmas(sigmas), planned.at_sigmas(sigmas)
        spent = privacy.spent(planned) if level.epsilons else ()
        level = replace(level, trial=trial, tried=tried, planned=planned, epsilons=spent)
        return replace(level, trial=replace(trial, sigma=sigmas[level.worst])) if sigmas else level


def _on_undecided(names: Sequence[str], series: str, rule: str) -> str:
    who = rounding.counted(len(names), "client")
    return (
        f"Warning: for {who}, no level of {series} qualifies under the {rule} rule, so the most accurate one "
        "stands in. Add lower `sigmas`, or choose another rule with `select`."
    )
