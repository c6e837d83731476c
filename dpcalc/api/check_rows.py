"""What each stage of a plan is, and what it would spend alone."""

from dataclasses import replace
from typing import Any

from dpcalc.api.check_results import StageRow
from dpcalc.api.targets import Target
from dpcalc.plans.keys import SAVED_KINDS
from dpcalc.plans.plan import Plan, PlanStage
from dpcalc.runs.federation import Federation
from dpcalc.runs.history import level_of
from dpcalc.runs.stage_options import DescribedStage
from dpcalc.runs.stages import DpSgd, Run, Stage
from dpcalc.runs.state import keys_of

_COLUMNS = ("sigma", "q", "steps", "sampling")
_EVERY_ROUND = "unamplified"

_MOST_EXACT_ROWS = 1000
"""Past this, accounting for each stage alone would take longer than composing them all."""
_GRID_BITS = 10
_ROUNDED_ROWS = (
    f"With over {_MOST_EXACT_ROWS:,} unlike stages, the epsilon of a stage alone is a bound for a sigma and "
    "a q that are rounded by up to 0.2%. The total uses the exact ones."
)


def stage_rows(plan: Plan, target: Target, total: float) -> tuple[tuple[StageRow, ...], list[str]]:
    """The rows, and notes on them. The `total` epsilon bounds each stage too, and can be the tighter."""
    alone = [plan.alone(index).runs() for index in range(len(plan.stages))]
    notes = []
    if len({runs[0] for runs in alone}) > _MOST_EXACT_ROWS:
        alone = [list(map(_on_grid, runs)) for runs in alone]
        notes.append(_ROUNDED_ROWS)
    spent = ([target.epsilon(run).upper for run in runs] for runs in alone)
    return tuple(_row(*pair, total) for pair in zip(plan.stages, spent, strict=True)), notes


def _on_grid(run: Run) -> Run:
    """A run that costs at least as much, and that its near neighbours in a schedule share."""

    def rounded(stage: Stage) -> Stage:
        if not isinstance(stage, DpSgd):
            return stage
        sigma, q = level_of(stage, _GRID_BITS)
        return replace(stage, sigma=sigma, q=q)

    return replace(run, stages=tuple(map(rounded, run.stages)))


def _row(stage: PlanStage, spent: list[float], total: float) -> StageRow:
    if stage.federation is not None:
        values = _of_federation(stage.federation, spent.index(max(spent)))
    else:
        values = _of_history(stage) if stage.kind in SAVED_KINDS else _of_part(stage.parts[0])
    if stage.faint_noise:
        values |= {name: stage.faint_noise for name in ("sigma", "scale") if values.get(name) == 0}
    return StageRow(
        name=stage.name,
        mechanism=stage.kind,
        epsilon=float(min(max(spent), total)),
        repeat=stage.repeat,
        **{name: values.pop(name, None) for name in _COLUMNS},
        settings={name: value for name, value in values.items() if value is not None},
        sources=stage.sources,
    )


def _of_part(part: DescribedStage) -> dict[str, Any]:
    values = keys_of(part) | {"name": None, "mechanism": None}
    if part.training is None:
        return values
    return values | {"q": float(part.training.rate), "steps": part.training.steps}


def _of_history(stage: PlanStage) -> dict[str, Any]:
    trainings = [part.stage for part in stage.parts if isinstance(part.stage, DpSgd)]
    sampling = " and ".join(sorted({each.sampling for each in trainings})) or None
    if stage.kind == "flower":
        sampling = f"{sampling}, of clients" if any(each.q < 1 for each in trainings) else _EVERY_ROUND
    return {
        "sigma": min((each.sigma for each in trainings), default=None),
        "q": max((each.q for each in trainings), default=None),
        "steps": sum(each.steps * each.repeat for each in trainings),
        "sampling": sampling,
        "entries": len(stage.parts),
        "releases": len(stage.parts) - len(trainings) or None,
    }


def _of_federation(federation: Federation, worst: int) -> dict[str, Any]:
    client, local = federation.clients[worst], federation.local
    stage = federation.stage(client)
    values = {"sigma": client.sigma, "q": stage.q, "steps": stage.steps}
    shared = {"clients": federation.population, "rounds": federation.rounds, "dataset_size": client.size}
    if local is None:
        return (
            values
            | shared
            | {
                "sampling": "poisson, of clients"
                if federation.client_sampling == "poisson"
                else _EVERY_ROUND,
                "clients_per_round": float(federation.clients_per_round),
                "weights": federation.weights,
            }
        )
    return (
        values
        | shared
        | {
            "sampling": local.sampling,
            "batch_size": local.batch_size,
            "max_batch_size": local.max_batch_size,
            "local_epochs" if local.in_epochs else "local_steps": float(local.length),
        }
    )
