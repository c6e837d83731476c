"""The gate: does a plan stay inside its budget? What cannot be read or proven does not pass."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Unpack

from dpcalc import rounding
from dpcalc.accounting.interval import Interval
from dpcalc.api import clients, notes
from dpcalc.api.check_results import CheckResult
from dpcalc.api.check_rows import stage_rows
from dpcalc.api.targets import Target, read_target
from dpcalc.errors import InputError, OverBudgetError
from dpcalc.files import within
from dpcalc.plans.options import PlanOptions, split
from dpcalc.plans.plan import Plan
from dpcalc.plans.reading import read_plan
from dpcalc.runs.stages import Run

PlanSource = str | os.PathLike[str] | Mapping[str, Any] | None
"""A plan's file, its tables as a dictionary, or None for the plan in the working folder."""

_UNPROVEN = (
    "No known attack exceeds the budget, but the plan is not proven to stay inside it, and a gate passes "
    "only what is proven."
)
_FLOWER = (
    "A Flower accountant's state holds only if the server weights clients equally, and draws them as the "
    "state says."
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
        stage, budget = split(options)
        plan = {"budget": budget, "stage": [stage]}
    result = check(plan)
    if not result.passed:
        raise OverBudgetError(result.failure())
    return result


def check_plan(plan: Plan) -> CheckResult:
    """`check`, for a plan that is already read."""
    with within(plan.path):
        with within("[budget]"):
            target = read_target(plan.budget, delta=plan.delta, tolerance=plan.tolerance)
        runs = plan.runs()
        spent = clients.spent_by(
            runs, lambda run, finer: _cost(target.at_tolerance(finer), run), plan.tolerance, target.value
        )
    worst = max(range(len(runs)), key=lambda place: spent[place].upper)
    inside = all(each.upper <= target.value for each in spent)
    epsilons = spent if target.measure == "epsilon" else [target.epsilon(run) for run in runs]
    epsilon = max(epsilons, key=lambda each: each.upper)
    if any(stage.faint_noise for stage in plan.stages):
        epsilon = replace(epsilon, lower=None)  # An attack on no noise says nothing of faint noise.
    rows, on_rows = stage_rows(plan, target, epsilon.upper)
    result = CheckResult(
        passed=inside and not plan.alarms and all(each.holds for each in plan.requirements),
        epsilon=float(epsilon.upper),
        epsilon_lower=None if epsilon.lower is None else float(epsilon.lower),
        delta=plan.delta,
        measure=target.measure,
        budget=target.value,
        spent=float(spent[worst].upper),
        room=float(target.value - spent[worst].upper),
        delta_floor=target.delta_floor if target.measure == "mu" else None,
        adjacency=plan.adjacency,
        group_size=plan.group_size,
        level=plan.level,
        worst_client=plan.clients[worst] if len(plan.clients) > 1 else None,
        method=target.method.name,
        tolerance=plan.tolerance,
        plan=str(plan.path) if plan.path else None,
        rows=rows,
        fixes=(),
        requirements=plan.requirements,
        alarms=plan.alarms,
        notes=(*on_rows, *_notes(plan, target, epsilon, worst)),
    )
    if inside:
        return result
    from dpcalc.api.check_fixes import fixes

    return replace(result, fixes=tuple(fixes(plan, rows, target, worst)))


def _cost(target: Target, run: Run) -> Interval:
    """Bounds on what `run` spends, in the budget's measure."""
    return target.epsilon(run) if target.measure == "epsilon" else Interval(upper=target.cost(run))


def _notes(plan: Plan, target: Target, epsilon: Interval, worst: int) -> list[str]:
    said = [
        f"The noise of {rounding.exact(stage.faint_noise)} in {stage.name} is below what dpcalc accounts "
        "for, so it counts as none. The figures are upper bounds."
        for stage in plan.stages
        if stage.faint_noise
    ][:1]
    if (
        target.measure == "epsilon"
        and epsilon.lower is not None
        and epsilon.lower <= target.value < epsilon.upper
    ):
        said.append(_UNPROVEN)
    if any(stage.kind == "flower" for stage in plan.stages):
        said.append(_FLOWER)
    histories = (stage.parts[0].training for stage in plan.stages if stage.kind == "opacus")
    if any(training and training.sampling == "shuffle" for training in histories):
        said.append(_SHUFFLED_HISTORY)
    return [
        *said,
        *notes.on_stages(plan.composition(worst), plan.delta, epsilon.upper),
        *notes.on_interval(epsilon, target.method, plan.tolerance),
        *notes.on_epsilon(epsilon.upper),
        *notes.on_delta(plan.delta, plan.protected, plan.level),
    ]
