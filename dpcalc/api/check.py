"""The gate: does a plan stay inside its budget? What cannot be read or proven does not pass."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from typing import Any, Unpack

from dpcalc.accounting.interval import Interval
from dpcalc.api import notes
from dpcalc.api.check_rows import stage_rows
from dpcalc.budget import gate
from dpcalc.budget.targets import Target
from dpcalc.budget.worst import Clients
from dpcalc.errors import InputError, OverBudgetError, UnreachableError
from dpcalc.options.commands import PlanOptions
from dpcalc.options.option import shows_keywords
from dpcalc.plans.plan import Plan, StageTable
from dpcalc.plans.reading import read_plan
from dpcalc.plans.writing import stage_and_budget
from dpcalc.results.check import CheckResult, Fix, StageRow
from dpcalc.runs.dp_sgd import DpSgd
from dpcalc.runs.federation import Federation
from dpcalc.runs.history import History
from dpcalc.runs.releases import Laplace
from dpcalc.runs.run import Run
from dpcalc.runs.samplers import Shuffle
from dpcalc.runs.stages import Stage

PlanSource = str | os.PathLike[str] | Mapping[str, Any] | None
"""A plan's file, its tables as a dictionary, or None for the plan in the working folder."""

# A search accounts the whole plan about ten times, so a plan with more unlike stages gets fewer.
_STAGES_TRIED = {20: 3, 300: 1}
_FEW_CLIENTS = 20

_UNPROVEN = (
    "No known attack exceeds the budget, but the plan is not proven to stay inside it, and a gate passes "
    "only what is proven."
)
_FLOWER = (
    "A Flower accountant's state holds only if the server weights clients equally, and draws them as the "
    "state says."
)
_FLOWER_DISPLACES = (
    "This epsilon is larger than Flower's own, because under add-remove a client who joins a round of fixed "
    'size pushes another out, which doubles the sensitivity. The other choice is `adjacency` = "zero-out" '
    "under [budget], in which the client keeps its place and sends nothing. Flower's figure holds for that."
)
_SHUFFLED_HISTORY = (
    "An Opacus history does not show epochs, so a stage without `epochs` pays for a whole one at each step. "
    "No epoch and no update may hold a record twice."
)


def check(plan: PlanSource = None) -> CheckResult:
    """Compose a plan's stages, and hold them against its budget. See `passed`, or use `assert_budget`.

    >>> stage = {"sampling": "poisson", "q": 0.01, "sigma": 4, "epochs": 100}
    >>> result = check({"budget": {"epsilon": 1, "delta": 1e-5}, "stage": [stage]})
    >>> result.passed, round(result.epsilon, 3)
    (True, 0.947)
    """
    return check_plan(read_plan(plan))


@shows_keywords
def assert_budget(plan: PlanSource = None, **options: Unpack[PlanOptions]) -> CheckResult:
    """Raise OverBudgetError, which is an AssertionError, unless the plan is proven to be inside its budget.

    In place of a plan, give one run's options with `delta` and a budget: `epsilon`, `mu` or `advantage`.

    >>> assert_budget(q=0.01, sigma=4, epochs=100, epsilon=1, delta=1e-5).passed
    True
    """
    __tracebackhide__ = True  # pytest shows the failure at the caller's line.
    if options:
        if plan is not None:
            raise InputError(f"`{next(iter(options))}` cannot stand beside a plan. Put it in the plan.")
        stage, budget = stage_and_budget(options)
        plan = {"budget": budget, "stage": [stage]}
    result = check(plan)
    if not result.passed:
        raise OverBudgetError(result.failure())
    return result


def check_plan(plan: Plan) -> CheckResult:
    """`check`, for a plan that is already read."""
    run, budget, meter = plan.run, plan.budget, plan.budget.meter
    verdict = gate.decide(run, budget)
    spent, epsilon = float(verdict.spent.upper), verdict.spent
    if budget.measure != "epsilon":
        epsilon = meter.epsilon(run.of_client(Clients(run).worst(meter.upper)))
    rows, on_rows = stage_rows(plan, epsilon.upper)
    return CheckResult(
        passed=verdict.passed and not plan.alarms and all(each.holds for each in plan.requirements),
        epsilon=float(epsilon.upper),
        epsilon_lower=None if epsilon.lower is None else float(epsilon.lower),
        delta=meter.delta,
        measure=budget.measure,
        budget=budget.value,
        spent=spent,
        room=budget.value - spent,
        delta_floor=meter.delta_floor if budget.measure == "mu" else None,
        adjacency=run.adjacency,
        group_size=run.group_size,
        level=run.level,
        unit=str(plan.statement["unit"]) if "unit" in plan.statement else None,
        worst_client=run.clients[verdict.worst].name if len(run.clients) > 1 else None,
        method=meter.method.name,
        tolerance=meter.tolerance,
        plan=str(plan.path) if plan.path else None,
        rows=rows,
        fixes=() if verdict.passed else tuple(_fixes(plan, rows, verdict.worst)),
        requirements=plan.requirements,
        alarms=plan.alarms,
        notes=(*on_rows, *_on_plan(plan, epsilon), *notes.on_run(run, meter, epsilon)),
    )


