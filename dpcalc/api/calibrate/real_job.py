"""The recommended job, as the command that accounts for it and as a plan."""

import math
from dataclasses import replace

from dpcalc import rounding
from dpcalc.api.calibrate import privacy
from dpcalc.calibration.jobs import FederatedJob, Job
from dpcalc.calibration.levels import Sweep
from dpcalc.calibration.results import Calibration
from dpcalc.calibration.settings import Settings
from dpcalc.plans.writing import Values, plan_text


def with_real_job(
    result: Calibration, settings: Settings, sweep: Sweep, examples_per_row: int
) -> tuple[Calibration, tuple[list[Values], Values, str] | None]:
    """The result with its `command` and `plan`, and the stages, budget and remark of that plan."""
    choice, path = result.recommended, settings.write_plan
    if choice.row is None or choice.epsilon is None or choice.epsilon == math.inf:
        why = "no level is recommended" if choice.row is None else "the recommended level has no guarantee"
        notes = [f"Warning: nothing was written to {path}, since {why}."] if path else []
        return replace(result, notes=(*result.notes, *notes)), None
    level = sweep.levels[choice.row]
    job, options = level.planned, level.planned.options(level.worst)
    # The user's budget stands even where the pick breaks it, so that the gate says so.
    budget = {"epsilon": settings.epsilon or float(rounding.up(choice.epsilon, 3)), "delta": job.delta}
    stages, remark = _stages(job, options), _remark(job, result.unit)
    if group := _group_of_a_row(job, settings, examples_per_row):
        remark += f"\nFor one row's epsilon, add 'group_size = {group}' under [budget], and raise the budget."
    if job.pca_sigma is not None:
        result = replace(result, command="dpcalc check privacy.toml", plan=plan_text(stages, budget, remark))
    else:
        result = replace(result, command=_command(job, options))
    return _with_row(result, job, group) if group else result, (stages, budget, remark)


def _group_of_a_row(job: Job, settings: Settings, windows: int) -> int | None:
    """How many examples one row is in, where those are several and one group covers them."""
    if isinstance(job, FederatedJob):
        # At client level a row needs no group, and windows at several clients are not one.
        by_column = settings.federation is not None and settings.federation.partition.kind == "column"
        if job.federation.local is None or not (by_column or job.rounds.clients == 1):
            return None
    return windows if windows > 1 else None


def _with_row(result: Calibration, job: Job, group: int) -> Calibration:
    spent = [privacy.epsilon_of(replace(run, group_size=group), job.delta) for run in job.runs]
    note = (
        f"For one row, the recommended job has epsilon {rounding.up(max(spent), 4)}. "
        f"A plan counts that with 'group_size = {group}' under [budget]."
    )
    options = {**job.options(spent.index(max(spent))), "group_size": group}
    command = _command(job, options) if job.pca_sigma is None else None
    return replace(result, row_command=command, notes=(*result.notes, note))


def _command(job: Job, options: Values) -> str:
    flags = (f"--{name.replace('_', '-')} {_word(value)}" for name, value in options.items())
    command = "federated" if isinstance(job, FederatedJob) else "epsilon"
    return f"dpcalc {command} {' '.join(flags)} --delta {_word(job.delta)}"


def _stages(job: Job, options: Values) -> list[Values]:
    training = {
        "name": "training",
        "mechanism": "federated" if isinstance(job, FederatedJob) else None,
        "sampling": None if options.get("level") == "client" else "poisson",
        **options,
    }
    pca = {"name": "pca", "mechanism": "gaussian", "sigma": job.pca_sigma}
    return [training] if job.pca_sigma is None else [pca, training]


def _remark(job: Job, unit: str) -> str:
    lines = [f"The job that 'dpcalc calibrate' recommended. Epsilon protects {unit}."]
    if isinstance(job, FederatedJob) and job.federation.local and job.rounds.per_round < job.rounds.clients:
        lines += [
            f"{job.rounds.clients:,} clients take turns over {job.rounds.count:,} rounds. This lists the "
            "worst one, and those that train as often.",
            "'rounds' counts their own turns, so it holds only if the server enforces that number.",
        ]
    return "\n".join(lines)


def _word(value: object) -> str:
    if isinstance(value, list):
        return ",".join(map(_word, value))
    return rounding.exact(value) if isinstance(value, float) else str(value)
