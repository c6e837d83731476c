"""The noise, the length or the batch at which a run just meets a target.

The value returned is the very one that was accounted, and prints exactly. So it meets the target
when it is fed back with the same options.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import partial
from typing import Unpack

from dpcalc.accounting.solver import counts, guesses, solve
from dpcalc.accounting.solver.batches import largest_batch
from dpcalc.api.fitting import Fit, least_sigma, longest, out_of_reach
from dpcalc.api.guarantee import answer, training_fields
from dpcalc.api.question import Question, about, read_question
from dpcalc.api.results import SolvedResult
from dpcalc.api.targets import Target, TargetOptions
from dpcalc.errors import InputError
from dpcalc.runs import limits
from dpcalc.runs.composition import single
from dpcalc.runs.options import (
    DeltaOptions,
    LengthOptions,
    NoiseOptions,
    RateOptions,
    SettingOptions,
    given,
)
from dpcalc.runs.stage_lists import Stages, listed, with_unknown
from dpcalc.runs.stages import Run

_MOST_STEPS = int(limits.STEPS.most)


class _ForSigma(TargetOptions, RateOptions, LengthOptions, DeltaOptions, SettingOptions):
    pass


class _ForEpochs(TargetOptions, RateOptions, NoiseOptions, DeltaOptions, SettingOptions):
    pass


class _ForBatchSize(TargetOptions, NoiseOptions, LengthOptions, DeltaOptions, SettingOptions):
    pass


def sigma(stages: Stages | None = None, **options: Unpack[_ForSigma]) -> SolvedResult:
    """The least noise at which a run meets `epsilon`, `mu` or `advantage`.

    With `stages`, that is the noise of the one stage that leaves `sigma` out.

    >>> round(sigma(epsilon=2, delta=1e-5, q=0.01, steps=10_000).sigma, 2)
    2.13
    """
    values = given(options, _ForSigma.__annotations__)
    question, index = _question(stages, values, ("sigma", "noise_multiplier"), sigma=1)
    target = question.target(values)
    return _result(question, index, target, least_sigma(question.composed, index, target))


def epochs(stages: Stages | None = None, **options: Unpack[_ForEpochs]) -> SolvedResult:
    """The longest run that meets `epsilon`, `mu` or `advantage`, in epochs and in steps.

    With `stages`, that is the length of the one DP-SGD stage that has neither `epochs` nor `steps`.

    >>> epochs(epsilon=3, q=0.01, sigma=10, sampling="shuffle").epochs
    51.0
    """
    values = given(options, _ForEpochs.__annotations__)
    question, index = _question(stages, values, ("epochs", "steps"), steps=1)
    target = question.target(values)
    return _result(question, index, target, longest(question.composed, index, target))


def batch_size(**options: Unpack[_ForBatchSize]) -> SolvedResult:
    """The largest batch at which a run meets `epsilon`, `mu` or `advantage`.

    >>> batch_size(epsilon=1, dataset_size=1000, sigma=4, epochs=100).batch_size
    11
    """
    values = given(options, _ForBatchSize.__annotations__)
    if "dataset_size" not in values:
        raise InputError("Give `dataset_size`, the number of records that batches are drawn from.")
    records = limits.RECORDS.count("dataset_size", values["dataset_size"])
    most = min(records, limits.RECORDS.count("max_batch_size", values.get("max_batch_size", records)))
    question = read_question(None, values | {"batch_size": most})
    described, target = question.composed.stages[0].training, question.target(values)
    assert described is not None

    def variant(batch: int) -> Run:
        return replace(described, rate=Fraction(batch, records)).run

    least = math.ceil(records * Fraction(str(limits.Q.least)))
    guess = records * guesses.rate(described, target.gaussian_mu())
    if described.in_epochs:
        read = Fraction(described.length * records)
        axis = counts(max(least, math.ceil(read / _MOST_STEPS)), most)
        found = target.search(partial(largest_batch, batches=axis, records_read=read, guess=guess), variant)
    else:
        found = target.search(partial(solve, axis=counts(least, most, slope=1.1), guess=guess), variant)
    if not found.met:
        cheapest = f"the cheapest batch size, {found.value:,}"
        raise out_of_reach(target, found, cheapest, "raise `sigma`, or shorten the run")
    solved = replace(described, rate=Fraction(found.value, records))
    fit = Fit(
        composed=single(solved),
        sigma=solved.sigma,
        steps=solved.steps,
        epochs=solved.epochs,
        cost=found.cost,
        notes=(),
    )
    return _result(question, 0, target, fit)


def _question(
    stages: Stages | None, values: Mapping[str, object], unknown: Sequence[str], **stand_in: int
) -> tuple[Question, int]:
    """The question, with a stand-in for its unknown, and the index of the stage that has that."""
    if stages is None:
        return read_question(None, {**values, **stand_in}), 0
    composed, index = with_unknown(listed(stages), values, unknown, stand_in)
    return about(composed, values), index


def _result(question: Question, index: int, target: Target, fit: Fit) -> SolvedResult:
    training = fit.composed.stages[index].training
    fields = answer(replace(question, composed=fit.composed), target.epsilon(fit.composed.run), *fit.notes)
    fields |= training_fields(training) if training else training_fields(None) | {"q": 1.0}
    fields |= {"sigma": fit.sigma, "steps": fit.steps, "epochs": fit.epochs}
    return SolvedResult(
        **fields,
        target=target.measure,
        target_value=target.value,
        mu=fit.cost if target.measure == "mu" else None,
        delta_floor=target.delta_floor if target.measure == "mu" else None,
        advantage=fit.cost if target.measure == "advantage" else None,
    )
