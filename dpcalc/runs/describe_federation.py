"""From a user's options to a validated description of a federation."""

from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction

from dpcalc import rounding
from dpcalc.errors import InputError
from dpcalc.runs import limits
from dpcalc.runs.describe import default_delta
from dpcalc.runs.federation import Client, ClientSampling, Federation, Level, LocalTraining
from dpcalc.runs.federation_options import CLIENT_SAMPLINGS, LEVELS, WEIGHTS, federation_values
from dpcalc.runs.options import DEFAULT_TOLERANCE
from dpcalc.runs.parsing import choice, numbers, shown
from dpcalc.runs.sampling import ADJACENCIES, SAMPLINGS, USUAL_ADJACENCY, require_analysis
from dpcalc.runs.stages import Adjacency

MOST_LISTED_CLIENTS = 10_000
_CLIENTS = limits.Limit(least=1, most=1e10)
_FRACTION = replace(limits.Q, advice="It is the share of the clients that train in a round, such as 0.1.")


def describe_federation(options: Mapping[str, object]) -> Federation:
    """Validate `FederationOptions`. The accountants read `method`; it is not checked here.

    >>> options = {"client_sizes": "north=500, south=5000", "batch_size": 64, "sigma": 1.1, "rounds": 20}
    >>> [(run.stages[0].q, run.stages[0].steps) for run in describe_federation(options).runs()]
    [(0.128, 160), (0.0128, 1580)]
    """
    values = federation_values(options)
    level = choice("level", values.get("level", "record"), LEVELS)
    if "rounds" not in values:
        raise InputError("Give `rounds`, the number of times that the server averages the clients' updates.")
    rounds = limits.STEPS.count("rounds", values["rounds"])
    clients = _clients(values, level, rounds)
    client_sampling = _client_sampling(values, level)
    group_size = limits.GROUP_SIZE.count("group_size", values.get("group_size", 1))
    local = _local(values, clients, rounds) if level == "record" else None
    if local is None:
        adjacency = _client_adjacency(values, client_sampling, group_size)
    else:
        adjacency = choice("adjacency", values.get("adjacency", USUAL_ADJACENCY[local.sampling]), ADJACENCIES)
        require_analysis(local.sampling, adjacency, group_size)
    weights = choice(
        "weights", values.get("weights", "equal" if clients[0].size is None else "size"), WEIGHTS
    )
    if weights == "size" and clients[0].size is None:
        raise InputError("`weights` size needs `client_sizes`. Give them, or use equal weights.")
    federation = Federation(
        clients=clients,
        rounds=rounds,
        local=local,
        client_sampling=client_sampling,
        clients_per_round=_per_round(values, sum(client.count for client in clients), client_sampling),
        weights=weights,
        adjacency=adjacency,
        group_size=group_size,
        delta=0,
        tolerance=limits.TOLERANCE.number("tolerance", values.get("tolerance", DEFAULT_TOLERANCE)),
    )
    # One model is released about everyone, so delta must be small beside all of them together.
    delta = values.get("delta", default_delta(federation.protected))
    return replace(federation, delta=limits.DELTA.number("delta", delta))