def _fixes(plan: Plan, rows: tuple[StageRow, ...], worst: int) -> Iterator[Fix]:
    """The noise and a length for the costliest stages that have not run yet, checked on the whole plan."""
    from dpcalc.budget import fitting  # A plan that passes does not pay for this import.

    run = plan.run
    unlike = len(set(run.of_client(worst).stated_parts))
    tried = next((count for most, count in _STAGES_TRIED.items() if unlike <= most), 0)
    if len(run.clients) > _FEW_CLIENTS:
        tried = min(tried, 1)
    solvable = [index for index, stage in enumerate(run.stages) if isinstance(stage, fitting.HasSigma)]
    for index in sorted(solvable, key=lambda index: -rows[index].epsilon)[:tried]:
        table, stage = plan.tables[index], run.stages[index]
        with suppress(UnreachableError):
            noise = "scale" if isinstance(stage, Laplace) else "sigma"
            least = fitting.least_sigma(run, index, plan.budget, client=worst)
            if by_opacus := gate.over_under_opacus(least.run, plan.budget):
                least = fitting.least_sigma(by_opacus, index, plan.budget, client=worst)
            yield _fix(table, noise, least.value)
        # With a target, a shorter job would choose less noise.
        if isinstance(stage, fitting.HasLength) and not table.target:
            with suppress(UnreachableError):
                key, length, shorter = _longest(run, index, plan.budget, worst)
                if by_opacus := gate.over_under_opacus(shorter, plan.budget):
                    _, length, _ = _longest(by_opacus, index, plan.budget, worst)
                yield _fix(table, key, length)


def _longest(run: Run, index: int, budget: Target, worst: int) -> tuple[str, float, Run]:
    """The key that states a stage's length, its largest value that fits, and the run with that value."""
    from dpcalc.budget import fitting

    stage, fit = run.stages[index], fitting.longest(run, index, budget, client=worst)
    if not isinstance(stage, DpSgd):
        return "rounds" if isinstance(stage, Federation) else "steps", fit.value, fit.run
    shorter = stage.with_length(fit.value)
    steps, epochs = shorter.steps_and_epochs()
    if not stage.stated_epochs:
        return "steps", steps, fit.run
    return "epochs", epochs, run.with_stage(index, replace(shorter, stated_epochs=Fraction(str(epochs))))


def _fix(table: StageTable, key: str, value: float) -> Fix:
    source = table.sources.get(key) or (table.sources.get("noise_multiplier") if key == "sigma" else None)
    return Fix(stage=str(table.stage.name), key=key, value=value, source=source)


def _is_unamplified(state: Stage) -> bool:
    """Whether Flower charged its rounds as plain Gaussians, and took that for add-remove."""
    assert isinstance(state, History)
    return state.adjacency == "add-remove" and state.entries[0].keys()["sampling"] != "poisson"


def _on_plan(plan: Plan, epsilon: Interval) -> list[str]:
    said = list(dict.fromkeys(note for table in plan.tables for note in table.notes))
    is_between = epsilon.lower is not None and epsilon.lower <= plan.budget.value < epsilon.upper
    if plan.budget.measure == "epsilon" and is_between:
        said.append(_UNPROVEN)
    if flowers := [table.stage for table in plan.tables if table.kind == "flower"]:
        said.append(_FLOWER)
        if plan.run.adjacency == "add-remove" and any(map(_is_unamplified, flowers)):
            said.append(_FLOWER_DISPLACES)
    histories = (table.stage.parts(1)[0] for table in plan.tables if table.kind == "opacus")
    if any(isinstance(first, DpSgd) and first.sampler == Shuffle() for first in histories):
        said.append(_SHUFFLED_HISTORY)
    return said
