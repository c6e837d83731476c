"""A first plan, from the options of one run or from a job's config."""

import math
import os
from dataclasses import replace
from typing import Any, Unpack

from dpcalc import rounding
from dpcalc.api.check import check
from dpcalc.api.solving import sigma
from dpcalc.budget.measures import MEASURES
from dpcalc.budget.meter import meter_for
from dpcalc.errors import InputError, keeping
from dpcalc.files import path_of, write_text
from dpcalc.options.commands import InitOptions
from dpcalc.options.option import given, read, shows_keywords
from dpcalc.options.reading import read_run
from dpcalc.plans.locating import OWN_FILE
from dpcalc.plans.writing import plan_path, plan_text, split_options, stage_and_budget, write_plan
from dpcalc.results.check import CheckResult, DraftResult
from dpcalc.runs import limits

_BUDGET_DIGITS = 2
_DRAFT = "A draft. Make sure that these are the keys that the job uses."


@shows_keywords
def init(plan: str | os.PathLike[str] | None = None, **options: Unpack[InitOptions]) -> CheckResult:
    """Write a commented plan for one run, by default to privacy.toml, and check it.

    Without `sigma`, the plan gets the least that meets the budget. Without a budget, it gets the epsilon
    that the run spends now, rounded up.
    """
    values = read(InitOptions, options)
    force = values.get("force", False)
    path = plan_path("plan", OWN_FILE if plan is None else plan, force=force)
    stage, budget = stage_and_budget({name: value for name, value in options.items() if name != "force"})
    has_budget = any(measure in budget for measure in MEASURES)
    if "sigma" not in stage and not has_budget:
        raise InputError(
            "Give a run and its budget, as in `q` 0.01 `sigma` 4 `epochs` 100 `epsilon` 1. "
            "Either the noise or the budget can be left out."
        )
    budget["delta"] = meter_for(read_run(None, {"sigma": 1} | values), values).delta
    if "sigma" not in stage:
        solving: dict[str, Any] = {**budget, "stages": [stage]}
        stage["sigma"] = sigma(**solving).sigma
    if not has_budget:
        spent = check({"budget": budget | {"epsilon": limits.EPSILON.most}, "stage": [stage]}).epsilon
        if math.isinf(spent):
            raise InputError("This run's epsilon is infinite, so no budget holds it. Give a `sigma` above 0.")
        budget["epsilon"] = rounding.up(spent, _BUDGET_DIGITS)
    result = check({"budget": budget, "stage": [stage]})
    with keeping(result):
        write_plan(path, [stage], budget, force=force)
    return replace(result, plan=str(path))


@shows_keywords
def draft(
    config: str | os.PathLike[str], plan: str | os.PathLike[str] | None = None, **options: Unpack[InitOptions]
) -> DraftResult:
    """Write a plan that points at the keys of a job's config, by default to privacy.toml.

    The options state what the config does not. `check` refuses the plan until no "???" is left in it.
    """
    from dpcalc.plans.drafting import draft_of

    force = read(InitOptions, options).get("force", False)
    path = plan_path("plan", OWN_FILE if plan is None else plan, force=force)
    source = path_of("config", config)
    if path.resolve() == source.resolve():
        raise InputError(f"The plan would replace {source}. Name another file for it.")
    stage, budget = split_options(given(InitOptions, {**options, "force": None}))
    drafted = draft_of(source, path.parent, stage, budget)
    heading = f'{_DRAFT} State each "???".' if drafted.unstated else _DRAFT
    write_text(path, plan_text([drafted.stage], drafted.budget, heading), overwrite=force)
    return DraftResult(plan=str(path), config=str(source), unstated=tuple(drafted.unstated))
