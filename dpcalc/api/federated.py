"""What each client of a federation spends, or the noise that it needs."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Unpack

from dpcalc import figures, rounding
from dpcalc.accounting import gaussian
from dpcalc.accounting.interval import Interval
from dpcalc.accounting.methods import Method, bound_named, method_named
from dpcalc.accounting.reduction import reduce
from dpcalc.api import clients, gate, notes
from dpcalc.api.federated_chart import chart
from dpcalc.api.federated_results import ClientRow, FederatedResult
from dpcalc.api.targets import Target, TargetOptions, read_target
from dpcalc.errors import InputError, keeping
from dpcalc.runs import limits
from dpcalc.runs.describe_federation import describe_federation
from dpcalc.runs.federation import Client, Federation
from dpcalc.runs.federation_options import (
    FEDERATION_OPTIONS,
    LOCAL_OPTIONS,
    FederationOptions,
    federation_values,
)
from dpcalc.runs.parsing import Number


class _Options(FederationOptions, TargetOptions):
    pass


def federated(
    *,
    max_epsilon: Number | None = None,
    plot: str | os.PathLike[str] | None = None,
    **options: Unpack[_Options],
) -> FederatedResult:
    """Each client's epsilon over all `rounds`, at `level` "record" or "client".

    A target (`epsilon`, `mu` or `advantage`) in place of `sigma` finds the least noise. With `max_epsilon`,
    `passed` says whether every client is proven to stay inside it. `plot` names a file for the figure.

    >>> result = federated(client_sizes=[500, 5000, 50_000], batch_size=64, sigma=1.1, rounds=20)
    >>> [round(row.epsilon, 2) for row in result.rows]
    [9.77, 2.51, 0.67]
    """
    values = federation_values(options, *TargetOptions.__annotations__, "max_epsilon", "plot")
    federation, target = _question(values)
    budget = None if max_epsilon is None else limits.EPSILON.number("max_epsilon", max_epsilon)
    method = (method_named if budget is None else bound_named)(values.get("method"))
    if budget is not None and federation.level == "record":
        gate.require_stated_sampling(values)
    path = None if plot is None else figures.figure_path("plot", plot)

    account = clients.accountant(method, federation.delta)
    if target is not None:
        federation = clients.with_least_noise(federation, target)
    spent = clients.spent_by(
        federation.runs(),
        # The search has already accounted each run that it settled on.
        account if target is None else lambda run, tolerance: target.at_tolerance(tolerance).epsilon(run),
        federation.tolerance,
        budget,
    )
    result = _result(federation, _under_heaviest(federation, spent, method), method, target, budget)
    if federation.level == "client" and (idle := [name for name in LOCAL_OPTIONS if name in values]):
        note = f"How clients train ({', '.join(f'`{name}`' for name in idle)}) does not change this epsilon."
        result = replace(result, notes=(note, *result.notes))
    if path is not None:
        with keeping(result):
            figures.save(path, chart(result, federation, account))
    return result


def _question(values: Mapping[str, object]) -> tuple[Federation, Target | None]:
    """The federation, with a stand-in for a sigma that is to be found, and the target."""
    measure = next((name for name in TargetOptions.__annotations__ if name in values), None)
    described = {name: values[name] for name in FEDERATION_OPTIONS & values.keys()}
    federation = describe_federation({"sigma": 1} | described)
    if measure is None:
        if "sigma" not in values:
            raise InputError("Give `sigma` to account for the federation, or `epsilon` to find its sigma.")
        return federation, None
    if "sigma" in values:
        raise InputError(
            f"`{measure}` asks for the sigma that meets it, so leave `sigma` out. "
            "To hold a given sigma to a budget, use `max_epsilon`."
        )
    return federation, read_target(values, delta=federation.delta, tolerance=federation.tolerance)


def _under_heaviest(federation: Federation, spent: list[Interval], method: Method) -> list[Interval]:
    """At client level the heaviest client's bound holds for all, whatever their own numerical error."""
    if federation.level == "record" or method.kind != "bound":
        return spent
    _, most = max(zip(federation.clients, spent, strict=True), key=lambda pair: federation.share(pair[0]))
    return [replace(each, upper=min(each.upper, most.upper)) for each in spent]


