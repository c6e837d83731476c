"""What each client of a federation spends, or the noise that it needs."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Unpack

from dpcalc import figures, rounding
from dpcalc.accounting.interval import Interval
from dpcalc.api import notes
from dpcalc.api.guarantee import epsilon_if_shuffled
from dpcalc.api.plotting import plot_path, with_figure
from dpcalc.budget import gate
from dpcalc.budget.clients import with_least_noise
from dpcalc.budget.measures import MEASURES
from dpcalc.budget.meter import Meter, meter_for
from dpcalc.budget.targets import Target, read_target
from dpcalc.errors import InputError
from dpcalc.options.federation import FederatedOptions
from dpcalc.options.option import Values, shows_keywords
from dpcalc.options.reading import read_keywords
from dpcalc.options.stages import require_stated
from dpcalc.report.charts.federated import chart
from dpcalc.results.federated import ClientRow, FederatedResult
from dpcalc.runs import limits
from dpcalc.runs.describe_federation import describe_federation
from dpcalc.runs.dp_ftrl import column_size
from dpcalc.runs.federation import Client, Federation
from dpcalc.runs.run import Run, compose
from dpcalc.runs.tuning import describe_tuning

_LOCAL_OPTIONS = ("batch_size", "local_epochs", "local_steps", "max_batch_size", "drop_last")
_ONE_NUMBER = {"sigma": r"\d+,\d+", "noise_multiplier": r"\d+,\d+", "client_sizes": r"\d{1,3},\d{3}"}
"""Lists that someone could have meant as one number, with a decimal comma or with thousands."""


@shows_keywords
def federated(**options: Unpack[FederatedOptions]) -> FederatedResult:
    """Each client's epsilon over all `rounds`, at `level` "record" or "client".

    A target (`epsilon`, `mu` or `advantage`) in place of `sigma` finds the least noise. With `max_epsilon`,
    `passed` says whether every client is proven to stay inside it.

    >>> result = federated(client_sizes=[500, 5000, 50_000], batch_size=64, sigma=1.1, rounds=20)
    >>> [round(row.epsilon, 2) for row in result.rows]
    [9.77, 2.51, 0.67]
    """
    values = read_keywords(FederatedOptions, options)
    federation = describe_federation({"sigma": (1.0,)} | values)
    unit = values.get("adjacency"), values.get("group_size"), federation.level
    run = compose([federation], *unit, describe_tuning(values))
    meter = meter_for(run, values)
    target = _target(values, meter)
    budget = None
    if "max_epsilon" in values:
        require_stated(values)
        budget = gate.read_budget(run, {"epsilon": values["max_epsilon"]}, meter)
    path = plot_path(values)

    if target is not None:
        run = with_least_noise(run, target)
    spent = list(map(meter.epsilon, run.per_client()))
    if budget:
        worst = gate.decide(run, budget).spent  # It can be the tighter, and it bounds every client.
        spent = [worst if each.upper > worst.upper else each for each in spent]
    result = _result(run, meter, spent, target, budget)
    result = replace(result, notes=(*_on_options(options, result), *result.notes))
    return with_figure(result, partial(_chart, run, meter), path)


def _chart(run: Run, meter: Meter, result: FederatedResult) -> figures.Chart:
    coarse = meter.for_drawing()

    def epsilon_after(client: int, rounds: int) -> float:
        shorter = _federation(run).training(run.clients[client], after=rounds)
        return coarse.epsilon(run.with_stage(0, shorter)).upper if rounds else 0.0

    return chart(result, epsilon_after)


def _target(values: Values, meter: Meter) -> Target | None:
    measure = next((name for name in MEASURES if name in values), None)
    if measure is None and "sigma" not in values:
        raise InputError("Give `sigma` to account for the federation, or `epsilon` to find its sigma.")
    if measure is not None and "sigma" in values:
        raise InputError(
            f"`{measure}` asks for the sigma that meets it, so leave `sigma` out. "
            "To hold a given sigma to a budget, use `max_epsilon`."
        )
    return None if measure is None else read_target(values, meter)


def _federation(run: Run) -> Federation:
    [federation] = run.stages
    assert isinstance(federation, Federation)
    return federation


def _result(
    run: Run, meter: Meter, spent: list[Interval], target: Target | None, budget: Target | None
) -> FederatedResult:
    federation = _federation(run)
    local, epsilons = federation.local, [float(each.upper) for each in spent]
    if local is None and meter.method.kind == "bound":
        # The heaviest client's bound holds for all, whatever their own numerical error.
        epsilons = [min(each, epsilons[federation.heaviest]) for each in epsilons]
    rows = tuple(_row(federation, *pair) for pair in zip(federation.clients, epsilons, strict=True))
    worst = max(rows, key=lambda row: (row.epsilon, row.share or 0))
    overall = Interval(upper=worst.epsilon, converged=all(each.converged for each in spent))
    return FederatedResult(
        epsilon=worst.epsilon,
        delta=meter.delta,
        level=federation.level,
        worst_client=worst.client,
        sigma=max(row.sigma for row in rows),
        rows=rows,
        clients=federation.population,
        clients_per_round=float(federation.clients_per_round),
        rounds=federation.rounds,
        max_participations=federation.max_participations,
        min_separation=federation.min_separation,
        **(column_size(federation.column) if federation.column else {}),
        count_sigma=federation.count_sigma,
        batch_size=local.batch_size if local else None,
        local_epochs=float(local.epochs) if local and local.epochs else None,
        local_steps=local.steps if local else None,
        sampling=local.sampler.name if local else None,
        max_batch_size=local.max_batch_size if local else None,
        client_sampling=None if local else federation.client_sampling,
        weights=None if local else federation.weights,
        adjacency=run.adjacency,
        group_size=run.group_size,
        method=meter.method.name,
        kind=meter.method.kind,
        tolerance=meter.tolerance,
        epsilon_if_shuffled=epsilon_if_shuffled(run, meter),
        epsilon_if_equal_weights=_if_equal_weights(run, meter),
        target=target.measure if target else None,
        target_value=target.value if target else None,
        max_epsilon=budget.value if budget else None,
        passed=worst.epsilon <= budget.value if budget else None,
        notes=(*_on_clients(federation, solved=target is not None), *notes.on_run(run, meter, overall)),
    )


def _row(federation: Federation, client: Client, epsilon: float) -> ClientRow:
    training, whole = federation.training(client), federation.level == "client"
    return ClientRow(
        client=client.name,
        count=client.count,
        dataset_size=client.size,
        q=training.q,
        steps=federation.steps(client),
        sigma=client.sigma,
        share=float(federation.share(client)) if whole else None,
        effective_sigma=federation.effective_sigma(client) if whole else None,
        epsilon=epsilon,
    )


def _if_equal_weights(run: Run, meter: Meter) -> float | None:
    federation = _federation(run)
    if federation.local is not None or len(set(map(federation.share, federation.clients))) == 1:
        return None
    return meter.upper(run.with_stage(0, replace(federation, weights="equal")).of_client(0))


def _on_options(options: Mapping[str, object], result: FederatedResult) -> list[str]:
    said = []
    for name, pattern in _ONE_NUMBER.items():
        if isinstance(typed := options.get(name), str) and re.fullmatch(pattern, typed):
            said.append(
                f"`{name}` was read as a list, with one value for each client: {typed.replace(',', ' and ')}."
            )
    idle = [f"`{name}`" for name in _LOCAL_OPTIONS if options.get(name) is not None]
    if result.level == "client" and idle:
        said.append(f"How clients train ({', '.join(idle)}) does not change this epsilon.")
    return said


def _on_clients(federation: Federation, *, solved: bool) -> list[str]:
    said = []
    if federation.is_capped and federation.client_sampling != "fixed":
        said.append("A cap makes each draw depend on the earlier ones, so it counts and the draws do not.")
    elif (
        not (federation.is_amplified or federation.is_capped)
        and federation.clients_per_round < federation.population
    ):
        said.append("A client can be drawn in every round, so all rounds count, with no amplification.")
        if federation.local is None and not federation.column:
            said.append("If a trusted server draws them at random, `client_sampling` uniform gives far less.")
    if federation.column:
        said.append("Flower's wrappers add independent noise. This is for a server that correlates its own.")
    if federation.count_sigma is not None:
        said.append(
            "This holds if a round's noise is sized by the norm at which it was clipped. Flower 1.42's "
            "adaptive wrappers size it by the next round's norm, which can be smaller."
        )
    batch = federation.local.batch_size if federation.local else 0
    if small := sum(client.count for client in federation.clients if (client.size or 0) < batch):
        said.append(
            f"For {rounding.counted(small, 'client')} smaller than the batch, each step reads every record."
        )
    if solved and any(client.sigma == limits.SIGMA.least for client in federation.clients):
        said.append(notes.LEAST_SIGMA)
    return said
