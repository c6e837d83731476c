"""The privacy statement of a plan: what a reviewer needs to judge its guarantee."""

from functools import cache
from pathlib import Path
from typing import Any

from dpcalc.accounting import bounds, tradeoff
from dpcalc.api.check import PlanSource, check_plan
from dpcalc.api.guarantee import epsilon_if_shuffled
from dpcalc.budget.worst import Clients
from dpcalc.options.option import options_of
from dpcalc.plans.keys import StatementKeys
from dpcalc.plans.reading import read_plan
from dpcalc.plans.saved.audit import read_audit
from dpcalc.results.check import StatementResult
from dpcalc.results.gdp import DEFAULT_FPRS, AttackRow
from dpcalc.runs.run import Run
from dpcalc.version import __version__


def statement(plan: PlanSource = None) -> StatementResult:
    """The facts of a plan's privacy statement. `dpcalc.report.statement.write` puts them into words.

    >>> stage = {"sampling": "poisson", "q": "256/60000", "sigma": 1.1, "epochs": 60}
    >>> result = statement({"budget": {"epsilon": 3, "delta": 1e-5}, "stage": [stage]})
    >>> round(result.epsilon, 2), round(result.advantage, 2)
    (2.38, 0.22)
    """
    read = read_plan(plan)
    checked = check_plan(read)
    meter = read.budget.meter
    clients, curves = Clients(read.run), dict[Run, tradeoff.Curve]()

    def curve(run: Run) -> tradeoff.Curve:
        if run not in curves:
            curves[run] = tradeoff.curve(run, meter.delta_floor, meter.tolerance)
        return curves[run]

    def attack(fpr: float) -> AttackRow:
        return AttackRow(fpr=fpr, tpr=clients.most(lambda run: curve(run).tpr([fpr])[0]))

    mu = clients.most(lambda run: curve(run).mu)
    advantage = clients.most(cache(lambda run: bounds.advantage(run, meter.tolerance)))
    exact = all(each.guarantees is None for each in curves.values())
    fields: dict[str, Any] = {name: read.statement.get(name) for name in options_of(StatementKeys)}
    if fields["audit"]:
        fields["audit"] = read_audit((read.path.parent if read.path else Path()) / fields["audit"], read.run)
    fields |= vars(checked) | {"delta_floor": 0.0 if exact else meter.delta_floor}
    if read.run.tunings:
        fields["tuning"] = fields["tuning"] or "random-trials"
    if fields["audit"] and fields["audit"].passed is False:
        fields["passed"] = False
    return StatementResult(
        **fields,
        # The gate may have tightened its own measure.
        mu=checked.spent if checked.measure == "mu" else float(mu),
        advantage=checked.spent if checked.measure == "advantage" else float(advantage),
        attacks=tuple(map(attack, DEFAULT_FPRS)),
        epsilon_if_shuffled=epsilon_if_shuffled(read.run, meter),
        assumptions={
            topic: text.replace("{level}", checked.level)
            for stage in read.run.stages
            for topic, text in stage.assumptions().items()
        },
        best_trial_only=bool(read.run.tunings),
        version=__version__,
    )
