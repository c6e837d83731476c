"""What a run spends: epsilon at a delta, or delta at an epsilon."""

from dataclasses import replace
from typing import Unpack

from dpcalc.accounting import bounds
from dpcalc.accounting.interval import Interval
from dpcalc.api.guarantee import guarantee_fields
from dpcalc.budget import gate
from dpcalc.budget.meter import meter_for
from dpcalc.options.commands import DeltaOptions, EpsilonOptions
from dpcalc.options.option import shows_keywords
from dpcalc.options.reading import Stages, read_keywords, read_run
from dpcalc.results.run import DeltaResult, EpsilonResult


@shows_keywords
def epsilon(stages: Stages | None = None, **options: Unpack[EpsilonOptions]) -> EpsilonResult:
    """The epsilon that a run spends, between a proven upper and a proven lower bound.

    Give `sigma`; `q`, or `dataset_size` with `batch_size`; and `epochs` or `steps`. Or give `stages`: a
    list of stages that compose, or a `DpEvent` of dp-accounting. With `max_epsilon`, `passed` says whether
    the run is proven to stay inside it.

    >>> round(epsilon(q=0.01, sigma=4, epochs=100, delta=1e-5).epsilon, 3)
    0.947
    """
    values = read_keywords(EpsilonOptions, options)
    run = read_run(stages, values, gate="max_epsilon" in values)
    meter = meter_for(run, values)
    if "max_epsilon" not in values:
        return EpsilonResult(
            **guarantee_fields(run, meter, meter.epsilon(run)), max_epsilon=None, passed=None
        )
    verdict = gate.decide(run, gate.read_budget(run, {"epsilon": values["max_epsilon"]}, meter))
    fields = guarantee_fields(run, meter.at_tolerance(verdict.tolerance), verdict.spent)
    return EpsilonResult(**fields, max_epsilon=values["max_epsilon"], passed=verdict.passed)


@shows_keywords
def delta(stages: Stages | None = None, **options: Unpack[DeltaOptions]) -> DeltaResult:
    """The delta that a run spends at `epsilon`, between a proven upper and a proven lower bound.

    >>> f"{delta(q=0.01, sigma=4, epochs=100, epsilon=0.94687).delta:.1e}"
    '1.0e-05'
    """
    values = read_keywords(DeltaOptions, options)
    run = read_run(stages, values)
    meter, stated, shuffled = meter_for(run, values), values["epsilon"], run.if_shuffled()
    spent = meter.method.delta(run, stated, meter.tolerance)
    epsilon = Interval(upper=stated, converged=spent.converged)
    return DeltaResult(
        **guarantee_fields(run, replace(meter, delta=float(spent.upper)), epsilon),
        delta_lower=None if spent.lower is None else float(spent.lower),
        delta_if_shuffled=float(bounds.delta(shuffled, stated, meter.tolerance).upper) if shuffled else None,
    )
