"""`audit`: does a training's code do what is declared?"""

import math
from collections.abc import Callable
from dataclasses import replace
from importlib.util import find_spec
from typing import TYPE_CHECKING, Unpack

from dpcalc.auditing.findings import Declaration
from dpcalc.budget.meter import Meter, meter_for
from dpcalc.errors import InputError, MissingExtraError
from dpcalc.options.audit import AuditOptions
from dpcalc.options.option import Values, read, shows_keywords
from dpcalc.options.reading import read_run
from dpcalc.options.stages import require_stated
from dpcalc.plans.plan import Plan
from dpcalc.plans.reading import read_plan
from dpcalc.results.audit import AuditResult
from dpcalc.runs import limits
from dpcalc.runs.dp_sgd import DpSgd
from dpcalc.runs.parsing import either, shown
from dpcalc.runs.run import Run, compose
from dpcalc.runs.samplers import SAMPLERS

if TYPE_CHECKING:
    from dpcalc.auditing.checks import Audit

_NO_PROOF = "An audit can refute a declaration, and can never prove one."
_ONE_EPOCH = "Epsilon is for one epoch. Give `epochs` or `steps` for the whole run's."
_HAVE_AN_EPSILON = ("sigma", "sampling", "batch-size")
"""The checks whose failure only changes the values that are accounted."""


@shows_keywords
def audit(build: str | Callable[[], object], **options: Unpack[AuditOptions]) -> AuditResult:
    """Run a training's own step and loader, and measure whether they do what is declared. See `passed`.

    `build` is a function, or its name as in "train.py:build". It is called many times, and returns
    `(model, loader, step)`, where `step(batch)` makes one update. Give `sigma`, `batch_size` and
    `sampling`, or a `plan`.
    """
    if not (callable(build) or (isinstance(build, str) and ":" in build)):
        raise InputError(
            f"Name the function that returns (model, loader, step), as in train.py:build, not {shown(build)}."
        )
    values = read(AuditOptions, options)
    plan, index = _planned(values) if "plan" in values else (None, 0)
    # Options are checked before the job runs, with a stand-in for the size that only its loader knows.
    stage = (plan.run if plan else _stated_run(values, 1000 * values.get("batch_size", 1))).stages[index]
    assert isinstance(stage, DpSgd)
    if not find_spec("torch"):
        raise MissingExtraError("audit", "train")
    from dpcalc.auditing.checks import run_audit

    is_whole = bool(plan or values.keys() & {"dataset_size", "q"})
    declared = Declaration(
        sigma=stage.sigma,
        sampler=SAMPLERS[stage.sampler.name],
        batch_size=values.get("batch_size") or stage.batch_size,
        q=stage.q if is_whole else None,
        dataset_size=stage.dataset_size if is_whole else None,
        max_batch_size=stage.max_batch_size,
    )
    found = run_audit(build, declared)
    run = meter = None
    if plan:
        run, meter = plan.run, plan.budget.meter
    elif is_whole or (found.dataset_size or 0) >= values["batch_size"]:
        run = _stated_run(values, found.dataset_size)
        meter = meter_for(run, values)
    accounted = run.stages[index] if run else None
    outcomes = {finding.check: finding.passed for finding in found.findings}
    notes = list(found.notes)
    if run and not plan and not values.keys() & {"epochs", "steps"}:
        notes.append(_ONE_EPOCH)
    # One refuted check decides. Short of that, one that could not run leaves the audit open.
    passed = None if None in outcomes.values() and False not in outcomes.values() else all(outcomes.values())
    return AuditResult(
        passed=passed,
        sigma=stage.sigma,
        sigma_measured=found.sigma,
        sampling=stage.sampler.name,
        sampling_measured=found.sampler.name if found.sampler and outcomes["sampling"] is not None else None,
        q=accounted.q if isinstance(accounted, DpSgd) else None,
        batch_size_measured=found.batch_size,
        dataset_size=found.dataset_size,
        epochs=accounted.epochs if isinstance(accounted, DpSgd) else None,
        epsilon=meter.upper(run) if run and meter and not run.clients else None,
        epsilon_measured=_epsilon_measured(found, run, index, meter) if run and meter else None,
        delta=meter.delta if meter else None,
        build=build if isinstance(build, str) else getattr(build, "__name__", "the job"),
        plan=str(plan.path) if plan else None,
        steps_run=found.steps,
        ranks=found.ranks,
        rows=tuple(found.findings),
        notes=(*notes, _NO_PROOF),
    )


def _planned(values: Values) -> tuple[Plan, int]:
    """The plan, and the place of the stage to audit."""
    if others := sorted(values.keys() - {"plan", "stage"}):
        raise InputError(f"`{others[0]}` cannot stand beside `plan`. Put it in the plan.")
    plan = read_plan(values["plan"])
    places = {
        str(stage.name): place for place, stage in enumerate(plan.run.stages) if isinstance(stage, DpSgd)
    }
    if not places:
        raise InputError(f"{plan.path} has no stage of DP-SGD to audit. Give `sigma` and the other options.")
    if (name := values.get("stage", next(iter(places)) if len(places) == 1 else None)) not in places:
        raise InputError(f"Give `stage` as the name of a stage of DP-SGD in {plan.path}: {either(places)}.")
    return plan, places[name]


def _stated_run(values: Values, records: int | None) -> Run:
    """The run of the options, on so many records and for one epoch unless they say otherwise."""
    if "stage" in values:
        raise InputError("`stage` names a stage of a plan. Give `plan`, or leave it out.")
    require_stated(values)
    defaults = {} if values.keys() & {"epochs", "steps"} else {"epochs": 1}
    if "batch_size" in values and values.get("max_batch_size") != "auto":
        defaults["dataset_size"] = records or 0
    return read_run(None, defaults | values)


def _epsilon_measured(found: "Audit", run: Run, index: int, meter: Meter) -> float | None:
    stage = run.stages[index]
    assert isinstance(stage, DpSgd)
    failed = {finding.check for finding in found.findings if finding.passed is False}
    if failed.difference(_HAVE_AN_EPSILON) or ("sigma" in failed and found.is_unclipped):
        return math.inf
    unchecked = {finding.check for finding in found.findings if finding.passed is None}
    if found.sigma is None or "sigma" in unchecked or found.sampler is None or run.clients:
        return None
    if found.sigma < limits.SIGMA.least:
        return math.inf
    stage = replace(stage, sigma=min(found.sigma, limits.SIGMA.most), sampler=found.sampler)
    if "batch-size" in failed:
        if not found.dataset_size:
            return None
        size = min(max(round(found.batch_size), 1), found.dataset_size)
        stage = replace(stage, dataset_size=found.dataset_size).with_batch(size)
    if not found.sampler.capped:
        stage = replace(stage, max_batch_size=None)
    stages = run.with_stage(index, stage).stages
    adjacency = run.adjacency if run.adjacency in found.sampler.adjacencies else "zero-out"
    try:
        return meter.upper(compose(stages, adjacency, run.group_size, run.level))
    except InputError:  # The sampler that was found has no analysis for this run.
        return None
