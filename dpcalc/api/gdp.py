"""A run in Gaussian differential privacy and as attack risk, and conversions to and from mu."""

import math
from collections.abc import Sequence
from dataclasses import fields
from fractions import Fraction
from functools import partial
from typing import Unpack

from dpcalc.accounting import bounds, gaussian, tradeoff
from dpcalc.accounting.classical import gdp_clt
from dpcalc.api import notes
from dpcalc.api.guarantee import guarantee_fields
from dpcalc.api.plotting import plot_path, with_figure
from dpcalc.budget.meter import meter_for, renyi_only_events
from dpcalc.errors import InputError, NoAnalysisError
from dpcalc.options.commands import GdpOptions
from dpcalc.options.option import Values, main_names, shows_keywords
from dpcalc.options.reading import Stages, read_keywords, read_run
from dpcalc.options.run import Training, Tuned, Unit
from dpcalc.report.charts.gdp import drawing
from dpcalc.results.gdp import DEFAULT_FPRS, AttackRow, GdpResult, Unknown
from dpcalc.runs.run import Run, default_delta

LARGE_REGRET = 0.01
"""Above this, the error rates that mu allows are over a percentage point under the run's own."""

_TIGHT_UP_TO = 10

_POOR_FIT = (
    "The regret is large, so one mu summarises this run badly. "
    "Quote its attack rates or its epsilon, which come from the run's own curve."
)
_NO_GUARANTEE = (
    "An (epsilon, delta) guarantee implies no mu. This mu is what would suffice, and the attack rates are "
    "those of a mechanism that has it, not of every mechanism with this epsilon and delta."
)
_ONLY_FULL_GDP = (
    "Composing by mu is exact for full mu-GDP. It does not hold for a sampled run's mu, which has a delta "
    "floor: compose such runs as stages."
)


@shows_keywords
def gdp(stages: Stages | None = None, **options: Unpack[GdpOptions]) -> GdpResult:
    """A run's certified mu and attack risk or, from two of `mu`, `epsilon` and `delta`, the third.

    Several values of `mu` compose. A run can also be `stages`, as for `epsilon`.

    >>> round(gdp(q=0.01, sigma=4, epochs=100).mu, 2)
    0.26
    >>> round(gdp(mu=[0.3, 0.4], delta=1e-5).epsilon, 4)
    1.9931
    """
    values = read_keywords(GdpOptions, options)
    fprs = values.get("fpr", DEFAULT_FPRS)
    path = plot_path(values)
    converted = [name for name in ("mu", "epsilon") if name in values]
    of_run = [name for name in values if any(name in main_names(group) for group in (Training, Tuned, Unit))]
    if stages is not None:
        of_run.insert(0, "stages")
    if converted and of_run:
        raise InputError(
            f"`{converted[0]}` asks for a conversion, and `{of_run[0]}` describes a run. Give one or the "
            f"other; 'dpcalc sigma' finds the run that meets a given {converted[0]}."
        )
    if not converted and not of_run:
        raise InputError(
            "Give a run (`q`, `sigma` and `epochs`), or `mu` or `epsilon` to convert at `delta`."
        )
    result, curve = _converted(values, fprs) if converted else _of_run(read_run(stages, values), values, fprs)
    return with_figure(result, partial(drawing, curve=curve), path)


def _of_run(run: Run, values: Values, fprs: Sequence[float]) -> tuple[GdpResult, tradeoff.Curve]:
    if events := renyi_only_events(run):
        raise InputError(f"A {events[0]} has a bound on epsilon only. Use dpcalc.epsilon.")
    meter = meter_for(run, values)
    floor, tolerance = meter.delta_floor, meter.tolerance
    curve = tradeoff.curve(run, floor, tolerance)
    remarks = [_POOR_FIT] if curve.regret > LARGE_REGRET else []
    if curve.guarantees is not None and _TIGHT_UP_TO < curve.mu < math.inf:
        remarks.append(
            f"Above {_TIGHT_UP_TO}, a certified mu can be up to a third above the least one that holds."
        )
    spent = guarantee_fields(run, meter, meter.epsilon(run), *remarks)
    shuffled = run.if_shuffled()
    result = GdpResult(
        question="run",
        mu=float(curve.mu),
        delta_floor=0.0 if curve.guarantees is None else floor,
        mu_clt=_estimate(run),
        regret=curve.regret,
        advantage=bounds.advantage(run, tolerance),
        rows=_rows(curve, fprs),
        epsilon_from_mu=gaussian.epsilon(curve.mu, meter.delta).upper,
        mu_if_shuffled=None if shuffled is None else tradeoff.mu(shuffled, floor, tolerance),
        **{field.name: spent[field.name] for field in fields(GdpResult) if field.name in spent},
    )
    return result, curve


def _converted(values: Values, fprs: Sequence[float]) -> tuple[GdpResult, tradeoff.Curve]:
    if values.keys() >= {"mu", "epsilon", "delta"}:
        raise InputError("`mu`, `epsilon` and `delta` are all given. Leave out the one to find.")
    parts = values.get("mu", ())
    at_epsilon, at_delta = values.get("epsilon"), values.get("delta", default_delta(1))
    total = _composed(parts)
    question: Unknown
    if at_epsilon is None:
        question, at_epsilon = "epsilon", gaussian.epsilon(total, at_delta).upper
    elif parts:
        question, at_delta = "delta", gaussian.delta(total, at_epsilon).upper
    else:
        question, total = "mu", gaussian.mu(at_epsilon, at_delta).lower or 0.0
    caveats = [] if parts else [_NO_GUARANTEE]
    if len(parts) > 1:
        caveats.append(_ONLY_FULL_GDP)
    curve = tradeoff.Curve(mu=total)
    result = GdpResult(
        question=question,
        mu=total,
        advantage=gaussian.delta(total, 0.0).upper,
        epsilon=at_epsilon,
        delta=at_delta,
        rows=_rows(curve, fprs),
        composed=parts,
        notes=(*caveats, *notes.on_epsilon(at_epsilon)),
    )
    return result, curve


def _composed(parts: Sequence[float]) -> float:
    """The root of the sum of squares, rounded up in the decimals that were written: 0.3 and 0.4 make 0.5."""
    squares = sum(Fraction(repr(part)) ** 2 for part in parts)
    total = math.nextafter(math.hypot(*parts), 0)
    while Fraction(repr(total)) ** 2 < squares:
        total = math.nextafter(total, math.inf)
    return total


def _rows(curve: tradeoff.Curve, fprs: Sequence[float]) -> tuple[AttackRow, ...]:
    return tuple(AttackRow(fpr=fpr, tpr=tpr) for fpr, tpr in zip(fprs, curve.tpr(fprs), strict=True))


def _estimate(run: Run) -> float | None:
    try:
        return gdp_clt.mu(run)
    except NoAnalysisError:
        return None  # It has no form for groups, truncation or a replaced record in Poisson batches.
