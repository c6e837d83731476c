"""A first plan, from the options of one run."""

import math
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Unpack

from dpcalc import rounding
from dpcalc.api.check import check_plan
from dpcalc.api.check_results import CheckResult
from dpcalc.api.solving import sigma
from dpcalc.errors import InputError, keeping
from dpcalc.plans.keys import MEASURES
from dpcalc.plans.locating import OWN_FILE
from dpcalc.plans.options import PlanOptions, split
from dpcalc.plans.reading import plan_from
from dpcalc.plans.writing import plan_path, write_plan
from dpcalc.runs import limits
from dpcalc.runs.describe import describe
from dpcalc.runs.options import RUN_OPTIONS

_BUDGET_DIGITS = 2


def init(
    plan: str | os.PathLike[str] | None = None, *, force: bool = False, **options: Unpack[PlanOptions]
) -> CheckResult:
    """Write a commented plan for one run, by default to privacy.toml, and check it.

    Without `sigma`, the plan gets the least that meets the budget. Without a budget, it gets the epsilon
    that the run spends now, rounded up. A file that exists is replaced only with `force`.
    """
    path = plan_path("plan", OWN_FILE if plan is None else plan, force=force)
    stage, budget = split(options)
    has_budget = any(measure in budget for measure in MEASURES)
    if "sigma" not in stage and not has_budget:
        raise InputError(
            "Give a run and its budget, as in `q` 0.01 `sigma` 4 `epochs` 100 `epsilon` 1. "
            "Either the noise or the budget can be left out."
        )
    run = {name: value for name, value in (stage | budget).items() if name in RUN_OPTIONS}
    budget["delta"] = describe({"sigma": 1} | run).delta
    if "sigma" not in stage:
        solving: dict[str, Any] = {**budget, "stages": [stage]}
        stage["sigma"] = sigma(**solving).sigma
    if not has_budget:
        spent = _checked(stage, budget | {"epsilon": limits.EPSILON.most}).epsilon
        if math.isinf(spent):
            raise InputError("This run's epsilon is infinite, so no budget holds it. Give a `sigma` above 0.")
        budget["epsilon"] = rounding.up(spent, _BUDGET_DIGITS)
    result = _checked(stage, budget)
    with keeping(result):
        write_plan(path, [stage], budget, force=force)
    return replace(result, plan=str(path))


def _checked(stage: Mapping[str, object], budget: Mapping[str, object]) -> CheckResult:
    return check_plan(plan_from({"budget": budget, "stage": [stage]}, None))
