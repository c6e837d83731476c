"""What each stage of a plan is, and what it would spend alone."""

from dataclasses import replace

from dpcalc.plans.plan import Plan, StageTable
from dpcalc.results.check import StageRow
from dpcalc.runs.federation import Federation
from dpcalc.runs.history import on_grid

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
    alone = (replace(plan.run, stages=(stage,)).per_client() for stage in stages)
    spent = ([plan.budget.meter.epsilon(run).upper for run in runs] for runs in alone)
    return tuple(_row(*pair, total) for pair in zip(plan.tables, spent, strict=True)), notes


def _row(table: StageTable, spent: list[float], total: float) -> StageRow:
    stage = table.stage
    summary = stage.summary(spent.index(max(spent))) if isinstance(stage, Federation) else stage.summary()
    summary |= stage.tuning.keys() if stage.tuning else {}
    return StageRow(
        name=str(stage.name),
        mechanism=table.kind,
        epsilon=float(min(max(spent), total)),
        repeat=stage.repeat,
        **{name: summary.pop(name, None) for name in ("sigma", "q", "steps", "sampling")},
        settings={name: value for name, value in summary.items() if value is not None},
        sources=table.sources,
    )
