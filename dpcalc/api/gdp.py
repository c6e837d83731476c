"""A run in Gaussian differential privacy and as attack risk, and conversions to and from mu."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import fields
from fractions import Fraction
from typing import Unpack

from dpcalc import figures
from dpcalc.accounting import gaussian, gdp_clt, tight, tradeoff
from dpcalc.api import notes
from dpcalc.api.gdp_chart import drawing
from dpcalc.api.gdp_results import DEFAULT_FPRS, AttackRow, GdpResult, Question
from dpcalc.api.guarantee import answer, shuffled_run
from dpcalc.api.question import read_question
from dpcalc.api.targets import delta_floor
from dpcalc.errors import InputError, keeping
from dpcalc.runs import limits
from dpcalc.runs.describe import default_delta
from dpcalc.runs.options import (
    RUN_OPTIONS,
    DeltaOptions,
    LengthOptions,
    NoiseOptions,
    RateOptions,
    SettingOptions,
    given,
)
from dpcalc.runs.parsing import Number, Numbers, numbers
from dpcalc.runs.stage_lists import Stages
from dpcalc.runs.stages import Run

LARGE_REGRET = 0.01
"""Above this, the error rates that mu allows are over a percentage point under the run's own."""

_FPR = limits.Limit(least=0, most=1, above=True, below=True, advice="Write one percent as 0.01 or 1%.")
_MOST_FPRS = 1000
_TIGHT_UP_TO = 10
_KEYWORDS = RUN_OPTIONS - {"method"} | {"mu", "epsilon", "fpr", "plot"}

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


class _Options(RateOptions, NoiseOptions, LengthOptions, DeltaOptions, SettingOptions):
    pass


def gdp(
    stages: Stages | None = None,
    *,
    mu: Numbers | None = None,
    epsilon: Number | None = None,
    fpr: Numbers | None = None,
    plot: str | os.PathLike[str] | None = None,
    **options: Unpack[_Options],
) -> GdpResult:
    """A run's certified mu and attack risk or, from two of `mu`, `epsilon` and `delta`, the third.

    Several values of `mu` compose. `fpr` lists the false-positive rates of the rows, and `plot` names a
    file for the trade-off curve. A run can also be `stages`, as for `epsilon`.

    >>> round(gdp(q=0.01, sigma=4, epochs=100).mu, 2)
    0.26
    >>> round(gdp(mu=[0.3, 0.4], delta=1e-5).epsilon, 4)
    1.9931
    """
    values = given(options, _KEYWORDS)
    fprs = DEFAULT_FPRS if fpr is None else tuple(dict.fromkeys(numbers("fpr", fpr, _FPR.number)))
    if len(fprs) > _MOST_FPRS:
        raise InputError(f"`fpr` lists {len(fprs):,} rates. Give at most {_MOST_FPRS:,}.")
    path = None if plot is None else figures.figure_path("plot", plot)
    of_run = ["stages"] * (stages is not None) + [
        name for name in values if name not in ("delta", "tolerance")
    ]
    if mu is None and epsilon is None:
        if not of_run:
            raise InputError(
                "Give a run (`q`, `sigma` and `epochs`), or `mu` or `epsilon` to convert at `delta`."
            )
        result, curve = _of_run(stages, values, fprs)
    elif of_run:
        converted = "epsilon" if mu is None else "mu"
        raise InputError(
            f"`{converted}` asks for a conversion, and `{of_run[0]}` describes a run. Give one or the other; "
            f"'dpcalc sigma' finds the run that meets a given {converted}."
        )
    else:
        limits.TOLERANCE.number("tolerance", values.get("tolerance", 0.5))  # Conversions are exact.
        result, curve = _converted(mu, epsilon, values.get("delta"), fprs)
    if path is not None:
        with keeping(result):
            figures.save(path, drawing(result, curve))
    return result


def _of_run(
    stages: Stages | None, values: Mapping[str, object], fprs: Sequence[float]
) -> tuple[GdpResult, tradeoff.Curve]:
    asked = read_question(stages, values)
    if asked.composed.foreign:
        raise InputError(f"A {asked.composed.foreign[0]} has a bound on epsilon only. Use dpcalc.epsilon.")
    run, tolerance = asked.composed.run, asked.tolerance
    floor = delta_floor(asked.delta)
    curve = tradeoff.curve(run, floor, tolerance)
    remarks = [_POOR_FIT] if curve.regret > LARGE_REGRET else []
    if curve.guarantees is not None and _TIGHT_UP_TO < curve.mu < math.inf:
        remarks.append(
            f"Above {_TIGHT_UP_TO}, a certified mu can be up to a third above the least one that holds."
        )
    spent = answer(asked, asked.epsilon(), *remarks)
    shuffled = shuffled_run(asked.composed)
    result = GdpResult(
        question="run",
        mu=float(curve.mu),
        delta_floor=0.0 if curve.guarantees is None else floor,
        mu_clt=_estimate(run),
        regret=curve.regret,
        advantage=tight.advantage(run, tolerance),
        rows=_rows(curve, fprs),
        epsilon_from_mu=gaussian.epsilon(curve.mu, asked.delta).upper,
        mu_if_shuffled=None if shuffled is None else tradeoff.mu(shuffled, floor, tolerance),
        **{field.name: spent[field.name] for field in fields(GdpResult) if field.name in spent},
    )
    return result, curve


def _converted(
    mu: object, epsilon: object, delta: object, fprs: Sequence[float]
) -> tuple[GdpResult, tradeoff.Curve]:
    if mu is not None and epsilon is not None and delta is not None:
        raise InputError("`mu`, `epsilon` and `delta` are all given. Leave out the one to find.")
    at_delta = limits.DELTA.number("delta", default_delta(1) if delta is None else delta)
    at_epsilon = None if epsilon is None else limits.EPSILON.number("epsilon", epsilon)
    parts = () if mu is None else numbers("mu", mu, limits.MU.number)
    total = _composed(parts)
    question: Question
    if at_epsilon is None:
        question, at_epsilon = "epsilon", gaussian.epsilon(total, at_delta).upper
    elif parts:
        question, at_delta = "delta", gaussian.delta(total, at_epsilon).upper
    else:
        question, total = "mu", gaussian.mu(at_epsilon, at_delta).lower or 0.0
    curve = tradeoff.Curve(mu=total)
    result = GdpResult(
        question=question,
        mu=total,
        advantage=gaussian.delta(total, 0.0).upper,
        epsilon=at_epsilon,
        delta=at_delta,
        rows=_rows(curve, fprs),
        composed=parts,
        notes=(
            *[_NO_GUARANTEE] * (not parts),
            *[_ONLY_FULL_GDP] * (len(parts) > 1),
            *notes.on_epsilon(at_epsilon),
        ),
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
    except InputError:
        return None  # It has no form for groups, truncation or a replaced record in Poisson batches.
