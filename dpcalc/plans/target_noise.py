"""The noise of a job whose library chooses it for a target epsilon.

Libraries solve for Poisson sampling, whatever the loader does, and each rounds the rate and the steps in its
own way. The plan takes a sigma below that of any of them.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

from dpcalc import rounding
from dpcalc.budget import fitting
from dpcalc.budget.meter import meter_for
from dpcalc.budget.targets import Target
from dpcalc.errors import InputError, UnreachableError
from dpcalc.options.option import Values
from dpcalc.runs import limits
from dpcalc.runs.dp_sgd import DpSgd
from dpcalc.runs.run import Run
from dpcalc.runs.samplers import Poisson


def _require_target(values: Values) -> None:
    """Refuse a target that is given in part, or beside the noise."""
    if "sigma" in values:
        raise InputError("Give `sigma`, or `target_epsilon` with `target_delta`: the one that the job uses.")
    if not values.keys() >= {"target_epsilon", "target_delta"}:
        raise InputError("Give both `target_epsilon` and `target_delta`, as the job's library is given them.")
    if "target_batch_size" in values and "dataset_size" not in values:
        raise InputError("`target_batch_size` needs `dataset_size`.")


def with_target_noise(stage: DpSgd, values: Values, batch_parts: Sequence[int]) -> tuple[DpSgd, str]:
    """The stage at the least sigma that its library can choose, and a note that says so.

    `batch_parts` are the sizes of a loader's batch, where several of those make one update.
    """
    _require_target(values)
    records = stage.dataset_size or 0
    rate = values["q"].value if "q" in values else Fraction(values["batch_size"], records)
    if "target_batch_size" in values:
        rate = min(Fraction(values["target_batch_size"], records), Fraction(1))
    elif batch_parts and records and stage.sampler != Poisson():
        # Opacus solves for its loader's batch. Only with Poisson sampling does it forbid accumulating those.
        rate = min(rate, Fraction(min(batch_parts), records))
    solved_for = _cheapest_run(rate, values.get("epochs"), stage.steps)
    epsilon, delta = values["target_epsilon"], values["target_delta"]
    sigma = _sigma_below(solved_for, epsilon, delta)
    batch = f" (a batch of {math.ceil(rate * records):,})" if records else ""
    note = (
        f"The job chooses the noise of stage {stage.name!r}. It is counted at sigma {rounding.exact(sigma)}, "
        f"which is just too little for epsilon {rounding.exact(epsilon)} at delta {rounding.exact(delta)} in "
        f"{rounding.counted(solved_for.steps, 'Poisson step')} at a rate of {solved_for.rate}{batch}. "
        "This trusts the job's own accountant to be a bound, and to be given that run or a costlier one."
    )
    if rate < stage.rate and "target_batch_size" not in values and batch_parts and stage.sampler != Poisson():
        note += " If its library is given the whole batch of an update, say so with `target_batch_size`."
    return replace(stage, sigma=sigma, stand_in=True), note


def _cheapest_run(rate: Fraction, epochs: Fraction | None, steps: int) -> DpSgd:
    """The lowest rate and the fewest steps that a library makes of a batch and a length."""
    batches = math.ceil(1 / rate)
    if epochs is not None:
        by_opacus = int(float(epochs) / (1 / batches))  # In floating point, which can lose a step.
        steps = min(by_opacus, math.floor(epochs * math.floor(1 / rate)))
    limits.Q.number("target_batch_size", 1 / batches)
    return DpSgd(rate=Fraction(1, batches), sigma=1, steps=limits.STEPS.count("steps", max(steps, 1)))


def _sigma_below(stage: DpSgd, epsilon: float, delta: float) -> float:
    """A sigma whose epsilon is proven to be above the target, so that every bound asks for more."""
    run = Run(stages=(stage,))
    meter = meter_for(run, {"delta": delta})
    try:
        enough = fitting.least_sigma(run, 0, Target(measure="epsilon", value=epsilon, meter=meter)).value
    except UnreachableError:
        raise InputError("No sigma up to 1e6 meets `target_epsilon`. Raise it.") from None
    step = meter.tolerance
    while (sigma := float(rounding.down(enough / (1 + step), 5))) >= limits.SIGMA.least:
        if (meter.epsilon(run.with_stage(0, stage.with_sigma(sigma))).lower or 0) > epsilon:
            return sigma
        step *= 2
    return 0.0
