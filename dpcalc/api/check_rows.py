"""What each stage of a plan is, and what it would spend alone."""

from dataclasses import replace
from functools import cache

from dpcalc.budget.worst import Clients
from dpcalc.plans.plan import Plan, StageTable
from dpcalc.results.check import StageRow
from dpcalc.runs.federation import Federation
from dpcalc.runs.history import on_grid
from dpcalc.runs.stages import Stage

_MOST_EXACT_ROWS = 1000
"""Past this, accounting for each stage alone would take longer than composing them all."""
_GRID_BITS = 10
_ROUNDED_ROWS = (
    f"With over {_MOST_EXACT_ROWS:,} unlike stages, the epsilon of a stage alone is a bound for a sigma and "
    "a q that are rounded by up to 0.2%. The total uses the exact ones."
)


def stage_rows(plan: Plan, total: float) -> tuple[tuple[StageRow, ...], list[str]]:
    """The rows, and notes on them. The `total` epsilon bounds each stage too, and can be the tighter."""
    stages, notes = plan.run.stages, []
    if len(set(stages)) > _MOST_EXACT_ROWS:
        stages = tuple(on_grid(stage, _GRID_BITS) for stage in stages)
        notes.append(_ROUNDED_ROWS)

    @cache
    def alone(stage: Stage) -> tuple[int, float]:
        run = replace(plan.run, stages=(stage,))
        worst = Clients(run).worst(plan.budget.meter.upper)
        return worst, min(plan.budget.meter.upper(run.of_client(worst)), float(total))

    return tuple(_row(table, *alone(stage)) for table, stage in zip(plan.tables, stages, strict=True)), notes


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
