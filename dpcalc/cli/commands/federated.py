"""`dpcalc federated`."""

from typing import Any

import dpcalc
from dpcalc.cli.command import Option, command
from dpcalc.cli.options import MAX_EPSILON, TARGETS, panel, run_options
from dpcalc.cli.output import Output
from dpcalc.report import federation
from dpcalc.runs.federation_options import CLIENT_SAMPLINGS, LEVELS, WEIGHTS

_SHARED = {option.name: option for option in run_options()}


@command(
    *panel(
        "The federation",
        Option(
            name="level",
            metavar="NAME",
            choices=LEVELS,
            help="record (the default): DP-SGD in each client. client: the server clips and adds noise.",
        ),
        Option(
            name="client_sizes",
            metavar="LIST",
            help="Records of each client, as 500,5000 or north=500,south=5000.",
        ),
        Option(name="clients", metavar="COUNT", help="How many clients there are, if they are all alike."),
        Option(name="rounds", metavar="COUNT", help="How many times the server averages the updates."),
        Option(
            name="fraction", help="Share of the clients in a round, as Flower's fraction_train. Default: 1."
        ),
        Option(name="clients_per_round", metavar="COUNT", help="The same, as a number of clients."),
        Option(
            name="sigma",
            aliases=_SHARED["sigma"].aliases,
            metavar="LIST",
            help=f"{_SHARED['sigma'].help} At record level, one for all or one for each client.",
        ),
    ),
    *panel(
        "Record level",
        _SHARED["batch_size"],
        Option(name="local_epochs", help="A client's passes over its data in one round. Default: 1."),
        Option(name="local_steps", metavar="COUNT", help="The same, in noisy updates."),
        *(_SHARED[name] for name in ("sampling", "max_batch_size", "group_size")),
    ),
    *panel(
        "Client level",
        Option(
            name="weights",
            metavar="NAME",
            choices=WEIGHTS,
            help="How the server weights updates: size (the default, as in FedAvg) or equal.",
        ),
        Option(
            name="client_sampling",
            metavar="NAME",
            choices=CLIENT_SAMPLINGS,
            help="How it draws clients: a fixed number (the default, as in Flower) or poisson.",
        ),
        Option(
            name="fixed_denominator",
            kind="switch",
            help="It divides by a round's expected weight, whoever came. Poisson sampling needs this.",
        ),
    ),
    *panel("The target (give one in place of --sigma)", *TARGETS),
    *(_SHARED[name] for name in ("delta", "adjacency", "method", "tolerance")),
    MAX_EPSILON,
    Option(name="plot", kind="path", help="Draw epsilon against rounds, to a .png, .svg or .pdf file."),
    examples=[
        "dpcalc federated --client-sizes 500,5000,50000 --batch-size 64 --sigma 1.1 --rounds 20",
        "dpcalc federated --client-sizes 500,5000,50000 --batch-size 64 --epsilon 3 --rounds 20",
        "dpcalc federated --level client --client-sizes 500,5000,50000 --sigma 5 --rounds 20",
    ],
    rank=12,
)
def run(output: Output, **options: Any) -> None:
    """What each client of a federation spends, or the noise that it needs."""
    result = output.answer(lambda: dpcalc.federated(**options), federation.federated_report)
    if "plot" in options:
        output.tell(f"Wrote {options['plot']}")
    if result.passed is False:
        raise dpcalc.OverBudgetError(federation.over_budget(result))
