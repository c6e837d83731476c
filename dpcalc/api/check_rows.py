"""What each stage of a plan is, and what it would spend alone."""

from collections import defaultdict
from dataclasses import replace
from functools import cache

from dpcalc.accounting.analysis import is_usual
from dpcalc.accounting.methods import DEFAULT_METHOD
from dpcalc.budget.meter import Meter
from dpcalc.budget.worst import Clients
from dpcalc.plans.plan import Plan, StageTable
from dpcalc.results.check import StageRow
from dpcalc.runs.dp_sgd import DpSgd
from dpcalc.runs.federation import Federation
from dpcalc.runs.history import on_grid
from dpcalc.runs.run import Run
from dpcalc.runs.stages import Stage

_MOST_EXACT_ROWS = 1000
"""Past this, accounting for each stage alone would take longer than composing them all."""
_GRID_BITS = 10
_FEWEST_ALIKE = 100
"""Fewer stages that differ only in sigma are as quick one by one."""
_ROUNDED_ROWS = (
    f"With over {_MOST_EXACT_ROWS:,} unlike stages, the epsilon of a stage alone is a bound for a sigma and "
    "a q that are rounded by up to 0.2%. The total uses the exact ones."
)


def stage_rows(plan: Plan, total: float) -> tuple[tuple[StageRow, ...], list[str]]:
    """The rows, and notes on them. The `total` epsilon bounds each stage too, and can be the tighter."""
    stages, notes = plan.run.stages, []
    interpolated = _interpolated(plan.run, plan.budget.meter)
    rounds = (
        len({stage for index, stage in enumerate(stages) if index not in interpolated}) > _MOST_EXACT_ROWS
    )
    if rounds:
        notes.append(_ROUNDED_ROWS)

    @cache
    def alone(stage: Stage) -> tuple[int, float]:
        run = replace(plan.run, stages=(stage,))
        worst = Clients(run).worst(plan.budget.meter.upper)
        return worst, plan.budget.meter.upper(run.of_client(worst))

    rows = []
    for index, (table, stage) in enumerate(zip(plan.tables, stages, strict=True)):
        if index in interpolated:
            worst, epsilon = 0, interpolated[index]
        else:
            worst, epsilon = alone(on_grid(stage, _GRID_BITS) if rounds else stage)
        rows.append(_row(table, worst, min(epsilon, float(total))))
    return tuple(rows), notes


def _interpolated(run: Run, meter: Meter) -> dict[int, float]:
    """The epsilons of the stages of a noise schedule, by their places."""
    if len(run.stages) < _FEWEST_ALIKE or run.tuning or meter.method.name != DEFAULT_METHOD:
        return {}
    from dpcalc.accounting import interpolation

    schedules: dict[tuple[float, int], dict[int, float]] = defaultdict(dict)
    for index, stage in enumerate(run.stages):
        if isinstance(stage, DpSgd) and is_usual(stage, run) and not stage.tuning and not stage.faint_noise:
            schedules[stage.q, stage.total_steps][index] = stage.sigma
    found: dict[int, float] = {}
    for (q, steps), sigmas in schedules.items():
        if len(sigmas) >= _FEWEST_ALIKE:
            known = interpolation.epsilons(q, steps, sigmas.values(), meter.delta, meter.tolerance)
            found |= {index: known[sigma] for index, sigma in sigmas.items() if sigma in known}
    return found


def _row(table: StageTable, worst: int, epsilon: float) -> StageRow:
    stage = table.stage
    summary = stage.summary(worst) if isinstance(stage, Federation) else stage.summary()
    summary |= stage.tuning.keys() if stage.tuning else {}
    return StageRow(
        name=str(stage.name),
        mechanism=table.kind,
        epsilon=epsilon,
        repeat=stage.repeat,
        **{name: summary.pop(name, None) for name in ("sigma", "q", "steps", "sampling")},
        settings={name: value for name, value in summary.items() if value is not None},
        sources=table.sources,
    )
