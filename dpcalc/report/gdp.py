"""The report of `dpcalc gdp`."""

import math

from dpcalc import rounding
from dpcalc.report import assumptions
from dpcalc.report.model import Block, Column, Report, Table
from dpcalc.results.gdp import GdpResult


def risk(rate: float) -> str:
    """A bound on an attack's success, with digits enough that rounding up hardly changes it."""
    return rounding.percent_up(rate, 4)


_COLUMNS = (
    Column(title="False positives", value="fpr", show=lambda rate: rounding.percent_up(rate, 17)),
    Column(title="True positives, at most", value="tpr", show=risk),
)


def gdp_report(result: GdpResult) -> Report:
    """The answer of `dpcalc gdp`."""
    headline, facts = _of_run(result) if result.question == "run" else _converted(result)
    facts["Advantage"] = f"at most {risk(result.advantage)} (true less false positives)"
    blocks: list[Block] = [facts, Table(columns=_COLUMNS, rows=result.rows)]
    if result.question != "mu":
        blocks.append(_meaning(result))
    if assumed := _assumptions(result):
        blocks.append(assumed)
    return Report(result=result, headline=headline, blocks=blocks, notes=result.notes)


def _of_run(result: GdpResult) -> tuple[str, dict[str, str]]:
    assert result.tolerance is not None
    assert result.epsilon_from_mu is not None
    digits = rounding.digits_for(result.tolerance)
    mu = f"mu = {rounding.up(result.mu, digits)}"
    facts = {"Epsilon": f"{rounding.up(result.epsilon, digits)} at delta = {rounding.exact(result.delta)}"}
    if math.isinf(result.mu):
        return f"{mu}: no mu holds for this run", facts
    if not result.delta_floor:
        facts["Regret"] = "0: the bound is exactly Gaussian, so it has no delta floor"
        return f"{mu}, at every delta", facts
    if result.epsilon_from_mu > result.epsilon:
        facts["Epsilon"] += f"; mu alone would give {rounding.up(result.epsilon_from_mu, digits)}"
    facts["Regret"] = f"{rounding.up(result.regret, 2)}, the largest gap between the run's curve and mu's"
    if result.mu_clt is not None:
        facts["Central limit"] = f"mu of about {rounding.nearest(result.mu_clt)}, an estimate and no bound"
    return f"{mu}, for deltas from {rounding.exact(result.delta_floor)} up", facts


def _converted(result: GdpResult) -> tuple[str, dict[str, str]]:
    epsilon = (rounding.up if result.question == "epsilon" else rounding.exact)(result.epsilon)
    delta = (rounding.up if result.question == "delta" else rounding.exact)(result.delta)
    if result.question == "mu":
        return f"mu = {rounding.down(result.mu)} or less meets epsilon = {epsilon} at delta = {delta}", {}
    facts, mu = {}, rounding.exact(result.mu)
    if len(result.composed) > 1:
        mu = rounding.up(result.mu)
        facts["Composed"] = f"{len(result.composed):,} mechanisms, as the root of the sum of their mu squared"
    if result.question == "epsilon":
        return f"mu = {mu} gives epsilon = {epsilon} at delta = {delta}", facts
    return f"mu = {mu} gives delta = {delta} at epsilon = {epsilon}", facts


def _meaning(result: GdpResult) -> str:
    row = min(result.rows, key=lambda row: abs(math.log(row.fpr * 100)))
    unit = "record" if (result.group_size or 1) == 1 else "group"
    return (
        f"An attacker who knows all the other data, and wrongly flags an absent {unit} "
        f"{rounding.percent_up(row.fpr, 17)} of the time, detects a {unit} that was used at most "
        f"{risk(row.tpr)} of the time."
    )


def _assumptions(result: GdpResult) -> dict[str, str]:
    facts = assumptions.run(result) | assumptions.setting(result)
    if result.mu_if_shuffled is not None and result.delta_floor:
        facts |= assumptions.if_shuffled("mu", result.mu_if_shuffled)
    return facts
