"""The report of `dpcalc federated`."""

from dpcalc import rounding
from dpcalc.report import assumptions
from dpcalc.report.model import Block, Column, Report, Table
from dpcalc.results.federated import FederatedResult

_MOST_ROWS = 20
_DRAWS = {
    "fixed": "a fixed number of clients, who all reply",
    "uniform": "uniform at random, by a trusted server, and all reply",
    "poisson": "poisson, with a fixed denominator",
}


def federated_report(result: FederatedResult) -> Report:
    """The answer of `dpcalc federated`."""
    rows = list(result.rows)
    blocks: list[Block] = []
    if len(rows) > _MOST_ROWS:
        by_noise = result.target is not None and result.level == "record"
        rows = sorted(rows, key=lambda row: -(row.sigma if by_noise else row.epsilon))[:_MOST_ROWS]
        which = "need the most noise" if by_noise else "spend the most"
        blocks.append(f"These {_MOST_ROWS} clients {which}. JSON and CSV list all {result.clients:,}.")
    blocks += [Table(columns=_columns(result), rows=rows), _facts(result)]
    return Report(result=result, headline=_headline(result), blocks=blocks, notes=result.notes)


def over_budget(result: FederatedResult) -> str:
    """Why the gate failed, and what to do next."""
    assert result.max_epsilon is not None
    over = sum(row.count for row in result.rows if row.epsilon > result.max_epsilon)
    budget = rounding.exact(result.max_epsilon)
    return (
        f"Over budget: the bound on epsilon is above `max_epsilon` {budget} for {over:,} of "
        f"{rounding.counted(result.clients, 'client')}, and reaches {_epsilon(result, result.epsilon)}. "
        f"`epsilon` {budget}, without `sigma`, finds the noise that fits."
    )


def _headline(result: FederatedResult) -> str:
    if result.target_value is None:
        return _spends(result)
    target = f"{result.target} {rounding.exact(result.target_value)}"
    if len({row.sigma for row in result.rows}) == 1:
        return (
            f"sigma = {rounding.exact(result.sigma)} is the least noise that meets {target} for every client"
        )
    least, most = (rounding.exact(end(row.sigma for row in result.rows)) for end in (min, max))
    return f"The clients need a sigma from {least} to {most} to meet {target}"


def _spends(result: FederatedResult) -> str:
    relation = assumptions.relation(result.kind)
    alike = len({row.epsilon for row in result.rows}) == 1
    who = "for every client" if alike else f"for the worst client, {result.worst_client}"
    if not alike and result.worst_client.isdecimal():
        who = f"for client {result.worst_client}, the worst"
    epsilon = _epsilon(result, result.epsilon)
    return f"epsilon {relation} {epsilon} at delta = {rounding.exact(result.delta)} {who}"


def _epsilon(result: FederatedResult, value: float) -> str:
    limits = (result.max_epsilon, result.target_value if result.target == "epsilon" else None)
    within = min((limit for limit in limits if limit is not None and value <= limit), default=None)
    return rounding.up(value, rounding.digits_for(result.tolerance), within=within)


def _columns(result: FederatedResult) -> list[Column]:
    columns = [Column(title="Client", value="client", numeric=False)]
    if result.rows[0].dataset_size is not None:
        columns.append(Column(title="Records", value="dataset_size", show="{:,}".format))
    columns += [
        Column(title="q", value="q", show=rounding.up),
        Column(title="Steps", value="steps", show="{:,}".format),
        Column(title="Sigma", value="sigma", show=rounding.exact),
    ]
    if result.level == "client":
        columns += [
            Column(title="Largest share", value="share", show=rounding.percent_up),
            Column(title="Effective sigma", value="effective_sigma", show=rounding.down),
        ]
    return [*columns, Column(title="Epsilon", value="epsilon", show=lambda value: _epsilon(result, value))]


def _facts(result: FederatedResult) -> dict[str, str]:
    facts = {} if result.target is None else {"Spends": _spends(result)}
    if result.max_epsilon is not None:
        facts["Budget"] = f"{rounding.exact(result.max_epsilon)}, {'met' if result.passed else 'not met'}"
    drawn = "all" if result.clients_per_round == result.clients else f"{result.clients_per_round:,.10g}"
    average = " on average" if result.client_sampling == "poisson" else ""
    facts["Federation"] = (
        f"{rounding.counted(result.clients, 'client')}, {rounding.counted(result.rounds, 'round')}, "
        f"{drawn} in each round{average}"
    )
    if result.max_participations is not None:
        facts["Each client"] = f"trains in at most {rounding.counted(result.max_participations, 'round')}"
    if result.min_separation is not None:
        facts["Separation"] = f"a client's rounds are at least {result.min_separation:,} apart"
    facts |= _at_record_level(result) if result.level == "record" else _at_client_level(result)
    facts["Method"] = assumptions.method(result.method, result.kind)
    if result.epsilon_if_shuffled is not None and result.epsilon_if_shuffled > result.epsilon * (1 + 1e-9):
        claim = rounding.up(result.epsilon_if_shuffled)
        facts["If shuffled"] = f"epsilon = {claim} is all that loaders that shuffle can claim"
    if result.epsilon_if_equal_weights is not None:
        facts["If equal"] = (
            f"equal weights would give epsilon = {rounding.up(result.epsilon_if_equal_weights)}"
        )
    return facts


def _at_record_level(result: FederatedResult) -> dict[str, str]:
    assert result.sampling is not None
    length = (result.local_epochs, "epoch") if result.local_epochs else (result.local_steps or 0, "step")
    return {
        "Each round": f"{rounding.counted(*length)} of DP-SGD in batches of {result.batch_size:,}",
        "Sampling": assumptions.sampling(result.sampling, max_batch_size=result.max_batch_size),
        "Protects": assumptions.protects(result.adjacency, result.group_size),
    }


def _at_client_level(result: FederatedResult) -> dict[str, str]:
    weights = "equal weights" if result.weights == "equal" else "weights by size"
    count = (
        f", and {rounding.exact(result.count_sigma)} to the count of clipped ones"
        if result.count_sigma
        else ""
    )
    noise = "noise"
    if result.bands or result.buffers:
        size = (result.bands, "band") if result.bands else (result.buffers or 0, "BLT buffer")
        noise = f"correlated noise ({rounding.counted(*size)})"
    return {
        "Server": f"adds {noise} to FedAvg's mean of clipped updates, {weights}{count}",
        "Strategy": "no bound holds if the wrapper is around FedAdam, FedMedian or the like",
        "Sampling": _DRAWS[result.client_sampling or "fixed"],
        "Protects": f"all of one client's data, under {result.adjacency} adjacency",
    }
