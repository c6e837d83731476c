"""A stack of trials, from the initial weights to their records."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dpcalc.calibration.metrics import attack_auc
from dpcalc.calibration.progress import ON_RECORD, ON_STEP
from dpcalc.calibration.results import Curves, Metrics
from dpcalc.calibration.scores import Answers, Metric
from dpcalc.calibration.trials import Trial, TrialRecord
from dpcalc.errors import DpcalcError, TrainingError
from dpcalc.training.data import Split
from dpcalc.training.feature_maps import feature_maps
from dpcalc.training.isolation import repeatable
from dpcalc.training.learner import Learner
from dpcalc.training.loop import Member, clipper_for, train
from dpcalc.training.mechanisms import mechanism_for
from dpcalc.training.streams import Streams
from dpcalc.training.task import Task

_CHECKPOINTS = 10
# Guessing loses log(classes). Heavy noise reaches tens; only runaway weights reach this.
_DIVERGED_LOSS = 1e4
_LEAST_GROUPS = 10
_TRAINING_EXAMPLES_SCORED = 2000


def run_stack(task: Task, trials: Sequence[Trial]) -> list[TrialRecord]:
    trial = trials[0]
    with running(trial):
        stack, learners = task.stack(trials)
        training, val, test = task.splits(trial)
        clipper = clipper_for(stack, training.x, training.y, trials)
        # Scoring grows with the training, so that it stays a small share of the time.
        drawn = trial.steps * trial.as_run().batch_size
        least = 16 if stack.is_costly else min(max(drawn // 40, 32), 256)
        watches = [Watch(learner, training, val, max(least, drawn // 200)) for learner in learners]
        checkpoints = {math.ceil(trial.steps * point / _CHECKPOINTS) for point in range(1, _CHECKPOINTS + 1)}
        on_step = ON_STEP.get()
        records: dict[int, TrialRecord] = {}

        def finish(place: int, steps: int) -> None:
            clip = clipper.sensitivities[place] if clipper else None
            record = TrialRecord(
                trial=trials[place], steps_taken=steps, clip=clip, curves=watches[place].curves()
            )
            record = scored(record, learners[place], training, val, test)
            record = replace(record, diverged=True) if steps < trial.steps else record
            records[place] = with_feature_maps(record, task, learners[place])
            ON_RECORD.get()(records[place])

        def keep_going(steps: int) -> bool:
            """A trial that diverges is finished at once. Its rows stay in the stack, unread."""
            # Telling of every member at every step would take as long as a replayed step.
            if steps % len(trials) and steps not in checkpoints:
                return True
            epochs = steps * (trial.batch_size / len(training))
            for place, each in enumerate(trials):
                if place not in records:
                    on_step(each, steps)
                    if steps in checkpoints and not watches[place].score(epochs):
                        finish(place, steps)
            return len(records) < len(trials)

        members = [Member(each, Streams(each.identity())) for each in trials]
        taken = train(stack, training.x, training.y, members, clipper=clipper, keep_going=keep_going)
        for place in range(len(trials)):
            if place not in records:
                finish(place, taken)
        return [records[place] for place in range(len(trials))]


def together_or_alone(
    run: Callable[[Sequence[Trial]], list[TrialRecord]], trials: Sequence[Trial]
) -> Iterator[TrialRecord]:
    """A stack that fails runs again trial by trial, which takes less memory and names the one at fault."""
    try:
        records = run(trials)
    except TrainingError:
        if len(trials) == 1:
            raise
        records = []
    yield from records or (record for trial in trials for record in run([trial]))


@contextmanager
def running(trial: Trial) -> Iterator[None]:
    """Train repeatably, and name the trial in any failure."""
    try:
        with repeatable():
            yield
    except DpcalcError:
        raise
    except Exception as error:
        raise TrainingError(f"{trial.name}, failed: {type(error).__name__}: {error}") from error


def with_feature_maps(record: TrialRecord, task: Task, learner: Learner) -> TrialRecord:
    if task.feature_image is None or record.diverged:
        return record
    trial = record.trial
    forward = trial.baseline() if trial.is_private else trial  # Its noise is not in that pass.
    mechanism = mechanism_for(learner, [forward], [Streams(trial.identity(), "feature maps")], None)
    return replace(record, feature_maps=feature_maps(mechanism, task.feature_image))


def scored(record: TrialRecord, learner: Learner, training: Split, val: Split, test: Split) -> TrialRecord:
    """The record with the trained model's metrics. The test data has no say in whether it diverged."""
    objective, scorer = learner.objective, learner.objective.scorer
    drawn = record.trial.steps * record.trial.as_run().batch_size
    most = len(test) if learner.is_costly else max(drawn // 5, 256)
    on_training = learner.answers(training.x, training.y, min(most, _TRAINING_EXAMPLES_SCORED))
    on_val = learner.answers(val.x, val.y)
    if not (on_training.finite and on_val.finite):
        return replace(record, diverged=True)
    metrics = Metrics(
        train_score=scorer.score(on_training),
        val_score=scorer.score(on_val),
        val_error=scorer.error(on_val, _groups(val)),
        train_accuracy=objective.accuracy(on_training),
        val_accuracy=objective.accuracy(on_val),
        snr_db=objective.snr_db(on_val),
    )
    record = replace(record, diverged=on_training.loss > _DIVERGED_LOSS, metrics=metrics)
    on_test = learner.answers(test.x, test.y)
    if not on_test.finite:
        return record
    auc = attack_auc(on_training.losses, on_test.losses)
    return replace(
        record,
        metrics=replace(
            metrics,
            test_score=scorer.score(on_test),
            test_error=scorer.error(on_test, _groups(test)),
            test_accuracy=objective.accuracy(on_test),
            test_loss=on_test.loss,
            attack_auc=auc,
        ),
        confusion=objective.confusion(on_test),
        slices=tuple(_by_slice(scorer, on_test, test)),
    )


def _by_slice(scorer: Metric, answers: Answers, split: Split) -> Iterator[tuple[float | None, float | None]]:
    groups = _groups(split)
    for index in () if split.slices is None else np.unique(split.slices):
        chosen = split.slices == index
        own = answers.of(chosen)
        yield scorer.score(own), scorer.error(own, None if groups is None else groups[chosen])


def _groups(split: Split) -> NDArray[Any] | None:
    # A few sites that are in every split are the whole population, and no sample of it.
    sampled = split.groups is not None and len(np.unique(split.groups.cpu())) >= _LEAST_GROUPS
    groups = split.groups if split.people is None and sampled else split.people
    return None if groups is None else groups.cpu().numpy()


class Watch:
    """The curves of a training, scored on roughly so many `examples` at each point."""

    def __init__(self, learner: Learner, training: Split, val: Split, examples: int) -> None:
        self._learner, self._training, self._val, self._examples = learner, training, val, examples
        self._points: list[dict[str, float | None]] = []

    def score(self, epochs: float) -> bool:
        """Add a point, or return False where the losses are no longer numbers."""
        most, objective = min(self._examples // 2, _TRAINING_EXAMPLES_SCORED), self._learner.objective
        point: dict[str, float | None] = {"epochs": epochs}
        for name, split, examples in (("train", self._training, most), ("val", self._val, self._examples)):
            answers = self._learner.answers(split.x, split.y, examples)
            if not answers.finite:
                return False
            point[f"{name}_score"] = objective.scorer.score(answers)
            point[f"{name}_accuracy"] = objective.accuracy(answers)
            point[f"{name}_loss"] = answers.loss
        self._points.append(point)
        return True

    def reached(self, accuracy: float) -> bool:
        """Whether the last point has this validation accuracy."""
        return (self._points[-1]["val_accuracy"] or 0) >= accuracy

    def curves(self) -> Curves:
        found: dict[str, Any] = {
            name: tuple(point[name] for point in self._points) for first in self._points[:1] for name in first
        }
        return Curves(**{name: values for name, values in found.items() if None not in values})
