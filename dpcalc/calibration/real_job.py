"""The recommended job, as the command that accounts for it and as a plan."""

import math
import shlex
from dataclasses import dataclass, replace
from fractions import Fraction

from dpcalc import rounding
from dpcalc.calibration.accounting import stage_keys
from dpcalc.calibration.jobs import Job, Sweep
from dpcalc.calibration.results import Calibration
from dpcalc.calibration.settings import Settings

Options = dict[str, object]


@dataclass(frozen=True, kw_only=True)
class PlanFile:
    """A job for `dpcalc check`, in the keys of a plan."""

    stages: list[Options]
    budget: Options
    remark: str
    is_needed: bool
    """Whether no command can state the job."""


def with_real_job(
    result: Calibration, settings: Settings, sweep: Sweep, examples_per_row: int
) -> tuple[Calibration, PlanFile | None]:
    """The result with its `command`, and the plan file of a recommendation with a guarantee."""
    choice, path = result.recommended, settings.write_plan
    if choice.row is None or choice.epsilon is None or choice.epsilon == math.inf:
        why = "no level is recommended" if choice.row is None else "the recommended level has no guarantee"
        notes = [f"Warning: nothing was written to {path}, since {why}."] if path else []
        return replace(result, notes=(*result.notes, *notes)), None
    candidate = sweep.candidates[choice.row]
    job, options = candidate.planned, _options(candidate.planned, candidate.worst)
    group = examples_per_row if _has_whole_rows(job, settings) else 1
    groups = {"row": group, "person": result.person_examples or 1}
    # The user's budget stands even where the pick breaks it, so that the gate says so.
    budget: Options = {
        "epsilon": settings.epsilon or float(rounding.up(choice.epsilon, 3)),
        "delta": job.delta,
    }
    if job.group_size > 1:
        budget["group_size"] = job.group_size
    remark, is_needed = _remark(job, result.unit, groups), _needs_plan(job)
    plan = PlanFile(stages=_stages(job, options), budget=budget, remark=remark, is_needed=is_needed)
    result = replace(result, command="dpcalc check privacy.toml" if is_needed else _command(job, options))
    if group > job.group_size:
        result = _with_row(result, job.for_group(group))
    if result.person_examples:
        result = replace(result, person_command=_group_command(job.for_group(result.person_examples)))
    return result, plan


def with_plan_file(result: Calibration, path: str) -> Calibration:
    """The result once its plan is written to `path`. A privacy.toml beside that may be another job's."""
    command = f"dpcalc check {shlex.quote(path)}" if result.plan else result.command
    return replace(result, plan_file=path, command=command)


def _needs_plan(job: Job) -> bool:
    return bool(job.trial.pca or job.trial.column)


def _options(job: Job, worst: int) -> Options:
    """The training, in the words of a command and of a plan's stage."""
    trial, rounds = job.trial, job.trial.rounds
    if rounds is None:
        return stage_keys(trial, job.sizes[0])
    if rounds.level == "client":
        counts = {"clients": rounds.clients, "clients_per_round": rounds.per_round}
        return {"level": "client", **counts, "weights": "equal", "rounds": rounds.count, "sigma": trial.sigma}
    # Those give all clients the same rounds, so they get the clients that train as often as the worst.
    alike = [client for client in job.holders if rounds.turns(client) == rounds.turns(worst)]
    sizes, sigmas = [job.sizes[each] for each in alike], [job.exposures[each].sigma for each in alike]
    return {
        "client_sizes": sizes,
        "batch_size": min(trial.batch_size, max(sizes)),
        "sigma": sigmas if len(set(sigmas)) > 1 else sigmas[0],
        "rounds": rounds.turns(worst),
        "local_epochs": Fraction(rounds.local_epochs),
    }


def _has_whole_rows(job: Job, settings: Settings) -> bool:
    """Whether all windows of a row are at one holder. At client level a row needs no group."""
    federation = settings.federation
    if federation is None:
        return True
    return federation.level == "record" and (federation.partition.kind == "column" or len(job.sizes) == 1)


def _with_row(result: Calibration, job: Job) -> Calibration:
    if not job.epsilons():
        return result
    note = (
        f"For one row, the recommended job has epsilon {rounding.up(max(job.epsilons()), 4)}. "
        f"A plan counts that with 'group_size = {job.group_size}' under [budget]."
    )
    return replace(result, row_command=_group_command(job), notes=(*result.notes, note))


def _group_command(job: Job) -> str | None:
    """A group may have another worst client than one example has."""
    if _needs_plan(job) or job.group_size > sum(job.sizes) or not (spent := job.epsilons()):
        return None
    return _command(job, _options(job, spent.index(max(spent))))


def _command(job: Job, options: Options) -> str:
    if job.group_size > 1:
        options = {**options, "group_size": job.group_size}
    flags = (f"--{name.replace('_', '-')} {_word(value)}" for name, value in options.items())
    command = "federated" if job.trial.rounds else "epsilon"
    return f"dpcalc {command} {' '.join(flags)} --delta {_word(job.delta)}"


def _stages(job: Job, options: Options) -> list[Options]:
    training = {
        "name": "training",
        "mechanism": "federated" if job.trial.rounds else None,
        "sampling": None if options.get("level") == "client" else "poisson",
        **options,
    }
    pca = {"name": "pca", "mechanism": "gaussian", "sigma": job.trial.pca_sigma}
    return [pca, training] if job.trial.pca else [training]


def _remark(job: Job, unit: str, groups: dict[str, int]) -> str:
    lines = [f"The job that 'dpcalc calibrate' recommended. Epsilon protects {unit}."]
    if (rounds := job.trial.rounds) and rounds.counts_on_turns:
        lines += [
            f"{rounds.clients:,} clients take turns over {rounds.count:,} rounds. This lists the "
            "worst one, and those that train as often.",
            "'rounds' counts their own turns, so it holds only if the server enforces that number.",
        ]
    for name, size in groups.items():
        if size > job.group_size:
            lines.append(
                f"For one {name}'s epsilon, set 'group_size = {size}' under [budget], and raise the budget."
            )
    return "\n".join(lines)


def _word(value: object) -> str:
    if isinstance(value, list):
        return ",".join(map(_word, value))
    return rounding.exact(value) if isinstance(value, float) else str(value)