def _result(
    federation: Federation,
    spent: Sequence[Interval],
    method: Method,
    target: Target | None,
    budget: float | None,
) -> FederatedResult:
    rows = tuple(_row(federation, *pair) for pair in zip(federation.clients, spent, strict=True))
    worst = max(rows, key=lambda row: (row.epsilon, row.share or 0))
    local = federation.local
    overall = Interval(upper=worst.epsilon, converged=all(each.converged for each in spent))
    return FederatedResult(
        epsilon=worst.epsilon,
        delta=federation.delta,
        level=federation.level,
        worst_client=worst.client,
        sigma=max(row.sigma for row in rows),
        rows=rows,
        clients=federation.population,
        clients_per_round=float(federation.clients_per_round),
        rounds=federation.rounds,
        batch_size=local.batch_size if local else None,
        local_epochs=float(local.length) if local and local.in_epochs else None,
        local_steps=int(local.length) if local and not local.in_epochs else None,
        sampling=local.sampling if local else None,
        max_batch_size=local.max_batch_size if local else None,
        client_sampling=None if local else federation.client_sampling,
        weights=None if local else federation.weights,
        adjacency=federation.adjacency,
        group_size=federation.group_size,
        method=method.name,
        kind=method.kind,
        tolerance=federation.tolerance,
        epsilon_if_shuffled=_if_shuffled(federation),
        epsilon_if_equal_weights=_if_equal_weights(federation, method),
        target=target.measure if target else None,
        target_value=target.value if target else None,
        max_epsilon=budget,
        passed=None if budget is None else worst.epsilon <= budget,
        notes=(
            *_notes(federation, solved=target is not None),
            *notes.on_interval(overall, method, federation.tolerance),
            *notes.on_epsilon(worst.epsilon),
            *notes.on_delta(federation.delta, federation.protected, federation.level),
        ),
    )


def _row(federation: Federation, client: Client, spent: Interval) -> ClientRow:
    stage = federation.stage(client)
    whole = federation.level == "client"
    return ClientRow(
        client=client.name,
        count=client.count,
        dataset_size=client.size,
        q=float(stage.q),
        steps=stage.steps,
        sigma=client.sigma,
        share=float(federation.share(client)) if whole else None,
        effective_sigma=federation.effective_sigma(client) if whole else None,
        epsilon=float(spent.upper),
    )


def _if_shuffled(federation: Federation) -> float | None:
    if federation.local is None or federation.local.sampling != "poisson":
        return None
    shuffled = replace(
        federation,
        local=replace(federation.local, sampling="shuffle"),
        adjacency="replace" if federation.adjacency == "replace" else "zero-out",
    )
    return gaussian.epsilon(max(reduce(run).mu for run in shuffled.runs()), federation.delta).upper


def _if_equal_weights(federation: Federation, method: Method) -> float | None:
    if federation.local is not None or len(set(map(federation.share, federation.clients))) == 1:
        return None
    run = replace(federation, weights="equal").run(federation.clients[0])
    return float(method.epsilon(run, federation.delta, federation.tolerance).upper)


def _notes(federation: Federation, *, solved: bool) -> list[str]:
    said = []
    if federation.client_sampling == "fixed" and federation.clients_per_round < federation.population:
        said.append("A client can be drawn in every round, so all rounds count, with no amplification.")
    batch = federation.local.batch_size if federation.local else 0
    if small := sum(client.count for client in federation.clients if (client.size or 0) < batch):
        said.append(
            f"For {rounding.counted(small, 'client')} smaller than the batch, each step reads every record."
        )
    if solved and any(client.sigma == limits.SIGMA.least for client in federation.clients):
        said.append("0.05 is the least sigma that dpcalc accounts for. Less might meet the target too.")
    return said
