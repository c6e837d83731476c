"""The privacy statement of a plan: what a reviewer needs to judge its guarantee."""

from dataclasses import dataclass
from typing import Any

from dpcalc.accounting import tight, tradeoff
from dpcalc.api.check import PlanSource, check_plan
from dpcalc.api.check_results import CheckResult
from dpcalc.api.gdp_results import DEFAULT_FPRS, AttackRow
from dpcalc.api.guarantee import shuffled_run
from dpcalc.api.targets import delta_floor
from dpcalc.plans.keys import STATEMENT_KEYS
from dpcalc.plans.plan import Plan
from dpcalc.plans.reading import read_plan
from dpcalc.version import __version__


@dataclass(frozen=True, kw_only=True)
class StatementResult(CheckResult):
    """A checked plan, with its attack risk and what its [statement] table says. What it omits is None."""

    mu: float
    """It holds for deltas from `delta_floor` up."""
    advantage: float
    attacks: tuple[AttackRow, ...]
    """From the whole certified curve. In a federation, each is the worst over all clients."""
    epsilon_if_shuffled: float | None
    version: str
    """Of dpcalc."""
    title: str | None
    data: str | None
    record: str | None
    output: str | None
    tuning: str | None
    code: str | None


def statement(plan: PlanSource = None) -> StatementResult:
    """The facts of a plan's privacy statement. `dpcalc.report.statement.write` puts them into words.

    >>> stage = {"sampling": "poisson", "q": "256/60000", "sigma": 1.1, "epochs": 60}
    >>> result = statement({"budget": {"epsilon": 3, "delta": 1e-5}, "stage": [stage]})
    >>> round(result.epsilon, 2), round(result.advantage, 2)
    (2.38, 0.22)
    """
    read = read_plan(plan)
    checked = check_plan(read)
    floor = delta_floor(read.delta)
    mu, advantage, tprs, exact = 0.0, 0.0, [0.0] * len(DEFAULT_FPRS), True
    for run in set(read.runs()):
        curve = tradeoff.curve(run, floor, read.tolerance)
        mu, advantage = max(mu, curve.mu), max(advantage, tight.advantage(run, read.tolerance))
        tprs = list(map(max, tprs, curve.tpr(DEFAULT_FPRS)))
        exact &= curve.guarantees is None
    fields: dict[str, Any] = {key.name: read.statement.get(key.name) for key in STATEMENT_KEYS}
    fields |= vars(checked) | {"delta_floor": 0.0 if exact else floor}
    return StatementResult(
        **fields,
        # The gate may have tightened its own measure.
        mu=checked.spent if checked.measure == "mu" else float(mu),
        advantage=checked.spent if checked.measure == "advantage" else float(advantage),
        attacks=tuple(AttackRow(fpr=fpr, tpr=tpr) for fpr, tpr in zip(DEFAULT_FPRS, tprs, strict=True)),
        epsilon_if_shuffled=_if_shuffled(read),
        version=__version__,
    )


def _if_shuffled(plan: Plan) -> float | None:
    runs = {shuffled_run(plan.composition(client)) for client in range(len(plan.clients) or 1)}
    if plan.level == "client" or None in runs:
        return None
    return max(
        float(tight.epsilon(run, plan.delta, plan.tolerance, attack=False).upper) for run in runs if run
    )
