"""From a federation's options, each valid by itself, to a `Federation` in which they fit together."""

from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction
from typing import Any

from dpcalc import rounding
from dpcalc.errors import InputError
from dpcalc.runs import limits
from dpcalc.runs.dp_ftrl import describe_column
from dpcalc.runs.dp_sgd import require_cap
from dpcalc.runs.federation import Client, Federation, LocalTraining
from dpcalc.runs.samplers import SAMPLERS, Poisson
from dpcalc.runs.toeplitz import Column

_CORRELATION = ("coefficients", "buffer_decays", "output_scales")
_SERVER_OPTIONS = ("weights", "client_sampling", "fixed_denominator", "count_sigma", *_CORRELATION)

PLAIN_MEANS = ("fedavg", "fedprox")
"""Flower's strategies that return the weighted mean of the clients' updates."""
OTHER_STRATEGIES = (
    *("fedadagrad", "fedadam", "fedavgm", "fedyogi", "qfedavg"),
    *("bulyan", "fedmedian", "fedtrimmedavg", "krum", "multikrum", "other"),
)


def describe_federation(values: Mapping[str, Any]) -> Federation:
    whole_clients = values.get("level") == "client"
    clients = _clients(values, whole_clients)
    if whole_clients:
        _require_server(values)
    elif unused := [name for name in _SERVER_OPTIONS if values.get(name, False) is not False]:
        raise InputError(f"`{unused[0]}` matters only at `level` client. Add that, or leave it out.")
    weights = values.get("weights", "size" if "client_sizes" in values else "equal")
    if weights == "size" and "client_sizes" not in values:
        raise InputError("`weights` size needs `client_sizes`. Give them, or use equal weights.")
    federation = Federation(
        clients=clients,
        rounds=values["rounds"],
        local=None if whole_clients else _local(values),
        client_sampling=values.get("client_sampling", "fixed"),
        clients_per_round=_per_round(values, sum(client.count for client in clients)),
        weights=weights,
        max_participations=values.get("max_participations"),
        min_separation=values.get("min_separation"),
        column=_column(values) if values.keys() & _CORRELATION else None,
        count_sigma=values.get("count_sigma"),
    ).with_length(values["rounds"])
    if whole_clients and weights == "size" and federation.client_sampling != "poisson":
        _require_full_rounds(federation)
    return federation


def _clients(values: Mapping[str, Any], whole_clients: bool) -> tuple[Client, ...]:
    count = values.get("clients")
    if "client_sizes" not in values and not (whole_clients and count):
        otherwise = " If the server weights them equally, `clients` is enough." if whole_clients else ""
        raise InputError(f"Give `client_sizes`, the records of each client, as 500,5000,50000.{otherwise}")
    sizes = values.get("client_sizes", {"1": None})
    if count not in (None, len(sizes)) and len(sizes) > 1:
        raise InputError(
            f"`clients` is {count:,}, but `client_sizes` lists {len(sizes):,}. Leave `clients` out, "
            "or give one size for them all."
        )
    if "sigma" not in values:
        raise InputError("Give `sigma`: the noise's standard deviation divided by the clip norm.")
    sigmas = values["sigma"]
    if len(sigmas) > 1 and whole_clients:
        raise InputError("At `level` client the server adds the noise, so `sigma` is one number, not a list.")
    if len(sigmas) not in (1, len(sizes)):
        raise InputError(
            f"`sigma` lists {len(sigmas):,} values and `client_sizes` {len(sizes):,}. Give one sigma for "
            "all or one for each size, and write decimals with a point."
        )
    alike = count if count and len(sizes) == 1 else 1
    if len(sigmas) == 1:
        sigmas *= len(sizes)
    return tuple(
        Client(
            name="each" if alike > 1 else name, size=size, sigma=sigma, rounds=values["rounds"], count=alike
        )
        for (name, size), sigma in zip(sizes.items(), sigmas, strict=True)
    )


