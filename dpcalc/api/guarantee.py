"""The fields that every result for one run shares."""

import math
from dataclasses import replace
from functools import cache, partial
from typing import Any

from dpcalc.accounting import bounds
from dpcalc.accounting.interval import Interval
from dpcalc.api import notes
from dpcalc.budget.meter import Meter
from dpcalc.budget.worst import Clients
from dpcalc.runs import limits
from dpcalc.runs.dp_ftrl import DpFtrl
from dpcalc.runs.dp_sgd import DpSgd, batch_rate, steps_in
from dpcalc.runs.run import Run
from dpcalc.runs.samplers import Adjacency, BallsInBins, Poisson, Sampler, Shuffle

_ASIDE_TOLERANCE = 5e-3
"""For a figure that only advises, and must not slow the answer."""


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
        "epsilon_if_poisson": partial(_epsilon_in_place_of_shuffling, run, meter.delta, Poisson()),
        "epsilon_if_balls_in_bins": partial(_epsilon_in_place_of_shuffling, run, meter.delta, BallsInBins()),
        "notes": (*more_notes, *notes.on_run(run, meter, epsilon)),
    }


def training_fields(training: DpSgd | DpFtrl | None) -> dict[str, Any]:
    """The fields that describe one training, which are None without one."""
    names = ("sigma", "q", "steps", "epochs", "batch_size", "dataset_size", "max_batch_size")
    return {name: getattr(training, name, None) for name in names} | {
        "sampling": training.keys()["sampling"] if training else None
    }


def epsilon_if_shuffled(run: Run, meter: Meter) -> float | None:
    """Under Poisson sampling of records, what the worst client could claim if the loaders shuffled."""
    # A delta that was computed, not given, can be 0 or 1.
    if not 0 < meter.delta < 1:
        return None

    @cache
    def cost(own: Run) -> float:
        shuffled = own.if_shuffled()
        if shuffled is None:
            return math.inf
        return float(bounds.epsilon(shuffled, meter.delta, meter.tolerance, attack=False).upper)

    worst = run.of_client(Clients(run).worst(cost))
    spent = cost(worst)
    return None if math.isinf(spent) and worst.if_shuffled() is None else spent


def _epsilon_in_place_of_shuffling(run: Run, delta: float, sampler: Sampler) -> float | None:
    """What one shuffled training would spend with `sampler`, where that is proven to gain from sampling."""
    stage = run.stages[0]
    if len(run.stages) > 1 or not isinstance(stage, DpSgd) or stage.sampler != Shuffle():
        return None
    # Groups are analysed only for added or removed records, which for one record cost what zeroed ones do.
    adjacency: Adjacency = "replace" if run.adjacency == "replace" else "add-remove"
    if isinstance(sampler, BallsInBins):
        is_amplified = sampler.amplifies(adjacency, run.group_size)
    else:
        is_amplified = run.group_size == 1 or adjacency in sampler.group_adjacencies
    if not is_amplified or stage.q == 1 or stage.sigma < limits.SIGMA.least or not 0 < delta < 1:
        return None
    rate = batch_rate(stage.rate.numerator, stage.rate.denominator, sampler, drop_last=False)
    steps = steps_in(stage.stated_epochs, rate) if stage.stated_epochs else stage.steps
    drawn = run.with_stage(0, replace(stage, sampler=sampler, rate=rate, steps=steps))
    found = bounds.epsilon(replace(drawn, adjacency=adjacency), delta, _ASIDE_TOLERANCE, attack=False)
    return float(found.upper)


def _totals(trainings: list[DpSgd | DpFtrl]) -> dict[str, Any]:
    """The run's one training or, with several or none, what can be said of them all."""
    if len(trainings) == 1 and trainings[0].repeat == 1:
        return training_fields(trainings[0])
    samplers = {training.keys()["sampling"] for training in trainings}
    return training_fields(None) | {
        "steps": sum(training.total_steps for training in trainings),
        "sampling": min(samplers) if len(samplers) == 1 else None,
    }
