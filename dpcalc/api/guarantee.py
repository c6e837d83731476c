"""The fields that every result for one run shares."""

from dataclasses import replace
from typing import Any

from dpcalc.accounting import tight
from dpcalc.accounting.interval import Interval
from dpcalc.api import notes
from dpcalc.api.question import Question
from dpcalc.runs.composition import Composition
from dpcalc.runs.describe import Description
from dpcalc.runs.stages import DpSgd, Run


def answer(question: Question, epsilon: Interval, *more_notes: str) -> dict[str, Any]:
    """The fields of a `Guarantee` for stages that spend `epsilon` at the question's delta."""
    composed = question.composed
    shuffled = shuffled_run(composed)
    return {
        "epsilon": float(epsilon.upper),
        "epsilon_lower": float(epsilon.lower) if epsilon.lower is not None and composed.attained else None,
        "delta": question.delta,
        **_totals(composed),
        "method": question.method.name,
        "kind": question.method.kind,
        "tolerance": question.tolerance,
        "adjacency": composed.adjacency,
        "group_size": composed.group_size,
        "epsilon_if_shuffled": None if shuffled is None else _upper(shuffled, question),
        "notes": (
            *more_notes,
            *notes.on_stages(composed, question.delta, epsilon.upper),
            *notes.on_interval(epsilon, question.method, question.tolerance),
            *notes.on_epsilon(epsilon.upper),
            *notes.on_delta(question.delta, composed.least_records),
        ),
    }


def training_fields(training: Description | None) -> dict[str, Any]:
    """The fields that describe one DP-SGD stage, which are None without one."""
    names = ("sigma", "steps", "epochs", "batch_size", "dataset_size", "max_batch_size", "sampling")
    return {"q": training and float(training.rate)} | {name: getattr(training, name, None) for name in names}


def shuffled_run(composed: Composition) -> Run | None:
    """Stages whose only sampler is Poisson, as they would be with a loader that shuffles; otherwise None.

    Each stage is taken to start a new epoch.
    """
    if composed.samplers != {"poisson"} or any(
        stage.adjacencies is not None and stage.training is None for stage in composed.stages
    ):
        return None
    return Run(
        stages=tuple(
            replace(stage, sampling="shuffle") if isinstance(stage, DpSgd) else stage
            for stage in composed.run.stages
        ),
        adjacency="replace" if composed.adjacency == "replace" else "zero-out",
        group_size=composed.group_size,
    )


def _totals(composed: Composition) -> dict[str, Any]:
    """The run's one training or, with several or none, what can be said of them all."""
    trainings = [stage for stage in composed.stages if stage.training is not None]
    if len(trainings) == 1 and trainings[0].stage.repeat == 1:
        return training_fields(trainings[0].training)
    return training_fields(None) | {
        "steps": sum(stage.total_steps for stage in trainings),
        "sampling": min(composed.samplers) if len(composed.samplers) == 1 else None,
    }


def _upper(run: Run, question: Question) -> float | None:
    # A delta that was computed, not given, can be 0 or 1.
    if not 0 < question.delta < 1:
        return None
    return float(tight.epsilon(run, question.delta, question.tolerance, attack=False).upper)
