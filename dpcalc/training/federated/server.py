"""One federated trial, from the initial weights to its record, on any Flower `Grid`."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from fractions import Fraction

from flwr.app import ArrayRecord
from flwr.serverapp import Grid

from dpcalc.calibration.progress import ON_STEP
from dpcalc.calibration.trials import Trial, TrialRecord
from dpcalc.training.federated.strategy import ClippedFedAvg, StrictFedAvg
from dpcalc.training.federated.weights import Weights, record_of, vector_of
from dpcalc.training.task import Task
from dpcalc.training.trial import Watch, running, scored, with_feature_maps

_SECONDS_FOR_A_ROUND = 12 * 3600  # As long as Flower keeps a message.
_EXAMPLES_SCORED = 1000


class _StopError(Exception):
    """Ends the rounds early, which a strategy has no other way to do."""


def run_rounds(task: Task, trial: Trial, grid: Grid) -> TrialRecord:
    rounds = trial.rounds
    assert rounds is not None
    with running(trial), _quiet():
        learner = task.learner(trial)
        weights, names = Weights(learner.model), [share.name for share in task.shares]
        training, val, test = task.splits(trial)
        goal = rounds.stop_at_accuracy
        drawn = len(training) * Fraction(rounds.local_epochs) * rounds.per_round // rounds.clients
        watch = Watch(
            learner, training, val, max(min(drawn // 3, _EXAMPLES_SCORED), len(val) if goal else 0, 32)
        )
        finite = True

        def score(number: int, arrays: ArrayRecord) -> None:
            nonlocal finite
            if number:
                ON_STEP.get()(trial, trial.steps * number // rounds.count)
                weights.load(vector_of(arrays))
                finite = watch.score(float(number * Fraction(rounds.local_epochs)))
                if not finite or (goal and watch.reached(goal)):
                    raise _StopError

        initial = weights.read()
        strategy = (
            ClippedFedAvg(trial, names, initial, weights.trained)
            if rounds.level == "client" and trial.mechanism == "dp-sgd"
            else StrictFedAvg(trial, names)
        )
        with suppress(_StopError):
            strategy.start(grid, record_of(initial), rounds.count, _SECONDS_FOR_A_ROUND, evaluate_fn=score)
        curves = watch.curves()
        record = TrialRecord(
            trial=trial,
            steps_taken=max(strategy.steps.values()),
            clip=strategy.clip if finite or trial.clip != "auto" else None,
            curves=replace(curves, rounds=tuple(range(1, len(curves.epochs) + 1))),
        )
        record = scored(record, learner, training, val, test)
        return with_feature_maps(record, task, learner) if finite else replace(record, diverged=True)


@contextmanager
def _quiet() -> Iterator[None]:
    """Flower logs several lines a round."""
    logger = logging.getLogger("flwr")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)
