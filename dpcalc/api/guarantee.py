"""The fields that every result for one run shares."""

from typing import Any

from dpcalc.accounting import bounds
from dpcalc.accounting.analysis import analyse
from dpcalc.accounting.interval import Interval
from dpcalc.api import notes
from dpcalc.budget.meter import Meter
from dpcalc.runs.dp_ftrl import DpFtrl
from dpcalc.runs.dp_sgd import DpSgd
from dpcalc.runs.run import Run


def guarantee_fields(run: Run, meter: Meter, epsilon: Interval, *more_notes: str) -> dict[str, Any]:
    """The fields of a `Guarantee` for a run that spends `epsilon` at the meter's delta."""
    return {
        "epsilon": float(epsilon.upper),
        "epsilon_lower": None if epsilon.lower is None else float(epsilon.lower),
        "delta": meter.delta,
        **_totals([part for part in run.stated_parts if isinstance(part, DpSgd | DpFtrl)]),
        "method": meter.method.name,
        "kind": meter.method.kind,
        "tolerance": meter.tolerance,
        "adjacency": run.adjacency,
        "group_size": run.group_size,
        **(tunings[0].keys() if len(tunings := run.tunings) == 1 else {}),
        "epsilon_if_shuffled": epsilon_if_shuffled(run, meter),
        "notes": (*more_notes, *notes.on_run(run, meter, epsilon)),
    }


def training_fields(training: DpSgd | DpFtrl | None) -> dict[str, Any]:
    """The fields that describe one training, which are None without one."""
    names = ("sigma", "q", "steps", "epochs", "batch_size", "dataset_size", "max_batch_size")
    return {name: getattr(training, name, None) for name in names} | {
        "sampling": training and training.keys()["sampling"]
    }


def epsilon_if_shuffled(run: Run, meter: Meter) -> float | None:
    """Under Poisson sampling of records, what the worst client could claim if the loaders shuffled."""
    # A delta that was computed, not given, can be 0 or 1.
    if not 0 < meter.delta < 1:
        return None
    shuffled = [each.if_shuffled() for each in run.per_client()]
    if None in shuffled:
        return None
    runs = [each for each in shuffled if each]
    # Shuffled steps are Gaussian, and the clients share all else, so the largest mu is the worst.
    if len(runs) > 1 and not run.tunings:
        runs = [max(runs, key=lambda each: analyse(each).mu)]
    return max(
        float(bounds.epsilon(each, meter.delta, meter.tolerance, attack=False).upper) for each in set(runs)
    )


def _totals(trainings: list[DpSgd | DpFtrl]) -> dict[str, Any]:
    """The run's one training or, with several or none, what can be said of them all."""
    if len(trainings) == 1 and trainings[0].repeat == 1:
        return training_fields(trainings[0])
    samplers = {training.keys()["sampling"] for training in trainings}
    return training_fields(None) | {
        "steps": sum(training.total_steps for training in trainings),
        "sampling": min(samplers) if len(samplers) == 1 else None,
    }
