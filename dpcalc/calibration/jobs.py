"""Trials and the jobs that they stand for. Data in one place is a job with one holder."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from dpcalc.calibration.accounting import Exposure, epsilon_of, has_bound, stage_of
from dpcalc.calibration.trials import Rounds, Trial


@dataclass(frozen=True, kw_only=True)
class Job:
    """A training on data of known sizes. The trainer and the accountant read the same `trial`."""

    trial: Trial
    sizes: tuple[int, ...]
    """The training examples of each client, or of the one place that has them all."""
    delta: float
    group_size: int = 1
    """The examples that epsilon protects together, all at one holder."""

    @property
    def rounds(self) -> Rounds:
        """Those of a job that is known to be federated."""
        assert self.trial.rounds is not None
        return self.trial.rounds

    @property
    def holders(self) -> range:
        """The positions in `sizes` of those who train."""
        client = self.trial.client
        return range(len(self.sizes)) if client is None else range(client, client + 1)

    @cached_property
    def exposures(self) -> tuple[Exposure, ...]:
        """What is released about the data of each of the `holders`."""
        return tuple(map(self.exposure, self.holders))

    def exposure(self, holder: int) -> Exposure:
        trial, rounds, size = self.trial.as_run(), self.trial.rounds, self.sizes[holder]
        if rounds and rounds.level == "client":
            return Exposure(q=1.0, sigma=trial.sigma, steps=rounds.count, whole_client=True)
        return Exposure(
            q=min(trial.batch_size / size, 1.0),
            sigma=rounds.sigmas[holder] if rounds and rounds.sigmas else trial.sigma,
            steps=rounds.turns(holder) * rounds.local_steps(size, trial.batch_size)
            if rounds
            else trial.steps,
            pca_sigma=trial.pca_sigma if trial.pca else None,
            group_size=self.group_size,
            stage=stage_of(trial, size) if trial.is_private and trial.sampling != "poisson" else None,
        )

    def epsilons(self) -> tuple[float, ...]:
        """That of each holder. There is none for some mechanisms, or for a group under some samplers."""
        if not (self.trial.is_private and has_bound(self.exposures[:1])):
            return ()
        return tuple(epsilon_of((exposure,), self.delta) for exposure in self.exposures)

    def changed(self, **settings: Any) -> "Job":
        return replace(self, trial=replace(self.trial, **settings))

    def for_group(self, size: int) -> "Job":
        return replace(self, group_size=size)

    def of_length(self, length: int) -> "Job":
        """With so many steps or, in a federation, rounds."""
        if self.trial.rounds is None:
            return self.changed(steps=length)
        rounds = replace(self.trial.rounds, count=length)
        largest = max(self.sizes[self.holders.start : self.holders.stop])
        return self.changed(rounds=rounds, steps=length * rounds.local_steps(largest, self.trial.batch_size))


@dataclass(frozen=True, kw_only=True)
class Candidate:
    """One row to be: what its first seed tries, and the planned job that this stands for."""

    tried: Job
    planned: Job
    series: str = ""
    nearby: tuple[Trial, ...] = ()
    """What the search for its rate tried near that rate."""

    def changed(self, **settings: Any) -> "Candidate":
        return replace(self, tried=self.tried.changed(**settings), planned=self.planned.changed(**settings))

    def baseline(self) -> "Candidate":
        """Unclipped, a miniature's batches are too noisy, so it draws the job's batch or all the data."""
        tried, planned = (replace(job, trial=job.trial.baseline()) for job in (self.tried, self.planned))
        if self.trial.drawn_batch:
            (size,) = tried.sizes
            tried = tried.changed(drawn_batch=size if size < self.trial.batch_size else None)
        return Candidate(tried=tried, planned=planned)

    @property
    def trial(self) -> Trial:
        return self.tried.trial

    @cached_property
    def epsilons(self) -> tuple[float, ...]:
        return self.planned.epsilons()

    @property
    def worst(self) -> int:
        """The exposure that the row speaks of: that which spends the most, or else has the highest rate."""
        measures = self.epsilons or [exposure.q for exposure in self.planned.exposures]
        return measures.index(max(measures))


@dataclass(frozen=True, kw_only=True)
class Sweep:
    """What will be tried."""

    candidates: tuple[Candidate, ...]
    """The first is a baseline. A rate of 0 is yet to be found."""
    seeds: range
    centralized: tuple[Candidate, ...] = ()
    notes: tuple[str, ...] = ()


def centralized(candidates: Iterable[Candidate]) -> Iterator[Candidate]:
    """In a federation, each baseline once more, on all the data in one place for as many epochs."""
    for candidate in candidates:
        if candidate.trial.rounds and candidate.trial.mechanism == "none":
            total = sum(candidate.tried.sizes)
            job = replace(candidate.tried, trial=candidate.trial.on(total), sizes=(total,))
            yield Candidate(series=f"centralized {candidate.series}", tried=job, planned=job)