def _clients(values: Mapping[str, object], level: Level, rounds: int) -> tuple[Client, ...]:
    count = _CLIENTS.count("clients", values["clients"]) if "clients" in values else None
    sizes: Mapping[str, int | None]
    if "client_sizes" in values:
        sizes = _sizes(values["client_sizes"])
    elif level == "client" and count:
        sizes = {"1": None}
    else:
        otherwise = " If the server weights them equally, `clients` is enough." if level == "client" else ""
        raise InputError(f"Give `client_sizes`, the records of each client, as 500,5000,50000.{otherwise}")
    if count not in (None, len(sizes)) and len(sizes) > 1:
        raise InputError(
            f"`clients` is {count:,}, but `client_sizes` lists {len(sizes):,}. Leave `clients` out, "
            "or give one size for them all."
        )
    if "sigma" not in values:
        raise InputError("Give `sigma`: the noise's standard deviation divided by the clip norm.")
    sigmas = numbers("sigma", values["sigma"], limits.SIGMA.number)
    if len(sigmas) > 1 and level == "client":
        raise InputError("At `level` client the server adds the noise, so `sigma` is one number, not a list.")
    if len(sigmas) not in (1, len(sizes)):
        raise InputError(
            f"`sigma` lists {len(sigmas):,} values and `client_sizes` {len(sizes):,}. Give one sigma for "
            "all or one for each size, and write decimals with a point."
        )
    alike = (count or 1) // len(sizes) or 1
    return tuple(
        Client(name="each" if alike > 1 else name, size=size, sigma=sigma, rounds=rounds, count=alike)
        for (name, size), sigma in zip(sizes.items(), sigmas * (len(sizes) // len(sigmas)), strict=True)
    )


def _sizes(value: object) -> dict[str, int]:
    """Sizes by name, from a mapping or a list. An item can be "name=size"; others are named by place."""
    if isinstance(value, Mapping):
        items = numbers("client_sizes", list(value.items()), lambda _, item: item)
    else:
        items = numbers("client_sizes", value, lambda _, item: _named(item))
    if len(items) > MOST_LISTED_CLIENTS:
        raise InputError(
            f"`client_sizes` lists {len(items):,} clients. Give at most {MOST_LISTED_CLIENTS:,}, "
            "or one size with `clients`."
        )
    sizes = {}
    for place, item in enumerate(items, start=1):
        assert isinstance(item, tuple)
        if (name := str(item[0]).strip() or str(place)) in sizes:
            raise InputError(f"`client_sizes` names two clients {shown(name)}. Give each its own name.")
        sizes[name] = limits.RECORDS.count("client_sizes", item[1])
    return sizes


def _named(item: object) -> tuple[str, object]:
    return item.rpartition("=")[::2] if isinstance(item, str) else ("", item)


def _local(values: Mapping[str, object], clients: tuple[Client, ...], rounds: int) -> LocalTraining:
    if "batch_size" not in values:
        raise InputError("Give `batch_size`, the batch of each client's DP-SGD, or use `level` client.")
    if "local_epochs" in values and "local_steps" in values:
        raise InputError("Give `local_epochs` or `local_steps`, not both.")
    batch = limits.RECORDS.count("batch_size", values["batch_size"])
    sampling = choice("sampling", values.get("sampling", "poisson"), SAMPLINGS)
    cap = (
        limits.RECORDS.count("max_batch_size", values["max_batch_size"])
        if "max_batch_size" in values
        else None
    )
    if (sampling == "truncated") != (cap is not None):
        raise InputError("`sampling` truncated and `max_batch_size` go together. Give both, or neither.")
    if cap is not None and cap < batch:
        raise InputError(
            f"`max_batch_size` {cap} is below `batch_size` {batch}. Raise it, or lower the batch."
        )
    local = LocalTraining(
        batch_size=batch,
        length=limits.STEPS.count("local_steps", values["local_steps"])
        if "local_steps" in values
        else limits.EPOCHS.fraction("local_epochs", values.get("local_epochs", 1)),
        in_epochs="local_steps" not in values,
        sampling=sampling,
        max_batch_size=cap,
    )
    largest = max(client.size or 0 for client in clients)
    if batch > largest:
        problem = "is smaller than the batch. Lower the batch, or check that the two are not swapped."
    elif batch / largest not in limits.Q:
        problem = f"has a rate of {batch / largest:.3g}, and it must be {limits.Q}. Use a larger batch."
    elif (steps := rounds * local.steps(largest)) not in limits.STEPS:
        problem = f"takes {steps:,} steps, and they must be {limits.STEPS}. Use fewer `rounds`."
    else:
        return local
    records = rounding.counted(largest, "record")
    raise InputError(f"At `batch_size` {batch}, the largest of `client_sizes` ({records}) {problem}")


def _client_sampling(values: Mapping[str, object], level: Level) -> ClientSampling:
    sampling = choice("client_sampling", values.get("client_sampling", "fixed"), CLIENT_SAMPLINGS)
    denominator = values.get("fixed_denominator", False)
    if not isinstance(denominator, bool):
        raise InputError(f"`fixed_denominator` must be True or False, not {shown(denominator)}.")
    if level == "record":
        for name in ("weights", "client_sampling", "fixed_denominator"):
            if values.get(name):
                raise InputError(f"`{name}` matters only at `level` client. Add that, or leave it out.")
    elif "sampling" in values:
        raise InputError(
            "`sampling` is how a client draws its batches, which does not matter at `level` client. "
            "Leave it out; `client_sampling` is how the server draws clients."
        )
    elif (sampling == "poisson") != denominator:
        raise InputError(
            "Amplification needs both `client_sampling` poisson and `fixed_denominator`: each client joins "
            "a round independently, and the server divides by a constant, not by the weight of those who "
            "came. Flower's FedAvg does neither. Give both if both hold, and otherwise neither."
        )
    return sampling


def _client_adjacency(values: Mapping[str, object], sampling: ClientSampling, group_size: int) -> Adjacency:
    if group_size > 1:
        raise InputError("`level` client already protects all of a client's records. Leave `group_size` out.")
    usual = "add-remove" if sampling == "poisson" else "zero-out"
    adjacency = choice("adjacency", values.get("adjacency", usual), ADJACENCIES)
    if adjacency == "add-remove" and sampling == "fixed":
        raise InputError(
            "`level` client has no valid analysis under `adjacency` add-remove: adding a client changes "
            "the others' weights in the average. Use zero-out or replace."
        )
    return adjacency


def _per_round(values: Mapping[str, object], population: int, sampling: ClientSampling) -> int | Fraction:
    if "clients_per_round" not in values:
        fraction = _FRACTION.fraction("fraction", values.get("fraction", 1))
        if sampling == "poisson":
            return fraction * population
        # FedAvg's own count, in its floating point and with its default `min_train_nodes`.
        return min(max(int(population * float(fraction)), 2), population)
    if "fraction" in values:
        raise InputError("Give `fraction` or `clients_per_round`, not both.")
    drawn = limits.Limit(
        least=max(1, population * limits.Q.least), most=population, advice="A round draws from the clients."
    )
    return drawn.count("clients_per_round", values["clients_per_round"])
