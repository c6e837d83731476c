"""The search for each candidate's learning rate.

It runs in rounds, and the trials of a round are independent, so an engine may train them all at once. A
candidate's search reads only its own trials: its row is the same whatever other levels the sweep has.
"""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import replace

from dpcalc.calibration.jobs import Candidate
from dpcalc.calibration.scores import Metric
from dpcalc.calibration.trials import Records, Trial, TrialRecord

Train = Callable[[Sequence[Trial], Sequence[Trial]], Records]
"""Trains the first trials, and returns all records so far. The second stand for those still to come."""

USUAL_TRIALS = 7
"""Of one candidate's search."""
_MOST_ROUNDS = 8
_FINALISTS = 2
# Rates within this factor learn about as much as each other.
_NEAR = 3
# The noise that a weight gathers over a training, at the best rate. Measured on tables and on images.
_BEST_DRIFT = 0.3
# The length of a step that suits a clipped gradient, where noise does not matter.
_BEST_STEP = 2.0
_USUAL_MEDIAN_NORM = 3.0


def tuned(
    candidates: Sequence[Candidate], seeds: range, scorer: Metric, train: Train, start: float = 1
) -> list[Candidate]:
    """The candidates, trained with every seed. Each that has no rate gets the best one that is found.

    `start` multiplies the first guess.
    """
    searches = {each.trial: _Search(each.trial, scorer, start) for each in candidates if not each.trial.lr}
    fixed = [trial for each in candidates if each.trial.lr for trial in _seeded(each.trial, seeds)]
    repeats = [trial for first in searches for trial in _seeded(first, seeds[1:])] * _FINALISTS
    records: Records = {}
    for _ in range(_MOST_ROUNDS):
        wanted = [trial for search in searches.values() for trial in search.next_round(records)]
        if not wanted:
            break
        later = [first for first, search in searches.items() for _ in range(search.trials_left)]
        records = train(wanted, [*later, *repeats])
    finalists = {first: search.best(records, len(seeds) > 1) for first, search in searches.items()}
    final = [trial for best in finalists.values() for each in best for trial in _seeded(each, seeds)]
    records = train([*fixed, *final], [])

    def with_rate(candidate: Candidate) -> Candidate:
        rate = max(
            finalists[candidate.trial],
            key=lambda best: merit([records[one] for one in _seeded(best, seeds)], scorer),
        ).lr
        return replace(candidate.changed(lr=rate), nearby=searches[candidate.trial].near(rate))

    return [each if each.trial.lr else with_rate(each) for each in candidates]


class _Search:
    """Climbs a ladder of rates until the best has a worse one on either side. Two rungs double the rate."""

    def __init__(self, trial: Trial, scorer: Metric, start: float) -> None:
        self._trial, self._scorer, self._start = trial, scorer, start
        self._rungs: list[int] = []
        self.trials_left = 0
        """An estimate, of those after the present round."""

    def next_round(self, records: Records) -> list[Trial]:
        wanted = [rung for rung in self._wanted(records) if rung not in self._rungs]
        self._rungs += wanted
        self.trials_left = max(USUAL_TRIALS - len(self._rungs), 0) if wanted else 0
        return list(map(self._at, wanted))

    def _wanted(self, records: Records) -> list[int]:
        if not self._rungs:
            first = 2 * round(math.log2(self._start * _guess(self._trial) / _usual_rate(self._trial)))
            return [first - 4, first, first + 4]
        best = self._ranked(records)[0]
        if best % 2:
            return []
        if best == min(self._rungs):
            return [best - 4, best - 2, best + 2]
        if best == max(self._rungs):
            return [best - 2, best + 2, best + 4]
        if not {best - 2, best + 2} <= set(self._rungs):
            return [best - 2, best + 2]
        # The rungs between are worth a trial only where the rate makes a difference.
        top, *sides = (records[self._at(rung)] for rung in (best, best - 2, best + 2))
        floor = merit([top], self._scorer)[0] - (top.metrics.val_error or 0)
        return [best - 1, best + 1] if any(merit([side], self._scorer)[0] < floor for side in sides) else []

    def best(self, records: Records, several: bool) -> list[Trial]:
        return [self._at(rung) for rung in self._ranked(records)[: _FINALISTS if several else 1]]

    def near(self, rate: float) -> tuple[Trial, ...]:
        tried = map(self._at, self._rungs)
        return tuple(trial for trial in tried if trial.lr != rate and 1 / _NEAR < trial.lr / rate < _NEAR)

    def _ranked(self, records: Records) -> list[int]:
        """The best first. Of rates that all diverged, that is the lowest."""
        return sorted(
            self._rungs,
            key=lambda rung: (merit([records[self._at(rung)]], self._scorer), -rung),
            reverse=True,
        )

    def _at(self, rung: int) -> Trial:
        return replace(self._trial, lr=float(f"{_usual_rate(self._trial) * 2 ** (rung / 2):.3g}"))


def _seeded(trial: Trial, seeds: range) -> list[Trial]:
    return [replace(trial, seed=seed) for seed in seeds]


def merit(records: Sequence[TrialRecord], scorer: Metric) -> tuple[float, float]:
    """The validation score. The loss settles a tie, as among models that always name the commonest class."""
    if any(record.diverged for record in records):
        return -math.inf, -math.inf
    return (
        statistics.fmean(scorer.merit(record.metrics.val_score) for record in records),
        -statistics.fmean(record.curves.val_loss[-1] for record in records),
    )


def _usual_rate(trial: Trial) -> float:
    # Momentum multiplies a steady step by 1 / (1 - momentum).
    return 0.005 if trial.optimizer == "adam" else 0.4 * (1 - trial.momentum)


def _guess(trial: Trial) -> float:
    """Once the noise dominates, the best rate of SGD falls as 1 / sigma."""
    rounds = trial.rounds
    if trial.clip is None or trial.optimizer == "adam" or (rounds and rounds.level == "client"):
        return _usual_rate(trial) / 2
    clip = _USUAL_MEDIAN_NORM if trial.clip == "auto" else trial.clip
    averaged = rounds.per_round if rounds else 1
    steps: float = trial.steps
    if trial.column:
        from dpcalc.budget import strategies  # Only this noise pays for SciPy's import.

        steps = 2 * strategies.error(trial.column, trial.steps) ** 2  # It gathers like so many plain steps.
    drift = trial.sigma * clip / trial.batch_size * math.sqrt(steps / averaged)
    return (1 - trial.momentum) / (drift / _BEST_DRIFT + min(clip, 10) / _BEST_STEP)
