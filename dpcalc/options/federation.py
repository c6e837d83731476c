"""The options of a federation."""

from collections.abc import Mapping
from functools import partial
from typing import Annotated, TypedDict, get_args

from dpcalc.options.correlated import Correlation
from dpcalc.options.kinds import (
    PATH,
    SWITCH,
    Choice,
    Count,
    Exact,
    File,
    Flag,
    Named,
    NoiseLevel,
    Number,
    Numbers,
    Real,
    Several,
    Word,
)
from dpcalc.options.option import Alias, Option
from dpcalc.options.run import SIGMA_HELP, Accounting, Batch, Gate, Sampling, Target, Tuned
from dpcalc.runs import limits
from dpcalc.runs.describe_federation import OTHER_STRATEGIES, PLAIN_MEANS
from dpcalc.runs.federation import ClientSampling, Weights
from dpcalc.runs.stages import Level

_federation = partial(Option, heading="The federation")
_server = partial(Option, heading="The server, at client level")
_round = partial(Option, heading="The run")

LEVEL = Choice(get_args(Level))


class _Clients(TypedDict, total=False):
    level: Annotated[
        Word,
        _federation(
            LEVEL, "record for DP-SGD in each client, or client for noise at the server.", default="record"
        ),
    ]
    client_sizes: Annotated[
        Numbers | Mapping[str, Number],
        _federation(
            Named(Count(limits.RECORDS), most=limits.MOST_LISTED_CLIENTS),
            "Records of each client, as 500,5000 or north=500,south=5000.",
        ),
    ]
    clients: Annotated[
        Number, _federation(Count(limits.CLIENTS), "How many clients there are, if they are all alike.")
    ]
    rounds: Annotated[
        Number,
        _federation(Count(limits.STEPS), "How many times the server averages the updates.", required=True),
    ]
    fraction: Annotated[
        Number,
        _federation(
            Exact(limits.FRACTION),
            "Share of the clients in a round, as Flower's fraction_train.",
            default="1",
        ),
    ]
    clients_per_round: Annotated[
        Number, _federation(Count(limits.CLIENTS), "How many clients train in a round.")
    ]
    max_participations: Annotated[
        Number, _federation(Count(limits.STEPS), "No client trains in more rounds than this.")
    ]
    min_separation: Annotated[
        Number,
        _federation(Count(limits.STEPS), "The least j - i, for rounds i < j that one client trains in."),
    ]
    sigma: Annotated[
        Numbers,
        _federation(
            Several(NoiseLevel(limits.SIGMA)), f"{SIGMA_HELP} At record level, each client can have its own."
        ),
    ]
    noise_multiplier: Annotated[Numbers, Alias("sigma")]


class FederationKeys(_Clients, Batch, Sampling, Correlation, total=False):
    local_epochs: Annotated[
        Number, _round(Exact(limits.EPOCHS), "A client's passes over its data in one round.", default="1")
    ]
    local_steps: Annotated[Number, _round(Count(limits.STEPS), "A client's noisy updates in one round.")]
    strategy: Annotated[
        Word,
        _server(
            Choice((*PLAIN_MEANS, *OTHER_STRATEGIES)),
            "The strategy inside Flower's DP wrapper. Only fedavg and fedprox have a bound.",
            default="fedavg",
        ),
    ]
    weights: Annotated[
        Word,
        _server(
            Choice(get_args(Weights)),
            "How the server weights updates: size or equal.",
            default="size, as in FedAvg",
        ),
    ]
    client_sampling: Annotated[
        Word,
        _server(
            Choice(get_args(ClientSampling)),
            "How the server draws clients: fixed (in any way), uniform (at random) or poisson.",
            default="fixed, as in Flower",
        ),
    ]
    count_sigma: Annotated[
        Number,
        _server(
            Real(limits.COUNT_SIGMA),
            "Adaptive clipping: the deviation of the noise on the count of clipped updates.",
        ),
    ]
    fixed_denominator: Annotated[
        Flag,
        _server(
            SWITCH, "The server divides by a round's expected weight, whoever came. Poisson draws need this."
        ),
    ]


class FederatedOptions(FederationKeys, Target, Accounting, Tuned, Gate, total=False):
    plot: Annotated[File, Option(PATH, "Draw epsilon against rounds, to a .png, .svg or .pdf file.")]
