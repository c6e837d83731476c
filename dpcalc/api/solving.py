"""The noise, the length or the batch at which a run just meets a target.

The value returned meets the target when it is fed back with the same options.
"""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Unpack

from dpcalc.api import notes
from dpcalc.api.guarantee import guarantee_fields, training_fields
from dpcalc.budget import fitting
from dpcalc.budget.meter import meter_for
from dpcalc.budget.targets import Target, read_target
from dpcalc.errors import InputError
from dpcalc.options.commands import BatchSizeOptions, EpochsOptions, SigmaOptions
from dpcalc.options.option import Values, shows_keywords
from dpcalc.options.reading import Stages, read_keywords, read_open_run, read_run
from dpcalc.results.run import SolvedResult
from dpcalc.runs.dp_ftrl import DpFtrl
from dpcalc.runs.dp_sgd import DpSgd
from dpcalc.runs.releases import Laplace
from dpcalc.runs.run import Run


@shows_keywords
def sigma(stages: Stages | None = None, **options: Unpack[SigmaOptions]) -> SolvedResult:
    """The least noise at which a run meets `epsilon`, `mu` or `advantage`.

    With `stages`, that is the noise of the one stage that leaves out `sigma`, or a Laplace `scale`.

    >>> round(sigma(epsilon=2, delta=1e-5, q=0.01, steps=10_000).sigma, 2)
    2.13
    """
    return sigma_by(fitting.least_sigma, stages, **options)


def sigma_by(
    search: Callable[[Run, int, Target], fitting.Fit[float]], stages: Stages | None, **options: Any
) -> SolvedResult:
    """`sigma`, with the search given."""
    values = _with_cap(read_keywords(SigmaOptions, options), partial(sigma_by, search), options, stages)
    run, index = read_open_run(stages, values, ("sigma", "noise_multiplier", "scale"))
    target = read_target(values, meter_for(run, values))
    fit = search(run, index, target)
    if isinstance(run.stages[index], Laplace):
        return _result("sigma", fit, index, target, notes.LEAST_SCALE, sigma=fit.value, scale=fit.value)
    return _result("sigma", fit, index, target, notes.LEAST_SIGMA, sigma=fit.value)


@shows_keywords
def epochs(stages: Stages | None = None, **options: Unpack[EpochsOptions]) -> SolvedResult:
    """The longest run that meets `epsilon`, `mu` or `advantage`, in epochs and in steps.

    With `stages`, that is the length of the one training that has neither `epochs` nor `steps`.

    >>> epochs(epsilon=3, q=0.01, sigma=10, sampling="shuffle").epochs
    51.0
    """
    return epochs_by(fitting.longest, stages, **options)


def epochs_by(
    search: Callable[[Run, int, Target], fitting.Fit[int]], stages: Stages | None, **options: Any
) -> SolvedResult:
    """`epochs`, with the search given."""
    values = _with_cap(read_keywords(EpochsOptions, options), partial(epochs_by, search), options, stages)
    run, index = read_open_run(stages, values, ("steps", "epochs"))
    target = read_target(values, meter_for(run, values))
    fit = search(run, index, target)
    solved = fit.run.stages[index]
    assert isinstance(solved, DpSgd | DpFtrl)
    steps, passes = solved.steps_and_epochs()
    return _result("epochs", fit, index, target, notes.LONGEST_RUN, steps=steps, epochs=passes)


@shows_keywords
def batch_size(**options: Unpack[BatchSizeOptions]) -> SolvedResult:
    """The largest batch at which a run meets `epsilon`, `mu` or `advantage`.

    >>> batch_size(epsilon=1, dataset_size=1000, sigma=4, epochs=100).batch_size
    11
    """
    return batch_size_by(fitting.largest_batch, None, **options)


def batch_size_by(
    search: Callable[[Run, Target], fitting.Fit[int]], stages: None, **options: Any
) -> SolvedResult:
    """`batch_size`, with the search given."""
    values = _with_cap(
        read_keywords(BatchSizeOptions, options), partial(batch_size_by, search), options, stages
    )
    if "dataset_size" not in values:
        raise InputError("Give `dataset_size`, the number of records that batches are drawn from.")
    most = min(values["dataset_size"], values.get("max_batch_size", math.inf))
    run = read_run(None, values | {"batch_size": most})
    target = read_target(values, meter_for(run, values))
    return _result("batch_size", search(run, target), 0, target)


def _with_cap(
    values: Values, solver: Callable[..., SolvedResult], options: Mapping[str, Any], stages: object
) -> Values:
    """With a `max_batch_size` of auto chosen for the run that the solver finds under Poisson sampling."""
    if stages is not None or values.get("max_batch_size") != "auto":
        return values
    uncut = solver(None, **{**options, "sampling": "poisson", "max_batch_size": None})
    solved = {"sigma": uncut.sigma, "steps": uncut.steps}
    if not values.keys() & {"q", "batch_size"}:
        solved["batch_size"] = uncut.batch_size or 1
    [training] = read_run(None, {key: values[key] for key in values.keys() - {"epochs"}} | solved).trainings
    return values | {"max_batch_size": training.max_batch_size}


def _result(
    unknown: Any, fit: fitting.Fit[Any], index: int, target: Target, *at_limit: str, **solved: Any
) -> SolvedResult:
    stage, meter = fit.run.stages[index], target.meter
    fields = guarantee_fields(fit.run, meter, meter.epsilon(fit.run), *(at_limit if fit.at_limit else ()))
    if isinstance(stage, DpSgd | DpFtrl):
        fields |= training_fields(stage)
    else:  # A release is one step on all the data.
        fields |= training_fields(None) | {"q": 1.0, "steps": 1, "epochs": 1.0}
    return SolvedResult(
        **fields | solved,
        solved=unknown,
        target=target.measure,
        target_value=target.value,
        mu=fit.cost if target.measure == "mu" else None,
        delta_floor=meter.delta_floor if target.measure == "mu" else None,
        advantage=fit.cost if target.measure == "advantage" else None,
    )