def _local(values: Mapping[str, Any]) -> LocalTraining:
    if "batch_size" not in values:
        raise InputError("Give `batch_size`, the batch of each client's DP-SGD, or use `level` client.")
    if "local_epochs" in values and "local_steps" in values:
        raise InputError("Give `local_epochs` or `local_steps`, not both.")
    local = LocalTraining(
        batch_size=values["batch_size"],
        epochs=None if "local_steps" in values else values.get("local_epochs", Fraction(1)),
        steps=values.get("local_steps"),
        sampler=SAMPLERS[values.get("sampling", Poisson.name)],
        max_batch_size=values.get("max_batch_size"),
        drop_last=values.get("drop_last", False),
    )
    require_cap(local.sampler, local.max_batch_size, local.batch_size)
    size = max(values["client_sizes"].values())
    largest = local.stage(size, sigma=1, rounds=values["rounds"])
    if local.batch_size > size:
        problem = "is smaller than the batch. Lower the batch, or check that the two are not swapped."
    elif largest.q not in limits.Q:
        problem = f"has a rate of {largest.q:.3g}, and it must be {limits.Q}. Use a larger batch."
    elif largest.steps not in limits.STEPS:
        problem = f"takes {largest.steps:,} steps, and they must be {limits.STEPS}. Use fewer `rounds`."
    else:
        return local
    records = rounding.counted(size, "record")
    raise InputError(
        f"At `batch_size` {local.batch_size}, the largest of `client_sizes` ({records}) {problem}"
    )


def _require_server(values: Mapping[str, Any]) -> None:
    """Refuse a server for which no bound on a whole client is proven."""
    if "sampling" in values:
        raise InputError(
            "`sampling` is how a client draws its batches, which does not matter at `level` client. "
            "Leave it out; `client_sampling` is how the server draws clients."
        )
    if (values.get("client_sampling") == "poisson") != values.get("fixed_denominator", False):
        raise InputError(
            "Amplification needs both `client_sampling` poisson and `fixed_denominator`: each client joins "
            "a round independently, and the server divides by a constant, not by the weight of those who "
            "came. Flower's FedAvg does neither. Give both if both hold, and otherwise neither."
        )
    if values.get("strategy") in OTHER_STRATEGIES:
        raise InputError(
            f"`strategy` {values['strategy']} has no bound at `level` client. Flower's wrappers add their "
            "noise after the strategy has run, and that noise hides a client only in a plain mean. Wrap "
            "FedAvg, and apply any server optimiser to the noisy result."
        )


def _column(values: Mapping[str, Any]) -> Column:
    """The matrix of a server that correlates its noise, if it does nothing else for which no bound holds."""
    column = describe_column(values)
    if values.get("client_sampling", "fixed") != "fixed":
        raise InputError(
            f"`client_sampling` {values['client_sampling']} has no proven amplification with correlated "
            "noise. Leave it out, and limit each client by `min_separation` and `max_participations`."
        )
    if "count_sigma" in values:
        raise InputError(
            "`count_sigma` has no proven bound with correlated noise, which needs one clip norm for all "
            "rounds. Find the norm in an earlier stage, and then keep it fixed."
        )
    replace(limits.CORRELATED_STEPS, advice="That is the limit with correlated noise.").count(
        "rounds", values["rounds"]
    )
    return column


def _require_full_rounds(federation: Federation) -> None:
    """Refuse limits that leave rounds short of clients. Those who do train would weigh more than counted."""
    clients, rounds = federation.population, federation.rounds
    most = clients * federation.turns_in(rounds) // rounds
    if federation.min_separation:
        most = min(most, clients // min(federation.min_separation, rounds))
    if federation.clients_per_round > most:
        raise InputError(
            f"Under this `max_participations` or `min_separation`, {rounding.counted(clients, 'client')} "
            f"cannot fill {rounds:,} rounds with {int(federation.clients_per_round):,} each, and a client "
            "weighs more in a smaller round. Give the real `clients_per_round` and `rounds`."
        )


def _per_round(values: Mapping[str, Any], population: int) -> int | Fraction:
    if "clients_per_round" not in values:
        fraction: Fraction = values.get("fraction", Fraction(1))
        if values.get("client_sampling") == "poisson":
            return fraction * population
        # FedAvg's own count, in its floating point and with its default `min_train_nodes`.
        return min(max(int(population * float(fraction)), 2), population)
    if "fraction" in values:
        raise InputError("Give `fraction` or `clients_per_round`, not both.")
    drawn = replace(
        limits.CLIENTS,
        least=max(1, population * limits.Q.least),
        most=population,
        advice="A round draws from the clients.",
    )
    return drawn.count("clients_per_round", values["clients_per_round"])
