"""Federated trials, from the initial weights to their records, on any Flower `Grid`."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from fractions import Fraction

from flwr.app import ConfigRecord, Message
from flwr.serverapp import Grid

from dpcalc.calibration.progress import ON_RECORD, ON_STEP
from dpcalc.calibration.trials import Trial, TrialRecord
from dpcalc.training.federated.strategy import ClippedFedAvg, StrictFedAvg
from dpcalc.training.federated.weights import Weights, record_of, vector_of
from dpcalc.training.task import Task
from dpcalc.training.trial import Watch, running, scored, with_feature_maps

_SECONDS_FOR_A_ROUND = 12 * 3600  # As long as Flower keeps a message.
_EXAMPLES_SCORED = 1000


def run_rounds(task: Task, trials: Sequence[Trial], grid: Grid) -> list[TrialRecord]:
    """The trials keep step, so that a grid gets a round's messages together and can stack their clients."""
    with running(trials[0]), _quiet():
        servers = [_Server(task, trial) for trial in trials]
        records: dict[_Server, TrialRecord] = {}
        while going := [server for server in servers if server.goes_on]:
            messages = [message for server in going for message in server.start_round(grid)]
            replies = list(grid.send_and_receive(messages, timeout=_SECONDS_FOR_A_ROUND))
            for server in going:
                server.end_round(replies)
                if not server.goes_on:
                    records[server] = server.record()
                    ON_RECORD.get()(records[server])
        return [records[server] for server in servers]


class _Server:
    def __init__(self, task: Task, trial: Trial) -> None:
        assert trial.rounds is not None
        self._task, self._trial, self._rounds = task, trial, trial.rounds
        self._learner, self._splits = task.learner(trial), task.splits(trial)
        self._weights, names = Weights(self._learner.model), [share.name for share in task.shares]
        rounds, (training, val, _) = trial.rounds, self._splits
        drawn = len(training) * Fraction(rounds.local_epochs) * rounds.per_round // rounds.clients
        examples = max(min(drawn // 3, _EXAMPLES_SCORED), len(val) if rounds.stop_at_accuracy else 0, 32)
        self._watch = Watch(self._learner, training, val, examples)
        initial = self._weights.read()
        self._strategy = (
            ClippedFedAvg(trial, names, initial, self._weights.trained)
            if rounds.level == "client" and trial.mechanism == "dp-sgd"
            else StrictFedAvg(trial, names)
        )
        self._arrays, self._number = record_of(initial), 0
        self._finite = self.goes_on = True

    def start_round(self, grid: Grid) -> list[Message]:
        self._number += 1
        return list(self._strategy.configure_train(self._number, self._arrays, ConfigRecord(), grid))

    def end_round(self, replies: list[Message]) -> None:
        """Some of the replies may be for other trials."""
        rounds, number = self._rounds, self._number
        own = [reply for reply in replies if reply.metadata.group_id == self._strategy.identity]
        mean, _ = self._strategy.aggregate_train(number, own)
        assert mean is not None
        self._arrays = mean
        ON_STEP.get()(self._trial, self._trial.steps * number // rounds.count)
        self._weights.load(vector_of(mean))
        self._finite = self._watch.score(float(number * Fraction(rounds.local_epochs)))
        goal = rounds.stop_at_accuracy
        self.goes_on = self._finite and number < rounds.count and not (goal and self._watch.reached(goal))

    def record(self) -> TrialRecord:
        curves = self._watch.curves()
        record = TrialRecord(
            trial=self._trial,
            steps_taken=max(self._strategy.steps.values()),
            clip=self._strategy.clip if self._finite or self._trial.clip != "auto" else None,
            curves=replace(curves, rounds=tuple(range(1, len(curves.epochs) + 1))),
        )
        record = scored(record, self._learner, *self._splits)
        return with_feature_maps(
            record if self._finite else replace(record, diverged=True), self._task, self._learner
        )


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
