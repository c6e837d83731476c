"""What a sweep will try."""

from dataclasses import dataclass, replace

from dpcalc.calibration.jobs import Job
from dpcalc.calibration.trials import Trial


@dataclass(frozen=True, kw_only=True)
class Level:
    """One row to be: the trial of its first seed, and the planned job that it stands for."""

    trial: Trial
    series: str
    tried: Job
    """The trial, as the accountant sees it."""
    planned: Job
    epsilons: tuple[float, ...] = ()
    """That of each of the planned job's runs, where the mechanism has a guarantee."""

    @property
    def epsilon(self) -> float | None:
        return max(self.epsilons, default=None)

    @property
    def worst(self) -> int:
        """The run that the row speaks of: that which spends the most, or else samples at the highest rate."""
        measures = self.epsilons or [stage.q for stage in self.planned.stages]
        return measures.index(max(measures))


@dataclass(frozen=True, kw_only=True)
class Sweep:
    levels: tuple[Level, ...]
    """Each baseline comes before the levels that are measured against it."""
    seeds: range
    delta: float
    notes: tuple[str, ...]
    centralized: tuple[Level, ...] = ()
    """In a federation, each baseline once more, on all the data in one place."""

    @property
    def trials(self) -> list[Trial]:
        """Each level and its baseline, for each seed."""
        levels = (*self.centralized, *self.levels)
        firsts = dict.fromkeys(trial for level in levels for trial in (level.trial.baseline(), level.trial))
        return [replace(trial, seed=seed) for trial in firsts for seed in self.seeds]
