"""What a run spends: epsilon at a delta, or delta at an epsilon."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Unpack

from dpcalc.accounting import tight
from dpcalc.accounting.interval import Interval
from dpcalc.accounting.methods import bound_named
from dpcalc.api import gate
from dpcalc.api.guarantee import answer, shuffled_run
from dpcalc.api.question import read_question
from dpcalc.api.results import DeltaResult, EpsilonResult
from dpcalc.errors import InputError
from dpcalc.runs import limits
from dpcalc.runs.options import (
    RUN_OPTIONS,
    LengthOptions,
    NoiseOptions,
    RateOptions,
    RunOptions,
    SettingOptions,
    given,
)
from dpcalc.runs.parsing import Number
from dpcalc.runs.stage_lists import Stages, listed


class _WithoutDelta(RateOptions, NoiseOptions, LengthOptions, SettingOptions):
    pass


_EPSILON_KEYWORDS = RUN_OPTIONS | {"max_epsilon"}
_DELTA_KEYWORDS = {*_WithoutDelta.__annotations__, "epsilon"}


def epsilon(
    stages: Stages | None = None, *, max_epsilon: Number | None = None, **options: Unpack[RunOptions]
) -> EpsilonResult:
    """The epsilon that a run spends, between a proven upper and a proven lower bound.

    Give `sigma`; `q`, or `dataset_size` with `batch_size`; and `epochs` or `steps`. `RunOptions` has the
    other keywords. Or give `stages`: a list of stages that compose, or a `DpEvent` of dp-accounting.
    With `max_epsilon`, `passed` says whether the run is proven to stay inside it.

    >>> round(epsilon(q=0.01, sigma=4, epochs=100, delta=1e-5).epsilon, 3)
    0.947
    """
    values = given(options, _EPSILON_KEYWORDS)
    items = None if stages is None else listed(stages)
    question = read_question(items, values)
    if max_epsilon is None:
        return EpsilonResult(**answer(question, question.epsilon()), max_epsilon=None, passed=None)
    budget = limits.EPSILON.number("max_epsilon", max_epsilon)
    bound_named(values.get("method"))
    for keys in items or [values]:
        if isinstance(keys, Mapping):
            gate.require_stated_sampling(keys)
    spent, tolerance = gate.settle(question.epsilon, budget, question.tolerance)
    fields = answer(replace(question, tolerance=tolerance), spent)
    return EpsilonResult(**fields, max_epsilon=budget, passed=bool(spent.upper <= budget))


def delta(
    stages: Stages | None = None, *, epsilon: Number | None = None, **options: Unpack[_WithoutDelta]
) -> DeltaResult:
    """The delta that a run spends at `epsilon`, between a proven upper and a proven lower bound.

    >>> f"{delta(q=0.01, sigma=4, epochs=100, epsilon=0.94687).delta:.1e}"
    '1.0e-05'
    """
    question = read_question(stages, given(options, _DELTA_KEYWORDS))
    if epsilon is None:
        raise InputError("Give `epsilon`, at which to state delta.")
    stated = limits.EPSILON.number("epsilon", epsilon)
    composed, tolerance = question.composed, question.tolerance
    spent = question.method.delta(composed.run, stated, tolerance)
    shuffled = shuffled_run(composed)
    at_delta = replace(question, delta=float(spent.upper))
    return DeltaResult(
        **answer(at_delta, Interval(upper=stated, converged=spent.converged)),
        delta_lower=float(spent.lower) if spent.lower is not None and composed.attained else None,
        delta_if_shuffled=float(tight.delta(shuffled, stated, tolerance).upper) if shuffled else None,
    )
