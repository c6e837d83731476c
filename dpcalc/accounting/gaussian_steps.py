"""A stage as so many sampled Gaussian steps, which is all that the classical methods see of it."""

import math
from dataclasses import dataclass, replace

from dpcalc.errors import NoAnalysisError
from dpcalc.runs.dp_sgd import DpSgd
from dpcalc.runs.releases import BestOfTrials, Gaussian
from dpcalc.runs.run import Run
from dpcalc.runs.samplers import Fixed, Poisson, Shuffle
from dpcalc.runs.stages import Stage


@dataclass(frozen=True, kw_only=True)
class GaussianSteps:
    """`count` steps, each dominated for one record by (1 - q) N(0, 1) + q N(mu, 1) against N(0, 1)."""

    q: float
    mu: float
    count: int
    records: int = 1
    """How many such records lie between neighbours. A replacement is a removal and an addition."""
    either_order: bool = False
    """Whether the order of the pair can differ from one step to the next."""


def gaussian_steps(stage: Stage, run: Run, method: str) -> GaussianSteps:
    """The steps of one stage of `run`. `method` names the caller in a refusal."""
    if isinstance(stage, BestOfTrials):
        raise refusal(method, "has no analysis of tuning")
    if not isinstance(stage, DpSgd | Gaussian):
        raise refusal(method, "covers only DP-SGD and Gaussian noise")
    mu = math.nextafter(1 / stage.sigma, math.inf) if stage.sigma else math.inf
    if isinstance(stage, Gaussian):
        return GaussianSteps(q=1, mu=mu, count=stage.repeat)
    replaced = run.adjacency == "replace"
    records = run.group_size * (2 if replaced else 1)
    count = stage.steps * stage.repeat
    match stage.sampler:
        case Poisson():
            return GaussianSteps(q=stage.q, mu=mu, count=count, records=records)
        case Shuffle() if run.adjacency != "add-remove":
            return GaussianSteps(q=1, mu=mu, count=stage.passes * stage.repeat, records=records)
        case Fixed():
            return GaussianSteps(
                q=stage.q,
                mu=mu * stage.sampler.sensitivity(run.adjacency, stage.q),
                count=count,
                records=run.group_size,
                either_order=run.adjacency != "add-remove",
            )
    raise refusal(method, f"has no analysis of {stage.sampler.name} sampling under {run.adjacency} adjacency")


def like_steps(run: Run, method: str) -> GaussianSteps:
    """The whole run as one step repeated, for one record, as the composition theorems need it."""
    stages = [gaussian_steps(stage, run, method) for stage in run.parts]
    if len({(steps.q, steps.mu, steps.records, steps.either_order) for steps in stages}) != 1:
        raise refusal(method, "needs every step to have the same sampling and noise")
    steps = replace(stages[0], count=sum(steps.count for steps in stages))
    return for_one_record(steps, method)


def for_one_record(steps: GaussianSteps, method: str) -> GaussianSteps:
    """The same steps with `records` folded into mu, which is exact only without sampling."""
    if steps.records == 1:
        return steps
    if steps.q < 1:
        raise refusal(method, "has no analysis of a group, or of a replaced record, in sampled batches")
    return replace(steps, mu=steps.mu * steps.records, records=1)


def refusal(method: str, reason: str) -> NoAnalysisError:
    """The error for a run that `method` cannot analyse."""
    return NoAnalysisError(f"The method {method} {reason}.", "Use `method` pld for this run.")
